"""The observer's error bound, in interval arithmetic. docs/estimate.md has the argument.

With the gain L and  J = I - L C,  the error  e = x - estimate  follows

    e+ = J A e + J directions @ mismatch - L (sensor error) + direct,

where `direct` gathers the stray part of the plant's distance from the model, and all rounding.
"""

import numpy as np

from rmpcgen.estimator.response import Response, UnboundedError, powers
from rmpcgen.estimator.terms import Terms
from rmpcgen.intervals import Interval, exact, joined
from rmpcgen.problem.interface import EPS, rest_travel
from rmpcgen.problem.observer import MOST_ERROR, Observer, ObserverChoices
from rmpcgen.problem.setpoints import setpoint_range
from rmpcgen.records import Array

# Of the steady bound: so much of a first error may be left when certifying starts. Less makes STARTING last longer.
_LEFT_OF_FIRST_ERROR, _LEFT_IN_A_TUBE = 0.1, 0.3
_KICK = 4.0  # times the range: how far a state may lie after a lost sample, where the number format has room for that
_LEFT_WITH_WHOLE_STATE = 0.1  # times that share of a first error, where the whole state is measured and it starts small
_PAST_FIXED_POINT = 1.01  # times the recursion's fixed point, so that rounding cannot pass it. More widens every error
_PAST_RANGE = 1.001  # times the range: it covers the rounding of a guess that is clamped to it
_MOST_GROWTH = 2**20  # of a row of `growth`, in sum: an observer with more is refused
_OF_FARTHEST = 0.99  # a prediction must stay under this share of where an estimate is given up as lost


class ErrorBound:
    """All that follows from the gain, and does not depend on the range."""

    def __init__(self, terms: Terms, gain: Array) -> None:
        self.terms, self.gain, nx = terms, terms.formats.factors(gain), len(gain)
        self.uncorrected = np.eye(nx) - exact(self.gain) @ terms.C
        self.response = Response(self.uncorrected @ terms.A)
        self.columns = joined(self.uncorrected @ terms.directions, np.eye(nx))
        self.noise = exact(self.response.total(np.eye(nx), self.gain)) @ terms.outputs.error
        self.innovation_error = terms.innovation_error(terms.following)
        self.correction_error = terms.correction_error(self.gain, terms.following)
        direct = abs(self.uncorrected) @ terms.stray + np.abs(self.gain) @ self.innovation_error + self.correction_error
        self.growth = joined(terms.mismatch.T, direct.T).T

    def _restart(self, first_gain: Array, unexplained: Interval, sizes: Array) -> Array:
        """The bound after a sample that is taken with `first_gain`. `noise` already counts the error through `gain`."""
        terms = self.terms
        reached = exact(sizes[:, None] * terms.one)
        rounding = np.abs(first_gain) @ terms.innovation_error(reached) + terms.correction_error(first_gain, reached)
        direct = unexplained + abs(exact(first_gain) - self.gain) @ terms.outputs.error + rounding[:, -1]
        return terms.formats.signal(np.concatenate([np.zeros(len(terms.mismatch.mid)), direct.upper]), 1)

    def _first_bound(self, first_gain: Array, left: Interval) -> Array:
        """The first state lies in the region about some setpoint, and the first guess is the operating point."""
        plant, frame = self.terms.plant, self.terms.plant.frame
        nx, region = frame.nx, np.maximum(plant.region_max, -plant.region_min)[: frame.nx]
        if measured := frame.measured:  # the true rest is so far from the one that the estimate is taken from
            region = (exact(region) + measured.misfit[:nx] + measured.rest_error[:nx]).upper
        unexplained = abs(left) @ region
        if tracking := frame.tracking:
            unexplained += abs(left @ (tracking.rest_map / frame.scale[:, None])[:nx]) @ np.abs(
                setpoint_range(tracking)
            ).max(0)
        return self._restart(first_gain, unexplained, region + (rest_travel(frame) / frame.scale)[:nx])

    def _surprise(self) -> Array:
        terms, C = self.terms, exact(self.terms.C)
        on_sizes = abs(C @ terms.directions) @ terms.mismatch + abs(C) @ terms.stray + self.innovation_error
        on_sizes += (terms.outputs.error[:, None] + terms.formats.unit) * terms.one
        return terms.formats.bounding(joined(terms.on_kept_input(on_sizes), abs(C @ terms.A)))

    def _most_bound(self, decay: Array, growth: Array, envelope: Array, noise: Array, chosen: ObserverChoices) -> Array:
        """A bound that the computed one never passes again, while (x, u) stays in its range."""
        formats, nx = self.terms.formats, len(noise)
        sizes = padded_sizes(self.terms, chosen.range)
        # The estimate is off by up to the error, and its size is counted with the error once more.
        kept = np.eye(len(decay)) - np.diag(decay) - 2 * growth[:, :nx] @ envelope
        if np.abs(np.linalg.eigvals(np.eye(len(decay)) - kept)).max() >= 1:
            raise UnboundedError("the plants differ by more than the observer corrects")
        added = growth @ sizes + 2 * growth[:, :nx] @ noise + 8 * formats.unit
        steady = noise + envelope @ np.linalg.solve(kept, added)
        share = _LEFT_OF_FIRST_ERROR if chosen.tube_gain is None else _LEFT_IN_A_TUBE
        share *= _LEFT_WITH_WHOLE_STATE if self.terms.outputs.is_state else 1
        added[-nx:] += (1 - decay[-nx:]) * share / nx / (envelope[:, -nx:] / steady[:, None]).max(0)
        return formats.signal(_PAST_FIXED_POINT * np.linalg.solve(kept, added), 1)

    def observer(self, chosen: ObserverChoices) -> Observer:
        """Raises UnboundedError unless the bound stays under `most_bound` throughout a certified run."""
        terms, formats, frame = self.terms, self.terms.formats, self.terms.plant.frame
        nx, first_gain = frame.nx, formats.factors(chosen.first_gain)
        farthest = formats.signal((rest_travel(frame) / frame.scale)[:nx] + MOST_ERROR, -1)
        envelope = formats.bounding(self.response.envelope(self.columns, chosen.decay))
        decay = formats.bounding(chosen.decay[:, None])[:, 0]
        growth = formats.bounding(terms.on_kept_input(self.growth) + 2 * formats.unit * terms.one)
        # NAME_estimate rounds once more, on the way to physical units.
        reported = 3 * EPS * exact(terms.origin[:nx] + farthest) + terms.shift_error[:nx] + 3 * formats.unit
        noise = formats.signal(formats.computed(self.noise + reported).upper, 1)
        most_bound = self._most_bound(decay, growth, envelope, noise, chosen)

        left, within = np.eye(nx) - exact(first_gain) @ terms.C, np.abs(chosen.range[:, :nx]).max(0)
        room = MOST_ERROR / 2 / max((envelope[:, -nx:] @ abs(left).upper @ within).max(), within.max())
        regained = np.clip(room - 1, 1, _KICK) * within
        # After a lost sample, the guess is clamped to the range.
        lost_error = formats.computed(exact(regained) + _PAST_RANGE * within + reported)
        lost_bound = self._restart(first_gain, abs(left) @ lost_error, regained)
        if terms.outputs.is_state:
            most_bound = np.maximum(most_bound, lost_bound)

        most_error = formats.computed(exact(envelope) @ most_bound + noise).upper
        sizes = formats.computed(exact(padded_sizes(terms, chosen.range)) + np.pad(2 * most_error, (0, frame.nu + 1)))
        surprise = self._surprise()
        holds = (
            formats.computed(exact(decay) * most_bound + growth @ sizes).at_most(most_bound),
            formats.computed(surprise @ joined(sizes, most_error)).at_most(MOST_ERROR),
            (terms.following @ sizes).at_most(farthest) and sizes[:nx].at_most(farthest),
            formats.computed(exact(envelope) @ lost_bound + noise).at_most(MOST_ERROR),
            max(most_bound.max(), lost_bound.max()) < MOST_ERROR and growth.sum(1).max() < _MOST_GROWTH,
        )
        if not all(holds):
            raise UnboundedError("the error is too large for the range")
        return Observer(
            chosen=chosen,
            model=terms.model,
            C=terms.C,
            gain=self.gain,
            first_gain=first_gain,
            decay=decay,
            growth=growth,
            envelope=envelope,
            noise=noise,
            surprise=surprise,
            first_bound=self._first_bound(first_gain, left),
            lost_bound=lost_bound,
            lost_error=formats.signal(lost_error.upper, 1),
            most_bound=most_bound,
            most_error=most_error,
            farthest=farthest,
            regained_within=regained,
            range=formats.signal(chosen.range),
            entry=_entry(terms, chosen.range, prediction_error(terms, chosen.range, most_error)),
            tube=None,
        )


