"""The integer functions and CUDA's batches, called from C as users call them, beside the plain functions."""

import pytest
from support import ROOT, sh

from rmpcgen.emit.source import c_files
from rmpcgen.pipeline.opening import machine_for

PROGRAMS = ROOT / "tests" / "emit"


def test_the_integer_functions_give_the_counts_of_the_float_ones(built, tmp_path):
    folder = built("drive", "fixed")
    sh("cc", "-std=c99", "-I", folder, PROGRAMS / "integers.c", folder / "motor_drive.c", "-o", tmp_path / "run")
    kept, changed, differences = map(int, sh(tmp_path / "run").split())
    assert min(kept, changed) > 20
    assert differences == 0


@pytest.mark.parametrize(
    ("old", "is_right"), [("", True), (" + row * MOTOR_DRIVE_NR", False), (" + row * MOTOR_DRIVE_NP", False)]
)
def test_each_controller_of_a_batch_gets_its_own_setpoint_and_readings(built, tmp_path, old, is_right):
    for name, content in c_files(machine_for(built("drive"))[1].code, cuda=True).items():
        (tmp_path / name).write_bytes(content.replace(old.encode(), b""))
    sources = PROGRAMS / "batches.cu", tmp_path / "motor_drive.cu", "-x", "c", tmp_path / "motor_drive.c"
    sh("c++", "-I", tmp_path, "-I", ROOT / "targets" / "cuda" / "cpu", "-x", "c++", *sources, "-o", tmp_path / "run")
    assert (sh(tmp_path / "run") == "0 differ\n") == is_right
