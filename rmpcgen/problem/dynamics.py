"""The problem as the proof states it: in y = (z, v, u), with the applied setpoint v as a state that does not move.

v is the setpoint's distance from the operating point's, divided by a power of two. Each limit keeps its true bounds,
so a setpoint has all the room that its own equilibrium leaves.
"""

from dataclasses import dataclass

import numpy as np

from rmpcgen.problem.record import Limits, Problem
from rmpcgen.problem.setpoints import setpoint_range, setpoint_scale
from rmpcgen.records import Array

_THINNEST = 1e-6  # the range of v is widened by this, so that a single setpoint still spans a box
_DOUBLES = 1e-12  # of a row's largest entry: covers the doubles in which the plant was sampled, and is restated here


@dataclass(frozen=True)
class Bounded:
    """Each limit, at each vertex or time within the sample:

        low <= rows @ y + D @ w + e <= high     for all |w| <= 1 and |e| <= remainder @ |y| + remainder_floor.

    Hard limits come first. A row's magnitudes sum to at most one.
    """

    rows: Array
    D: Array
    remainder: Array
    remainder_floor: Array
    low: Array
    high: Array
    hard: int
    limit: Array  # for each row, a number that the other rows of its limit share
    scale: Array  # what each row was divided by


@dataclass(frozen=True)
class Dynamics:
    """z+ = M_g y + bias_g + D_g w + e,  for a blend g of the vertices.

    |w| <= 1  and  |e| <= remainder @ |y| + remainder_floor.
    """

    M: Array
    bias: Array  # the middle of the disturbance, and how fast each plant leaves the operating point
    D: Array
    remainder: Array
    remainder_floor: Array
    sensor: Array  # the most that each entry of z is measured wrongly
    setpoints: Array  # the least v, and the greatest
    rest: Array  # how the scaled equilibrium moves with v: rows for z, and then for u
    rest_spread: Array  # for z: the most that measured parameters add to that
    limits: Bounded

    @property
    def pushes(self) -> Array:
        """For each vertex, columns whose sums with weights from -1 to 1 hold all that moves the state off a rest."""
        drift = self.M[:, :, self.n : self.d]
        centre = self.bias + drift @ self.setpoints.mean(0)
        return np.concatenate([self.D, drift * np.ptp(self.setpoints, axis=0) / 2, centre[:, :, None]], axis=2)

    @property
    def n(self) -> int:
        return int(self.M.shape[1])

    @property
    def d(self) -> int:
        """The length of s = (z, v), in which the sets lie."""
        return self.n + int(self.setpoints.shape[1])

    @property
    def m(self) -> int:
        return int(self.M.shape[2]) - self.d


class _Restating:
    def __init__(self, problem: Problem) -> None:
        frame, self.n, self.loads = problem.frame, problem.n, len(problem.w_max)
        self.centre, self.radius = (problem.w_max + problem.w_min) / 2, (problem.w_max - problem.w_min) / 2
        # The operating point's column is a sum that cancels, so its doubles are off in proportion to its terms.
        self.cancelled = _DOUBLES * problem.has_constant * np.abs(frame.origin / frame.scale).sum()
        self.ends, self.rest = np.zeros((2, 0)), np.zeros((problem.n + problem.m, 0))
        if tracking := frame.tracking:
            self.ends = np.array(setpoint_range(tracking)) / setpoint_scale(tracking)
            self.rest = frame.on_z_and_u(tracking.rest_map / frame.scale[:, None]) * setpoint_scale(tracking)

    def on_y(self, on_z_and_u: Array, D: Array | None = None) -> Array:
        """The drift columns of D stand for the farthest v. Here they multiply v itself."""
        farthest = np.abs(self.ends).max(0)
        drift = np.zeros((*on_z_and_u.shape[:-1], len(farthest))) if D is None else D[..., self.loads :]
        return np.concatenate(
            [on_z_and_u[..., : self.n], drift / np.maximum(farthest, 1e-300), on_z_and_u[..., self.n :]], -1
        )

    def split(self, on_z_and_u: Array, D: Array) -> tuple[Array, Array, Array]:
        """The constant part of D w, the columns of the part that varies, and what doubles may add to them."""
        loads = D[..., : self.loads]
        rounding = _DOUBLES * np.abs(loads) @ np.abs(self.centre) + self.cancelled * np.abs(on_z_and_u).max(
            -1, initial=0
        )
        return loads @ self.centre, (loads * self.radius)[..., self.radius > 0], rounding

    def bounded(
        self, limits: Limits, which: Array, AB: Array, D: Array, remainder: Array, remainder_floor: Array
    ) -> list[Array]:
        """Row i is of limit which[i]. `Limits` has the room at the worst setpoint; this gives each setpoint its own."""
        slope = limits.rows[which] @ self.rest[: limits.rows.shape[1]]
        rows, moved = self.on_y(AB, D), slope * self.ends[:, None]
        rows[:, self.n : self.n + slope.shape[1]] += slope
        low, high = limits.low[which] + moved.min(0).sum(1), limits.high[which] + moved.max(0).sum(1)
        bias, varying, rounding = self.split(AB, D)
        return [
            rows,
            varying,
            self.on_y(remainder),
            remainder_floor + rounding,
            low - bias,
            high - bias,
            limits.soft[which],
        ]


