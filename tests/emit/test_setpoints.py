import itertools
import platform

import numpy as np
import pytest
from support import compiled_from, edit, example, problem_of

import rmpcgen
from rmpcgen.pipeline.opening import compile_stored, machine_for
from rmpcgen.proof import final_set
from rmpcgen.runner.calls import Op
from rmpcgen.runner.machines import Native
from rmpcgen.runner.status import Answer
from rmpcgen.store.loading import load
from rmpcgen.target import load_target
from rmpcgen.verification.loop import Runs
from rmpcgen.verification.tracking import _Leg, _verdict, setpoint_runs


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
def test_the_drift_is_charged_up_to_the_farthest_setpoint(r_max):
    problem = problem_of(scalar_spec([0.4, 1], r_max, disturbance={"E": 0.05, "w_max": 1}))
    assert np.abs(problem.D[:, 0, 1]) * problem.frame.scale[0] == pytest.approx([0.3 * r_max] * 2)


def test_the_load_estimate_gives_a_hostile_proposer_no_more_time(tmp_path):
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


@pytest.fixture(scope="module")
def wide_steps(tmp_path_factory):
    spec = scalar_spec([1], 1000, limits={"u_max": 1}, region={"x_max": 1}, tracking={"C": 1, "r_max": 1000})
    rmpcgen.train(spec, folder := tmp_path_factory.mktemp("wide"))
    return folder


@pytest.mark.parametrize("arithmetic", ["float", "fixed"])
def test_a_step_far_wider_than_any_ellipsoid_is_followed(wide_steps, arithmetic):
    machine, x = compiled_from(wide_steps, arithmetic), 0.0
    assert setpoint_runs(machine).result == "tested"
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
    edit(path, r"if \(!servo_has_arrived\(s\)\)", "if (0)")
    verdict = setpoint_runs(compile_stored(load(path.parent), path.parent))
    assert (verdict.result, "stops short" in verdict.detail) == ("failed", True)


def test_check_names_the_limit_that_the_setpoints_come_close_to():
    specs = (scalar_spec([1], r, tracking={"C": 1, "r_max": r}, network={"objective": "imitate"}) for r in (2.9, 1))
    close, clear = (rmpcgen.check(each).notes for each in specs)
    assert ("the limit on x1 leaves only 0.1." in close[0], clear) == (True, [])


def run(machine, state, x, steps, plant, propose=None):
    rows = []
    for _ in range(steps):
        done = machine.call(
            Op.GUARD if propose else Op.STEP, np.array([[x]]), state, propose and np.array([[propose(x)]])
        )
        x, state = plant(x, float(done["u"][0, 0])), done["state"]
        rows.append([x, done["u"][0, 0], done["code"][0]])
    return np.array(rows).T, state


def towards(machine, r):
    return machine.call(Op.SET_REFERENCE, np.array([[r]]), machine.fresh_states(1))["state"]


@pytest.fixture(scope="module")
def integrator(tmp_path_factory):
    """x+ = x + u, with setpoints that end close to the upper limit."""
    limits = {"u_min": -0.1, "u_max": 0.5, "x_min": -3, "x_max": 3}
    spec = scalar_spec([1], 0, limits=limits, tracking={"C": 1, "r_min": -1, "r_max": 2.95}, training={"samples": 100})
    rmpcgen.train(spec, folder := tmp_path_factory.mktemp("integrator"))
    return machine_for(folder)[1]


def test_each_setpoint_has_its_own_room_and_each_limit_both_its_sides(integrator):
    (x, u, status), _ = run(integrator, towards(integrator, 2.95), -2.9, 40, lambda x, u: x + u, lambda x: 2.95 - x)
    assert status.max() <= Answer.FALLBACK
    assert (u[:11] == 0.5).all()
    assert x[12:] == pytest.approx(2.95)


def test_a_safe_move_passes_whatever_the_setpoint_and_an_unsafe_one_is_changed_little(integrator):
    for r in (-1, 0, 2.95):
        (x, _, status), _ = run(integrator, towards(integrator, r), 1.2, 4, lambda x, u: x + u, lambda _: 0.5)
        assert status.tolist() == [Answer.OK] * 3 + [Answer.FALLBACK]
        assert 2.98 < x[-1] <= 3