def _input_slack(terms: Terms, box: Array) -> Array:
    """For (x, u): zero for the states, and for each input what rounding can add to it."""
    sizes = np.append(np.abs(box).max(0), 1)
    return np.pad((terms.input_error @ sizes).upper, (len(terms.A), 0))


def padded(terms: Terms, box: Array) -> Array:
    """The box, with room for an input that passes the test of `entry` only by its rounding."""
    return np.asarray(box + 6 * _input_slack(terms, box) * [[-1], [1]])


def padded_sizes(terms: Terms, box: Array) -> Array:
    return np.append(np.abs(padded(terms, box)).max(0), 1)


def _entry(terms: Terms, box: Array, error: Array) -> Array:
    widened = 2 * _input_slack(terms, box) - np.pad(error, (0, box.shape[1] - len(error)))
    return np.array([terms.formats.signal(box[0] - widened, 1), terms.formats.signal(box[1] + widened, -1)])


def lag_error(terms: Terms, box: Array, error: Array) -> Array:
    """For each sample of the dead time, from none to all: what a prediction over so many adds to the estimate's error.

    That is the plants' distance from the model, and rounding. No prediction is off by more than the box's own size.
    """
    frame = terms.plant.frame
    sizes = padded_sizes(terms, box)
    sizes[: frame.nx] = 2 * sizes[: frame.nx] + error
    steps = powers(exact(terms.A), frame.lag + 1)[:-1]
    added = abs(steps @ terms.directions) @ terms.mismatch_within(padded(terms, box))
    added += abs(steps) @ (terms.stray @ sizes)
    return np.vstack([np.zeros(frame.nx), (1 + 1e-9) * added.upper.cumsum(0)])


def prediction_error(terms: Terms, box: Array, error: Array) -> Array:
    """The most that the prediction of any state within the dead time is off, while (x, u) stays in the box."""
    frame = terms.plant.frame
    found = (abs(powers(exact(terms.A), frame.lag + 1)) @ error + lag_error(terms, box, error)).upper.max(0)
    within = np.abs(box[:, : frame.nx]).max(0)
    farthest = (rest_travel(frame) / frame.scale)[: frame.nx] + MOST_ERROR
    if not ((found < within) & (within + found < _OF_FARTHEST * farthest)).all():
        raise UnboundedError("the prediction is off by more than the range")
    return np.asarray(found)
