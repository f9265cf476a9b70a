"""Read [measured], and the input limits that are round or that depend on it."""

from dataclasses import dataclass

import numpy as np
import sympy

from rmpcgen.errors import InputError
from rmpcgen.problem.enclosure import ROUNDING, grid
from rmpcgen.problem.family import Family
from rmpcgen.problem.measured import Readings
from rmpcgen.records import Array
from rmpcgen.spec import Spec, arrays
from rmpcgen.spec.expressions import Parameters, evaluate_all, read_parameters

_NODES = 4000


def bounds_over(expressions: Array, ranges: dict[sympy.Symbol, tuple[float, float]]) -> Array:
    """The least value of each expression over the ranges, and the greatest: on a grid, and by curvature between."""
    ends = np.empty((2, len(expressions)))
    for i, each in enumerate(expressions):
        if not (used := getattr(each, "free_symbols", None)):
            ends[:, i] = each
            continue
        family = Family(expressions[None, None, [i]], 0, {key: ranges[key] for key in ranges if key in used}, None)
        points, bend = grid(family, _NODES, 1e-9)
        values = family.unsampled(points)
        slack = bend.max() + ROUNDING * np.abs(values).max()
        ends[:, i] = values.min() - slack, values.max() + slack
    return ends


@dataclass(frozen=True)
class MovingLimits:
    """Numbers, or expressions in the measured parameters."""

    readings: Readings
    box: Array  # the least inputs, and the greatest. It has no rows unless one of them is an expression
    radius: Array  # one entry, or none
    outermost: Array  # the box that holds the inputs at any value of the parameters
    in_words: tuple[str, ...]

    @property
    def ranges(self) -> dict[sympy.Symbol, tuple[float, float]]:
        each = zip(self.readings.names, self.readings.low, self.readings.high, strict=True)
        return {sympy.Symbol(name): (low, high) for name, low, high in each}


def _readings(spec: Spec, parameters: Parameters) -> Readings:
    ranges = {symbol.name: ends for symbol, ends in parameters.ranges.items()}
    for name in (name for name in spec.measured if name not in ranges):
        known = f"choose from {', '.join(ranges)}" if ranges else "there is none"
        raise InputError(f"measured.{name} must be a range [low, high] in [plant.parameters]: {known}.")
    columns = [(*ranges[name], each.error, each.rate) for name, each in spec.measured.items()]
    readings = Readings(tuple(spec.measured), *np.reshape(columns, (-1, 4)).T)
    for name in np.array(readings.names)[np.abs(readings.centre) > 1e3 * readings.scale]:
        raise InputError(f"The range of {name} is too narrow for float32 so far from zero: measure it from its middle.")
    return readings


def _expressions(key: str, given: object, count: int, parameters: Parameters, readings: Readings) -> Array:
    entries = arrays.nested(key, given)
    if entries.ndim and entries.size != count:
        raise InputError(f"{key} is {given}: it needs {'one for each input, ' * (count > 1)}{count} in all.")
    entries = np.resize(entries, count)
    found = evaluate_all(key, np.where([isinstance(each, str) for each in entries], entries, 0), parameters)
    for symbol in (each for entry in found if isinstance(entry, sympy.Expr) for each in entry.free_symbols):
        if symbol.name not in readings.names:
            raise InputError(
                f"{key} depends on {symbol}, which is not measured: add it to [measured], or use its worst."
            )
    numbers = arrays.numbers(key, [0 if isinstance(each, str) else each for each in entries], infinite=True)
    return np.where([isinstance(each, str) for each in entries], found, numbers.astype(object))


def has_text(value: object) -> bool:
    return any(map(has_text, value)) if isinstance(value, list) else isinstance(value, str)


def _require_compatible(spec: Spec, moves: bool) -> None:
    given = spec.limits
    if "u" in given.soft:
        raise InputError('limits.soft has "u", which cannot go with [measured] or limits.u_norm: leave it out.')
    if moves and (given.du_min is not None or given.du_max is not None):
        raise InputError(
            "limits.du_min and du_max cannot go with limits.u_norm, or with input limits that move: no move might keep "
            "both. Weigh the change with cost.dR instead."
        )


def read_moving_limits(spec: Spec, m: int) -> MovingLimits | None:
    """None where nothing is measured, and the input limits are plain numbers."""
    given = spec.limits
    is_written = has_text(given.u_min) or has_text(given.u_max)
    if not (spec.measured or given.u_norm is not None or is_written):
        return None
    parameters = read_parameters(spec.plant.parameters)
    readings, ranges = _readings(spec, parameters), dict(parameters.ranges)
    high = _expressions("limits.u_max", np.inf if given.u_max is None else given.u_max, m, parameters, readings)
    low = -high if given.u_min is None else _expressions("limits.u_min", given.u_min, m, parameters, readings)
    radius = np.zeros(0, object)
    if given.u_norm is not None:
        radius = _expressions("limits.u_norm", given.u_norm, 1, parameters, readings)
    moves = any(isinstance(each, sympy.Expr) for each in (*low, *high))
    _require_compatible(spec, moves or bool(len(radius)))

    lows, highs, radii = (bounds_over(each, ranges) for each in (low, high, np.append(radius, np.inf)))
    if len(radius) and not 0 < radii[0, 0] <= radii[1, 0] < arrays.MEANT_AS_NONE:
        raise InputError(
            f"limits.u_norm is {given.u_norm}: it must be finite and above zero, at every parameter value."
        )
    for j in np.flatnonzero(lows[1] >= highs[0]):
        raise InputError(
            f"limits.u_min[{j}] and u_max[{j}] have no input between them that suits every parameter value."
        )
    if len(radius) and ((lows[1] > 0) | (highs[0] < 0)).any():
        raise InputError("limits.u_norm goes only with a u_min and u_max that allow an input of zero.")
    outermost = np.array([np.maximum(lows[0], -radii[1, 0]), np.minimum(highs[1], radii[1, 0])])
    least = f"-({given.u_max})" if given.u_min is None else given.u_min
    words = [f"{least} <= u <= {'inf' if given.u_max is None else given.u_max}"] * moves
    words += [f"the length of u <= {given.u_norm}"] * len(radius)
    return MovingLimits(readings, np.array([low, high])[: 2 * moves], radius, outermost, tuple(words))
