"""Fit the middle plant's rest and the input limits as polynomials in the measured parameters."""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import sympy

from rmpcgen.errors import InputError
from rmpcgen.problem.family import Family
from rmpcgen.problem.interface import exact_in_both
from rmpcgen.problem.measured import Polynomials, Readings
from rmpcgen.problem.moving_limits import MovingLimits
from rmpcgen.problem.record import Frame
from rmpcgen.problem.setpoints import rest_changes, setpoint_scale, wanted_range
from rmpcgen.records import Array

_POINTS = 1500
_MOST_TERMS, _MOST_DEGREE = 40, 5
_CLOSE = 2e-3  # of a value's own range: a fit that is this close is worth no further term
_NEGLIGIBLE = 1e-7  # a scaled value that moves less is left as it is
_INPUTS_FIRST = 1e6  # with no setpoints, the rest is the one whose state is nearest to the operating point's


def q_grid(readings: Readings, points: int = _POINTS) -> Array:
    count = max(3, min(65, int(points ** (1 / max(1, len(readings.names)))))) | 1
    return np.array(list(itertools.product(*(np.linspace(-each, each, count) for each in readings.span))))


def middle_plants(family: Family, readings: Readings) -> Family:
    """One corner, in the measured parameters alone: every other range is at its middle."""
    others = {symbol.name: sum(ends) / 2 for symbol, ends in family.ranges.items() if symbol.name not in readings.names}
    fixed = family.fixed(others)
    each = zip(readings.names, readings.low, readings.high, strict=True)
    ranges = {sympy.Symbol(name): (low, high) for name, low, high in each}
    return replace(fixed, corners=fixed.corners.sum(0, keepdims=True) / len(fixed.corners), ranges=ranges)


def as_expressions(table: Array, powers: Array, readings: Readings) -> Array:
    """The polynomials, in the physical parameters."""
    each = zip(readings.names, readings.centre, readings.scale, strict=True)
    q = [(sympy.Symbol(name) - centre) / scale for name, centre, scale in each]
    terms = [sympy.prod(one ** int(power) for one, power in zip(q, row, strict=True)) for row in powers]
    found = np.empty(table.shape[:-1], object)
    for index in np.ndindex(found.shape):
        total = sum(float(factor) * term for factor, term in zip(table[index], terms, strict=True) if factor)
        found[index] = total if getattr(total, "free_symbols", None) else float(total)
    return found


@dataclass(frozen=True)
class RestEquations:
    """At a rest of the middle plant,  rates @ (x, u) + constant = 0,  and the tracked outputs are at their setpoint."""

    middle: Family
    frame: Frame
    has_constant: bool
    in_plant: Array  # for each measured parameter. One that is only in a limit cannot move the rest

    @property
    def tracked(self) -> Array:
        return self.frame.tracking.C if self.frame.tracking else np.zeros((0, self.frame.nx))

    @property
    def sizes(self) -> Array:
        first = 1 if self.frame.tracking else _INPUTS_FIRST
        return np.concatenate([self.frame.scale[: self.frame.nx], first * self.frame.scale[self.frame.nx :]])

    @property
    def linear(self) -> Array:
        """The rest at the middle of the measured parameters: for each scaled setpoint, and then alone."""
        tracking = self.frame.tracking
        rest_map = tracking.rest_map * setpoint_scale(tracking) if tracking else np.zeros((len(self.frame.scale), 0))
        return np.pad(rest_map, ((0, 0), (0, 1)))

    def solved(self, p: Array) -> Array:
        """For each row of parameters, the scaled rest less `linear`."""
        frame, n, nr, found = self.frame, self.frame.nx, self.frame.nr, []
        for values, plant in zip(p, self.middle.unsampled(p)[:, 0], strict=True):
            rates = self.middle.rates(plant)
            wanted = np.vstack([-rates @ self.linear, np.zeros((nr, nr + 1))])
            wanted[:n, -1] -= self.has_constant * plant[:, -1]
            # What is left at the middle is rounding, which no change need undo.
            is_rounding = np.abs(wanted[:n]) <= 1e-9 * (np.abs(rates) @ frame.scale)[:, None]
            wanted[:n][is_rounding] = 0
            change, is_met = rest_changes(rates, self.tracked, self.sizes, wanted)
            if not is_met:
                at = ", ".join(
                    f"{symbol} = {value:g}" for symbol, value in zip(self.middle.ranges, values, strict=True)
                )
                raise InputError(f"At {at}, no constant input brings the middle plant to rest: narrow that range.")
            found.append(change / frame.scale[:, None])
        return np.array(found)


