"""What disturbance, sensor error and rounding can do to a set's measures. docs/proof.md derives each term by name.

Rounding is charged like a sensor error. It reaches the true plant only through the move, so a plant that is sampled
fast need not outrun it in one sample.
"""

import itertools
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rmpcgen.certificate.shapes import Ellipsoid, Shape
from rmpcgen.estimator.loop import guarded_rests
from rmpcgen.problem import Problem
from rmpcgen.problem.dynamics import dynamics_of
from rmpcgen.problem.interface import EPS, FLOAT, Arithmetic, Interface
from rmpcgen.problem.lqr import some_vertices
from rmpcgen.problem.record import EXTENT
from rmpcgen.problem.setpoints import rest_corners, setpoint_range, setpoint_scale
from rmpcgen.records import Array

SPARE = 1 + 1e-3  # on each rounding term: it pays for their products with each other, and for the checker's intervals
_LEAST_SPREAD = 1e-12  # so that no factor is subnormal, or zero


@dataclass(frozen=True)
class Formats:
    """The number format of each table of factors. In fixed point, all of a table's rows share one."""

    ellipsoid: Arithmetic = FLOAT
    polytope: Arithmetic = FLOAT
    gain: Arithmetic = FLOAT


def conversion_error(problem: Problem, io: Interface) -> tuple[Array, float]:
    """For z and u: |the guard's value - the true one| <= constant + relative |value|, with no sensor error.

    A value crosses the interface as a float, loses the origin and a sum of nr products: nr + 3 roundings at most.
    """
    frame = problem.frame
    origin, scale = frame.on_z_and_u(frame.origin), frame.on_z_and_u(frame.scale)
    relative = (frame.nr + 4 + bool(frame.measured)) * EPS
    error = np.abs(io.origin * io.unit - origin) + relative * np.abs(origin)
    if frame.tracking:
        rest_map, farthest = frame.on_z_and_u(frame.tracking.rest_map), np.abs(setpoint_range(frame.tracking)).max(0)
        error += (
            np.abs(io.rest_map * io.unit[:, None] / io.r_unit - rest_map) + 2 * relative * np.abs(rest_map)
        ) @ farthest
    if frame.measured:
        error += frame.on_z_and_u(frame.measured.rest_rounding) * scale
    return SPARE * (error / scale + 2 * io.arithmetic.unit), SPARE * relative


def setpoint_error(problem: Problem, io: Interface) -> Array:
    """How far the scaled v can lie from the wanted setpoint once it has arrived, with no integrator."""
    if not (tracking := problem.frame.tracking):
        return np.zeros(0)
    error = np.abs(io.r0 * io.r_unit - tracking.r0) + EPS * np.abs(tracking.r0) + 3 * io.arithmetic.unit * io.r_unit
    return np.asarray(SPARE * (error / setpoint_scale(tracking) + 6 * EPS))


