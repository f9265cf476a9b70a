"""The number formats of the emitted code, and the constants that carry physical values into and out of them."""

from dataclasses import dataclass

import numpy as np

from rmpcgen.errors import InputError
from rmpcgen.problem.record import EXTENT, Frame
from rmpcgen.problem.setpoints import setpoint_range, setpoint_scale, wanted_range
from rmpcgen.records import Array

EPS = 2.0**-24  # the relative rounding error of binary32
LOAD_SCALE = 2.0**-7  # of its state's: a load moves the state little in one sample, and must be resolved finely
SIGNAL_BITS = 30  # fixed-point results saturate here, so that the sum of two fits in 32 bits


@dataclass(frozen=True)
class Arithmetic:
    """binary32, or integers that hold a scaled value times 2^fraction."""

    fraction: int | None = None

    @property
    def fixed(self) -> bool:
        return self.fraction is not None

    @property
    def unit(self) -> float:
        """The absolute error of one result. For floats it covers flush-to-zero, of squares too."""
        return 1e-18 if self.fraction is None else 2.0**-self.fraction

    @property
    def largest(self) -> float:
        """Where results saturate. Floats do not, and stay far below this."""
        return 2.0**SIGNAL_BITS * self.unit if self.fixed else 1e15

    def signal(self, value: Array, direction: int = 0) -> Array:
        """The nearest value that the format holds, or the next above (+1) or below (-1)."""
        value = np.asarray(value, float)
        if self.fixed:
            return np.asarray((np.rint, np.ceil, np.floor)[direction](value / self.unit) * self.unit)
        near = value.astype(np.float32)
        wrong_side = (near - value) * direction < 0
        return np.where(wrong_side, np.nextafter(near, np.float32(np.copysign(np.inf, direction))), near).astype(float)

    def shift(self, table: Array) -> int:
        """Fraction bits for a table of coefficients, such that no row's magnitudes sum past 2^31."""
        return int(np.clip(30 - np.ceil(np.log2(np.abs(table).sum(-1).max(initial=0) + 2.0**-40)), 0, 60))

    def for_factors(self, table: Array) -> Arithmetic:
        """The format of a table of factors. One bit is spare, so `shift` of any of its rows still holds them."""
        return Arithmetic(self.shift(table) - 1 if self.fixed else None)

    def coefficients(self, table: Array, direction: int = 0) -> Array:
        """Like `signal`, for factors."""
        return self.for_factors(table).signal(table, direction)

    def holds(self, table: Array) -> bool:
        """Whether a table of factors is emitted exactly."""
        return np.array_equal(table, Arithmetic(self.shift(table) if self.fixed else None).signal(table))


FLOAT = Arithmetic()


def exact_in_both(table: Array, direction: int = 0) -> Array:
    """Factors that floats and any fixed point hold exactly."""
    return FLOAT.signal(Arithmetic(0).coefficients(table, direction), direction)


@dataclass(frozen=True)
class Aim:
    """What the proposer aims at: a setpoint, any estimated load, and any readings. They are NAME_net's last inputs.

    The rest that they stand for is the origin + rest_map @ (their value - centre). None of this is in the proof.
    """

    unit: Array
    scale: Array
    centre: Array
    low: Array  # about the centre
    high: Array
    rest_map: Array


@dataclass(frozen=True)
class Moving:
    """What the readings move, as polynomials in the scaled q. Their values are in working units."""

    powers: Array
    factors: Array  # as `Polynomials.factors`
    rest: Array  # for z and u: for each entry of the working v, and then alone
    clip: Array  # any least inputs and greatest inputs, and then any radius
    tightest: Array
    has_box: bool
    norm: Array  # the factors, powers of two, from each input to the radius's units. Empty with no radius
    room: Array  # of the fallback's scaled move


