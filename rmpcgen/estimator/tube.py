"""How far the true plant lies from the model alone, where a gain holds the two together. In interval arithmetic.

The guard works on the model's state and move. The plant gets that move plus  K gap,  where the gap is the predicted
estimate less the model's state. With the estimate's error e, the pair (e, gap) follows a stable linear system. So
sensor error counts for what it can do through the observer and the loop, and not as a force of its own size.
"""

from functools import cached_property

import numpy as np

from rmpcgen.estimator.bound import ErrorBound, lag_error, padded, padded_sizes
from rmpcgen.estimator.response import Reach, Response, powers
from rmpcgen.intervals import Interval, exact, joined
from rmpcgen.problem.matrices import augment
from rmpcgen.records import Array

_ROWS_AT_ONCE = 8  # which bounds the memory that a slow loop takes
_REFINEMENTS = 40  # of the final set. Each one gives a bound that holds
_CONVERGED = 0.995  # refining stops once each side of the box keeps this share. More is a little tighter, and slower


def _stacked(*parts: Interval | Array) -> Interval:
    return joined(*(exact(each).T for each in parts)).T


class TubeBound:
    """Rows are on (z, u). `box` holds the true (x, u), and `most_error` bounds the estimate's error."""

    def __init__(self, bound: ErrorBound, gain: Array) -> None:
        terms, frame = bound.terms, bound.terms.plant.frame
        nx, nz = frame.nx, frame.nz
        self.bound, self.terms, self.frame, self.gain = bound, terms, frame, terms.formats.factors(gain)
        model, self.steps = augment(frame, terms.model), powers(exact(terms.A), frame.lag + 1)
        self.B = model[:, nz:]
        self.ahead = np.eye(nz, nx) @ self.steps[-1]  # what a change of the estimate does to the predicted z
        corrected = _stacked(bound.uncorrected, self.ahead @ bound.gain @ terms.C)
        closed = _stacked(np.zeros((nx, nz)), model[:, :nz] + exact(self.B) @ self.gain)
        self.response = Response(joined(corrected @ terms.A, closed))
        sensed = _stacked(-bound.gain, self.ahead @ bound.gain)
        self.columns = joined(corrected @ terms.directions, corrected, sensed, np.eye(nx + nz))
        # From (e, gap) to the true (z, u) less the model's.
        self.distance = _stacked(joined(self.ahead, np.eye(nz)), joined(np.zeros((frame.nu, nx)), self.gain))

    @cached_property
    def _entries(self) -> Reach:
        return self.response.reach(self.distance, self.columns)

    def _rounding(self, sizes: Array) -> tuple[Interval, Interval]:
        """The error of the computed gap, and that of the applied input against the model's move plus K gap."""
        terms, frame, unit = self.terms, self.frame, self.terms.formats.unit
        converted = terms.input_error @ sizes
        predicted = (abs(self.steps[:-1]) @ (terms.model_error @ sizes)).T.sum()
        gap = joined(predicted, 2 * converted)[: frame.nz] + 2 * terms.relative * exact(sizes[: frame.nz]) + unit
        return gap, 2 * np.abs(self.gain) @ gap + 4 * converted + unit

    def _drive(self, box: Array, most_error: Array) -> tuple[Interval, Interval, Interval]:
        """The most along each of `columns`, what is added to the true (z, u) directly, and the computed gap's error."""
        terms, bound, frame = self.terms, self.bound, self.frame
        sizes = padded_sizes(terms, box)
        sizes[: frame.nx] = 2 * sizes[: frame.nx] + most_error  # as in `lag_error`
        gap_error, move_error = self._rounding(sizes)
        stepped, corrected = terms.model_error @ sizes, bound.correction_error @ sizes
        on_gap = abs(self.ahead) @ (stepped + corrected) + np.eye(frame.nz, frame.nx) @ stepped
        drive = joined(
            terms.mismatch_within(padded(terms, box)),
            terms.stray @ sizes,
            bound.innovation_error @ sizes + terms.outputs.error,
            corrected,
            on_gap + np.abs(self.B) @ move_error,
        )
        lagging = np.pad(lag_error(terms, box, most_error)[-1], (0, frame.nz - frame.nx))
        return drive, joined(lagging, move_error), gap_error

    def half_widths(self, box: Array, most_error: Array, rows: Array | None = None) -> Array:
        """At any time in a certified run: for each row, or else for each entry of (z, u).

        A run starts with any error under its bound, and with the model at the computed prediction.
        """
        drive, direct, gap_error = (each.upper for each in self._drive(box, most_error))
        start = np.concatenate([most_error, gap_error])
        if rows is None:
            return (exact(self._entries.ever(drive, start)) + direct).upper
        parts = np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE)
        driven = [self.response.reach(each @ self.distance, self.columns).ever(drive, start) for each in parts]
        return (exact(np.abs(rows)) @ direct + np.concatenate(driven)).upper

    def most_gap(self, box: Array, most_error: Array) -> Array:
        """As it is computed."""
        drive, _, gap_error = (each.upper for each in self._drive(box, most_error))
        reach = self.response.reach(exact(np.eye(len(self.columns.mid))[self.frame.nx :]), self.columns)
        found = exact(reach.ever(drive, np.concatenate([most_error, gap_error]))) + gap_error
        return self.terms.formats.signal(found.upper, 1)

    def final_half_widths(self, box: Array, most_error: Array, settled: Array) -> Array:
        """In the end, for each entry of (z, u), once the model's (x, u) stays in the box `settled`.

        The first error dies out. The plants differ less in a smaller box, which gives a smaller box in turn.
        """
        nx, nz = self.frame.nx, self.frame.nz
        for _ in range(_REFINEMENTS):
            drive, direct, _ = self._drive(box, most_error)
            found = (1 + 1e-6) * (direct + self._entries.in_the_end(drive.upper)).upper
            around = np.concatenate([found[:nx], found[nz:]])
            smaller = np.array([np.maximum(box[0], settled[0] - around), np.minimum(box[1], settled[1] + around)])
            if (np.ptp(smaller, axis=0) > _CONVERGED * np.ptp(box, axis=0)).all():
                break
            box = smaller
        return np.asarray(found)
