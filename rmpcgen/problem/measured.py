"""Measured parameters, and what follows from their readings at run time. docs/measured.md has the proof.

A reading p is scaled to  q = (p - centre) / scale,  which lies within one. The rest and the input limits are
polynomials in q, whose coefficients floats and fixed point both hold exactly.
"""

from dataclasses import dataclass

import numpy as np

from rmpcgen.records import Array


@dataclass(frozen=True)
class Readings:
    """In physical units, in the order of [measured]."""

    names: tuple[str, ...]
    low: Array
    high: Array
    error: Array
    rate: Array

    @property
    def centre(self) -> Array:
        return np.asarray((self.low + self.high) / 2)

    @property
    def scale(self) -> Array:
        return np.asarray(np.exp2(np.ceil(np.log2((self.high - self.low) / 2))))

    @property
    def span(self) -> Array:
        """The most of each q."""
        return np.asarray((self.high - self.low) / 2 / self.scale)


@dataclass(frozen=True)
class Polynomials:
    """What the tool fitted. The proof trusts none of it. The last axis of each table has an entry for each term."""

    powers: Array  # of each q, for each term. The first term is one, and each other is an earlier one times some q
    rest: Array  # what is added to the scaled (x, u) at rest: for each scaled setpoint, and then alone
    box: Array  # the least input, and the greatest, over its scale. It has no rows unless these move
    radius: Array  # the greatest length of u, over `Measured.radius_scale`. It has no row without limits.u_norm
    held: Array  # the least setpoint, less r0, that can be held at every value of the parameters, and the greatest

    def terms(self, q: Array) -> Array:
        return np.asarray(np.prod(q[..., None, :] ** self.powers, axis=-1))

    def moved(self, q: Array, v: Array) -> Array:
        """What is added to the scaled (x, u) at rest, for each row of q and of the scaled v."""
        return np.asarray(np.einsum("ict,nc,nt->ni", self.rest, np.column_stack([v, np.ones(len(v))]), self.terms(q)))

    @property
    def factors(self) -> list[tuple[int, int]]:
        """For each term but the first: the earlier term, and the q by which that is multiplied."""
        listed, last = self.powers.tolist(), [int(np.flatnonzero(each)[-1]) for each in self.powers[1:]]
        units = np.eye(self.powers.shape[1], dtype=int)
        return [(listed.index((each - units[j]).tolist()), j) for each, j in zip(self.powers[1:], last, strict=True)]


@dataclass(frozen=True)
class Measured:
    """Vectors are scaled, and hold the states and then the inputs, unless they say otherwise."""

    readings: Readings
    fitted: Polynomials
    radius_scale: float  # in physical units: four times the largest scale of an input, so that squares fit in 64 bits
    clip: Array  # the rows of `box` and `radius`, drawn in so that they hold for the true parameters
    tightest: Array  # the same at their tightest, for when there is no reading to trust
    room: Array  # the least move from any setpoint's rest that is never clipped, and the greatest
    travel: Array  # the most that the polynomials add to a rest
    slopes: Array  # the most that they add for a unit of each scaled setpoint
    error: Array  # for each q: the most that a reading is off, with its rounding
    step: Array  # for each q: the most that the guard lets it move in one sample
    rest_rounding: Array  # between the computed rest and the polynomials' at the guard's q
    rest_step: Array  # the most that this rest moves in one sample
    rest_error: Array  # between it and the polynomials' at the true parameters
    misfit: Array  # between that and an exact rest of the middle plant
    limits: tuple[str, ...]  # those on the inputs that move or are round, in words

    @property
    def has_box(self) -> bool:
        return bool(len(self.fitted.box))

    @property
    def has_circle(self) -> bool:
        return bool(len(self.fitted.radius))
