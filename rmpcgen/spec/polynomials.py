"""The coefficients of den y = num u + c, as the spec gives them, and a sample of the plants that they describe."""

import itertools
import re
import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
from scipy.optimize import minimize

from rmpcgen.errors import InputError
from rmpcgen.records import Array
from rmpcgen.spec.expressions import Parameters, evaluate, read_parameters
from rmpcgen.spec.schema import MAX_STATES, MAX_VERTICES, Plant

_DRAWS = 24  # plants from inside the ranges and between the vertices, beside those at the corners
_VANISHES = 1e-14  # of its largest value: a leading coefficient that falls under this touches zero

Term = float | str
"""A number, or the text of an expression that varies over the ranges."""


@dataclass(frozen=True)
class Coefficients:
    """Each row is den (n + 1 entries), num (n entries) and c, all divided by the first entry of den."""

    vertices: list[list[Term]]
    middle: Array  # with every range at its middle, and the vertices blended equally
    plants: Array  # every vertex at every corner of the ranges, the middle, and some between

    @property
    def n(self) -> int:
        return len(self.middle) // 2 - 1


@dataclass(frozen=True)
class _Entry:
    key: str
    text: Any
    value: Any  # a float, or a sympy expression in the ranged parameters

    @property
    def term(self) -> Term:
        return self.value if isinstance(self.value, float) else str(self.text)


_ZERO = _Entry("", 0.0, 0.0)


def _entry(key: str, text: Any, parameters: Parameters) -> _Entry:
    if isinstance(text, str) and set(re.findall(r"\b[sz]\b", text)) - set(parameters.values):
        raise InputError(
            f"{key} is {text!r}: list the coefficients, from the highest power of s or z. "
            'For tau*s + 1, write ["tau", 1].'
        )
    return _Entry(key, text, evaluate(key, text, parameters.values))


def _polynomials(key: str, given: Any, parameters: Parameters) -> list[list[_Entry]]:
    """One for each vertex, less any leading zeros."""
    has_vertices = isinstance(given, list) and any(isinstance(item, list) for item in given)
    if has_vertices and len(given) > MAX_VERTICES:
        raise InputError(f"{key} has {len(given)} vertices: the limit is {MAX_VERTICES}. Use a smaller model.")
    found = []
    for name, row in [(f"{key}[{g}]", row) for g, row in enumerate(given)] if has_vertices else [(key, given)]:
        items = row if isinstance(row, list) else [row]
        if not items or any(isinstance(item, list) for item in items) or (has_vertices and items is not row):
            raise InputError(
                f"{name} is {reprlib.repr(row)}: {key} must be a list of coefficients, or one such list for each "
                "vertex. A transfer function has one input and one output."
            )
        entries = [_entry(f"{name}[{i}]", item, parameters) for i, item in enumerate(items)]
        found.append(list(itertools.dropwhile(lambda entry: entry.term == 0, entries)))
    return found


def _constants(given: Any, parameters: Parameters) -> list[list[_Entry]]:
    """One for each vertex."""
    if given is None:
        return [[_ZERO]]
    rows = [row if isinstance(row, list) else [row] for row in (given if isinstance(given, list) else [given])]
    if not rows or any(len(row) != 1 for row in rows):
        raise InputError(f"plant.c is {reprlib.repr(given)}: in den y = num u + c it is one entry, or one a vertex.")
    return [[_entry(f"plant.c[{g}]" if rows[1:] else "plant.c", row[0], parameters)] for g, row in enumerate(rows)]


def _order(num: list[list[_Entry]], den: list[list[_Entry]]) -> int:
    n = len(den[0]) - 1
    for g, each in enumerate(den):
        if not each:
            raise InputError(f"plant.den{f'[{g}]' if den[1:] else ''} is all zero: give the denominator.")
        if len(each) != n + 1:
            raise InputError(
                f"plant.den[{g}] has order {len(each) - 1}, but plant.den[0] has order {n}: every vertex needs the "
                "same. Multiply num and den of the shorter one by a stable factor, such as the pole that it lacks."
            )
    if n > MAX_STATES:
        raise InputError(
            f"plant.den has order {n}: the limit is {MAX_STATES}. Put dead time in plant.delay, or use a smaller model."
        )
    if not any(num):
        raise InputError("plant.num is all zero: the input must move the output.")
    if (degree := max(map(len, num)) - 1) >= n:
        raise InputError(
            f"plant.num has degree {degree}, and plant.den has degree {n}: the plant must be strictly proper, so that "
            "the output does not jump with the input. Add the lag of the actuator or the sensor to plant.den. "
            "Coefficients start at the highest power of s or z, and not at z^0."
        )
    return n