@dataclass(frozen=True)
class Interface:
    """Values are in the units that the arithmetic works in: physical ones for floats, physical / scale for integers.

    Vectors over z and u are laid end to end. The setpoint v is kept as a deviation from r0.
    """

    arithmetic: Arithmetic
    unit: Array  # the physical size of one working unit, for z and u
    r_unit: Array
    scale: Array  # working units in one scaled unit
    origin: Array
    rest_map: Array
    r0: Array
    v_low: Array
    v_high: Array
    z_low: Array  # measurements are clamped to a box that lies beyond every ellipsoid
    z_high: Array
    u_low: Array
    u_high: Array
    du_low: Array  # empty without a rate limit
    du_high: Array
    aim: Aim
    moving: Moving | None = None

    @property
    def nz(self) -> int:
        return len(self.z_low)

    def clip(self, u: Array, previous: Array) -> Array:
        """The emitted clip to the hard rate and input limits, in working units."""
        rated = u.clip(previous + self.du_low, previous + self.du_high) if len(self.du_low) else u
        return np.asarray(rated.clip(self.u_low, self.u_high))


def _aim(frame: Frame, number: Arithmetic, unit: Array) -> Aim:
    none, rows = np.zeros(0), len(frame.scale)
    parts = [(none, none, none, none, np.zeros((rows, 0)))]
    if tracking := frame.tracking:
        parts.append((setpoint_scale(tracking), tracking.r0, *wanted_range(tracking), tracking.rest_map))
    if loads := frame.loads:
        parts.append((LOAD_SCALE * frame.scale[: frame.nx], 0 * loads.most, -loads.most, loads.most, loads.rest_map))
    if frame.measured:
        readings = frame.measured.readings
        half = readings.span * readings.scale
        parts.append((readings.scale, readings.centre, -half, half, np.zeros((rows, len(half)))))
    scale, centre, low, high, rest_map = (np.hstack(each) for each in zip(*parts, strict=True))
    own = scale if number.fixed else np.ones_like(scale)
    return Aim(
        unit=own,
        scale=scale / own,
        centre=number.signal(centre / own),
        low=number.signal(low / own, 1),
        high=number.signal(high / own, -1),
        rest_map=number.coefficients(frame.on_z_and_u(rest_map) * own / unit[:, None]),
    )


def _moving(frame: Frame, number: Arithmetic, unit: Array) -> Moving | None:
    if not (measured := frame.measured):
        return None
    fitted, m, scale = measured.fitted, frame.nu, frame.on_z_and_u(frame.scale) / unit
    per_v = np.ones(frame.nr + 1)
    if frame.tracking and not number.fixed:
        per_v[:-1] = 1 / setpoint_scale(frame.tracking)
    radius = [1.0 if number.fixed else measured.radius_scale] * measured.has_circle
    sizes = np.concatenate([*[scale[-m:]] * (2 * measured.has_box), radius])
    inward = np.where(np.arange(len(sizes)) < m * measured.has_box, 1, -1)
    tightest = measured.tightest * sizes
    return Moving(
        powers=fitted.powers,
        factors=np.array(fitted.factors, int).reshape(-1, 2),
        rest=frame.on_z_and_u(fitted.rest) * scale[:, None, None] * per_v[:, None],
        clip=measured.clip * sizes[:, None],
        tightest=np.where(inward > 0, number.signal(tightest, 1), number.signal(tightest, -1)),
        has_box=measured.has_box,
        norm=(unit[-m:] / measured.radius_scale if number.fixed else np.ones(m))[: m * measured.has_circle],
        room=np.array([number.signal(measured.room[0], -1), number.signal(measured.room[1], 1)]),
    )


def rest_travel(frame: Frame) -> Array:
    """How far setpoints and measured parameters move the rest's states and inputs, in physical units."""
    tracking, measured = frame.tracking, frame.measured
    travel = (
        np.abs(tracking.rest_map) @ np.abs(wanted_range(tracking)).max(0) if tracking else np.zeros(len(frame.origin))
    )
    return travel + measured.travel * frame.scale if measured else travel


