"""Setpoint changes on the compiled code. That they are safe is proved; that they arrive is only tested, here."""

from dataclasses import dataclass

import numpy as np

from rmpcgen.dataset import uniform
from rmpcgen.problem import Problem
from rmpcgen.problem.describe import listed
from rmpcgen.problem.lqr import settling_steps
from rmpcgen.problem.setpoints import held_range
from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine, Op
from rmpcgen.runner.status import Answer
from rmpcgen.verification.loop import Compiled, Loop, Runs, close_loop, mixed_plants
from rmpcgen.verification.states import certified_states
from rmpcgen.verification.verdict import Verdict

_OFFSET = 1e-3  # of the setpoint's range: a smaller offset, beyond the sensor's error, counts as none
_AT_REST = 1e-5  # of that range: an output that moves less in a settling time has stopped
_PATIENCE = 60  # settling times
_TRAVEL = 20_000  # samples, that a run may go on for while the applied setpoint is under way


def led_states(machine: Machine, most: int, rng: np.random.Generator) -> Array:
    """States past the region, about the applied setpoint, on and near the runs that changes of setpoint bring about.

    The applied setpoint leads the state as far as the sets allow, and that may be many times the region.
    """
    problem, frame, runs = machine.code.problem, machine.code.problem.frame, 240
    tracking = frame.tracking
    assert tracking
    z = certified_states(problem, machine.code.guard.table, runs, rng)
    policy = Compiled(machine, z)
    for _ in range(2):
        policy.set_reference(tracking.r_min + (tracking.r_max - tracking.r_min) * rng.beta(0.5, 0.5, (runs, frame.nr)))
        z = close_loop(problem, policy, z, mixed_plants(problem, runs), settling_steps(problem), measured=False).z[-1]
    calls = np.concatenate(policy.log)
    calls = calls[calls["code"] == Op.STEP]
    measured = np.hstack([calls["x"][:, : frame.nx], calls["state"]["previous"]])[:, : frame.nz]
    z = frame.scaled_z(measured - machine.run(calls)["state"]["v"] @ tracking.rest_map[: frame.nz].T)
    z = rng.permutation(z[((z < problem.region_min) | (z > problem.region_max)).any(1)])[:most]
    return np.asarray(z + uniform(problem, len(z), rng) * rng.uniform(0, 0.7, (len(z), 1)))


def _yardsticks(problem: Problem) -> tuple[Array, Array]:
    """For each tracked output: the size of its travel, and what the sensor's error can add to it."""
    frame, tracking = problem.frame, problem.frame.tracking
    assert tracking
    span, sizes = tracking.r_max - tracking.r_min, np.abs(tracking.C) * frame.scale[: frame.nx]
    outputs = problem.plant.outputs
    error = np.abs(np.linalg.pinv(outputs.C)) @ outputs.error if outputs else problem.sensor[: frame.nx]
    return np.where(span > 0, span, sizes.sum(1)), sizes @ error


def _way_left(policy: Compiled) -> Array:
    """From the applied setpoint to its goal, in physical units."""
    io, state = policy.machine.code.guard.interface, policy.state
    count = io.arithmetic.unit if io.arithmetic.fixed else 1.0
    return np.asarray(np.abs(state["r"].astype(float) - state["v"]) * count * io.r_unit)


@dataclass(frozen=True)
class _Leg:
    """How a step of the setpoint ended. The arrays are indexed by run and then by tracked output."""

    parts: list[Runs]
    offset: Array
    short: Array  # the applied setpoint has not arrived
    closing: Array  # the output was still closing in on the setpoint


def _follow(policy: Compiled, loop: Loop, r: Array) -> _Leg:
    """One settling time after another, until every output has arrived or stopped, or patience ends."""
    problem = policy.machine.code.problem
    frame, tracking, steps, (span, error) = (
        problem.frame,
        problem.frame.tracking,
        settling_steps(problem),
        _yardsticks(problem),
    )
    assert tracking
    parts, offsets, swings = [], [], [np.zeros_like(r)]
    policy.set_reference(r)
    for turn in range(max(_PATIENCE, _TRAVEL // steps)):
        parts.append(loop.advance(steps))
        policy.log = []
        y = frame.physical_z(parts[-1].z)[:, :, : frame.nx] @ tracking.C.T
        offsets.append(np.abs(y.mean(0) - r))
        swings.append(np.ptp(y, axis=0))
        short = _way_left(policy) > _OFFSET * span + error
        # An output that is only getting under way moves little too, but more than it did before.
        stopped = (swings[-1] <= _AT_REST * span).all() and swings[-1].max() <= swings[-2].max()
        if stopped or (offsets[-1] <= _OFFSET * span / 10).all() or (turn >= _PATIENCE and not short.any()):
            break
    closing = offsets[-1] < offsets[len(offsets) // 2] - swings[-1] - _AT_REST * span
    return _Leg(parts, offsets[-1], short, closing & (not stopped))


def _verdict(problem: Problem, legs: list[_Leg], runs: Runs) -> Verdict:
    is_promised = np.maximum.accumulate(runs.status <= Answer.SOFTENED) if problem.outputs else np.ones((1, 1), bool)
    if ((runs.broken(problem) | (runs.status > Answer.SOFTENED)) & is_promised).any() or not is_promised[-1].all():
        return Verdict("Setpoints", "failed", "a step across the whole range breaks a limit or leaves the region")
    tracking, (span, error) = problem.frame.tracking, _yardsticks(problem)
    assert tracking
    offset, short, closing = (np.vstack([getattr(leg, key) for leg in legs]) for key in ("offset", "short", "closing"))
    allowed = _OFFSET * span + error
    remains = (offset > allowed) & bool(tracking.loads)
    left = listed(offset.max(0), 2)
    detail = f"{len(offset)} steps across the range, with constant plant and load, leave an offset of {left}"
    if (short & ~closing).any():
        return Verdict("Setpoints", "failed", f"{detail}; the applied setpoint stops short")
    if (remains & ~closing).any():
        promised = f"tracking.integral should leave at most {listed(allowed, 2)}"
        return Verdict("Setpoints", "failed", f"{detail}; {promised}, so some plant's rest lies too near a limit")
    if (short | remains).any():
        longest = max(sum(len(part.u) for part in leg.parts) for leg in legs)
        return Verdict("Setpoints", "unknown", f"{detail}, and are still under way after {longest:,} samples")
    return Verdict("Setpoints", "tested", detail)


def setpoint_runs(machine: Machine) -> Verdict:
    """From rest to one end of the range and on to the other, for constant plants and disturbances."""
    problem = machine.code.problem.plant
    tracking, count = problem.frame.tracking, 2 * min(len(problem.A), 16)
    assert tracking
    z, plants = np.zeros((count, problem.n)), np.linspace(0, len(problem.A), count, endpoint=False).astype(int)
    policy, legs = Compiled(machine, z), []
    loop = Loop(problem, policy, z, plants, measured=False)
    low, high = held_range(tracking)
    for leg in range(2):
        r = np.where((np.arange(count)[:, None] + leg) % 2, low, high)
        legs.append(_follow(policy, loop, r))
    runs = Runs.joined([part for leg in legs for part in leg.parts])
    return _verdict(problem, legs, runs)
