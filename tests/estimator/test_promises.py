"""The compiled estimate and the limits on the true state, on a rig that knows only the spec."""

from functools import cache

import numpy as np
import pytest
from rig import Rig
from support import ENCODER, example, needs, problem_of, sh

from rmpcgen.certificate.design import design_tables
from rmpcgen.certificate.guard import make_guard
from rmpcgen.emit.source import c_files
from rmpcgen.estimator import guarded_problems
from rmpcgen.network import Network
from rmpcgen.pipeline.delivery import choose_delivery, compiled
from rmpcgen.pipeline.trial import run_trial
from rmpcgen.problem.interface import make_interface
from rmpcgen.runner.calls import Op
from rmpcgen.runner.status import Answer
from rmpcgen.spec import load_spec
from rmpcgen.store.loading import load
from rmpcgen.store.record import Code
from rmpcgen.target import load_target
from rmpcgen.teacher import Workers
from rmpcgen.training.linear import resting_law
from rmpcgen.verification.safety import check_certificate
from rmpcgen.version import VERSION

TANK = {
    "name": "tank",
    "plant": {
        "time": "continuous",
        "dt": 1,
        "delay": 64,
        "A": [["-1/tau"]],
        "B": ["K/tau"],
        "parameters": {"K": [2.9, 3.1], "tau": [145, 155]},
    },
    "cost": {"Q": 1, "R": 1},
    "limits": {"u_max": 1, "x_max": 1},
    "sensor": {"x_error": 0.005},
}
HEATER = example("heater", limits={"x_max": 70})
SPECS = {"encoder": ENCODER, "dead time": TANK, "tube": HEATER}
STARTS = {"encoder": [0.5, 2], "dead time": [0.5], "tube": [5, 0.05]}  # half widths, inside each region
both_arithmetics = pytest.mark.parametrize("arithmetic", ["float", "fixed"])


@cache
def design(name):
    problems = guarded_problems(problem_of(SPECS[name]))
    problem = next(each for each in problems if bool(each.estimator.observer.tube) == (name == "tube"))
    trial = run_trial(problem, Workers(), on_cost=True)
    return problem, design_tables(trial.teacher, trial.labels[trial.labels.solved], trial.candidates, 0, False)[0]


@cache
def machine_of(name, arithmetic, folder):
    """A linear law that is not tuned, behind the guard."""
    controller = folder and load(folder).controller
    problem, table = (controller.problem, controller.table) if controller else design(name)
    delivery = choose_delivery("host", arithmetic)
    guard = make_guard(problem, table, make_interface(problem.frame, delivery.fixed))
    network = Network(linear=resting_law(problem), aims_at_goal=True)
    code = Code(load_spec(SPECS[name]), VERSION, problem, network, guard, None, delivery.target.kernel)
    assert not any(each.failed for each in check_certificate(code))
    with compiled(code, delivery.target) as (machine, _):
        return machine


@pytest.fixture
def rig_of(built):
    def rig(name, arithmetic, starts):
        """A count of starts stands for the corners of a box."""
        if np.isscalar(starts):
            starts = np.random.default_rng(1).choice([-1, 1], (starts, len(STARTS[name]))) * STARTS[name]
        return Rig(SPECS[name], machine_of(name, arithmetic, built(name) if name == "encoder" else None), starts)

    return rig


def flipped(rng, signs, chance):
    return np.where(rng.random(signs.shape) < chance, -signs, signs)


@both_arithmetics
@pytest.mark.parametrize("name", ["encoder", "tube"])
def test_the_error_stays_within_its_bound_and_can_reach_half_of_it(rig_of, name, arithmetic):
    rig = rig_of(name, arithmetic, 600)
    rng, reached = rig.rng, 0
    noise, push, plants = np.ones(rig.runs), rng.choice([-1, 1], rig.runs), rng.integers(99, size=rig.runs)
    chances = 10 ** rng.uniform(-2, 0, (3, rig.runs))  # each run changes these at its own pace
    for _ in range(150):
        noise, push = flipped(rng, noise, chances[0]), flipped(rng, push, chances[1])
        plants = np.where(rng.random(rig.runs) < chances[2], rng.integers(99, size=rig.runs), plants)
        status = rig.sample(noise, 99 * push)
        error, bound = rig.estimate()
        assert (error <= bound).all()
        assert (status[rig.promised] <= Answer.FALLBACK).all()
        reached = np.maximum(reached, (error / bound)[rig.promised].max(0, initial=0))
        rig.move(plants)
    assert reached.min() > 0.5