def _values(entry: _Entry, symbols: list[sympy.Symbol], points: Array) -> Array:
    if isinstance(entry.value, float):
        return np.full(len(points), entry.value)
    with np.errstate(all="ignore"):
        found = np.asarray(sympy.lambdify(symbols, entry.value, "numpy", dummify=True)(*points.T))
    if not np.isfinite(found).all():
        raise InputError(
            f"{entry.key} is {entry.text!r}, which is not finite over plant.parameters: narrow the ranges."
        )
    return found


def _require_nonzero(lead: _Entry, symbols: list[sympy.Symbol], box: Array, points: Array) -> None:
    """A search, for the sake of the message. The enclosure's interval arithmetic refuses any zero that it misses."""
    if isinstance(lead.value, float):
        return
    found, span = _values(lead, symbols, points), np.ptp(box, axis=1)
    largest, function = found[np.abs(found).argmax()] or 1.0, sympy.lambdify(symbols, lead.value, dummify=True)
    with np.errstate(all="ignore"):
        least = minimize(
            lambda share: function(*(box[:, 0] + share * span)) / largest,
            (points[(found / largest).argmin()] - box[:, 0]) / span,
            bounds=[(0, 1)] * len(box),
            tol=_VANISHES**2,
        ).fun
    if not least > _VANISHES:
        raise InputError(
            f"{lead.key} is {lead.text!r}, which can be zero over plant.parameters. The order of the plant would then "
            "drop, and a pole be infinitely fast: keep the leading coefficient away from zero."
        )


def _divided(top: Term, lead: Term) -> Term:
    if isinstance(top, float) and isinstance(lead, float):
        return top / lead
    return 0.0 if top == 0 else 1.0 if top == lead else f"({top})/({lead})"


def _rows(plant: Plant, parameters: Parameters) -> list[list[_Entry]]:
    """For each vertex: den, num with leading zeros, and c."""
    for key in (key for key in ("num", "den") if getattr(plant, key) is None):
        raise InputError(f"plant.{key} is missing: plant.num and plant.den go together.")
    num, den = _polynomials("plant.num", plant.num, parameters), _polynomials("plant.den", plant.den, parameters)
    n, count = _order(num, den), max(len(num), len(den))
    padded = [[_ZERO] * (n - len(each)) + each for each in num]
    parts = {"plant.den": den, "plant.num": padded, "plant.c": _constants(plant.c, parameters)}
    for key, part in parts.items():
        if len(part) not in (1, count):
            raise InputError(
                f"{key} has {len(part)} vertices, but the transfer function has {count}: give one for each, or one."
            )
    return [[entry for part in parts.values() for entry in part[g % len(part)]] for g in range(count)]


def read_coefficients(plant: Plant) -> Coefficients:
    parameters = read_parameters(plant.parameters)
    rows = _rows(plant, parameters)
    used = {symbol for row in rows for entry in row for symbol in getattr(entry.value, "free_symbols", ())}
    symbols = [symbol for symbol in parameters.ranges if symbol in used]
    if len(rows) << len(symbols) > MAX_VERTICES:
        raise InputError(
            f"{len(rows)} vertices and {len(symbols)} ranges make too many corners: "
            f"the limit is {MAX_VERTICES}. Fix some of plant.parameters."
        )
    box, rng = np.array([parameters.ranges[symbol] for symbol in symbols]).reshape(-1, 2), np.random.default_rng(0)
    inside = rng.uniform(box[:, 0], box[:, 1], (_DRAWS, len(box)))
    points = np.vstack([box.mean(1), inside, np.array(list(itertools.product(*box)))])
    for row in rows:
        _require_nonzero(row[0], symbols, box, points)
    found = np.array([[_values(entry, symbols, points) for entry in row] for row in rows]).transpose(2, 0, 1)
    with np.errstate(all="ignore"):
        found = found / found[:, :, :1]
    if not np.abs(found).max() < 1e100:
        raise InputError("plant.den has a leading coefficient under 1e-100 of another coefficient: choose other units.")
    middle, shares = found[0].mean(0), rng.dirichlet(np.ones(len(rows)), _DRAWS)
    blends = np.einsum("kg,kgi->ki", shares, found[1 : 1 + _DRAWS])
    plants = np.vstack([middle, blends, *found[1 + _DRAWS :]])
    vertices = [[_divided(entry.term, row[0].term) for entry in row] for row in rows]
    return Coefficients(vertices, middle, np.unique(plants, axis=0) if symbols or rows[1:] else middle[None])
