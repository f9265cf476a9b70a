"""The final set that the proof gives."""

import numpy as np

from rmpcgen.certificate import Guard
from rmpcgen.problem import Problem
from rmpcgen.problem.setpoints import SAME_REST
from rmpcgen.proof.conditions import Conditions
from rmpcgen.proof.support import Body
from rmpcgen.records import Array


def final_set(problem: Problem, guard: Guard) -> Array:
    """How near each state ends up to the wanted setpoint's rest, in physical units and rounded up to two digits.

    That is the terminal sets' extent, and how far rounding puts the applied setpoint from that one.
    """
    frame, check = problem.frame, Conditions(problem, guard)
    bodies = [Body(each.exact.shape, check.plant.setpoints) for each in guard.sets[: guard.terminal]]
    scaled = np.abs(check.plant.rest[: frame.nx]) @ check.setpoint_error
    scaled += np.max([each.extent[: frame.nx] for each in bodies], axis=0)
    scaled += SAME_REST * np.abs(check.plant.rest).max(0, initial=0).sum()
    scaled += SAME_REST * problem.has_constant * np.abs(frame.origin / frame.scale).max()  # that origin was solved for
    extent = scaled.upper * frame.scale[: frame.nx] * (1 + 1e-9)
    digit = 10 ** np.floor(np.log10(extent) - 1)
    return np.asarray(np.ceil(extent / digit) * digit)
