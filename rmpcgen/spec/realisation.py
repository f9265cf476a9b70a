"""A transfer function in state space: the output and its derivatives, then observer canonical form for any zeros.

Let d be s, or z - 1 in discrete time, so that d x is zero at rest in both. Let den = d^n + a_1 d^(n-1) + ... + a_n and
num = b_r d^(n-r) + ... + b_n, where r is the relative degree. Then, with x_n = c,

    x_i = d^i y                                                   for i < r,
    d x_(r-1) = x_r - a_1 x_(r-1) - ... - a_r x_0 + b_r u,
    d x_i = x_(i+1) - a_(i+1) y + b_(i+1) u                       for i >= r.

For r = 1 this is the observer canonical form. Used throughout, that form has x_1 = d y + a_1 y: a change of a time
constant would then move a plant that is at rest, and the proof would pay for it.

At rest x_i = a_i y - b_i u for i >= r, so those states lie along a thin line that no box fits. So the hidden states are
x_i - m_i y there, where m is the middle plant's a. That is the same for every plant, and so alters no trajectory.

Every entry is linear in the row of coefficients. It is kept as its weights on that row, along the last axis. So one
derivation gives both the numbers for a sample of plants and the expressions for the spec.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from rmpcgen.errors import InputError
from rmpcgen.records import Array
from rmpcgen.spec.polynomials import Coefficients, Term

_ROUNDING = 4 * np.finfo(float).eps  # of the terms' magnitudes: a sum under this is zero
_COMMON_ROOT = 1e-9  # likewise for a polynomial's value at a computed root


@dataclass(frozen=True)
class Form:
    """Weights on a row of `Coefficients`."""

    rates: Array  # [A, B], less the identity in discrete time
    a: Array
    b: Array
    c: Array
    one: Array


def realise(coefficients: Coefficients, is_discrete: bool) -> Form:
    n = coefficients.n
    unit, powers = np.eye(2 * n + 2), range(n, -1, -1)
    # z^j = (d + 1)^j holds d^i comb(j, i) times.
    in_d = np.array([[math.comb(j, i) for j in powers] for i in powers], float) if is_discrete else np.eye(n + 1)
    a, b, one = in_d[1:] @ unit[: n + 1], in_d[1:, 1:] @ unit[n + 1 : -1], unit[0]
    rates = np.concatenate([np.eye(n, k=1)[:, :, None] * one, b[:, None]], axis=1)
    r = min(i for row in coefficients.vertices for i in range(1, n + 1) if row[n + i] != 0)
    rates[r - 1, :r] -= a[r - 1 :: -1]
    rates[r:, 0] -= a[r:]
    m = (values(a, coefficients.middle) * (np.arange(1, n + 1) >= r))[:-1, None]
    rates[:-1, 0] += m * one  # x_i is the hidden state plus m_i y
    rates[1:] -= m[:, None] * rates[0]  # and the hidden state's rate is d x_i - m_i d y
    return Form(rates, a, b, unit[-1], one)


def values(weights: Array, row: Array) -> Array:
    """For one plant. Terms that cancel give exactly zero, so that an integrator stays one."""
    terms = weights * row
    total = terms.sum(-1)
    return np.where(np.abs(total) > _ROUNDING * np.abs(terms).sum(-1), total, 0.0)


def written(weights: Array, row: list[Term]) -> Any:
    """For one vertex, as a spec would have them: nested lists of numbers and expressions."""
    if weights.ndim > 1:
        return [written(each, row) for each in weights]
    fixed = float(values(weights, np.array([0.0 if isinstance(term, str) else term for term in row])))
    pairs = zip(weights.tolist(), row, strict=True)
    varying = [f"{weight!r}*({term})" for weight, term in pairs if weight and isinstance(term, str)]
    return " + ".join([repr(fixed)] * (fixed != 0) + varying) if varying else fixed


def _shared_roots(first: Array, second: Array) -> list[complex]:
    """The roots of the first polynomial at which the second is zero."""
    roots = np.roots(first)
    return list(roots[np.abs(np.polyval(second, roots)) <= _COMMON_ROOT * np.polyval(np.abs(second), np.abs(roots))])


def require_stabilisable(form: Form, plants: Array, is_discrete: bool) -> None:
    """In this form, a pole that a zero cancels is a mode that the input cannot move. It must decay by itself."""
    for row in plants:
        den, num = np.append(1, values(form.a, row)), values(form.b, row)
        # A repeated root is computed poorly, so each polynomial is tried at the other's roots.
        for root in _shared_roots(den, num) + _shared_roots(num, den):
            pole = root + is_discrete
            if abs(pole) >= 1 - _COMMON_ROOT if is_discrete else pole.real >= -_COMMON_ROOT * abs(pole):
                at = f"{'z' if is_discrete else 's'} = {pole if pole.imag else pole.real:.4g}"
                raise InputError(
                    f"plant.num and plant.den are both zero at {at}{' for some of the plants' * (len(plants) > 1)}. "
                    "That mode does not decay, and the input cannot move it. If the plant has no such mode, divide "
                    "both by the common factor."
                )
