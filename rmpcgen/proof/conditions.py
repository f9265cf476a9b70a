"""Conditions (a) to (f) of docs/proof.md, in interval arithmetic. The names are the manual's."""

import itertools

import numpy as np

from rmpcgen.certificate import EmittedSet, Guard
from rmpcgen.intervals import Interval, exact, joined
from rmpcgen.problem import Problem
from rmpcgen.problem.dynamics import dynamics_of
from rmpcgen.problem.record import EXTENT
from rmpcgen.problem.setpoints import setpoint_scale
from rmpcgen.proof.support import Body, operator_norm
from rmpcgen.records import Array

FLOAT_ROUNDING = 2.0**-24 * (1 + 1e-4)  # k roundings in a row are off by at most k times this, for k up to a thousand


class Conditions:
    def __init__(self, problem: Problem, guard: Guard) -> None:
        frame, io = problem.frame, guard.interface
        self.plant = plant = dynamics_of(problem)
        self.guard, self.n, self.d, self.m = guard, plant.n, plant.d, plant.m
        self.unit, self.rounding = io.arithmetic.unit, 0 if io.arithmetic.fixed else FLOAT_ROUNDING
        self.vouches_after_kicks = problem.vouches_after_kicks
        self.sensor = np.diag(plant.sensor)[:, plant.sensor > 0]
        # Scales are powers of two, so dividing by them is exact.
        origin, scale = frame.on_z_and_u(frame.origin), frame.on_z_and_u(frame.scale)
        self.v_unit = io.r_unit / setpoint_scale(frame.tracking) if frame.tracking else io.r_unit
        farthest = np.maximum(-io.v_low, io.v_high) * self.v_unit

        # The guard's z or u is off the true one by at most  offset + relative |value|.
        self.relative = (frame.nr + 4 + bool(frame.measured)) * FLOAT_ROUNDING
        rest = exact(plant.rest) + Interval(0 * plant.rest, 1e-15 * np.abs(plant.rest))
        offset = abs(exact(io.origin / io.scale) - origin / scale) + self.relative * exact(np.abs(origin / scale))
        offset += (abs(rest - io.rest_map / io.scale[:, None] / self.v_unit) + 2 * self.relative * abs(rest)) @ farthest
        offset += 2 * self.unit + (frame.on_z_and_u(frame.measured.rest_rounding) if frame.measured else 0)
        self.offset = joined(offset[: self.n], np.zeros(frame.nr), offset[self.n :])

        # The applied setpoint is off the wanted one by the error of r0, and by the rounding of r, of r - r0, and of
        # the ends of v's range.
        r0 = frame.tracking.r0 / io.r_unit if frame.tracking else io.r0
        rounded = abs(exact(io.r0) - r0) + FLOAT_ROUNDING * (exact(np.abs(r0)) + 6 / self.v_unit) + 3 * self.unit
        self.setpoint_error = rounded * self.v_unit

        # Each side of the clip holds u to the greater, or the lesser, of these maps from (s, 1).
        n, m, u_scale = self.n, self.m, io.scale[self.n :]
        self.clips = [
            [joined(np.zeros((m, n)), -rest[n:], (exact(end / u_scale) - (origin / scale)[n:])[:, None])]
            + ([joined(np.eye(n, self.d)[n - m :], (change / u_scale)[:, None])] if len(change) else [])
            for end, change in ((io.u_low, io.du_low), (io.u_high, io.du_high))
        ]
        if frame.measured:  # the clip then moves, but never comes nearer to the rest than this
            for side, room in zip(self.clips, frame.measured.room, strict=True):
                side[0] = joined(np.zeros((m, self.d)), room[:, None])

    # ---- The error terms ----

    def factor_error(self, true: Array, emitted: Array) -> Interval:
        return exact(abs(exact(emitted) - true) + true.shape[-1] * self.rounding * exact(np.abs(emitted)))

    def sample_error(self, extent: Array) -> Interval:
        return self.offset[: self.n] + self.relative * (exact(extent[: self.n]) + self.plant.sensor)

    def test_error(self, body: Body, rows: Array, extent: Interval) -> Interval:
        products = self.factor_error(body.shape.rows, rows) @ extent[: rows.shape[1]] + self.unit
        return body.of_errors(products) + 2 * (self.n + 4) * self.rounding * exact(body.bound)

    def sample_test_error(self, body: Body, rows: Array) -> Interval:
        noise = joined(self.sample_error(body.extent) + self.plant.sensor, np.zeros(self.d - self.n))
        return self.test_error(body, rows, 2 * exact(body.extent) + noise)

    def epsilon(self, body: Body, rows: Array) -> Interval:
        measured = body.of_zonotope(exact(self.sensor)) + body.of_box(self.sample_error(body.extent))
        return measured + self.sample_test_error(body, rows)

    def move_error(self, body: Body, each: EmittedSet) -> tuple[Interval, Interval]:
        """Also the most that y reaches in the set."""
        F, n = each.exact.F, self.n
        error = self.sample_error(body.extent) + self.plant.sensor
        gain, seen = joined(F, np.zeros((self.m, self.d - n))), error + body.extent[:n]
        reached = (np.maximum(body.support(gain).upper, body.support(-gain).upper) + np.abs(F) @ error).upper
        if len(self.clips[0]) > 1:  # a rate limit can hold u at the previous input
            reached = np.maximum(reached, seen[n - self.m :].upper)
        converted = self.offset[self.d :] + self.relative * exact(reached)
        move_error = self.factor_error(F, each.F) @ seen + self.unit + 2 * converted
        return move_error, joined(body.extent, move_error + reached)

    def prediction_error(self, true: Array, emitted: Array, remainder: Array) -> tuple[Interval, Interval]:
        """Its part in proportion to the guard's |y|, and its constant. The sensor's error through `true` is apart."""
        size, sensed = exact(np.abs(true)) + remainder, np.pad(self.plant.sensor, (0, self.d - self.n + self.m))
        # The conversion's error is relative to the true value, which exceeds the guard's by that error.
        passed, grown = self.relative * size, 1 + 2 * self.relative
        spread = self.factor_error(true, emitted) + remainder + grown * passed
        return spread, grown * (size @ self.offset + (passed + remainder) @ sensed) + self.unit

    def step_error(self) -> tuple[Interval, Interval]:
        """`prediction_error` for the worst vertex. Adding the emitted bias rounds the whole sum once more."""
        plant, guard = self.plant, self.guard
        spread, constant = self.prediction_error(plant.M, guard.M, plant.remainder)
        spread += guard.bias.any() * self.rounding * (1 + 1e-4) * exact(np.abs(guard.M))
        constant += abs(exact(guard.bias) - plant.bias) + self.rounding * exact(np.abs(guard.bias))
        return spread.max(0), constant.max(0)

    # ---- The fallback ----

    def under_gain(self, body: Body, F: Array, rows: Interval, reach: Interval, seen_error: Interval) -> Interval:
        """The most of each row on y, for s in the body and u = clip(F (z + an error))."""
        d, b, gain = self.d, rows.mid[:, self.d :], joined(F, np.zeros((self.m, self.d + 1 - self.n)))
        lower, upper = self.clips
        bounds = []
        for choice in itertools.product(range(1 if body.is_ellipsoid else 1 + len(lower)), repeat=self.m):
            on_s, through_gain = joined(rows.mid[:, :d], np.zeros((len(b), 1))), exact(np.zeros((len(b), d + 1)))
            for j, branch in enumerate(choice):
                weight = b[:, [j]]
                if branch:
                    on_s += np.maximum(weight, 0) * lower[branch - 1][j] + np.minimum(weight, 0) * upper[branch - 1][j]
                else:
                    through_gain += weight * gain[j]
            on_s += through_gain
            bounds.append((body.support(on_s[:, :d]) + on_s[:, d] + abs(through_gain[:, : self.n]) @ seen_error).upper)
        return exact(np.max(bounds, axis=0) + rows.radius @ reach)

    def image(self, body: Body, each: EmittedSet) -> Interval:
        """The most that each measure of the true next state can be."""
        plant, n, d, F = self.plant, self.n, self.d, each.exact.F
        (move_error, reach), rounded = self.move_error(body, each), self.sample_error(body.extent)
        unmodelled = abs(body.rows[:, :n]) @ (plant.remainder @ reach + plant.remainder_floor)
        if body.is_ellipsoid:
            B, L = exact(plant.M[:, :, d:]), body.rows
            rho = operator_norm(L @ (plant.M[:, :, :n] + B @ F) @ body.inverse) * body.stretch
            # v is the middle of its range, plus up to half of its width either way.
            drift, (low, high) = exact(plant.M[:, :, n:d]), map(exact, plant.setpoints)
            steady = (drift * ((high + low) * 0.5)).sum() + plant.bias
            varying = drift * ((high - low) * 0.5)
            pushed = body.of_zonotope(joined(B @ F @ self.sensor, plant.D, varying, steady[:, :, None]))
            small = body.of_errors(abs(L @ B @ F) @ rounded + abs(L @ B) @ move_error + unmodelled)
            return (rho[:, None] * body.bound + pushed + small).max(0)
        H, stays = (
            body.rows[:, :n],
            joined(np.zeros((len(body.bound), n)), body.rows[:, n:], np.zeros((len(body.bound), self.m))),
        )
        images = []
        for M, bias, D in zip(plant.M, plant.bias, plant.D, strict=True):
            rows = H @ M + stays
            worst = self.under_gain(body, F, rows, reach, rounded + plant.sensor)
            pushed = H @ bias + abs(H @ D).sum()
            images.append((worst + abs(rows[:, d:]) @ move_error + pushed + unmodelled).upper)
        return exact(np.max(images, axis=0))

    def thresholds_hold(self, body: Body, each: EmittedSet) -> bool:
        """(a)"""
        epsilon, tested = self.epsilon(body, each.rows), self.sample_test_error(body, each.rows)
        sound = (epsilon + each.enter).at_most(body.bound) and (epsilon + body.bound).at_most(each.keep)
        unsaturated = 64 if body.is_ellipsoid else self.guard.interface.arithmetic.largest
        return sound and (tested + each.keep).at_most(2 * body.bound) and exact(each.keep).at_most(unsaturated)

    def is_invariant(self, body: Body, each: EmittedSet) -> bool:
        """(b), for the set and for its core."""
        return body.holds_rest() and self.image(body, each).at_most(body.bound)

    def gain_keeps_limits(self, body: Body, each: EmittedSet) -> bool:
        """(c), from any sample that is not ruled out. Behind an estimator, from any true state in the set."""
        limits, n, d, F = self.plant.limits, self.n, self.d, each.exact.F
        sampled = body.within((self.sample_test_error(body, each.rows) + each.keep).upper)
        move_error, reach = self.move_error(sampled, each)
        error = joined(self.sample_error(2 * reach.upper) + self.plant.sensor, np.zeros(d - n), move_error)
        # The error lies between the tested point and the true state, or else between that point and the gain's sample.
        tested, off_state, off_gain = sampled, error[:n], exact(np.zeros(n))
        if not self.vouches_after_kicks:
            tested, off_state, off_gain = body, off_gain, off_state
        pushed = (
            exact(np.abs(limits.D)).sum()
            + np.abs(limits.rows) @ joined(off_state, error[n:])
            + limits.remainder @ (reach + error)
            + limits.remainder_floor
        )
        promised = np.arange(len(limits.rows)) < (limits.hard if each.exact.soft else np.inf)
        holds = reach.at_most(EXTENT)
        for rows, bound in ((limits.rows, limits.high), (-limits.rows, -limits.low)):
            some = promised & np.isfinite(bound)
            holds &= (self.under_gain(tested, F, exact(rows[some]), reach, off_gain) + pushed[some]).at_most(
                bound[some]
            )
        if body.is_ellipsoid:  # its gain must never be clipped
            gain, (lower, upper) = joined(F, np.zeros((self.m, d + 1 - n))), self.clips
            for excess in [*(low - gain for low in lower), *(gain - high for high in upper)]:
                holds &= (tested.support(excess[:, :d]) + excess[:, d] + move_error + np.abs(F) @ off_gain).at_most(0)
        return holds

    def hands_over(self, core: Body, holder: Body, emitted: EmittedSet, step: Array) -> bool:
        """(d). `step` is in working units. Rounding can make the step that is taken up to twice as long.

        For a terminal set, which alone has a step, the wanted setpoint's own rest must be known to lie in it too.
        """
        slopes = -(holder.rows[:, : self.n] @ self.plant.rest[: self.n])
        slopes = slopes if holder.is_ellipsoid else slopes + holder.rows[:, self.n :]
        spread = abs(holder.rows[:, : self.n]) @ self.plant.rest_spread
        off_rest = (abs(holder.rows[:, : self.n] @ self.plant.rest[: self.n]) + spread) @ self.setpoint_error
        moved = holder.of_errors((abs(slopes) + spread) @ (2 * step * self.v_unit) + off_rest * float(step.any()))
        return (holder.measures_over(core) + moved + self.epsilon(holder, emitted.rows)).at_most(emitted.enter)

    # ---- A proposed move ----

    def _covers(self, emitted_spread: Array, spread: Interval) -> bool:
        """The margin is itself a computed sum, and is then added or taken off."""
        return spread.at_most((1 - (len(emitted_spread) + 3) * self.rounding) * exact(emitted_spread))

    def next_holds(self, body: Body, each: EmittedSet) -> bool:
        """(e), for a set."""
        plant, (spread, constant) = self.plant, self.step_error()
        pushed = body.of_zonotope(joined(plant.D, exact(plant.M[:, :, : self.n]) @ self.sensor)).max(0)
        margin = (
            pushed
            + body.of_box(constant + plant.remainder_floor)
            + self.test_error(body, each.rows, 2 * exact(body.extent))
        )
        return (margin + self.unit + each.next).at_most(body.bound) and self._covers(
            each.spread, body.of_box(spread.T).max(1)
        )

    def limits_hold(self) -> bool:
        """(e), for the limits."""
        guard, limits = self.guard, self.plant.limits
        spread, constant = self.prediction_error(limits.rows, guard.limit_rows, limits.remainder)
        margin = exact(np.abs(limits.D)).sum() + exact(np.abs(limits.rows[:, : self.n])) @ self.plant.sensor
        margin += constant + limits.remainder_floor + self.unit
        for emitted, true in ((guard.limit_high, limits.high), (-guard.limit_low, -limits.low)):
            if not (margin + emitted + self.rounding * exact(np.abs(emitted))).at_most(np.minimum(true, EXTENT)):
                return False
        return guard.hard_limits == limits.hard and self._covers(guard.limit_spread, spread)

    def miss_holds(self) -> bool:
        """(f)"""
        plant, guard, nx = self.plant, self.guard, len(self.guard.miss)
        spread, constant = self.step_error()
        pushed = (exact(np.abs(plant.D)).sum() + exact(np.abs(plant.M[:, :, : self.n])) @ plant.sensor).max(0)
        compared = self.relative + 3 * self.rounding  # the next sample's conversion, and the sums that make the box
        constant += compared * exact(np.abs(guard.bias).max(0))
        miss = (pushed + constant + plant.remainder_floor + plant.sensor + self.offset[: self.n] + self.unit) * (
            1 + 2 * compared
        )
        spread = spread * (1 + 2 * compared) + compared * exact(np.abs(guard.M).max(0))
        return miss[:nx].at_most(guard.miss) and self._covers(guard.miss_spread, spread)
