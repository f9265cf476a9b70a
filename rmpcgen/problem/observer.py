"""The constants of the observer, its error bound and any tube. docs/estimate.md derives each by name.

All are scaled, about the operating point. Those that the C holds are exact in floats and in fixed point alike.
"""

from dataclasses import dataclass

import numpy as np

from rmpcgen.records import Array

MOST_ERROR = 120.0  # a scaled estimate, beyond the setpoints' rests, or a bound that passes this is given up as lost


@dataclass(frozen=True)
class ObserverChoices:
    """What the tool chose. The proof trusts none of it."""

    gain: Array
    first_gain: Array  # for a first sample, and for the one after a lost one
    directions: Array  # columns along which the plants differ most from the model
    decay: Array  # one for each direction, and then for each state
    range: Array  # the least (x, u) of a certified run, and the greatest
    tube_gain: Array | None  # on z; None where the guard works on the estimate itself


@dataclass(frozen=True)
class Tube:
    """The guard works on the state of the model alone. The gain holds the estimate near that state."""

    gain: Array
    most_gap: Array  # between the two


@dataclass(frozen=True)
class Observer:
    """With  sizes = (|estimate| + error, |u|, 1),  each sample takes

    bound <- decay bound + growth @ sizes,    error <- noise + envelope @ bound.
    """

    chosen: ObserverChoices
    model: Array  # [A, B] of the middle plant
    C: Array
    gain: Array
    first_gain: Array
    decay: Array
    growth: Array
    envelope: Array
    noise: Array
    surprise: Array  # on (sizes, error): the most that a sample can differ from its prediction
    first_bound: Array
    lost_bound: Array
    lost_error: Array
    most_bound: Array  # up to this, the estimate is good enough to certify
    most_error: Array  # the error at that bound
    farthest: Array  # the most that an estimate may be
    regained_within: Array  # after a lost sample, the state is assumed to lie so near the operating point
    range: Array  # as chosen
    entry: Array  # for (x, u), the least and the greatest estimate and pending input with which a run may start
    tube: Tube | None

    @property
    def starting_samples(self) -> int:
        """About how many a first bound takes to become good enough."""
        excess = np.maximum(self.first_bound / self.most_bound, 1)
        return int(np.ceil((np.log(excess) / -np.log(self.decay)).max()))