class Margins:
    """`padding` is added to every conversion, so that a set which is designed for floats survives fixed point too."""

    def __init__(self, problem: Problem, io: Interface, formats: Formats | None = None, padding: float = 0) -> None:
        self.plant = plant = dynamics_of(problem)
        self.io, self.formats, self.unit = io, formats or Formats(), io.arithmetic.unit
        self.n, self.d, self.m = plant.n, plant.d, plant.m
        offset, self.relative = conversion_error(problem, io)
        self.offset = np.insert(offset + padding, self.n, np.zeros(self.d - self.n))  # on y: the guard knows v exactly
        self.problem = problem
        self.setpoint_error = setpoint_error(problem, io)
        self.sensor = np.diag(plant.sensor)[:, plant.sensor > 0]
        self.lower, self.upper = (
            self._clips(problem, *ends) for ends in ((0, io.u_low, io.du_low), (1, io.u_high, io.du_high))
        )

    def _clips(self, problem: Problem, side: int, end: Array, change: Array) -> Array:
        """What one side of the emitted clip holds u to, as maps from (s, 1): the input limit, and any rate limit."""
        n, m, io = self.n, self.m, self.io
        origin = problem.frame.origin[-m:] / io.unit[n:]
        maps = [np.column_stack([np.zeros((m, n)), -self.plant.rest[n:], (end - origin) / io.scale[n:]])]
        if measured := problem.frame.measured:  # the clip then moves, but never comes nearer to the rest than this
            maps = [np.column_stack([np.zeros((m, self.d)), measured.room[side]])]
        if len(change):
            maps.append(np.column_stack([np.eye(n, self.d)[n - m :], change / io.scale[n:]]))
        return np.array(maps)

    @cached_property
    def offset_free(self) -> Array:
        """Points (z, v) to which a vertex takes a rest that has no offset. Rests that break a limit are left out."""
        problem, plant = self.problem, self.plant
        if not (problem.frame.tracking and problem.frame.loads):
            return np.zeros((0, self.d))
        rests = guarded_rests(problem)[some_vertices(problem.estimator.plant if problem.estimator else problem)]
        v = np.broadcast_to(
            rest_corners(problem)[0] / setpoint_scale(problem.frame.tracking), (*rests.shape[:2], self.d - self.n)
        )
        y = np.concatenate([rests[..., : self.n], v, rests[..., self.n :]], axis=2).reshape(-1, self.d + self.m)
        s, u, values = (
            np.pad(y[:, : self.d], ((0, 0), (0, 1)), constant_values=1),
            y[:, self.d :],
            y @ plant.limits.rows.T,
        )
        allowed = ((s @ self.lower[0].T < u) & (u < s @ self.upper[0].T)).all(1)
        y = y[allowed & ((plant.limits.low < values) & (values < plant.limits.high)).all(1)]
        following = y @ plant.M.mT + plant.bias[:, None]
        return np.hstack([following.reshape(-1, self.n), np.tile(y[:, self.n : self.d], (len(plant.M), 1))])

    def dot_error(self, terms: int) -> float:
        """The relative error of a sum of products, in any order, fused or not. Integer sums are exact."""
        return 0.0 if self.io.arithmetic.fixed else SPARE * terms * EPS

    def emitted(self, shape: Shape) -> Array:
        number: Arithmetic = getattr(self.formats, shape.kind)
        return number.signal(shape.rows)

    def _factor_error(self, exact: Array, emitted: Array) -> Array:
        """Times |x|, it bounds the error of the computed product  exact @ x."""
        return np.asarray(SPARE * np.abs(emitted - exact) + self.dot_error(exact.shape[-1]) * np.abs(emitted))

    def sample_error(self, extent: Array) -> Array:
        """The rounding in a sample of z, where |z| <= extent."""
        return np.asarray(self.offset[: self.n] + self.relative * (extent[: self.n] + self.plant.sensor))

    def test_error(self, shape: Shape, extent: Array) -> Array:
        """The rounding in comparing the measures with thresholds of up to twice the bound, where |s| <= extent."""
        products = self._factor_error(shape.rows, self.emitted(shape)) @ extent[: shape.rows.shape[1]] + self.unit
        return np.asarray(SPARE * shape.of_errors(products) + 2 * self.dot_error(self.n + 4) * np.abs(shape.bound))

    def _sampled_extent(self, shape: Shape) -> Array:
        """Any sample that is not ruled out lies in twice the set."""
        return np.concatenate(
            [
                2 * shape.extent[: self.n] + self.plant.sensor + self.sample_error(shape.extent),
                2 * shape.extent[self.n :],
            ]
        )

    def epsilon(self, shape: Shape) -> Array:
        """The most that the computed measures of a sample differ from the true ones, for a state in the set."""
        rounding = shape.of_errors(np.abs(shape.rows[:, : self.n]) @ self.sample_error(shape.extent))
        return np.asarray(
            SPARE * (shape.of_zonotope(self.sensor) + rounding) + self.test_error(shape, self._sampled_extent(shape))
        )

    def _moves(self, shape: Shape, F: Array) -> tuple[Array, Array]:
        """For a state in the set: the most that y reaches, and how far the applied move is off the clipped F z."""
        n, extent = self.n, shape.extent
        error = self.plant.sensor + self.sample_error(extent)
        wanted = shape.support(shape.at_origin(np.vstack([F, -F]))).reshape(2, -1).max(0) + np.abs(F) @ error
        reached = np.maximum(wanted, (extent[:n] + error)[n - self.m :]) if len(self.lower) > 1 else wanted
        rounding = self._factor_error(F, self.formats.gain.signal(F)) @ (extent[:n] + error) + self.unit
        move_error = SPARE * (rounding + 2 * (self.offset[self.d :] + self.relative * reached))
        return np.concatenate([extent, reached + move_error]), move_error

    def branches(self, shape: Shape, F: Array, rows: Array) -> tuple[Array, Array]:
        """Rows on y, as maps from (s, 1) whose greatest is an upper bound under u = clip(F z). Also their parts via F.

        With b the row's weight on an input,  b clip(F z)  is at most the greater of  b F z  and b times the limit that
        holds the input back from lowering the row. An ellipsoid's gain is never clipped, so it has one branch.
        """
        d, b = self.d, rows[:, self.d :]
        gain = np.pad(F, ((0, 0), (0, d + 1 - self.n)))
        terms = [b[:, :, None] * gain]
        if not isinstance(shape, Ellipsoid):
            terms += [
                b[:, :, None] * np.where(b[:, :, None] > 0, low, high)
                for low, high in zip(self.lower, self.upper, strict=True)
            ]
        choices = np.array(list(itertools.product(range(len(terms)), repeat=self.m)))
        chosen = np.array(terms).swapaxes(1, 2)[choices, np.arange(self.m)]
        through_gain = (chosen * (choices == 0)[:, :, None, None]).sum(1)[:, :, : self.n]
        return chosen.sum(1) + np.pad(rows[:, :d], ((0, 0), (0, 1))), through_gain

    def face_conditions(self, shape: Shape, F: Array, faces: Array) -> Array:
        """For each vertex, branch and face: a map from (s, 1) that bounds the face's H z at the true next state."""
        plant, H = self.plant, faces[:, : self.n]
        extent, move_error = self._moves(shape, F)
        error, maps = plant.sensor + self.sample_error(extent), []
        for M, bias, D in zip(plant.M, plant.bias, plant.D, strict=True):
            branches, through_gain = self.branches(shape, F, H @ M)
            branches[:, :, -1] += np.abs(through_gain) @ error + np.abs(H @ M[:, self.d :]) @ move_error
            branches[:, :, -1] += H @ bias + np.abs(H @ D).sum(1)
            branches[:, :, -1] += SPARE * np.abs(H) @ (plant.remainder @ extent + plant.remainder_floor)
            maps.append(branches)
        return np.array(maps)

    def image_conditions(self, shape: Shape, F: Array) -> Array:
        """The same for a polytope's own faces, and for their whole measure H z + G v."""
        maps = self.face_conditions(shape, F, shape.rows)
        maps[..., self.n : self.d] += shape.rows[:, self.n :]
        return maps

    def image(self, shape: Shape, F: Array) -> Array:
        """The most that each measure of the true next state can be, from a state in the set under its gain."""
        n, d, plant = self.n, self.d, self.plant
        if not isinstance(shape, Ellipsoid):
            flat = self.image_conditions(shape, F).reshape(-1, d + 1)
            return np.asarray((shape.support(flat[:, :d]) + flat[:, d]).reshape(-1, len(shape.rows)).max(0))
        extent, move_error = self._moves(shape, F)
        A, B, L = plant.M[:, :, :n], plant.M[:, :, d:], shape.rows
        contraction = np.linalg.norm(L @ (A + B @ F) @ shape.inverse, 2, axis=(1, 2))[:, None]
        pushed = shape.of_zonotope(np.concatenate([B @ F @ self.sensor, plant.pushes], axis=2))
        small = np.abs(L @ B @ F) @ self.sample_error(extent) + np.abs(L @ B) @ move_error
        small += np.abs(L) @ (plant.remainder @ extent + plant.remainder_floor)
        return np.asarray((contraction * shape.bound + pushed + SPARE * shape.of_errors(small)).max(0))

    def sampled(self, shape: Shape) -> Shape:
        """Where a sample can lie that the guard does not take for a kick."""
        beyond = self.epsilon(shape) + self.test_error(shape, self._sampled_extent(shape)) + self.unit
        return shape.within((1 + 4 * EPS) * shape.bound + SPARE * beyond)

    def limit_conditions(self, sampled: Shape, F: Array, soft: bool) -> Array:
        """Maps from (s, 1) that must not be positive: the gain then keeps the limits of the true plant.

        s is a sample, where the guard vouches for the limits after an unseen kick. Otherwise it is the true state.
        """
        limits, n, d, of_samples = self.plant.limits, self.n, self.d, self.problem.vouches_after_kicks
        kept = slice(limits.hard if soft else None)
        extent, move_error = self._moves(sampled, F)
        error = np.concatenate([self.plant.sensor + self.sample_error(2 * extent), np.zeros(d - n), move_error])
        off_state, off_gain = (error[:n], np.zeros(n)) if of_samples else (np.zeros(n), error[:n])
        pushed = np.abs(limits.D).sum(1) + np.abs(limits.rows) @ np.concatenate([off_state, error[n:]])
        pushed += SPARE * (limits.remainder @ (extent + error) + limits.remainder_floor)
        rows = np.vstack([limits.rows[kept], -limits.rows[kept]])
        room = np.concatenate([(limits.high - pushed)[kept], (-limits.low - pushed)[kept]])
        maps, through_gain = self.branches(sampled, F, rows[np.isfinite(room)])
        maps[:, :, d] += np.abs(through_gain) @ off_gain - room[np.isfinite(room)]
        maps = maps.reshape(-1, d + 1)
        if isinstance(sampled, Ellipsoid):
            gain = np.pad(F, ((0, 0), (0, d + 1 - n)))
            unclipped = np.concatenate([self.lower - gain, gain - self.upper])
            unclipped[:, :, d] += move_error + np.abs(F) @ off_gain
            maps = np.vstack([maps, *unclipped])
        return maps

    def limit_excess(self, shape: Shape, F: Array, soft: bool) -> Array:
        """None may be positive. The last ones keep the set well within the box that samples are clamped to."""
        sampled = self.sampled(shape)
        extent, tested = self._moves(sampled, F)[0], sampled if self.problem.vouches_after_kicks else shape
        maps = self.limit_conditions(sampled, F, soft)
        return np.concatenate(
            [tested.support(maps[:, :-1]) + maps[:, -1] + 1e-9 * np.abs(maps[:, -1]), SPARE * extent / EXTENT - 1]
        )

    def _prediction_error(self, exact: Array, emitted: Array, remainder: Array) -> tuple[Array, Array]:
        """|exact @ the true y + e - the computed product| <= spread @ |y| + constant, less the sensor's error."""
        size = np.abs(exact) + remainder
        spread = self._factor_error(exact, emitted) + remainder + self.relative * size + _LEAST_SPREAD
        sensed = np.pad(self.plant.sensor, (0, len(self.offset) - self.n))
        return SPARE * spread, SPARE * (size @ self.offset + (remainder + self.relative * size) @ sensed + self.unit)

    @property
    def bias_error(self) -> Array:
        """What the bias adds to a prediction's error: its own rounding, and its share in that of the sum."""
        exact, emitted = self.plant.bias, self.io.arithmetic.signal(self.plant.bias)
        return np.asarray(SPARE * (np.abs(emitted - exact) + self.dot_error(1) * np.abs(emitted)).max(0))

    def _step_error(self, M: Array) -> tuple[Array, Array]:
        """`_prediction_error` for the worst vertex. Adding a bias rounds the sum once more."""
        plant = self.plant
        spread, constant = (each.max(0) for each in self._prediction_error(plant.M, M, plant.remainder))
        return spread + plant.bias.any() * SPARE * self.dot_error(1) * np.abs(M).max(0), constant + self.bias_error

    def next_thresholds(self, shape: Shape, M: Array) -> tuple[Array, Array]:
        """`next` and `spread` of the set, for the emitted vertices M."""
        n, plant, weights = self.n, self.plant, np.abs(shape.rows[:, : self.n])
        spread, constant = self._step_error(M)
        pushed = shape.of_zonotope(np.concatenate([plant.D, plant.M[:, :, :n] @ self.sensor], axis=2)).max(0)
        margin = SPARE * (pushed + shape.of_errors(weights @ (constant + plant.remainder_floor)))
        threshold = shape.bound - margin - self.test_error(shape, 2 * shape.extent) - 2 * self.unit
        return threshold, SPARE * shape.of_errors((weights @ spread).T).max(1)

    def miss(self, M: Array) -> tuple[Array, Array]:
        """`miss` and `miss_spread`: the error of a prediction, and that of the sample which it is compared with."""
        n, plant = self.n, self.plant
        spread, constant = self._step_error(M)
        constant = constant + (self.relative + self.dot_error(3)) * np.abs(plant.bias).max(0)
        pushed = (
            (np.abs(plant.D).sum(2) + np.abs(plant.M[:, :, :n]) @ plant.sensor).max(0)
            + constant
            + plant.remainder_floor
        )
        spread = spread + (self.relative + self.dot_error(3)) * np.abs(M).max(0)
        return SPARE * (pushed + plant.sensor + self.offset[:n] + 2 * self.unit), SPARE * spread.max(0)

    def limit_thresholds(self, rows: Array) -> tuple[Array, Array, Array]:
        """`limit_low`, `limit_high` and `limit_spread`, for the emitted rows."""
        limits = self.plant.limits
        spread, constant = self._prediction_error(limits.rows, rows, limits.remainder)
        margin = (
            np.abs(limits.D).sum(1)
            + np.abs(limits.rows[:, : self.n]) @ self.plant.sensor
            + constant
            + limits.remainder_floor
        )
        low, high = np.maximum(limits.low, -EXTENT), np.minimum(limits.high, EXTENT)
        margin = SPARE * margin + 2 * self.unit
        return (
            low + margin + self.dot_error(2) * np.abs(low),
            high - margin - self.dot_error(2) * np.abs(high),
            SPARE * spread.max(0, initial=_LEAST_SPREAD),
        )