def _limits(problem: Problem, restating: _Restating) -> Bounded:
    """The hard input and rate limits are not among them: the emitted code clips to those."""
    states, moves, between, width = problem.states, problem.moves, problem.between, problem.D.shape[2]
    soft = np.flatnonzero(moves.soft)
    parts = [
        restating.bounded(moves, soft, moves.rows[soft], np.zeros((len(soft), width)), 0 * moves.rows[soft], 0.0 * soft)
    ]
    within_samples = between.limit if between and not between.jumps else np.zeros(0, int)
    at_samples = np.setdiff1d(np.arange(len(states.names)), within_samples)
    rows = states.rows[at_samples]
    errors = np.abs(rows) @ problem.remainder, np.abs(rows) @ problem.remainder_floor
    parts += [
        restating.bounded(states, at_samples, rows @ AB, rows @ D, *errors)
        for AB, D in zip(problem.AB, problem.D, strict=True)
    ]
    if between:
        parts.append(
            restating.bounded(states, between.limit, between.AB, between.D, between.remainder, between.remainder_floor)
        )
    columns = [np.concatenate(each) for each in zip(*parts, strict=True)]
    # Vertices that agree in a limit need only one row for it. Their order is kept, which no rounding can change.
    owners = [-1 - soft, *[at_samples] * len(problem.AB), *([between.limit] if between else [])]
    first = np.sort(np.unique(np.column_stack(columns), axis=0, return_index=True)[1])
    order = first[np.argsort(columns[-1][first], kind="stable")]
    rows, D, remainder, remainder_floor, low, high, is_soft = (each[order] for each in columns)
    size = np.maximum(np.abs(rows).sum(1), 1e-6)
    remainder = remainder + _DOUBLES * size[:, None]
    rows, D, remainder = (each / size[:, None] for each in (rows, D, remainder))
    hard, limit = int((~is_soft).sum()), np.concatenate(owners)[order]
    return Bounded(rows, D, remainder, remainder_floor / size, low / size, high / size, hard, limit, size)


def dynamics_of(problem: Problem) -> Dynamics:
    restating = _Restating(problem)
    M = restating.on_y(problem.AB, problem.D)
    bias, varying, rounding = restating.split(problem.AB, problem.D)
    return Dynamics(
        M=M,
        bias=bias,
        D=varying,
        remainder=restating.on_y(problem.remainder) + _DOUBLES * np.abs(M).max((0, 2))[:, None],
        remainder_floor=problem.remainder_floor + rounding.max(0),
        sensor=problem.sensor,
        setpoints=restating.ends + np.array([[-_THINNEST], [_THINNEST]]),
        rest=restating.rest,
        rest_spread=measured.slopes[: problem.n]
        if (measured := problem.frame.measured)
        else 0 * restating.rest[: problem.n],
        limits=_limits(problem, restating),
    )