def test_a_bad_sample_holds_the_present_setpoints_input(tmp_path):
    rmpcgen.train(scalar_spec([1.5], 1, tracking={"C": 1, "r_max": 1}, training={"samples": 100}), tmp_path)
    machine = machine_for(tmp_path)[1]
    state = run(machine, towards(machine, 1), 0, 80, lambda x, u: 1.5 * x + u)[1]
    done = machine.call(Op.STEP, np.array([[np.nan]]), state)
    assert (done["code"][0], done["u"][0, 0]) == (Answer.BAD_INPUT, pytest.approx(-0.5))


def test_a_setpoint_that_an_overload_takes_away_is_outside_until_it_is_regained(integrator):
    (x, _, status), state = run(integrator, towards(integrator, 0), 0, 1500, lambda x, u: min(x + u + 0.15, 2.9))
    assert (x[-1], status[-1]) == (2.9, Answer.OUTSIDE)
    (x, _, status), _ = run(integrator, state, x[-1], 300, lambda x, u: x + u)
    assert (abs(x[-1]) < 1e-3, status[-1]) == (True, Answer.OK)


def test_setpoints_that_never_lead_out_of_the_region_add_no_states(tmp_path):
    quick = {"network": {"hidden": [4], "objective": "imitate"}, "training": {"samples": 100, "effort": 0.02}}
    assert rmpcgen.train(scalar_spec([0.5], 0.01, **quick), tmp_path).network.hidden == [4]


def test_an_offset_that_remains_fails_the_build_and_leaves_no_code(tmp_path):
    spec = scalar_spec([0.5], 1, disturbance={"E": 0.1, "w_max": 1}, limits={"u_max": 0.53, "x_max": 3})
    with pytest.raises(rmpcgen.CheckError, match=r"Setpoints failed.*offset"):
        rmpcgen.build(spec | {"cost": {"Q": 1, "R": 30}}, tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["report.failed.html", "report.failed.json"]


@pytest.mark.parametrize(("offset", "result"), [(0.05, "tested"), (0.051, "failed")])
def test_an_offset_within_the_sensors_error_is_no_failure(offset, result):
    problem, never = problem_of(scalar_spec([0.9], 0.1, sensor={"x_error": 0.05})), np.zeros((1, 1), bool)
    at_rest = Runs(np.zeros((2, 1, 1)), np.zeros((1, 1, 1)), np.zeros((1, 1)))
    assert _verdict(problem, [_Leg([at_rest], np.array([[offset]]), never, never)], at_rest).result == result


@pytest.fixture(scope="module")
def far_from_zero(tmp_path_factory):
    spec = scalar_spec(
        [1], 0, operating_point={"x": [10000.3, 0]}, cost={"Q": [1e-9, 1], "R": 1}, training={"samples": 100}
    )
    spec["plant"] = {"time": "discrete", "A": [[0.5, 0.5], [0, 0.5]], "B": [0, 0.5]}
    spec["limits"], spec["region"] = {"u_max": 3}, {"x_min": [9999.3, -1], "x_max": [10001.3, 1]}
    spec["tracking"] = {"C": [1, 0], "r_min": 10000, "r_max": 10001, "integral": True}
    rmpcgen.build(spec, folder := tmp_path_factory.mktemp("far"))
    return folder


@pytest.mark.parametrize("flags", ["", "-mfpmath=387 -std=gnu99"], ids=["binary32", "wider registers"])
def test_a_start_at_a_rounded_setpoints_rest_stays_in_the_final_set(far_from_zero, flags):
    if flags and platform.machine() != "x86_64":
        pytest.skip("this machine has no x87 unit")
    machine = Native(load(far_from_zero).export.code, far_from_zero, load_target("host").using(None, flags))
    rest, state = np.array([10000.5, 0.2]), towards(machine, 10000.5)
    x, final = rest, final_set(machine.code.problem, machine.code.guard)
    for k in range(300):
        done = machine.call(Op.GUARD, x[None], state, np.array([[3 if k % 40 < 20 else -3]]))
        x, state = np.array([10000.3 + (x[0] - 10000.3 + x[1]) / 2, (x[1] + done["u"][0, 0]) / 2]), done["state"]
        assert (np.abs(x - rest) <= final).all()


def test_a_step_that_outlasts_the_test_is_not_called_a_failure(tmp_path):
    spec = scalar_spec([1], 0, limits={"u_max": 1}, region={"x_max": 1}, tracking={"C": 1, "r_max": 30_000})
    rmpcgen.train(spec, tmp_path)
    assert setpoint_runs(compiled_from(tmp_path)).result == "unknown"
