"""Bounds on how far a sampled plant bends between grid points, by interval arithmetic."""

import functools
import itertools
import operator
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import sympy
from mpmath import iv
from scipy.linalg import expm

from rmpcgen.errors import InputError
from rmpcgen.problem.family import Family
from rmpcgen.records import Array

_BOXES = 64  # interval arithmetic overestimates less on small boxes

_INTERVAL: dict[Any, Callable[..., Any]] = {
    sympy.Add: lambda *terms: functools.reduce(operator.add, terms),
    sympy.Mul: lambda *terms: functools.reduce(operator.mul, terms),
    sympy.Pow: operator.pow,
    sympy.exp: iv.exp,
    sympy.log: iv.log,
    sympy.sin: iv.sin,
    sympy.cos: iv.cos,
    sympy.tan: iv.tan,
    sympy.atan: lambda x: iv.atan2(x, 1),
    sympy.asin: lambda x: iv.atan2(x, iv.sqrt(1 - x**2)),
    sympy.acos: lambda x: iv.atan2(iv.sqrt(1 - x**2), x),
    sympy.sinh: lambda x: (iv.exp(x) - iv.exp(-x)) / 2,
    sympy.cosh: lambda x: (iv.exp(x) + iv.exp(-x)) / 2,
    sympy.tanh: lambda x: 1 - 2 / (iv.exp(2 * x) + 1),
}


def _interval(expression: Any, known: dict[Any, Any]) -> Any:
    """Every part must be finite, and so continuous: atan(tan(p)) is bounded, with a constant slope, yet it jumps."""
    if expression not in known:
        if expression.is_number:
            value = iv.mpf(float(expression))
        else:
            value = _INTERVAL[expression.func](*(_interval(part, known) for part in expression.args))
        if not np.isfinite([float(value.a), float(value.b)]).all():
            raise ValueError(f"{expression} is unbounded")
        known[expression] = value
    return known[expression]


def _ends(matrices: Array, box: Mapping[sympy.Symbol, Any], known: dict[Any, Any]) -> tuple[Array, Array]:
    """The least and the greatest value of each entry over a box of parameters."""
    ends = np.empty((2, *matrices.shape))
    for index, entry in np.ndenumerate(matrices):
        try:
            value = _interval(entry, known)
        except (ValueError, TypeError, ZeroDivisionError, KeyError) as error:
            where = ", ".join(f"{name} from {float(span.a):g} to {float(span.b):g}" for name, span in box.items())
            raise InputError(
                f"The plant has a pole or a corner for {where} (in {entry}): narrow plant.parameters, "
                "or make that entry a parameter with its own range."
            ) from error
        ends[(slice(None), *index)] = float(value.a), float(value.b)
    return ends[0], ends[1]


def exponential_bend(low: Array, high: Array, slope: Array, bend: Array, dt: float) -> Array:
    """A bound on |d2 exp(X dt)| along a path with low <= X <= high, |dX| <= slope and |d2 X| <= bend, entrywise.

    The second derivative is twice the corner block of exp [[X, dX, d2X / 2], [0, X, dX], [0, 0, X]]. That exponential
    is bounded entrywise by the one of a Metzler matrix with larger diagonal and larger magnitudes off it.
    """
    n, width = low.shape
    X, dX, d2X = (np.pad(part, ((0, width - n), (0, 0))) for part in (np.maximum(-low, high), slope, bend))
    X[range(n), range(n)] = np.diag(high)
    with np.errstate(all="ignore"):
        whole = expm(dt * np.block([[X, dX, d2X / 2], [0 * X, X, dX], [0 * X, 0 * X, X]]))
    return np.asarray(2 * np.abs(whole[:n, 2 * width :]))


def _sampled_bend(low: Array, high: Array, slope: Array, bend: Array, dt: float) -> Array:
    """`exponential_bend` for oscillating plants too, whose magnitudes alone would grow far faster than they do.

    About the middle C, |exp(X t)| <= E exp(E |X - C| t), where E bounds |exp(C t)| over the sample. Each derivative
    of the exponential is an integral of products of such factors. The lesser of the two bounds holds.
    """
    n, width = low.shape
    C, radius, dX, d2X = (
        dt * np.pad(part, ((0, width - n), (0, 0))) for part in ((low + high) / 2, (high - low) / 2, slope, bend)
    )
    steps = int(np.clip(8 * np.abs(np.linalg.eigvals(np.abs(C))).max() + 1e-6, 8, 4096))
    power, advance, E = np.eye(width), expm(C / steps), np.eye(width)
    for _ in range(steps):
        power = power @ advance
        E = np.maximum(E, np.abs(power))
    with np.errstate(all="ignore"):
        E = E @ expm(np.abs(C) / steps)
        E = expm(E @ radius) @ E
        centred = (E @ d2X @ E + E @ dX @ E @ dX @ E)[:n]
    return np.asarray(np.fmin(centred, exponential_bend(low, high, slope, bend, dt)))


def parameter_bends(family: Family) -> Array:
    """For each parameter, a bound on the second derivative of every sampled entry, over all plants of the family."""
    symbols = list(family.ranges)
    matrices = np.vectorize(lambda entry: sympy.S.One * entry, otypes=[object])(family.corners)
    derivative = np.vectorize(sympy.diff, otypes=[object], excluded={1, 2})
    slopes, bends = ([derivative(matrices, symbol, order) for symbol in symbols] for order in (1, 2))
    cuts = [np.linspace(low, high, int(_BOXES ** (1 / max(1, len(symbols))) + 1e-9) + 1) for low, high in family.box]
    worst = np.zeros((len(symbols), *matrices.shape[1:]))
    for spans in itertools.product(*map(itertools.pairwise, cuts)):
        box = {symbol: iv.mpf(span) for symbol, span in zip(symbols, spans, strict=True)}
        known = dict(box)
        low, high = _ends(matrices, box, known)
        for i in range(len(symbols)):
            slope, bend = (np.abs(_ends(part[i], box, known)).max((0, 1)) for part in (slopes, bends))
            if family.dt is not None:
                bend = _sampled_bend(low.min(0), high.max(0), slope, bend, family.dt)
            worst[i] = np.maximum(worst[i], bend)
    return worst


def blend_bend(matrices: Array, dt: float) -> Array:
    """A bound on the second derivative of the sampled plant along any segment between these continuous plants."""
    low, high = matrices.min(0), matrices.max(0)
    return _sampled_bend(low, high, high - low, np.zeros_like(low), dt)
