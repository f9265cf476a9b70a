"""Setpoint changes on the compiled code. That they are safe is proved; that they arrive is only tested, here."""

import numpy as np

from rmpcgen.dataset import uniform
from rmpcgen.problem.describe import listed
from rmpcgen.problem.lqr import settling_steps
from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine, Op
from rmpcgen.verification.loop import Compiled, Runs, close_loop, mixed_plants
from rmpcgen.verification.states import certified_states
from rmpcgen.verification.verdict import Verdict

_OFFSET = 1e-3  # of the setpoint's range
_PATIENCE = 60  # settling times
_TRAVEL = 20_000  # samples, that a run may go on for while the applied setpoint is under way


def led_states(machine: Machine, most: int, rng: np.random.Generator) -> Array:
    """States past the region, about the applied setpoint, on and near the runs that changes of setpoint bring about.

    The applied setpoint leads the state as far as the ellipsoids allow, and that may be many times the region.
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
    measured = np.hstack([calls["x"][:, : frame.nx], calls["state"]["previous"]])
    z = frame.scaled_z(measured - machine.run(calls)["state"]["v"] @ tracking.shift[: frame.nz].T)
    z = rng.permutation(z[((z < problem.region_min) | (z > problem.region_max)).any(1)])[:most]
    return np.asarray(z + uniform(problem, len(z), rng) * rng.uniform(0, 0.7, (len(z), 1)))


def _short_of_goal(policy: Compiled) -> bool:
    io, state = policy.machine.code.guard.interface, policy.state
    count = io.arithmetic.unit if io.arithmetic.fixed else 1.0
    way = (state["r"].astype(float) + state["integral"] - state["v"]) * count
    return bool((np.abs(way) > _OFFSET * (io.v_high - io.v_low) + io.arithmetic.unit).any())


def setpoint_runs(machine: Machine) -> tuple[Verdict, Runs]:
    """From rest to one end of the range and on to the other, for constant plants and disturbances."""
    problem = machine.code.problem
    frame, tracking, count = problem.frame, problem.frame.tracking, 2 * min(len(problem.A), 16)
    assert tracking
    z, plants = np.zeros((count, problem.n)), np.linspace(0, len(problem.A), count, endpoint=False).astype(int)
    policy, parts, span = Compiled(machine, z), [], tracking.r_max - tracking.r_min
    offset, broken, short, steps = np.zeros(frame.nr), False, False, settling_steps(problem)
    for leg in range(2):
        r = np.where((np.arange(count)[:, None] + leg) % 2, tracking.r_min, tracking.r_max)
        policy.set_reference(r)
        for turn in range(max(_PATIENCE, _TRAVEL // steps)):
            parts.append(close_loop(problem, policy, z, plants, steps, measured=False))
            z, policy.log = parts[-1].z[-1], []
            broken |= bool((parts[-1].broken(problem) | parts[-1].uncertified()).any())
            y = frame.physical_z(parts[-1].z)[:, :, : frame.nx] @ tracking.C.T
            still = (np.abs(y.mean(0) - r) <= _OFFSET * span / 10).all() or (np.ptp(y, axis=0) <= 1e-5 * span).all()
            if still or (turn >= _PATIENCE and not _short_of_goal(policy)):
                break
        short |= _short_of_goal(policy)
        offset = np.maximum(offset, np.abs(y.mean(0) - r).max(0))
    states = np.concatenate([each.z[:-1] for each in parts] + [z[None]])
    runs = Runs(states, np.concatenate([each.u for each in parts]), np.concatenate([each.status for each in parts]))
    detail = f"{2 * count} steps across the range, with constant plant and load, leave an offset of {listed(offset, 2)}"
    if broken:
        return Verdict("Setpoints", "failed", "a step across the whole range breaks a limit or leaves the region"), runs
    detail += f"; the applied setpoint stops short, or needs over {_TRAVEL:,} samples" * short
    missed = short or (tracking.headroom.any() and (offset > _OFFSET * span).any())
    return Verdict("Setpoints", "failed" if missed else "tested", detail, required=False), runs
