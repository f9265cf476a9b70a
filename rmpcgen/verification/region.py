"""What the proof covers, in the user's terms: the certified part of the region, and the set where the state ends up."""

from dataclasses import dataclass

import numpy as np

from rmpcgen.certificate import Guard, Polytope
from rmpcgen.dataset import uniform
from rmpcgen.emit.source import guard_macs
from rmpcgen.problem import Problem
from rmpcgen.problem.record import EXTENT
from rmpcgen.proof import final_set
from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine
from rmpcgen.runner.status import Answer
from rmpcgen.verification.loop import Compiled
from rmpcgen.verification.states import certified_states

_DRAWS = 20_000  # from the region: the share then has a standard error of at most 0.4%
_SCAN = 200  # points in each of the two passes along an axis, which place its end to about 0.1%


@dataclass(frozen=True)
class Certified:
    """A state is certified if a first NAME_step there says so, with the operating input as the previous one.

    An observer is first told the state. A real start moves on while the status is STARTING.

    The last three are None for C that another version wrote, of which nothing is proved anew.
    """

    ellipsoids: int
    polytopes: int
    faces: int
    region_share: float  # of `region_states` uniform draws from the spec's region
    region_states: int
    extent_min: Array  # how far each state is certified from the operating point, with the others held there
    extent_max: Array
    coverage: float  # the share of `states` test states, inside the hard limits, at which the teacher has a solution
    states: int
    patience: int | None  # the samples that a proposer has for reaching the final set, before the fallback takes over
    final_set: Array | None  # the state ends up this near its equilibrium, in physical units
    guard_macs: int | None


def share_in_final_set(problem: Problem, guard: Guard) -> float:
    """Of certified starts in the region, about any setpoint, those that lie in another setpoint's final set already."""
    frame, rng = problem.frame, np.random.default_rng(0)
    distance = (certified_states(problem, guard.table, 1000, rng) * frame.scale[: problem.n])[:, : frame.nx]
    if tracking := frame.tracking:
        start, end = rng.uniform(tracking.r_min, tracking.r_max, (2, len(distance), frame.nr))
        distance = distance + (start - end) @ tracking.rest_map[: frame.nx].T
    return float((np.abs(distance) <= final_set(problem, guard)).all(1).mean())


def _is_certified(machine: Machine, z: Array) -> Array:
    return np.asarray(Compiled(machine, z, knows_start=True)(z)[1] <= Answer.SOFTENED)


def _axis_end(machine: Machine, direction: Array) -> float:
    """The last certified multiple of a direction, before the first that is not."""
    frame = machine.code.problem.frame
    travel = 0.0
    if tracking := frame.tracking:
        travel = np.abs(direction / frame.scale[: frame.nz] @ tracking.rest_map[: frame.nz]) @ (
            tracking.r_max - tracking.r_min
        )
    lengths = np.concatenate([[0], np.geomspace(1e-7, 2 * (EXTENT + travel), _SCAN)])
    for _ in range(2):
        first_out = max(1, int(np.append(_is_certified(machine, lengths[:-1, None] * direction), False).argmin()))
        lengths = np.linspace(lengths[first_out - 1], lengths[first_out], _SCAN)
    return float(lengths[0])


def measure_certified(machine: Machine, feasible: Array) -> Certified:
    code, problem = machine.code, machine.code.problem
    frame, table, axes = problem.frame, code.guard.table, np.eye(problem.n)[: problem.frame.nx]
    drawn = uniform(problem, _DRAWS, np.random.default_rng(0))
    drawn[:, frame.nx :] = 0
    low, high = (
        frame.physical_z(np.array([_axis_end(machine, each) for each in side]) @ side) for side in (-axes, axes)
    )
    z = feasible[problem.within_limits(feasible)]
    polytopes = [each.shape for each in table.sets if isinstance(each.shape, Polytope)]
    return Certified(
        ellipsoids=len(table) - len(polytopes),
        polytopes=len(polytopes),
        faces=sum(len(each.rows) for each in polytopes),
        region_share=float(_is_certified(machine, drawn).mean()),
        region_states=_DRAWS,
        extent_min=low[: frame.nx],
        extent_max=high[: frame.nx],
        coverage=float(_is_certified(machine, z).sum() / max(1, len(z))),
        states=len(z),
        patience=None if code.foreign else code.guard.patience,
        final_set=None if code.foreign else final_set(problem, code.guard),
        guard_macs=None if code.foreign else guard_macs(code),
    )
