"""The certificate: a table of invariant ellipsoids, and the guard's constants that follow from it."""

from dataclasses import dataclass

import numpy as np

from rmpcgen.problem import Problem
from rmpcgen.problem.interface import Interface
from rmpcgen.records import Array


@dataclass(frozen=True)
class Table:
    """Ellipsoid k is |L_k z| <= size_k, with L_k upper triangular, and u = F_k z keeps the state inside it.

    |L_k z| is the root of that gain's cost bound, up to one common factor. The first `hard` ellipsoids meet every
    limit; the rest let soft limits give way.
    """

    L: Array
    F: Array
    size: Array
    hard: int

    def __len__(self) -> int:
        return len(self.size)

    def values(self, z: Array) -> Array:
        """|L_k z| for each state and ellipsoid."""
        return np.asarray(np.linalg.norm(z @ self.L.mT, axis=2).T)

    def reaches(self) -> Array:
        """For each ellipsoid, the most that each entry of z can be where |L_k z| is one."""
        return np.asarray(np.linalg.norm(np.linalg.inv(self.L), axis=2))

    def holds(self, z: Array) -> Array:
        return np.asarray(self.values(z) <= self.size)

    def covers(self, problem: Problem, z: Array) -> Array:
        """Whether each state is certified, and meets the hard state limits already."""
        return np.asarray(self.holds(z).any(1) & problem.within_limits(z))

    def take(self, rows: Array) -> "Table":
        """`rows` must be in rising order."""
        return Table(self.L[rows], self.F[rows], self.size[rows], int((rows < self.hard).sum()))


@dataclass(frozen=True)
class Steering:
    """The constants that move the applied setpoint v. All are in working units, about r0."""

    room_squared: Array  # v moves only as far as keeps the state within this of some hard ellipsoid
    r_low: Array
    r_high: Array
    nearest: Array  # from the measurement's deviation to the v whose equilibrium is nearest
    output: Array  # from z to the output's distance from v
    headroom: Array
    integral_gain: Array


@dataclass(frozen=True)
class Guard:
    """Every number here is one that the emitted code holds exactly."""

    interface: Interface
    table: Table
    size_squared: Array
    core: Array  # the state ends up where |L_k z| <= core_k for some k
    core_squared: Array
    blur: Array  # twice what sensor error may add to |L_k z|; empty without any
    delta: Array  # disturbance, sensor error and rounding add at most delta_k + spread . |(z, u)| to |L_k z|
    spread: Array
    rate: Array  # lambda: outside the cores, every gain lowers its own |L_k z| by this factor
    pace: Array  # for each ellipsoid, the smaller factor that a proposed move must keep to
    slack: Array  # the budget is at most this many times the state's value
    AB: Array
    rows: Array  # the state limits, hard ones first, and their bounds after tightening
    row_low: Array
    row_high: Array
    hard_rows: int
    move_low: Array  # soft input limits on the scaled u; empty when there are none
    move_high: Array
    steering: Steering | None

    @property
    def noisy(self) -> bool:
        """Whether there is sensor error, so that the guard remembers a bound between steps."""
        return bool(len(self.blur))
