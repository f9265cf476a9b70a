"""The region to cover: the spec's own, or else the state limits, less what lies far out of the inputs' reach."""

import numpy as np
from scipy.optimize import linprog

from rmpcgen.errors import InputError
from rmpcgen.problem.limits import Span, read_span
from rmpcgen.records import Array
from rmpcgen.spec import Spec, arrays

_LEGS = 12  # of constant input on the way out, and as many on the way back
_BEYOND = 2.0  # times the farthest round trip: a limit past this is out of reach, and the region ends here


def read_region(spec: Spec, stated: Array, origin: Array, states: Span) -> Span:
    if spec.region.x_max is None and spec.region.x_min is None:
        if np.abs([states.low, states.high]).max() >= arrays.MEANT_AS_NONE:
            raise InputError("region.x_max is missing, and not every state has a limit: give the states to cover.")
        return states
    region = read_span("region.x", spec.region.x_min, spec.region.x_max, states.rows, stated, origin, "state")
    if not np.isfinite(region.high - region.low).all():
        raise InputError(f"region.x_max is {spec.region.x_max}: the region must be finite in every state.")
    return region


def _round_trips(AB: Array, samples: int, rows: Array, room: Array) -> Array:
    """How far each state can get from rest in so many samples, if it is to be back in as many again.

    It is one linear program for each state, whose variables are the state and the input of each leg. The limits
    |rows (x, u)| <= room hold at the start of each. A state with no bound gets infinity.
    """
    n, width = AB.shape
    leg = np.linalg.matrix_power(np.vstack([AB, np.eye(width)[n:]]), -(-samples // _LEGS))[:n]
    reached = np.full(n, np.inf)
    if not np.abs(leg).max() < 1e9:
        return reached
    # Each leg starts where the one before it ended. The first starts at rest, and the last ends there.
    legs = 2 * _LEGS
    joints = np.kron(np.eye(legs + 1, legs), np.eye(n, width)) - np.kron(np.eye(legs + 1, legs, k=-1), leg)
    limits = np.kron(np.eye(legs), np.vstack([rows, -rows]) / np.tile(room, 2)[:, None])
    for i in range(n):
        halfway = np.arange(legs * width) == _LEGS * width + i
        solved = linprog(-1.0 * halfway, limits, np.ones(len(limits)), joints, np.zeros(len(joints)), (None, None))
        reached[i] = -solved.fun if solved.success else np.inf
    return reached


def within_reach(region: Span, limits: list[Span], origin: Array, AB: Array, scale: Array, samples: int) -> Span:
    """A limit such as 100 often stands for "none". As a region, it would spend the design on states that never occur.

    AB is the middle plant, scaled by `scale`. A state that no input moves keeps its limits.
    """
    rows = np.vstack([span.rows for span in limits])
    low, high = (np.concatenate([getattr(span, end) for span in limits]) for end in ("low", "high"))
    room, n = np.maximum(high - rows @ origin, rows @ origin - low), len(AB)
    reached = _round_trips(AB, samples, (rows * scale)[np.isfinite(room)], room[np.isfinite(room)])
    reached = np.where(reached > 1e-7, reached, np.inf) * scale[:n]
    # Rounded up to a quarter of an octave, so that the solver's last digits change nothing.
    most = np.exp2(np.ceil(4 * np.log2(_BEYOND * reached) - 1e-3) / 4)
    x0 = origin[:n]
    return Span(region.key, region.rows, np.maximum(region.low, x0 - most), np.minimum(region.high, x0 + most))
