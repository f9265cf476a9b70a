"""The one problem that every later stage works on.

Its state z is the scaled deviation of the plant's state from the applied setpoint's equilibrium. With one sample of
delay, a rate limit or a weight on the change of input, the previous input follows it. Its input u is a scaled deviation
too. Scales are powers of two.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from rmpcgen.problem.measured import Measured, Polynomials
from rmpcgen.problem.observer import Observer, ObserverChoices
from rmpcgen.records import Array

EXTENT = 250.0  # no certified state or input has a scaled entry beyond this


def stage_weights(Q: Array, R: Array, dR: Array) -> Array:
    """z'Q z + u'R u + (u - previous)' dR (u - previous). Unless dR is zero, the previous input ends z."""
    weights, m = block_diag(Q, R), len(R)
    if dR.any():
        weights[-2 * m :, -2 * m :] += np.kron([[1, -1], [-1, 1]], dR)
    return np.asarray(weights)


@dataclass(frozen=True)
class Limits:
    """low <= rows @ v <= high, at every setpoint. The nearer side of each row is at distance one."""

    names: tuple[str, ...]
    rows: Array
    low: Array
    high: Array
    soft: Array
    unit: Array  # the nearer side's distance in physical units


@dataclass(frozen=True)
class Loads:
    """A constant load d in  x+ = A x + B u + d  moves each setpoint's rest by rest_map @ d, in physical units."""

    rest_map: Array  # states, then inputs
    most: Array  # the estimate is clamped to this size
    gain: float  # the share of each prediction's error that the estimate takes up


@dataclass(frozen=True)
class Tracking:
    """The equilibrium of a setpoint r is the operating point + rest_map @ (r - r0), in physical units."""

    C: Array
    r0: Array
    r_min: Array
    r_max: Array
    rest_map: Array  # states, then inputs
    headroom: Array  # how far the applied setpoint may lie beyond the range: zero, but in a controller of format 1
    loads: Loads | None = None  # with tracking.integral
    held: Array | None = None  # as in `Polynomials`; None where nothing is measured


@dataclass(frozen=True)
class Frame:
    """Physical units: what the emitted code converts from and to. Vectors hold the states, then the inputs."""

    states: tuple[str, ...]
    inputs: tuple[str, ...]
    dt: float | None
    delay: int
    remembers: bool  # whether z holds the previous input
    origin: Array
    scale: Array
    u_min: Array  # the box that u is clipped to: the hard limits, and a wide finite bound where there is none
    u_max: Array
    du_min: Array
    du_max: Array
    tracking: Tracking | None
    measured: Measured | None = None  # also for limits.u_norm alone

    @property
    def nx(self) -> int:
        return len(self.states)

    @property
    def nu(self) -> int:
        return len(self.inputs)

    @property
    def nz(self) -> int:
        return self.nx + self.remembers * self.nu

    @property
    def lag(self) -> int:
        """The dead time that is predicted over. One sample of delay is part of z instead."""
        return self.delay if self.delay > 1 else 0

    @property
    def nr(self) -> int:
        return len(self.tracking.r0) if self.tracking else 0

    @property
    def n_measured(self) -> int:
        return len(self.measured.readings.names) if self.measured else 0

    @property
    def loads(self) -> Loads | None:
        return self.tracking.loads if self.tracking else None

    @property
    def load_entries(self) -> slice:
        """Where any load lies in what a proposer aims at."""
        return slice(self.nr, self.nr + bool(self.loads) * self.nx)

    @property
    def net_inputs(self) -> int:
        """What NAME_net takes: the states, any previous input, any setpoint, any estimated load, and any readings."""
        return self.nz + self.nr + bool(self.loads) * self.nx + self.n_measured

    @property
    def z_names(self) -> tuple[str, ...]:
        return (*self.states, *(f"previous {name}" for name in self.inputs))[: self.nz]

    def on_z_and_u(self, values: Array) -> Array:
        """Rows for the states and inputs, as rows for z and u."""
        return np.concatenate([values[: self.nz], values[self.nx :]])

    def scaled_limits(self) -> tuple[Array, Array]:
        """The least and greatest scaled u about the operating point, and the same for its change."""
        origin, scale = self.origin[self.nx :], self.scale[self.nx :]
        return (np.array([self.u_min, self.u_max]) - origin) / scale, np.array([self.du_min, self.du_max]) / scale

    def physical_z(self, z: Array) -> Array:
        return np.asarray(self.origin[: self.nz] + z * self.scale[: self.nz])

    def physical_u(self, u: Array) -> Array:
        return np.asarray(self.origin[self.nx :] + u * self.scale[self.nx :])

    def scaled_z(self, given: Array) -> Array:
        """z at the operating point's setpoint. A previous input that is left out is the operating input."""
        count = given.shape[-1]
        z = (given - self.origin[:count]) / self.scale[:count]
        return np.concatenate([z, np.zeros((*z.shape[:-1], self.nz - count))], axis=-1)

    def net_input(self, z: Array) -> Array:
        """What NAME_net takes for z, at the operating point's setpoint, with no load, and at the middle readings."""
        r0 = self.tracking.r0 if self.tracking else np.zeros(0)
        readings = self.measured.readings.centre if self.measured else np.zeros(0)
        aim = np.concatenate([r0, np.zeros(bool(self.loads) * self.nx), readings])
        return np.hstack([self.physical_z(z), np.tile(aim, (len(z), 1))])