@both_arithmetics
@pytest.mark.parametrize(("name", "hold", "near"), [("encoder", 150, 0.9), ("dead time", 200, 0.9), ("tube", 200, 0.7)])
def test_hostile_moves_take_the_true_state_near_its_limits_and_never_past(rig_of, name, hold, near, arithmetic):
    rig = rig_of(name, arithmetic, 48)
    rng, nearest = rig.rng, 0
    side = rng.choice([-1, 1], rig.runs)
    for k in range(3 * hold):
        side = flipped(rng, side, 0.7 if k % hold == 0 else np.arange(rig.runs) % 2 / 30)
        if "tracking" in SPECS[name]:
            rig.call(Op.SET_REFERENCE, 999 * side)
        # Half of the sensors hide the distance, and the others jump about.
        status = rig.sample(np.where(np.arange(rig.runs) % 4 < 2, -side, rng.choice([-1, 1], rig.runs)), 99 * side)
        assert (status[rig.promised] <= Answer.FALLBACK).all()
        rig.move(outward=side[:, None] * np.ones_like(rig.x))
        nearest = np.maximum(nearest, rig.used[rig.promised].max(0, initial=0))
    assert rig.promised.all()
    assert near < nearest.min() <= nearest.max() <= 1


@both_arithmetics
@pytest.mark.parametrize("name", ["encoder", "tube"])
def test_a_proposal_is_ignored_until_the_estimate_is_good_enough(rig_of, name, arithmetic):
    own, led = (rig_of(name, arithmetic, np.zeros((3, 2))) for _ in range(2))
    proposal, samples = own.u0 + np.array([-0.05, 0.05, np.nan]), 0
    while (own.sample() == Answer.STARTING).all():
        assert (led.sample(0, proposal) == Answer.STARTING).all()
        assert led.u.tolist() == own.u.tolist()
        own.move()
        led.move()
        samples += 1
        assert samples < 50
    assert samples > 1
    assert led.sample(0, proposal).tolist() == [Answer.OK, Answer.OK, Answer.FALLBACK]
    assert led.u[:2] == pytest.approx(proposal[:2], abs=1e-4)


@both_arithmetics
@pytest.mark.parametrize(
    ("glitch", "kick", "said"),
    [(np.nan, 0, Answer.BAD_INPUT), (0.5, 0, Answer.STARTING), (1e30, 0, Answer.STARTING), (0, 9, Answer.STARTING)],
    ids=["NaN", "glitch", "huge", "kick"],
)
def test_a_lost_sample_is_said_and_the_loop_recovers(rig_of, glitch, kick, said, arithmetic):
    rig, plants = rig_of("encoder", arithmetic, 16), np.arange(16)
    assert rig.run(100, plants).max() <= Answer.FALLBACK
    rig.x[:, 1] += kick
    if kick:  # it comes at the start of a sample, and the encoder shows it at the next
        rig.sample()
        rig.move(plants)
    assert (rig.sample(glitch=glitch) == said).all()
    for _ in range(250):
        assert np.less_equal(*rig.estimate()).all()
        rig.move(plants)
        status = rig.sample(rig.rng.uniform(-1, 1, rig.runs))
    assert status.max() <= Answer.FALLBACK
    assert np.abs(rig.x[:, 0]).max() < 0.005


@pytest.mark.parametrize("name", SPECS)
def test_the_c_has_no_warnings_and_calls_no_library(rig_of, tmp_path, name):
    target = load_target("cortex-m0")
    needs(target.compiler)
    for file, content in c_files(rig_of(name, "fixed", 1).machine.code).items():
        (tmp_path / file).write_bytes(content)
    sh(
        target.compiler,
        *target.flags,
        "-std=c99",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-pedantic",
        "-c",
        *tmp_path.glob("*.c"),
        "-orig.o",
        cwd=tmp_path,
    )
    assert "mem" not in sh(f"{target.binutils}nm", "-u", tmp_path / "rig.o")


@both_arithmetics
def test_a_start_is_not_certified_if_the_moves_on_their_way_break_a_limit(rig_of, arithmetic):
    rig = rig_of("dead time", arithmetic, [[0.6]] * 3)
    rig.hold_input(np.array([0.2, 1, -1]))
    assert (rig.sample() <= Answer.FALLBACK).tolist() == [True, False, True]
    used = 0
    for _ in range(64):
        rig.move()
        used = np.maximum(used, rig.used[:, 0])
        status = rig.sample()
        assert (status[rig.used[:, 0] > 1] == Answer.OUTSIDE).all()
    assert (used > 1).tolist() == [False, True, False]
    rig.move()
    assert rig.run(400).max() <= Answer.FALLBACK
