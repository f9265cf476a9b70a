"""What drives the estimate's error: the plants' distance from the model, sensor error and rounding.

A term that grows with the state is a matrix on  sizes = (a bound on |x| and on its estimate, |u|, 1).  Each covers
floats and fixed point together, so one set of constants serves both. docs/estimate.md derives them by name.
"""

import numpy as np

from rmpcgen.intervals import Interval, exact, joined
from rmpcgen.problem import Frame, Problem
from rmpcgen.problem.interface import EPS, FLOAT, exact_in_both, fixed_point
from rmpcgen.records import Array

_SAMPLING = 1e-12  # of the largest entry: covers the doubles in which the plant was sampled
_COMPUTED_SUM = 1 + 2.0**-16  # a float sum of up to 200 products, none negative, is short by less than this factor


def on_x_and_u(frame: Frame, matrices: Array) -> Array:
    """From rows for z on (z, u), to the plant's own: the next x from x and the input that reaches it."""
    nx, nz = frame.nx, frame.nz
    return np.concatenate(
        [matrices[..., :nx, :nx], matrices[..., :nx, nx:nz] if frame.delay == 1 else matrices[..., :nx, nz:]], -1
    )


class Formats:
    """Rounding to values that floats and this frame's fixed point both hold."""

    def __init__(self, frame: Frame) -> None:
        self.fixed = fixed_point(frame)
        self.unit = self.fixed.unit

    def factors(self, table: Array, direction: int = 0) -> Array:
        return exact_in_both(table, direction)

    def signal(self, values: Array, direction: int = 0) -> Array:
        return FLOAT.signal(self.fixed.signal(values, direction), direction)

    def bounding(self, table: Interval | Array) -> Array:
        """Factors whose computed sum of products is never under the exact one of `table`, but for half a unit."""
        return self.factors((_COMPUTED_SUM * exact(table)).upper + 1e-30, 1)

    def computed(self, total: Interval) -> Interval:
        """The most that the C can get for a sum of products that are not negative."""
        return _COMPUTED_SUM * total + 2 * self.unit


class Terms:
    """x+ = model @ (x, u) + directions @ mismatch + stray."""

    def __init__(self, plant: Problem, directions: Array) -> None:
        frame, outputs, nx = plant.frame, plant.outputs, plant.frame.nx
        assert outputs
        self.plant, self.outputs, self.formats, self.directions = plant, outputs, Formats(frame), directions
        self.model, self.C = (self.formats.factors(each) for each in (on_x_and_u(frame, plant.middle), outputs.C))
        self.A, self.B, unit = self.model[:, :nx], self.model[:, nx:], self.formats.unit
        self.one = np.eye(nx + frame.nu + 1)[-1]
        # No value passes more roundings than this on its way through one part of the step.
        self.relative = (2 * nx + frame.nu + 8) * EPS
        # Measured parameters move the operating point. It is then added and taken off as a computed value.
        measured, none = frame.measured, np.zeros(len(frame.scale))
        self.travel: Array = measured.travel if measured else none
        self.shift_error: Array = 2 * measured.rest_rounding if measured else none
        self.origin = np.abs(frame.origin / frame.scale) + self.travel

        # At each vertex, x+ less the model's is  difference @ (x, u, 1) + varying @ w + e,  with |w| <= 1.
        D, vertices = exact(plant.D[:, :nx, : len(plant.w_max)]), on_x_and_u(frame, plant.AB)
        steady = D @ ((exact(plant.w_max) + plant.w_min) * 0.5)
        self.difference = joined(exact(vertices) - self.model, steady[:, :, None])
        self.varying = D * ((exact(plant.w_max) - plant.w_min) * 0.5)
        sampled = _SAMPLING * np.abs(vertices).max() * np.append(np.ones(nx + frame.nu), 1 + self.origin.sum())
        unmodelled = joined(on_x_and_u(frame, plant.remainder), plant.remainder_floor[:nx, None]) + sampled

        # The scaled input that the C keeps is off the one that the plant got by this.
        self.input_error = self._affine(
            4 * EPS * np.eye(nx + frame.nu)[nx:], 4 * EPS * self.origin[nx:] + self.shift_error[nx:] + 2 * unit
        )
        # The computed  model @ (estimate, u)  is off the exact one by this.
        self.model_error = self._affine(self.relative * np.abs(self.model), np.full(nx, unit))
        self.model_error += 2 * np.abs(self.B) @ self.input_error
        self.mismatch = self.along(exact(directions.T))
        self.stray = self.along(np.eye(nx) - exact(directions) @ directions.T) + unmodelled + self.model_error
        # Both the next state and its prediction are under this.
        self.following = self.along(exact(np.eye(nx))) + unmodelled + self.model_error
        self.following += self._affine(np.abs(self.model), np.zeros(nx))

    @staticmethod
    def _affine(factors: Array, constant: Array) -> Interval:
        return joined(factors, constant[:, None])

    def on_kept_input(self, term: Interval) -> Interval:
        """The same term, where `sizes` has the input that the C keeps, and not the true one."""
        return term + 2 * term[:, len(self.A) : -1] @ self.input_error

    def along(self, rows: Interval) -> Interval:
        """The most of |rows @ (x+ less the model's)|, for any blend of the vertices."""
        return exact(abs(rows @ self.difference) + abs(rows @ self.varying).sum()[:, :, None] * self.one).max(0)

    def mismatch_within(self, box: Array) -> Array:
        """The most of |mismatch| for (x, u) in a box. This keeps what cancels between the terms, as `along` cannot."""
        centre, radius = np.append(box.mean(0), 1), np.append(np.ptp(box, axis=0) / 2 + 1e-15 * np.abs(box).sum(0), 0)
        along = exact(self.directions.T)
        rows = along @ self.difference
        return (abs(rows @ centre) + abs(rows) @ radius + abs(along @ self.varying).sum()).max(0).upper

    def innovation_error(self, sizes: Interval) -> Interval:
        """What rounding adds to a sample less its prediction, where `sizes` bounds the state and the prediction."""
        outputs, unit = self.outputs, self.formats.unit
        constant = self.relative * (exact(np.abs(outputs.origin / outputs.scale)) + outputs.error) + 3 * unit
        factors = exact(np.abs(self.C)) * (3 * self.relative) + abs(exact(outputs.C) - self.C)
        constant += factors @ self.travel[: len(self.A)] + np.abs(self.C) @ self.shift_error[: len(self.A)]
        return exact(factors @ sizes + constant[:, None] * self.one)

    def correction_error(self, gain: Array, sizes: Interval) -> Interval:
        """The rounding in  prediction + gain @ innovation."""
        innovation = 2 * np.abs(self.C) @ sizes + self.outputs.error[:, None] * self.one + self.innovation_error(sizes)
        return exact(self.relative * (sizes + np.abs(gain) @ innovation) + self.formats.unit * self.one)
