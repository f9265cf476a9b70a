import csv
import json

import numpy as np
import pytest
from filelock import FileLock
from matplotlib.figure import Figure
from support import ROOT
from typer.testing import CliRunner

import rmpcgen
from rmpcgen.cli import _schedule, app
from rmpcgen.pipeline import scenario
from rmpcgen.store.loading import load

NAME = "<b>$level"
# x+ = a x + b u, slowed by its limit and with a noisy sensor. Its rest at a setpoint r needs u = (1 - a) r / b.
TANK = {
    "name": "tank",
    "plant": {
        "time": "discrete",
        "states": [NAME],
        "A": [["a"]],
        "B": [["1/area"]],
        "parameters": {"a": [0.999, 1], "area": [1.8, 2.2], "unused": 3},
    },
    "cost": {"Q": 1, "R": 2},
    "limits": {"u_max": 0.015, "x_max": 4},
    "sensor": {"x_error": 0.002},
    "tracking": {"C": 1, "r_max": 2},
    "network": {"hidden": []},
    "training": {"samples": 100},
}
EXACT = {"a": 0.999, "area": 2}


@pytest.fixture(scope="module")
def tank(shared):
    folder = shared / "built-tank"
    with FileLock(f"{folder}.lock"):
        if not (folder / "controller.json").exists():
            rmpcgen.build(TANK, folder)
    return folder


def command(*arguments):
    result = CliRunner().invoke(app, ["simulate", *map(str, arguments)], catch_exceptions=False)
    return result.exit_code, " ".join(result.output.split())


def physical(folder, runs):
    frame = load(folder).controller.problem.frame
    return frame.physical_z(runs.z)[:, :, 0], frame.physical_u(runs.u)[:, :, 0]


@pytest.fixture
def drawn(monkeypatch):
    """The figures, in place of their images."""
    figures = []
    monkeypatch.setattr(Figure, "savefig", lambda figure, *_, **__: figures.append(figure))
    return figures


def test_a_schedule_runs_on_the_chosen_plant_until_it_has_settled(tank):
    result = rmpcgen.simulate(tank, [0], reference=[2, -1], parameters=EXACT)
    x, u = (each[:, 0] for each in physical(tank, result.runs["guarded network"]))
    np.testing.assert_allclose(x[1:], 0.999 * x[:-1] + u / 2, atol=1e-12)

    (first, second), (up, down) = result.legs, result.responses
    assert (down.time, second.start, len(u)) == (first.steps, first.steps, first.steps + second.steps)
    assert 300 < down.settling_time < second.steps
    for response, leg in ((up, x[: second.start]), (down, x[second.start :])):
        settling = np.flatnonzero(np.abs(leg - leg[-1]) > 0.02 * abs(leg[-1] - leg[0]))[-1] + 1
        assert response.settling_time == pytest.approx(settling, rel=0.05)
        assert response.offset == pytest.approx(abs(leg[-1] - response.setpoint), abs=3e-3)

    r = np.repeat([2, -1], [first.steps, second.steps])
    assert result.scores[0].mean_cost == pytest.approx(((x[:-1] - r) ** 2 + 2 * (u - 0.002 * r) ** 2).sum())
    assert (result.gains, "linear law" in result.runs, "There is no network" in result.notes[-1]) == ([], False, True)


def test_the_sensors_noise_does_not_unsettle_a_step_of_its_own_size(tank):
    (response,) = rmpcgen.simulate(tank, [0], reference=[0.002], parameters=EXACT).responses
    assert 0 < response.settling_time < 30


def test_what_the_proof_does_not_cover_is_said_and_still_drawn(tank, tmp_path, drawn):
    given = "--x0 6 --x0 1 --reference 3@10 --set a=1.05 --set area=2"
    code, output = command(tank, "--out", tmp_path, *given.split())
    own = json.loads((tmp_path / "simulation.json").read_text())[0]
    assert (code, own["certified"], own["responses"][-1]["offset"]) == (0, [False, True], None)
    for words in ("The start [6] is not certified", "a = 1.05 is outside its range", "takes [2] in its place"):
        assert words in output
        assert words in " ".join(own["notes"])
    level = drawn[-2].axes[0]
    assert level.get_ylabel() == NAME
    assert 6 < level.get_ylim()[1] < 50


def test_a_wait_that_runs_out_is_said(tank, monkeypatch):
    monkeypatch.setattr(scenario, "LONGEST_WAIT", 100)
    result = rmpcgen.simulate(tank, [0], reference=[2], parameters=EXACT)
    assert (result.responses[0].settling_time, "not settled at [2] after 100 " in result.notes[0]) == (None, True)
    result = rmpcgen.simulate(tank, [0], reference=[2, 1], parameters=EXACT, steps=50)
    assert "1 of the setpoints still to come" in " ".join(result.notes)