def fixed_point(frame: Frame) -> Arithmetic:
    """The format that holds every sample up to its clamp, about every setpoint."""
    largest = (np.abs(frame.origin) + 2 * rest_travel(frame)) / frame.scale + EXTENT + 2
    if tracking := frame.tracking:
        largest = np.append(largest, np.abs(tracking.r0) / setpoint_scale(tracking) + 2)
    if measured := frame.measured:
        largest = np.append(largest, np.abs(measured.readings.centre) / measured.readings.scale + EXTENT)
        largest = np.append(largest, np.abs(measured.fitted.rest).sum((1, 2)))
    return Arithmetic(SIGNAL_BITS - int(np.ceil(np.log2(largest.max() + 1))))


def rate_slack(frame: Frame, count: Array) -> Array:
    """previous + du is rounded. In a fixed-point export so is each u, by a `count`, on its way to or from a float."""
    return np.asarray(4 * EPS * np.maximum(-frame.u_min, frame.u_max) + 1e-37 + count)


def make_interface(frame: Frame, fixed: bool = False) -> Interface:
    """It follows from the spec alone, so the integer scales never change with training."""
    nz, tracking = frame.nz, frame.tracking
    origin, scale = frame.on_z_and_u(frame.origin), frame.on_z_and_u(frame.scale)
    rest_map = frame.on_z_and_u(tracking.rest_map) if tracking else np.zeros((len(origin), 0))
    ends = np.array(setpoint_range(tracking)) if tracking else np.zeros((2, 0))
    r0 = tracking.r0 if tracking else np.zeros(0)
    box = (EXTENT + 2) * scale + frame.on_z_and_u(rest_travel(frame))
    arithmetic, unit, r_unit = FLOAT, np.ones_like(scale), np.ones_like(r0)
    if fixed:
        arithmetic, unit, r_unit = fixed_point(frame), scale, setpoint_scale(tracking) if tracking else r_unit

    def bound(value: Array, direction: int, units: Array = unit[nz:]) -> Array:
        return arithmetic.signal(FLOAT.signal(value, direction) / units, direction)

    slack = rate_slack(frame, fixed * arithmetic.unit * unit[nz:])
    span = frame.u_max - frame.u_min
    du_low = bound(np.maximum(frame.du_min, -2 * span) + slack, 1)
    du_high = bound(np.minimum(frame.du_max, 2 * span) - slack, -1)
    if (lost := (du_low >= 0) | (du_high <= 0)).any():
        j = lost.argmax()
        raise InputError(
            f"limits.du_min[{j}] and du_max[{j}] allow {frame.inputs[j]} to change by {frame.du_min[j]:g} to "
            f"{frame.du_max[j]:g}, which is lost in its rounding: each must be well over {slack[j]:.2g} in size."
        )
    rated = slice(None if np.isfinite([frame.du_min, frame.du_max]).any() else 0)
    return Interface(
        arithmetic=arithmetic,
        unit=unit,
        r_unit=r_unit,
        scale=scale / unit,
        origin=arithmetic.signal(origin / unit),
        rest_map=arithmetic.coefficients(rest_map * r_unit / unit[:, None]),
        r0=arithmetic.signal(r0 / r_unit),
        v_low=arithmetic.signal(ends[0] / r_unit, 1),
        v_high=arithmetic.signal(ends[1] / r_unit, -1),
        z_low=bound((origin - box)[:nz], -1, unit[:nz]),
        z_high=bound((origin + box)[:nz], 1, unit[:nz]),
        u_low=bound(frame.u_min, 1),
        u_high=bound(frame.u_max, -1),
        du_low=du_low[rated],
        du_high=du_high[rated],
        aim=_aim(frame, arithmetic, unit),
        moving=_moving(frame, arithmetic, unit),
    )
