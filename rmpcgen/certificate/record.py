"""The certificate: a table of robust positively invariant sets, and the guard's constants that follow from it."""

from dataclasses import dataclass

import numpy as np

from rmpcgen.certificate.shapes import Shape
from rmpcgen.problem import Problem
from rmpcgen.problem.interface import Interface
from rmpcgen.records import Array

# A refused move is corrected to within 1/16 of its distance from the fallback's. Each bisection is one more test in the
# longest step. On the benchmark's jobs two more would save under 0.6% of the cost, and one fewer would add up to 2%.
BISECTIONS = 4
CALLER_BISECTIONS = 6  # to within 1/64 in NAME_guard, since the caller's controller was not tuned to the guard


@dataclass(frozen=True)
class InvariantSet:
    """The move u = clip(F z) keeps the state in `shape` and inside the limits, and brings it ever nearer to `core`.

    A `soft` set meets only the hard limits.
    """

    shape: Shape
    F: Array
    core: Shape
    soft: bool = False


@dataclass(frozen=True)
class Table:
    sets: tuple[InvariantSet, ...]

    def __len__(self) -> int:
        return len(self.sets)

    @property
    def gains(self) -> Array:
        return np.array([each.F for each in self.sets])

    def levels(self, z: Array) -> Array:
        """For each state and set, the factor by which the set must grow to hold it. Without v, it is zero."""
        missing = self.sets[0].shape.n + self.sets[0].shape.setpoints.shape[1] - z.shape[1]
        s = np.pad(z, ((0, 0), (0, missing)))
        return np.column_stack([each.shape.levels(s) for each in self.sets])

    def covers(self, problem: Problem, z: Array) -> Array:
        """Whether each state is in some set, and meets the hard state limits already."""
        return np.asarray((self.levels(z) <= 1).any(1) & problem.within_limits(z))


@dataclass(frozen=True)
class EmittedSet:
    """One set as the C holds it. Each threshold has an entry for each of the shape's measures.

    The true state is in the set if a sample's measures are at most `enter`, and outside if one is over `keep`.
    It will be in the set if, at every vertex, those of the prediction are at most  `next` - `spread` . |y|.
    """

    exact: InvariantSet
    successor: int  # the set that holds this one's core: an earlier one, or a last set, which is its own successor
    rows: Array
    F: Array
    enter: Array
    keep: Array
    next: Array
    spread: Array


@dataclass(frozen=True)
class Governor:
    """The constants that move the applied setpoint v. All are in working units, about r0."""

    step: Array  # from any terminal set's core, v may move this far
    halvings: int  # how often the way to the goal may be halved
    room: tuple[Array, ...]  # for each set, the thresholds under which v may move farther than that
    slide: tuple[
        Array, ...
    ]  # for an ellipsoid, from z to the v nearest to it; for a polytope, v for a unit of each measure
    r_low: Array
    r_high: Array


@dataclass(frozen=True)
class FaceTree:
    """A polytope's faces as a tree, in which a face that is passed by enough vouches for those below it.

    The size of a point is  least_size + the sum of |whitening z| + any blur.  "Enough" is `reach` times that.
    """

    whitening: Array
    least_size: Array  # one value
    norm: Array  # of each face: its measure is off by at most this times the blur
    order: Array  # the faces as they are emitted, each before those below it
    below: Array  # in that order: how many of the next faces lie below each
    reach: Array  # in that order


@dataclass(frozen=True)
class Envelopes:
    """All the rows of limit c hold if  middle y  lies between `low` and `high` by  width . |y|  or more."""

    order: Array  # the rows as they are emitted, limit by limit
    first: Array  # where each limit's rows start in that order, and their end
    factor: Array  # from each row to its envelope's scale
    middle: Array
    width: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class Shortcuts:
    """In set k, every vertex's prediction lies within the blur  least_blur[k] + blur[k] . |y|  of the mean plant's."""

    mean: Array
    mean_bias: Array
    blur: Array
    least_blur: Array
    trees: tuple[FaceTree | None, ...]  # None for an ellipsoid
    limits: Envelopes


@dataclass(frozen=True)
class PlainGuard:
    """But for the exact sets, every number here is one that the emitted code holds exactly.

    The terminal sets come first, then the other hard ones, and then the soft ones. The guard prefers an earlier set.
    """

    interface: Interface
    sets: tuple[EmittedSet, ...]
    terminal: int
    widest: int  # the set whose gain is used outside them all
    widest_hard: int
    patience: int  # the samples that a proposer has for reaching a terminal set
    M: Array
    bias: Array
    miss: Array  # the next sample of each state lies within  miss + miss_spread . |y|  of the vertices' predictions
    miss_spread: Array
    far: Array  # one value: a state that is overdue and farther from rest has lost its setpoint
    limit_rows: Array  # on y, with their bounds after tightening; each is tightened by limit_spread . |y| too
    limit_low: Array
    limit_high: Array
    limit_spread: Array
    hard_limits: int
    governor: Governor | None

    @property
    def hard(self) -> int:
        return sum(not each.exact.soft for each in self.sets)

    @property
    def table(self) -> Table:
        """The sets, each cut down to where a first sample is certified."""
        entered = ((each.exact, each.exact.shape.within(each.enter)) for each in self.sets)
        return Table(tuple(InvariantSet(shape, exact.F, exact.core, exact.soft) for exact, shape in entered))


@dataclass(frozen=True)
class Guard(PlainGuard):
    """With the means to skip most of its comparisons."""

    shortcuts: Shortcuts