@dataclass(frozen=True)
class Outputs:
    """A sample is  origin + scale (C x + e),  for the scaled x about the operating point and |e| <= error."""

    names: tuple[str, ...]
    C: Array
    origin: Array
    scale: Array
    error: Array
    is_state: bool  # the whole state is measured, and only a dead time calls for an estimate

    def of(self, x: Array) -> Array:
        return np.asarray(self.origin + x @ self.C.T * self.scale)


@dataclass(frozen=True)
class Between:
    """At any time within a sample, row `limit[i]` of the state limits has the value  AB_i (z, u) + D_i w + e,  for a
    blend of that limit's rows i, with w and e as in `Problem`.
    """

    limit: Array
    AB: Array
    D: Array
    remainder: Array
    remainder_floor: Array
    jumps: bool  # whether a disturbance is also added at the end of the sample
    chosen: tuple[Array, ...]  # for each hard limit, its rows as they were enclosed


@dataclass(frozen=True)
class Choices:
    """What the spec leaves open and the tool chose. Sets and weights are stated in these terms, so they are stored.

    The proof trusts none of them: it pays for the plants' distance from the vertices, and from each setpoint's rest.
    """

    scale: Array
    vertices: Array | None  # as in `Problem`
    between: tuple[Array, ...] | None  # as `Between.chosen`
    rest_map: Array | None  # as in `Tracking`; None without setpoints
    load_gain: float | None  # as `Loads.gain`; None where it is still to be chosen
    headroom: Array | None = None  # as in `Tracking`; None for zero
    observer: ObserverChoices | None = None
    polynomials: Polynomials | None = None


@dataclass(frozen=True)
class Estimator:
    """What stands between a plant with `outputs` and the guard. docs/estimate.md has its proof."""

    plant: Problem
    outputs: Outputs
    observer: Observer


@dataclass(frozen=True)
class Problem:
    """From a true state z the next one is  A_g z + B_g u + D_g w + e,  for a blend g of the vertices, |w| <= 1,
    and |e| <= remainder @ |(z, u)| + remainder_floor.  Each is measured with an error of at most `sensor`.

    A problem with `outputs` is a plant that no guard can serve as it is. `rmpcgen.estimator` derives the guard's
    problem from it, which has an `estimator`.
    """

    frame: Frame
    A: Array
    B: Array
    middle: Array  # [A, B] of the plant in the middle of every range
    # The columns of the disturbance. Then any by which the operating point is off each plant's equilibrium, whose w is
    # always one. Then those by which the farthest setpoints are off it too, which have no entry in w_min and w_max.
    D: Array
    w_min: Array  # the disturbance's own range within |w| <= 1
    w_max: Array
    remainder: Array
    remainder_floor: Array
    sensor: Array
    Q: Array
    R: Array
    dR: Array  # on the change of input
    coordinates: str  # "absolute" or "deviations": what the spec's matrices act on
    has_constant: bool  # whether D has the operating point's column
    moves: Limits  # on (z, u): inputs and rates
    states: Limits  # on the true next state
    between: Between | None  # for the hard state limits of a continuous plant
    region_min: Array
    region_max: Array
    enclosure: str  # how the vertices came about
    vertices: (
        Array | None
    )  # the scaled [A, B, Ec, drift] that were chosen to enclose the plants; None for the spec's own
    outputs: Outputs | None = None
    estimator: Estimator | None = None
    bank: Problem | None = None  # with measured parameters: true plants, about the operating point itself
    groups: Array | None = None  # in such a bank, the physical readings. Its plants are split evenly among them
    vouches_after_kicks: bool = True  # whether a gain must keep the limits from any sample that is not ruled out

    @property
    def plant(self) -> Problem:
        """The true plant, with the spec's own limits."""
        return self.estimator.plant.plant if self.estimator else self.bank or self

    @property
    def ny(self) -> int:
        return len(self.plant.outputs.names) if self.plant.outputs else self.frame.nx

    def with_exact_sensors(self) -> Problem:
        outputs = replace(self.outputs, error=0 * self.outputs.error) if self.outputs else None
        return replace(self, sensor=0 * self.sensor, outputs=outputs)

    @property
    def n(self) -> int:
        return int(self.B.shape[1])

    @property
    def m(self) -> int:
        return int(self.B.shape[2])

    @property
    def soft(self) -> bool:
        return bool(self.moves.soft.any() or self.states.soft.any())

    @property
    def AB(self) -> Array:
        return np.concatenate([self.A, self.B], axis=2)

    def weights(self, effort: float = 1) -> Array:
        """The cost of one sample, as a quadratic form on (z, u). `effort` multiplies the weights on the input."""
        return stage_weights(self.Q, effort * self.R, effort * self.dR)

    def successors(self, z: Array, u: Array) -> Array:
        """For each row, the next state at each vertex."""
        return np.asarray(np.einsum("gij,nj->ngi", self.AB, np.hstack([z, u])))

    def within_limits(self, z: Array) -> Array:
        """Whether each state meets the hard state limits."""
        value = z @ self.states.rows.T
        return np.asarray((self.states.soft | ((self.states.low <= value) & (value <= self.states.high))).all(1))
