"""A verdict is about the files as they lie."""

import shutil

import numpy as np
import pytest
from support import edit, edit_stored, results, with_crlf

import rmpcgen


@pytest.mark.parametrize(
    ("file", "old", "new"),
    [
        ("antenna.spec.toml", r"u_max = \[\s*2.0", "u_max = [1.0"),
        ("antenna.spec.toml", r"\[cost\]", "[cost"),
        ("antenna.c", "s->clock--", ""),
        ("antenna.h", "ANTENNA_OUTSIDE = 3", "ANTENNA_OUTSIDE = 5"),
        ("arduino/antenna/src/antenna.c", "(?s).*", "garbage"),
        ("antenna_selftest.c", "return failures", "return 0"),
    ],
)
def test_a_stale_file_fails_and_is_named(copy, file, old, new):
    edit((folder := copy("table")) / file, old, new)
    for command in (rmpcgen.verify, rmpcgen.crosscheck, rmpcgen.simulate):
        with pytest.raises(rmpcgen.CheckError, match=f"Files failed: {file} ") as error:
            command(folder)
        assert "proved" not in results(error.value.verdicts).values()


@pytest.mark.parametrize("file", ["antenna.spec.toml", "antenna.c", "antenna.onnx", "arduino/antenna/src/antenna.h"])
def test_a_missing_file_is_named(copy, file):
    ((folder := copy("table")) / file).unlink()
    for command in (rmpcgen.verify, rmpcgen.crosscheck):
        with pytest.raises(rmpcgen.CheckError, match=f"{file} is missing.*--target host .*--with arduino"):
            command(folder)


def test_firmware_that_an_earlier_controller_left_is_stale(copy, built):
    folder = copy("motor")
    (folder / "arduino/motor/src").mkdir(parents=True)
    shutil.copy(built("table") / "antenna.c", folder / "arduino/motor/src/motor.c")
    with pytest.raises(rmpcgen.CheckError, match=r"arduino/motor/src/motor.c is left over"):
        rmpcgen.verify(folder)
    with pytest.raises(rmpcgen.InputError, match=r"arduino/motor/src/motor.c is left over"):
        rmpcgen.export(folder, folder)


def test_line_ends_comments_and_the_users_own_sketch_do_not_count(copy):
    folder = copy("table")
    edit(folder / "antenna.spec.toml", r"u_max = \[\s*2.0", "# The amplifier's.\nu_max = [2")
    edit(folder / "arduino/antenna/examples/Loop/Loop.ino", "// Apply u here", "analogWrite(9, u[0]);")
    files = rmpcgen.verify(with_crlf(folder)).verdicts[0]
    assert (files.result, "changed or removed arduino/antenna/examples/Loop/Loop.ino" in files.detail) == (
        "tested",
        True,
    )
    assert results(rmpcgen.crosscheck(folder))["Files"] == "tested"


def test_no_code_is_made_or_run_for_a_spec_that_was_edited(copy, tmp_path):
    edit((folder := copy("table")) / "antenna.spec.toml", r"u_max = \[\s*2.0", "u_max = [1.0")
    with pytest.raises(rmpcgen.CheckError, match=r"has changed in limits.u_max"):
        rmpcgen.export(folder, tmp_path / "out")
    with pytest.raises(rmpcgen.CheckError, match=r"has changed in limits.u_max"):
        rmpcgen.simulate(folder)


def _tighter_spec(data):
    data["spec"] = data["spec"].replace("3000", "1500")


def _no_disturbance(data):
    vertices = np.array(data["vertices"])
    vertices[:, :, 2:] = 0
    data["vertices"] = vertices.tolist()


def _opposite_gain(data):
    data["sets"][0]["F"] = (-np.array(data["sets"][0]["F"])).tolist()


def _opposite_emitted_gain(data):
    data["export"]["constants"]["guard"]["sets"][0]["F"]["values"][0] *= -1


def _other_weight(data):
    data["network"]["layers"][0]["bias"][0] += 1


@pytest.mark.parametrize(
    "spoil", [_tighter_spec, _no_disturbance, _opposite_gain, _opposite_emitted_gain, _other_weight]
)
def test_the_stored_controller_is_checked_against_its_spec_and_its_code(copy, spoil):
    edit_stored(folder := copy("cruise"), spoil)
    with pytest.raises(rmpcgen.CheckError, match=r"not invariant|Certificate failed|no longer renders"):
        rmpcgen.verify(folder)
