"""Bounds on the impulse response of  s+ = A s,  over all time, in interval arithmetic."""

from dataclasses import dataclass

import numpy as np

from rmpcgen.intervals import Interval, exact
from rmpcgen.records import Array

_DIED_OUT = 1e-6  # the norm of the last power. What follows it is bounded by a geometric series
_MOST_ENTRIES = 2**21  # in all the powers together
_DOUBLES = 1 + 1e-9  # covers the rounding in sums of bounds that are not negative
_TAIL_ROOM = 1e3  # how far the last power stays under the quickest decay. Less allows a quicker one, with a larger tail


class UnboundedError(ArithmeticError):
    """No bound could be shown."""


def powers(A: Interval, count: int) -> Interval:
    """A^0 up to A^(count - 1), stacked. Doubling keeps the intervals narrow, as single steps would not."""
    found, last = exact(np.eye(len(A.mid))[None]), A
    while len(found.mid) < count:
        more, last = last @ found, last @ last
        found = Interval(np.concatenate([found.mid, more.mid]), np.concatenate([found.radius, more.radius]))
    return found[:count]


@dataclass(frozen=True)
class Reach:
    """For each listed sample, and then for all later ones: what inputs and a start within one can do to some rows."""

    driven: Array
    free: Array

    def ever(self, drive: Array, start: Array) -> Array:
        """The start's part has shrunk by the time that the inputs' part has grown, so this is less than their sum."""
        return np.asarray(_DOUBLES * (self.driven @ drive + self.free @ start).max(0))

    def in_the_end(self, drive: Array) -> Array:
        return np.asarray(_DOUBLES * self.driven[-1] @ drive)


class Response:
    """Past the J listed powers,  |rows A^(j + a J) x| <= |rows A^j| 1 t^a max|x|,  where t is the norm of A^J."""

    def __init__(self, A: Interval) -> None:
        count, last = 1, A
        while not abs(last).sum().at_most(_DIED_OUT):
            count, last = 2 * count, last @ last
            if count * A.mid.size > _MOST_ENTRIES or not abs(last).sum().at_most(1e30):
                raise UnboundedError("the error does not die out")
        self.powers, self.last_norm = powers(A, count), float(abs(last).sum().upper.max())

    def _terms(self, rows: Interval | Array, columns: Interval | Array) -> tuple[Array, Array]:
        """|rows A^j columns| for each listed j, and what bounds it a J later, but for the factor t^a."""
        left = rows @ self.powers
        return abs(left @ columns).upper, abs(left).sum().upper[:, :, None] * abs(exact(columns)).upper.max(0)

    def total(self, rows: Interval | Array, columns: Interval | Array) -> Array:
        """The sum over all j of |rows A^j columns|: how far inputs within one, along each column, drive each row."""
        listed, later = self._terms(rows, columns)
        return np.asarray(_DOUBLES * (listed.sum(0) + later.sum(0) * self.last_norm / (1 - self.last_norm)))

    def reach(self, rows: Interval, columns: Interval) -> Reach:
        listed, (free, later) = self._terms(rows, columns)[0], self._terms(rows, np.eye(len(columns.mid)))
        driven = np.concatenate([0 * listed[:1], listed[:-1].cumsum(0), self.total(rows, columns)[None]])
        return Reach(driven, np.concatenate([free, later.max(0)[None] * self.last_norm]))

    @property
    def quickest_decay(self) -> float:
        """About the least for which `envelope` is of use."""
        return float((_TAIL_ROOM * self.last_norm) ** (1 / len(self.powers.mid)))

    def envelope(self, columns: Interval | Array, decay: Array) -> Array:
        """K, such that  |A^j columns| <= K decay^j  for all j. Each column has its own decay."""
        count, n = self.powers.mid.shape[:2]
        if not ((decay < 1) & (_DOUBLES * self.last_norm <= decay**count)).all():
            raise UnboundedError("the bound would decay faster than the error")
        listed, later = self._terms(np.eye(n), columns)
        shrunk = decay ** np.arange(count)[:, None, None]
        return np.asarray(_DOUBLES * (np.maximum(listed, later * self.last_norm / decay**count) / shrunk).max(0))
