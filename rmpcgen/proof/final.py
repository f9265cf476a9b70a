"""The final set that the proof gives."""

import numpy as np

from rmpcgen.certificate import Guard
from rmpcgen.estimator.guarded import tube_final_set
from rmpcgen.intervals import Interval, exact, joined
from rmpcgen.problem import Problem
from rmpcgen.problem.setpoints import SAME_REST
from rmpcgen.proof.conditions import Conditions
from rmpcgen.proof.support import Body
from rmpcgen.records import Array


def _settled_moves(problem: Problem, bodies: list[Body]) -> Array:
    """The most that the one plant's move can be, where it leads from one of these sets into another.

    For any W,  u = W (z+ - A z - e) + (I - W B) u,  and u is inside the clip.
    """
    (A,), (B,), setpoints = problem.A, problem.B, np.zeros((problem.m, problem.frame.nr))
    W, span = exact(np.linalg.pinv(B)), np.ptp(problem.frame.scaled_limits()[0], axis=0)

    def most(rows: Interval) -> Array:
        ends = (each.support(joined(sign * rows, setpoints)).upper for each in bodies for sign in (-1, 1))
        return np.asarray(np.max(list(ends), axis=0))

    extent = np.append(np.max([each.extent[: problem.n] for each in bodies], axis=0), span)
    unmodelled = abs(W) @ (problem.remainder @ exact(extent) + problem.remainder_floor)
    return exact(unmodelled + most(W) + most(W @ A) + abs(np.eye(problem.m) - W @ B) @ span).upper


def final_set(problem: Problem, guard: Guard) -> Array:
    """How near each state ends up to the wanted setpoint's rest, in physical units and rounded up to two digits.

    That is the extent of the terminal sets and of the last sets' cores, how far rounding puts the applied setpoint from
    that one, and any tube.
    """
    frame, check = problem.frame, Conditions(problem, guard)
    shapes = [each.exact.shape for each in guard.sets[: guard.terminal]]
    shapes += [each.exact.core for k, each in enumerate(guard.sets) if each.successor == k >= guard.terminal]
    bodies = [Body(each, check.plant.setpoints) for each in shapes]
    scaled = (np.abs(check.plant.rest)[: frame.nx] + check.plant.rest_spread[: frame.nx]) @ check.setpoint_error
    scaled += (frame.measured.misfit + frame.measured.rest_error)[: frame.nx] if frame.measured else 0
    scaled += np.max([each.extent[: frame.nx] for each in bodies], axis=0)
    if problem.estimator and problem.estimator.observer.tube:
        settled = np.max([each.extent[: frame.nx] for each in bodies], axis=0)
        scaled += tube_final_set(problem, 1.001 * np.append(settled, _settled_moves(problem, bodies)))
    scaled += SAME_REST * np.abs(check.plant.rest).max(0, initial=0).sum()
    scaled += SAME_REST * problem.has_constant * np.abs(frame.origin / frame.scale).max()  # that origin was solved for
    extent = scaled.upper * frame.scale[: frame.nx] * (1 + 1e-9)
    digit = 10 ** np.floor(np.log10(extent) - 1)
    return np.asarray(np.ceil(extent / digit) * digit)
