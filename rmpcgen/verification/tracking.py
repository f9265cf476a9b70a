"""Setpoint changes on the compiled code. That they are safe is proved; that they arrive is only tested, here."""

import numpy as np

from rmpcgen.problem.describe import listed
from rmpcgen.problem.lqr import settling_steps
from rmpcgen.runner.calls import Machine
from rmpcgen.verification.loop import Compiled, Runs, close_loop
from rmpcgen.verification.verdict import Verdict

_OFFSET = 1e-3  # of the setpoint's range
_PATIENCE = 60  # settling times


def setpoint_runs(machine: Machine) -> tuple[Verdict, Runs]:
    """From rest to one end of the range and on to the other, for constant plants and disturbances."""
    problem = machine.code.problem
    frame, tracking, count = problem.frame, problem.frame.tracking, 2 * min(len(problem.A), 16)
    assert tracking
    z, plants = np.zeros((count, problem.n)), np.linspace(0, len(problem.A), count, endpoint=False).astype(int)
    policy, parts, span = Compiled(machine, z), [], tracking.r_max - tracking.r_min
    offset, broken = np.zeros(frame.nr), False
    for leg in range(2):
        r = np.where((np.arange(count)[:, None] + leg) % 2, tracking.r_min, tracking.r_max)
        policy.set_reference(r)
        for _ in range(_PATIENCE):
            parts.append(close_loop(problem, policy, z, plants, settling_steps(problem), measured=False))
            z, policy.log = parts[-1].z[-1], []
            broken |= bool((parts[-1].broken(problem) | parts[-1].uncertified()).any())
            y = frame.physical_z(parts[-1].z)[:, :, : frame.nx] @ tracking.C.T
            if (np.abs(y.mean(0) - r) <= _OFFSET * span / 10).all() or (np.ptp(y, axis=0) <= 1e-5 * span).all():
                break
        offset = np.maximum(offset, np.abs(y.mean(0) - r).max(0))
    states = np.concatenate([each.z[:-1] for each in parts] + [z[None]])
    runs = Runs(states, np.concatenate([each.u for each in parts]), np.concatenate([each.status for each in parts]))
    detail = f"{2 * count} steps across the range, with constant plant and load, leave an offset of {listed(offset, 2)}"
    if broken:
        return Verdict("Setpoints", "failed", "a step across the whole range breaks a limit or leaves the region"), runs
    missed = tracking.headroom.any() and (offset > _OFFSET * span).any()
    return Verdict("Setpoints", "failed" if missed else "tested", detail, required=False), runs