def _all_powers(count: int) -> Array:
    """By degree."""
    found = [np.zeros(count, int)]
    for degree in range(1, _MOST_DEGREE + 1):
        more = [
            np.bincount(each, minlength=count) for each in itertools.combinations_with_replacement(range(count), degree)
        ]
        found += more if len(found) + len(more) <= 4 * _MOST_TERMS else []
    return np.array(found)


def _fit(terms: Array, values: Array, first: list[int]) -> Array:
    """Least squares, with terms added one by one until it is close. Those in `first` are always there."""
    chosen, factors, left = list(first), np.zeros(terms.shape[1]), values
    while True:
        if chosen:
            factors[chosen] = np.linalg.lstsq(terms[:, chosen], values)[0]
            left = values - terms @ factors
        others = [t for t in range(1, terms.shape[1]) if t not in chosen]
        if np.abs(left).max() <= max(_CLOSE * np.ptp(values), _NEGLIGIBLE) or not others or len(chosen) > 12:
            return factors
        basis = np.linalg.qr(terms[:, chosen]).Q
        fresh = terms[:, others] - basis @ (basis.T @ terms[:, others])
        gains = np.abs(left @ fresh) / (np.linalg.norm(fresh, axis=0) + 1e-9)
        # Of terms that gain about alike, the one of least degree.
        chosen.append(others[int(np.argmax(gains > 0.999 * gains.max()))])


def fit_polynomials(
    equations: RestEquations, limits: MovingLimits, radius_scale: float, with_slopes: bool
) -> Polynomials:
    """Without `with_slopes`, a setpoint moves the rest alike at every value of the parameters."""
    frame, readings = equations.frame, limits.readings
    q, powers = q_grid(readings), _all_powers(len(readings.names))
    p, terms = readings.centre + q * readings.scale, np.prod(q[:, None] ** powers, axis=-1)
    rests = equations.solved(p)
    rests[:, :, :-1] *= with_slopes
    allowed = terms * ~powers[:, ~equations.in_plant].any(1)
    rest = np.apply_along_axis(lambda values: _fit(allowed, values, []), 0, rests).transpose(1, 2, 0)

    scale = frame.scale[frame.nx :]
    # A plain end that lies beyond the box that every input is clipped to is put on that box.
    finite = limits.box.copy()
    for (side, j), end in np.ndenumerate(finite):
        finite[side, j] = end if isinstance(end, sympy.Expr) else np.clip(end, frame.u_min[j], frame.u_max[j])
    ends = np.append((finite / scale).ravel(), limits.radius / radius_scale)
    values = Family(ends[None, None], 0, limits.ranges, None).unsampled(p)[:, 0, 0]
    clip = np.reshape([_fit(terms, each, [0]) for each in values.T], (len(ends), len(powers)))

    used = (np.abs(np.vstack([rest.reshape(-1, len(powers)), clip])).max(0) > 0) | (np.arange(len(powers)) == 0)
    for t, (earlier, _) in reversed(list(enumerate(Polynomials(powers, *[rest] * 4).factors, 1))):
        used[earlier] |= used[t]
    count = len(ends) - len(limits.radius)
    held = np.array(wanted_range(frame.tracking)) if frame.tracking else np.zeros((2, 0))
    rest = exact_in_both(rest[..., used].reshape(-1, used.sum())).reshape(*rest.shape[:2], -1)
    return Polynomials(powers[used], rest, clip[:count, used], clip[count:, used], held)
