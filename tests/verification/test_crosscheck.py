import json
from xml.etree import ElementTree

import numpy as np
import onnx
import onnxruntime
import pytest
from scipy.stats import binom
from support import edit, edit_c, edit_stored

import rmpcgen
from rmpcgen.pipeline.opening import machine_for
from rmpcgen.verification.accuracy import lower_bound
from rmpcgen.verification.complexity import region_bound


def failures(folder):
    with pytest.raises(rmpcgen.CheckError):
        rmpcgen.crosscheck(folder, junit_file=folder / "junit.xml")
    cases = ElementTree.parse(folder / "junit.xml").iter("testcase")
    failed = {case.get("name"): case.find("failure") for case in cases if case.find("failure") is not None}
    assert all(each.text.startswith(each.get("message")) for each in failed.values())
    return set(failed)


@pytest.mark.parametrize("table", ["WEIGHTS_1", "L", "GAIN", "NEXT", "LIMIT_HIGH"])
def test_the_least_change_of_one_constant_fails(copy, table):
    folder = copy("motor")
    pattern = rf"(MOTOR_{table}\[\d+\][^=]*= {{\s*)([^f]+)f"
    edit(
        folder / "motor.c", pattern, lambda found: f"{found[1]}{np.nextafter(np.float32(found[2]), np.float32(9e9))!s}f"
    )
    assert "Constants" in failures(folder)


@pytest.mark.parametrize(
    ("name", "old", "new", "check"),
    [
        ("motor", r"i < 3; i\+\+", "i < 1; i++", "Network on random states"),
        *[
            (name, old, new, "Guarded steps")
            for name, old, new in [
                ("motor", r"offered && is_safe\(.*\)\)", "offered)"),
                ("motor", r"offered && is_safe\(.*\)\)", "0)"),
                ("spring", r"if \(!keeps_limits.*", "if (0) {"),
                ("spring", r" && value \+ margin <= LIMIT_HIGH\[i\]", ""),
                ("motor", r"s->clock--", ""),
                ("motor", r"settled \? TERMINAL_SETS : ", ""),
                ("motor", r" correct\(s, .*", ""),
                ("motor", r"return hold\(s, u\);", ""),
                ("delay", r"point, KEEP", "point, ENTER"),
                ("delay", r"(radius = |thresholds = )NEXT", r"\1ENTER"),
                ("spring", r"const bool is_clear = .*", "const bool is_clear = 1;"),
                ("cruise", r"if \(slack >= PRODUCT\(REACH, face, size\)\)", "if (1)"),
                ("cruise", r"if \(enter\(s, point, ROOM, HARD_SETS\)\)", "if (1)"),
                ("cruise", r"estimate_load\(s, point\);", ""),
                ("cruise", r" \+ AT\(BIAS\[g \* NZ\]\)", ""),
                ("cruise", r"if \(s->started != 0\)", "if (0)"),
            ]
        ],
        ("motor", r"int turn, j", "int turn j", "Compile and run"),
        ("motor", r"take_sample\(s, x, seen\);", "__builtin_trap();", "Compile and run"),
    ],
)
def test_spoiled_logic_fails(copy, monkeypatch, full_random_calls, name, old, new, check):
    folder = copy(name)
    if name == "delay":  # a wrong threshold shows only in a call that falls between it and the right one
        monkeypatch.setattr("rmpcgen.pipeline.checks._CALLS", full_random_calls)
    edit_c(min(folder.glob("*.c")), old, new)
    assert check in failures(folder)


def test_a_spoiled_onnx_file_fails(copy):
    folder = copy("motor")
    model = onnx.load(folder / "motor.onnx")
    weights = max(model.graph.initializer, key=lambda each: len(each.raw_data))
    weights.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weights) * 1.01, weights.name))
    onnx.save(model, folder / "motor.onnx")
    assert failures(folder) == {"Files", "ONNX"}


def test_verify_rejects_an_integer_network_that_can_overflow(copy):
    def spoil(data):
        integer = data["export"]["integer_network"]
        integer["layers"][0]["bias"][0] = 2 ** (2 * integer["word"] - 1) - 1

    edit_stored(folder := copy("paper", "fixed"), spoil)
    with pytest.raises(rmpcgen.CheckError, match="can overflow"):
        rmpcgen.verify(folder)


@pytest.mark.parametrize("name", ["cruise", "plain"])
def test_the_onnx_graph_treats_nan_and_infinity_as_the_c_does(built, name):
    machine = machine_for(built(name))[1]
    frame = machine.code.problem.frame
    ordinary = frame.net_input(np.full((1, frame.nz), 0.1))
    rows = np.vstack([np.where(np.eye(ordinary.size), value, ordinary) for value in (np.nan, np.inf, -np.inf)])
    session = onnxruntime.InferenceSession(next(built(name).glob("*.onnx")))
    found = session.run(["u"], {"z": np.vstack([rows, ordinary]).astype("f4")})[0]
    assert (found[:-1] == machine.net(rows)).all()
    assert (found[:-1] == frame.origin[frame.nx :]).all()
    assert (found[-1] != found[0]).any()


def test_with_no_network_the_linear_law_is_checked(copy):
    edit_c((folder := copy("table")) / "antenna.c", r"move\[i\] = clamp", "move[i] = 0.999f * clamp")
    assert "Network on random states" in failures(folder)


def test_verify_repeats_the_builds_figures_with_no_solver(built, monkeypatch):
    folder = built("paper")
    monkeypatch.delattr("rmpcgen.sdp.interior.run")
    assert rmpcgen.verify(folder).accuracy.mu == json.loads((folder / "report.json").read_text())["accuracy"]["mu"]


def test_eq_32():
    assert [region_bound(2, hidden) for hidden in ([4], [4, 4], [16, 16])] == [11, 44, 8768]


def test_the_confidence_bound_is_clopper_pearsons():
    assert lower_bound(384, 384) == pytest.approx(0.01 ** (1 / 384))
    assert binom.sf(949, 1000, lower_bound(950, 1000)) == pytest.approx(0.01)
