"""A controller with an observer as it is delivered: its folder, its self-test, and firmware around it."""

import re

import numpy as np
import pytest
from support import ROOT, edit, edit_stored, needs, results, sh

import rmpcgen
from rmpcgen.store.loading import load


def test_the_folder_reopens_and_passes(built):
    found = results(rmpcgen.verify(built("encoder")).verdicts)
    assert (found["Hard limits"], found["Convergence"], found["Estimate"]) == ("proved", "proved", "tested")


@pytest.mark.parametrize(
    ("key", "factor"), [("gain", 0), ("gain", 0.99), ("first_gain", 0.9), ("decay", 0.01), ("range", 2), ("range", 0.5)]
)
def test_a_changed_observer_fails(copy, key, factor):
    folder = copy("encoder")
    edit_stored(
        folder, lambda data: data["observer"].update({key: (factor * np.array(data["observer"][key])).tolist()})
    )
    with pytest.raises(rmpcgen.CheckError):
        rmpcgen.verify(folder)


def test_a_folder_that_has_lost_its_observer_is_refused(copy):
    edit_stored(folder := copy("encoder"), lambda data: data.pop("observer"))
    with pytest.raises(rmpcgen.InputError, match="observer"):
        load(folder)


def test_a_plant_whose_state_is_measured_has_no_observer_code(built):
    names = r"_(observe|step_model|may_start|OBSERVER|ENVELOPE)\b|\b(encoder|current_loop)_estimate\("
    assert len(set(re.findall(names, (built("encoder") / "encoder.c").read_text()))) == 6
    for path in built("delay").glob("*.[ch]"):
        assert re.findall(names, path.read_text()) == []


def test_the_report_has_no_columns_for_a_baseline_that_was_not_run(built):
    assert "Over the LMI" in (built("delay") / "report.html").read_text()
    assert "Over the LMI" not in (built("encoder") / "report.html").read_text()


@pytest.mark.parametrize("table", [None, "MODEL", "OBSERVER"])
def test_the_self_test_passes_unless_a_table_is_changed(copy, table):
    folder = copy("encoder")
    if table:
        edit(folder / "encoder.c", rf"(float ENCODER_{table}\[[^=]*= \{{\s*)", r"\g<1>0.9f * ")
    verdict = "< 3" if table else "!= 0"
    (folder / "main.c").write_text(
        f"int encoder_selftest(void);\nint main(void) {{ return encoder_selftest() {verdict}; }}\n"
    )
    sh("cc", "-Wall", "-Wextra", "-Werror", *folder.glob("*.c"), "-o", folder / "app")
    assert sh(folder / "app") == ""


def test_the_firmware_example_positions_the_axis_from_counts(copy):
    needs("arm-none-eabi-gcc", "qemu-system-arm")
    said = sh(
        "make", "-C", ROOT / "examples/firmware", f"CONTROLLER={copy('encoder')}", "NAME=encoder", "MAIN=counts.c"
    )
    assert "0  starting\n" in said
    assert "\nsettled\n" in said
    assert 10 < float(re.search(r"fastest (\S+)", said)[1]) <= 12
    speed, bound, true = np.array(re.findall(r"speed +(\S+) \+- (\S+) \(true +(\S+)\)", said), float).T
    assert (np.abs(speed - true) <= bound).all()
