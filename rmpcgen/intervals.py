"""Arrays of intervals, as midpoints and radii (Rump, "Fast and parallel interval arithmetic", 1999).

Each operation adds to the radius all that doubles can have rounded, in any order of summation.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rmpcgen.records import Array

_UNIT = 2.0**-52  # twice the relative rounding error of a double
_UNDERFLOW = 1e-300


def _rounded(mid: Array, radius: Array, magnitude: Array, roundings: int) -> Interval:
    """`magnitude` bounds the terms that were rounded into the midpoint. The radius is itself rounded upward."""
    slack = (roundings + 2) * _UNIT
    return Interval(mid, (radius + slack * magnitude) * (1 + slack) + _UNDERFLOW)


@dataclass(frozen=True)
class Interval:
    mid: Array
    radius: Array
    __array_ufunc__ = None  # so that numpy hands `array + self` to this class

    @property
    def upper(self) -> Array:
        return np.asarray(np.nextafter(self.mid + self.radius, np.inf))

    @property
    def lower(self) -> Array:
        return np.asarray(np.nextafter(self.mid - self.radius, -np.inf))

    @property
    def T(self) -> Interval:
        return Interval(self.mid.swapaxes(-1, -2), self.radius.swapaxes(-1, -2))

    def __getitem__(self, index: Any) -> Interval:
        return Interval(self.mid[index], self.radius[index])

    def __neg__(self) -> Interval:
        return Interval(-self.mid, self.radius)

    def __abs__(self) -> Interval:
        return Interval(np.abs(self.mid), self.radius)

    def __add__(self, other: Any) -> Interval:
        other = exact(other)
        total = self.mid + other.mid
        return _rounded(total, self.radius + other.radius, np.abs(total), 1)

    __radd__ = __add__

    def __sub__(self, other: Any) -> Interval:
        return self + -exact(other)

    def __rsub__(self, other: Any) -> Interval:
        return -self + exact(other)

    def _product(self, other: Interval, times: Any, terms: int) -> Interval:
        own, others = np.abs(self.mid), np.abs(other.mid)
        radius = times(own + self.radius, other.radius) + times(self.radius, others)
        return _rounded(times(self.mid, other.mid), radius, times(own, others), terms + 2)

    def __mul__(self, other: Any) -> Interval:
        return self._product(exact(other), np.multiply, 1)

    __rmul__ = __mul__

    def __matmul__(self, other: Any) -> Interval:
        return self._product(exact(other), np.matmul, self.mid.shape[-1])

    def __rmatmul__(self, other: Any) -> Interval:
        return exact(other) @ self

    def sum(self) -> Interval:
        """Along the last axis."""
        return self @ np.ones(self.mid.shape[-1])

    def max(self, axis: int) -> Interval:
        """An upper bound on the greatest."""
        return exact(self.upper.max(axis))

    def norm(self) -> Interval:
        """An upper bound on the Euclidean length along the last axis."""
        return exact(np.nextafter(np.sqrt((self * self).sum().upper), np.inf))

    def at_most(self, other: Any) -> bool:
        """Surely, and so never for NaN. Rounding outward makes it strict."""
        return bool((self.upper <= exact(other).lower).all())


def exact(value: Any) -> Interval:
    if isinstance(value, Interval):
        return value
    return Interval(np.asarray(value, float), np.zeros(np.shape(value)))


def joined(*parts: Any) -> Interval:
    """Side by side, along the last axis."""
    each = [exact(part) for part in parts]
    return Interval(np.concatenate([one.mid for one in each], -1), np.concatenate([one.radius for one in each], -1))
