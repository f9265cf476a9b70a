import itertools

import numpy as np
import pytest
from support import example, problem_of, results

import rmpcgen
from rmpcgen.pipeline.opening import compile_stored, machine_for
from rmpcgen.runner.calls import Answer, Op
from rmpcgen.store.loading import load
from rmpcgen.verification.region import final_set
from rmpcgen.verification.tracking import setpoint_runs


def scalar_spec(A, r_max, **more):
    return {
        "name": "scalar",
        "plant": {"time": "discrete", "A": [[[a]] for a in A], "B": 1},
        "cost": {"Q": 1, "R": 1},
        "limits": {"u_max": 2, "x_max": 3},
        "tracking": {"C": 1, "r_max": r_max, "integral": True},
        "network": {"hidden": []},
    } | more


@pytest.mark.parametrize("r_max", [0, 0.5])
def test_the_drift_is_charged_over_the_integrators_headroom(r_max):
    problem = problem_of(scalar_spec([0.4, 1], r_max, disturbance={"E": 0.05, "w_max": 1}))
    headroom = problem.frame.tracking.headroom[0]
    assert headroom > 0.05
    assert np.abs(problem.D[:, 0, 1]) * problem.frame.scale[0] == pytest.approx([0.3 * (r_max + headroom)] * 2)


def test_the_integrator_gives_a_hostile_proposer_no_new_budget(tmp_path):
    rmpcgen.train(scalar_spec([0.9], 1), tmp_path)
    machine, moves = machine_for(tmp_path)[1], np.geomspace(2, 1e-9, 600)[:, None]
    x, state, seen = 0.1, machine.fresh_states(1), []
    for sign in itertools.islice(itertools.cycle([1, 1, -1, -1]), 1500):
        proposals = sign * moves - 0.9 * x  # the farthest next state that the guard accepts is taken
        done = machine.call(Op.GUARD, np.full_like(moves, x), state.repeat(len(moves)), proposals)
        chosen = done[[np.argmax(done["code"] == Answer.OK)]]
        x, state = 0.9 * x + float(chosen["u"][0, 0]), chosen["state"]
        seen.append(abs(x))
    assert max(seen[-300:]) <= final_set(machine.code.problem, machine.code.guard)[0] < 0.01


@pytest.mark.parametrize("arithmetic", ["float", "fixed"])
def test_a_step_far_wider_than_any_ellipsoid_is_followed(tmp_path, arithmetic):
    spec = scalar_spec([1], 1000, limits={"u_max": 1}, region={"x_max": 1}, tracking={"C": 1, "r_max": 1000})
    report = rmpcgen.build(spec, tmp_path, arithmetic=arithmetic)
    assert [each.result for each in report.verdicts if each.name == "Setpoints"] == ["tested"]
    machine, x = machine_for(tmp_path)[1], 0.0
    state = machine.call(Op.SET_REFERENCE, np.array([[1000]]), machine.fresh_states(1))["state"]
    for _ in range(100):
        done = machine.call(Op.STEP, np.array([[x]]), state)
        x, state = x + float(done["u"][0, 0]), done["state"]
    assert 30 < x <= 100


def test_the_network_follows_the_teacher_as_far_as_the_setpoint_leads(built):
    machine = machine_for(built("servo"))[1]
    x = np.linspace(-0.18, 0.18, 12)[:, None] * [1, 0, 20, 0]  # the region ends at 0.05
    wanted = rmpcgen.label(example("servo_tracking"), x).u
    assert np.abs(machine.net(np.pad(x, ((0, 0), (0, 1)))) - wanted).max() < 0.25 * np.abs(wanted).max()


def test_a_setpoint_that_never_arrives_is_a_failed_verdict(copy):
    path = copy("servo") / "servo.c"
    path.write_text(path.read_text().replace("while (too_few + 1 < enough)", "while (0)"))
    verdict = setpoint_runs(compile_stored(load(path.parent), path.parent))[0]
    assert (verdict.result, "stops short" in verdict.detail) == ("failed", True)


def test_the_headroom_gives_way_to_a_limit():
    def headroom(x_max):
        spec = scalar_spec([0.9], 1, disturbance={"E": 0.2, "w_max": 1}, limits={"u_max": 20, "x_max": x_max})
        return problem_of(spec).frame.tracking.headroom[0]

    assert headroom(30) > 0.5
    assert headroom(1.4) == pytest.approx(0.8 * 0.4)


def test_check_names_the_limit_that_the_setpoints_come_close_to():
    close, clear = (rmpcgen.check(scalar_spec([1], r, tracking={"C": 1, "r_max": r})).notes for r in (2.9, 1))
    assert ("the limit on x1 leaves only 0.1." in close[0], clear) == (True, [])


@pytest.mark.parametrize("arithmetic", ["float", "fixed"])
def test_a_sample_exactly_at_rest_is_no_fresh_start(built, arithmetic):
    machine = machine_for(built("cruise", arithmetic))[1]
    assert machine.call(Op.STEP, np.array([[20.0]]), machine.fresh_states(1))["state"]["budget"][0] != 0


def test_setpoints_that_never_lead_out_of_the_region_add_no_states(tmp_path):
    quick = {"network": {"hidden": [4]}, "training": {"samples": 100, "effort": 0.02}}
    assert rmpcgen.train(scalar_spec([0.5], 0.01, **quick), tmp_path).network.hidden == [4]


def test_an_offset_that_remains_fails_the_build_and_leaves_no_code(tmp_path):
    spec = scalar_spec([0.5], 1, disturbance={"E": 0.1, "w_max": 1}, limits={"u_max": 0.53, "x_max": 3})
    with pytest.raises(rmpcgen.CheckError, match=r"Setpoints failed.*offset"):
        rmpcgen.build(spec | {"cost": {"Q": 1, "R": 30}}, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.failed.html", "report.failed.json"]


def test_an_offset_within_the_sensors_error_is_no_failure(tmp_path):
    report = rmpcgen.build(scalar_spec([0.9], 0.1, sensor={"x_error": 0.05}, training={"samples": 100}), tmp_path)
    verdict = next(each for each in report.verdicts if each.name == "Setpoints")
    assert (verdict.result, float(verdict.detail.rpartition("[")[2][:-1]) > 1e-3 * 0.2) == ("tested", True)


def test_a_step_that_outlasts_the_test_is_not_called_a_failure(tmp_path):
    spec = scalar_spec([1], 0, limits={"u_max": 1}, region={"x_max": 1}, tracking={"C": 1, "r_max": 30_000})
    assert results(rmpcgen.build(spec, tmp_path).verdicts)["Setpoints"] == "unknown"