def test_timed_setpoints_are_in_seconds_and_drawn_with_the_limits_and_the_linear_law(built, tmp_path, drawn):
    given = "--x0 20 --reference 22 --reference 21@3 --steps 50"
    code, output = command(built("cruise"), "--out", tmp_path, *given.split())
    rows = list(csv.DictReader((tmp_path / "simulation.csv").read_text().splitlines()))
    assert [float(row["setpoint of speed"]) for row in rows[:50]] == [22] * 30 + [21] * 20

    entries = {each["controller"]: each for each in json.loads((tmp_path / "simulation.json").read_text())}
    ours, linear = entries["guarded network"], entries["linear law"]
    assert [each["time"] for each in linear["responses"]] == pytest.approx([0, 3])
    assert ours["gains"][0]["saving"] == pytest.approx(1 - ours["mean_cost"] / linear["mean_cost"])
    assert (code, "Settling time Overshoot Offset" in output, "on setpoint changes" in output) == (0, True, True)

    speed, force = drawn[-2].axes[:2]
    np.testing.assert_allclose(np.concatenate(speed.patches[0].get_data()[:2]), [22, 21, 0, 3, 5])
    assert sorted(line.get_ydata()[0] for line in force.lines[-2:]) == pytest.approx([-1500, 3000])
    assert len(force.lines) == 2 * len(ours["certified"]) + 2


def test_regulation_runs_on_past_the_baselines_and_is_scored_over_their_length(built):
    result = rmpcgen.simulate(built("motor"), [9, 5], parameters={"J": 1.2})
    problem, short = load(built("motor")).controller.problem, len(result.runs["online LMI"].u)
    assert short * 0.1 < result.responses[0].settling_time < len(result.runs["guarded network"].u) * 0.1
    for score in result.scores:
        assert score.mean_cost == pytest.approx(result.runs[score.controller].first(short).cost(problem).mean())


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ("--set volume=1", "volume is not in the spec, so it cannot be set: choose from a, area"),
        ("--set unused=1", "unused is no range"),
        ("--set area", "Write it like J=1.2"),
        ("--set a=nan", "must be a finite number"),
        ("--set a=1 --set a=2", "given twice"),
        ("--set area=0", "no finite real number at area = 0"),
        ("--reference 1@soon", "Write it like 250@120"),
        ("--reference 1,2@5", "each of the 1 rows"),
        ("--reference 1,2", "each of the 1 rows"),
        ("--reference 1@-5", "has the time -5"),
        ("--reference 1@9 --reference 2@9", "at least one sample after"),
        ("--reference 1 --reference 2 --reference 0@900", "give that one a time too"),
        ("--reference 1@90 --steps 90", "comes at sample 90"),
        ("--reference 1@900000", "the limit for"),
    ],
)
def test_a_bad_schedule_or_parameter_is_refused_with_its_cause(tank, tmp_path, given, words):
    code, output = command(tank, "--out", tmp_path / "out", *given.split())
    assert (code, words in output, (tmp_path / "out").exists()) == (2, True, False)


def test_lone_numbers_may_still_be_the_outputs_of_one_setpoint():
    assert _schedule(["1", "2"]) == ([1, 2], None)
    assert _schedule(["1,2", "3,4@5"]) == ([[1, 2], [3, 4]], [None, 5])


def test_another_versions_code_is_put_beside_the_linear_law():
    result = rmpcgen.simulate(ROOT / "tests/data/format-1/cruise-float", [20], reference=[22], parameters={"m": 1000})
    assert [(each.controller, each.offset < 0.01) for each in result.responses] == [
        ("guarded network", True),
        ("linear law", True),
    ]


def test_the_report_compares_a_network_with_the_linear_law_and_nothing_with_itself(built, tank):
    report = json.loads((built("cruise") / "report.json").read_text())
    assert [each["task"] for each in report["gains"]] == ["setpoint changes", "returns to the operating point"]
    assert [(each["controller"], each["setpoint"]) for each in report["responses"]] == [
        (name, setpoint) for setpoint in (25, 15) for name in ("guarded network", "linear law")
    ]
    assert "the linear law on setpoint changes" in (built("cruise") / "report.html").read_text()

    report, page = json.loads((tank / "report.json").read_text()), (tank / "report.html").read_text()
    assert (report["gains"], len(report["responses"]), NAME in page) == ([], 2, False)
    assert "is itself the linear law" in page
    assert "<td>&lt;b&gt;$level</td>" in page
