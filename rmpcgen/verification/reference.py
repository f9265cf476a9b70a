"""One call of the controller in doubles, step for step as the C takes it, from the stored constants.

Each value carries a bound on how far the C's rounding may move it. A call in which that could turn any comparison is
not `clear`: either branch is right there. The C's shortcuts change no answer, so none is taken here.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from rmpcgen.certificate import Ellipsoid
from rmpcgen.certificate.record import BISECTIONS
from rmpcgen.emit.tables import load_factors, middle_plant, tracked_outputs, working_setpoint
from rmpcgen.problem.interface import EPS
from rmpcgen.records import Array
from rmpcgen.runner.status import Answer
from rmpcgen.store.record import Code

Rough = tuple[Array, Array]
"""Values, and how far each may be off."""

_NO_BLUR = np.zeros(1), np.zeros(1)


class Constants:
    """In working units. The rows of all sets are stacked, so that one product measures a point in them all."""

    def __init__(self, code: Code) -> None:
        self.guard = guard = code.guard
        self.io, self.nx, self.n = guard.interface, code.problem.frame.nx, guard.interface.nz
        self.unit, self.d = self.io.arithmetic.unit, self.n + len(self.io.r0)
        self.largest = self.io.arithmetic.largest if code.fixed else np.inf
        self.relative = 0 if code.fixed else 2 * (guard.M.shape[2] + 4) * EPS  # generous, for any one computed sum
        self.per_unit = np.concatenate(
            [np.ones(self.n), working_setpoint(code.problem.frame, self.io), np.ones(code.problem.m)]
        )
        self.rows = [
            np.pad(each.rows, ((0, 0), (0, self.d - each.rows.shape[1]))) * self.per_unit[: self.d]
            for each in guard.sets
        ]
        self.stacked, self.magnitudes = np.vstack(self.rows), np.abs(np.vstack(self.rows))
        counts = [len(each.enter) for each in guard.sets]
        self.is_norm = np.repeat([isinstance(each.exact.shape, Ellipsoid) for each in guard.sets], counts)
        self.row_starts = np.cumsum(np.where(self.is_norm, self.n, 1)) - np.where(self.is_norm, self.n, 1)
        self.set_starts, self.owner = np.cumsum(counts) - counts, np.repeat(range(len(counts)), counts)
        self.thresholds = {
            key: np.concatenate([getattr(each, key) for each in guard.sets]) for key in ("enter", "keep", "next")
        }
        if guard.governor:
            self.thresholds["room"] = np.concatenate(guard.governor.room)
        self.M, self.limits = guard.M * self.per_unit, guard.limit_rows * self.per_unit
        self.aims_at_goal, self.has_loads = code.network.aims_at_goal, bool(code.problem.frame.loads)
        self.load_entries = code.problem.frame.load_entries
        self.is_observed, self.caller_bisections = bool(code.problem.estimator), code.caller_bisections
        if self.has_loads:
            self.load_factors = load_factors(code.problem.frame, self.io)
            self.middle, self.tracked = (
                middle_plant(code.problem, self.io),
                tracked_outputs(code.problem.frame, self.io),
            )
        self.spreads = np.array([each.spread for each in guard.sets]) * self.per_unit

    def saturated(self, values: Array) -> Array:
        return np.asarray(np.clip(values, -self.largest, self.largest))

    def product(self, rows: Array, values: Array, errors: Array) -> Rough:
        return self.saturated(rows @ values), np.abs(rows) @ (errors + self.relative * np.abs(values)) + self.unit

    def excess(self, points: Rough, kind: str, margins: Array | float = 0) -> Rough:
        """For each set, the least and the most by which its worst measure can be over a threshold, at any point."""
        values, errors = points
        products = self.stacked @ values.T
        slack = self.magnitudes @ (errors + self.relative * np.abs(values)).T + self.unit
        norms = np.sqrt(np.add.reduceat(products**2, self.row_starts))
        limit = (self.thresholds[kind] - margins)[:, None]
        over = np.where(self.is_norm[:, None], norms, products[self.row_starts]) - limit
        slack = np.add.reduceat(slack, self.row_starts) + self.relative * np.abs(limit) + 2 * self.unit
        low, high = (np.maximum.reduceat((over + sign * slack).max(1), self.set_starts) for sign in (-1, 1))
        return low, high


class Reference:
    """`state` has the fields of NAME_state in working units, and `errors` how far the computed ones may be off."""

    def __init__(self, constants: Constants, state: dict[str, Any]) -> None:
        self.c, self.guard, self.io, self.state, self.clear = constants, constants.guard, constants.io, state, True
        self.v: Array = state.get("v", np.zeros(0))
        self.dv = np.zeros(len(self.v))
        self.errors: dict[str, Array] = {}
        self.other: Rough | None = None  # the v that was chosen for a refused move
        self.seen, self.seen_error = np.zeros((2, constants.n))

    def put(self, field: str, rough: Rough) -> None:
        self.state[field], self.errors[field] = rough

    def _holds(self, low: float, high: float) -> bool:
        """Whether an excess that lies between these is no excess."""
        self.clear &= not low <= 0 < high
        return low + high <= 0

    def all_hold(self, over: Array, slack: Array) -> bool:
        return self._holds((over - slack).max(initial=-1), (over + slack).max(initial=-1))

    # ---- Estimate ----

    def moved(self, rows: slice, v: Rough, alone: float = 1) -> Rough:
        """What the readings add to these entries of the rest: for v, and so many times what they add alone."""
        if not self.io.moving:
            return np.zeros(1), np.zeros(1)
        table, errors = (each["moved"].reshape(len(self.io.origin), -1)[rows] for each in (self.state, self.errors))
        found, slack = self.c.product(table, np.append(v[0], alone), np.append(v[1], 0))
        return found, slack + errors @ np.append(np.abs(v[0]), 1)

    def _centred(self, values: Array, errors: Array | float, rows: slice) -> Rough:
        io, rest_map, (moved, more) = self.io, self.io.rest_map[rows], self.moved(rows, (self.v, self.dv))
        size = np.abs(io.origin[rows]) + np.abs(rest_map) @ np.abs(self.v)
        slack = errors + more + self.c.relative * size + np.abs(rest_map) @ self.dv
        return (values - io.origin[rows] - rest_map @ self.v - moved) / io.scale[rows], slack / io.scale[
            rows
        ] + self.c.unit

    def point(self) -> Rough:
        z, dz = self._centred(self.seen, self.seen_error, slice(self.c.n))
        return np.concatenate([z, self.v])[None], np.concatenate([dz, self.dv])[None]

    def _enter(self, kind: str, end: int) -> bool:
        low, high = self.c.excess(self.point(), kind)
        for k in range(end):
            if self._holds(low[k], high[k]):
                self.state["set"] = k
                return True
        return False

    def inside(self, k: int, kind: str) -> bool:
        low, high = self.c.excess(self.point(), kind)
        return self._holds(low[k], high[k])

    # ---- Aim ----

    def goal(self) -> Array:
        return np.asarray(self.state["r"].clip(self.io.v_low, self.io.v_high))

    def _has_arrived(self) -> bool:
        way = np.abs(self.v - self.goal()) if len(self.v) else self.v
        self.clear &= not ((way > 0) & (way <= self.dv)).any()
        return not way.any()

    def _slide(self, k: int, j: int, points: Rough, kind: str, blur: Rough = _NO_BLUR) -> None:
        assert self.guard.governor
        (values, errors), slide, low, high = points, self.guard.governor.slide[k], self.io.v_low[j], self.io.v_high[j]
        if isinstance(self.guard.sets[k].exact.shape, Ellipsoid):
            change, error = self.c.product(slide[j], values[0, : self.c.n], errors[0, : self.c.n])
        else:
            measures, slack = self.c.product(self.c.rows[k], values.T, errors.T)
            tree = self.guard.shortcuts.trees[k]
            assert tree
            thresholds, blurred = getattr(self.guard.sets[k], kind)[:, None], tree.norm[:, None] * blur[0]
            changes = self.c.saturated(self.c.saturated(thresholds - measures - blurred) * slide[:, [j]])
            slack += self.c.relative * (np.abs(thresholds) + blurred) + tree.norm[:, None] * blur[1] + self.c.unit
            slack = slack * np.abs(slide[:, [j]]) + self.c.unit
            least, most = (
                np.array(
                    [
                        each[slide[:, j] * side > 0].min(initial=np.inf)
                        for each in (side * changes - slack, side * changes + slack)
                    ]
                ).clip(None, side * (end - self.v[j]))
                * side
                for side, end in ((-1, low), (1, high))
            )
            error, inset = np.ptp(least) + np.ptp(most) + 4 * self.c.unit, (most.mean() - least.mean()) / 16
            change = (
                (least.mean() + most.mean()) / 2 if inset < 0 else np.clip(0, least.mean() + inset, most.mean() - inset)
            )
        self.v, self.dv = self.v.copy(), self.dv.copy()
        self.v[j] = np.clip(self.v[j] + change, low, high)
        self.dv[j] += error + self.c.relative * (high - low)

    def _slide_to_sample(self, k: int) -> None:
        for j in range(len(self.v)):
            self._slide(k, j, self.point(), "enter")

    def _recapture(self) -> bool:
        start = self.v, self.dv
        for k in range(len(self.guard.sets)):
            self._slide_to_sample(k)
            if self.inside(k, "enter"):
                self.state["set"] = k
                return True
            self.v, self.dv = start
        self._slide_to_sample(self.guard.widest)
        return False

    def _approach(self) -> None:
        governor, rounded, start, goal = self.guard.governor, self.io.arithmetic.signal, self.v, self.goal()
        assert governor

        def advanced(halvings: int) -> Array:
            part = rounded(np.abs(rounded(goal - start)) / 2**halvings, -1) if halvings <= governor.halvings else 0
            most = rounded(governor.step + part)
            return goal.clip(rounded(start - most), rounded(start + most))

        best, too_few, enough = start, -1, governor.halvings + 1
        while too_few + 1 < enough:
            halvings = 0 if too_few < 0 else (too_few + enough) // 2
            self.v = advanced(halvings)
            if self._enter("room", self.guard.hard):
                best, enough = self.v, halvings
            else:
                too_few = halvings
        if enough > governor.halvings:
            self.v = advanced(enough)
            best = self.v if self._enter("enter", self.guard.hard) else best
        self.v = best

    def _estimate_load(self) -> None:
        state, (z, dz), factors = self.state, (each[0, : self.c.nx] for each in self.point()), self.c.load_factors
        if self.c.is_observed:
            z, dz = state["estimate"], self.errors["estimate"] + self.errors["predicted"]
        terms, most = np.column_stack([z, state["predicted"], state["load"]]), self.io.aim.high[self.c.load_entries]
        state["load"] = (state["load"] + self.c.saturated((factors * terms).sum(1))).clip(-most, most)
        self.errors["load"] = factors[:, 0] * dz + self.c.relative * np.abs(factors * terms).sum(1) + self.c.unit

    def _predict_middle(self, u: Rough) -> None:
        y, dy = (np.delete(each, slice(self.c.n, self.c.d)) for each in self.predict(u)[0])
        nx, along, more = self.c.nx, 0 * y, 0 * y
        if self.io.moving:
            tracked = self.c.product(self.c.tracked, y[:nx], dy[:nx])
            along, more = (each / self.io.scale for each in self.moved(slice(None), tracked, 0))
        predicted, slack = self.c.product(self.c.middle, self.c.saturated(y - along), dy + more)
        self.put("predicted", (self.c.saturated(predicted + along[:nx]), slack + more[:nx]))

    # ---- Guard ----

    def _confined(self, u: Rough) -> tuple[Rough, bool, bool]:
        """Inside the limits that move. Also whether that may have changed it, and whether it surely has."""
        moving, (given, slack), m = self.io.moving, u, len(u[0])
        if not (moving and moving.clip.size):
            return u, False, False
        clip, errors, found, over = self.state["clip"], self.errors["clip"], given, np.full(1, -np.inf)
        if moving.has_box:
            slack = slack + np.maximum(errors[:m], errors[m : 2 * m])
            found = given.clip(clip[:m], clip[m : 2 * m])
            over = np.maximum(clip[:m] - given, given - clip[m : 2 * m]) / (slack + 1e-300)
        if len(moving.norm):
            length = np.linalg.norm(found * moving.norm)
            error = slack @ moving.norm + errors[-1] + self.c.relative * clip[-1] + (m + 2) * self.c.unit
            over = np.append(over, (length - clip[-1]) / error)
            if length > clip[-1] - error:
                found, slack = found * clip[-1] / max(length, clip[-1]), error / moving.norm
        return (found, slack), bool(over.max() > -1), bool(over.max() > 1)

    def _changes(self, u: Rough) -> tuple[Rough, bool]:
        confined, maybe, surely = self._confined(u)
        self.clear &= maybe == surely
        return confined, surely

    def _aims_beyond(self) -> bool:
        return bool(len(self.v) and (self._wanted() != self.goal()).any())

    def _wanted(self) -> Array:
        return np.asarray(self.state["r"].clip(self.io.aim.low[: len(self.v)], self.io.aim.high[: len(self.v)]))

    def _aimed_input(self, v: Rough) -> Rough:
        """From the operating input, under the estimated load."""
        load, rows = self.state.get("load", np.zeros(0)), slice(self.c.n, None)
        errors = np.append(v[1], self.errors.get("load", 0 * load))
        aimed, slack = self.c.product(self.io.aim.rest_map[rows, : len(errors)], np.append(v[0], load), errors)
        moved, more = self.moved(rows, v)
        return aimed + moved, slack + more

    def _can_hold(self) -> bool:
        io, (aimed, slack) = self.io, self._aimed_input((self._wanted(), 0 * self.dv))
        u, slack = io.origin[self.c.n :] + aimed, slack + self.c.relative * np.abs(io.origin[self.c.n :])
        return self.all_hold(np.maximum(io.u_low - u, u - io.u_high), slack) and not self._changes((u, slack))[1]

    def actuated(self, move: Array, error: Array | float) -> Rough:
        io, n, (moved, more) = self.io, self.c.n, self.moved(slice(self.c.n, None), (self.v, self.dv))
        parts = io.origin[n:], io.rest_map[n:] @ self.v + moved, move * io.scale[n:]
        size = (
            np.abs(parts[0])
            + np.abs(io.rest_map[n:]) @ np.abs(self.v)
            + np.abs(parts[2])
            + np.abs(self.state["previous"]) * len(io.du_low)
        )
        slack = error * io.scale[n:] + np.abs(io.rest_map[n:]) @ self.dv + self.c.relative * size + self.c.unit
        return self._confined((io.clip(np.sum(parts, axis=0), self.state["previous"]), slack + more))[0]

    def held(self) -> Rough:
        """The input for a sample that is not finite."""
        if not self.c.has_loads:
            return self.actuated(np.zeros(len(self.io.u_low)), 0)
        n, (aimed, slack) = self.c.n, self._aimed_input((self.v, self.dv))
        rest = self.io.rest_map[n:] @ self.v + self.moved(slice(n, None), (self.v, self.dv))[0]
        return self.actuated((aimed - rest) / self.io.scale[n:], slack / self.io.scale[n:])

    def _fall_back(self, k: int) -> Rough:
        z, dz = self.point()
        (move, slack), moving = (
            self.c.product(self.guard.sets[k].F, z[0, : self.c.n], dz[0, : self.c.n]),
            self.io.moving,
        )
        return self.actuated(
            move.clip(*moving.room) if moving and len(moving.norm) and self.state["sure"] else move, slack
        )

    def predict(self, u: Rough, of_mean: bool = False) -> tuple[Rough, Rough]:
        """y, and where each vertex takes it, or else their mean."""
        cuts = self.guard.shortcuts
        M, bias = (cuts.mean[None] * self.c.per_unit, cuts.mean_bias) if of_mean else (self.c.M, self.guard.bias)
        (s, ds), (move, error) = self.point(), self._centred(*u, slice(self.c.n, None))
        y, dy = np.concatenate([s[0], move]), np.concatenate([ds[0], error])
        z, dz = self.c.product(M, y, dy)
        z, dz = z + bias, dz + self.c.relative * np.abs(bias)
        if len(self.v):
            z, dz = (np.hstack([each, np.tile(more, (len(z), 1))]) for each, more in ((z, self.v), (dz, self.dv)))
        return (y, dy), (z, dz)

    def _lands(self, y: Rough, following: Rough, order: list[int]) -> bool:
        margins, slack = self.c.product(self.c.spreads, np.abs(y[0]), y[1])
        low, high = self.c.excess(following, "next", margins[self.c.owner])
        for k in order:
            if self._holds(low[k] - slack[k], high[k] + slack[k]):
                self.state["set"] = k
                return True
        return False

    def keeps_limits(self, y: Rough, count: int) -> bool:
        guard, (values, slack) = self.guard, self.c.product(self.c.limits[:count], *y)
        margin, more = self.c.product(guard.limit_spread * self.c.per_unit, np.abs(y[0]), y[1])
        over = np.maximum(guard.limit_low[:count] - values, values - guard.limit_high[:count])
        return self.all_hold(over + margin, slack + more)

    def _is_safe(self, u: Rough, limits: int, sets: Iterable[int], slides_in: int | None) -> bool:
        (y, following), start = self.predict(u), (self.v, self.dv)
        if not self.keeps_limits(y, limits):
            return False
        if self._lands(y, following, [self.state["set"], *sets]):
            return True
        if slides_in is None:
            return False
        for j in range(0 if self.other else len(self.v)):
            (y, mean), cuts = self.predict(u, of_mean=True), self.guard.shortcuts
            blur, slack = self.c.product(cuts.blur[slides_in] * self.c.per_unit, np.abs(y[0]), y[1])
            self._slide(slides_in, j, mean, "next", (blur + cuts.least_blur[slides_in], slack))
        self.v, self.dv = self.other = self.other or (self.v, self.dv)
        if self._lands(*self.predict(u), [slides_in]):
            return True
        self.v, self.dv = start
        return False

    def _is_far(self) -> bool:
        z, dz = (each[0, : self.c.nx] for each in self.point())
        return not self.all_hold(np.abs(z) - self.guard.far, dz + self.c.relative * np.abs(z))

    def _expect(self, u: Rough) -> None:
        (y, dy), (z, dz), nx = *self.predict(u), self.c.nx
        spread, slack = self.c.product(self.guard.miss_spread * self.c.per_unit, np.abs(y), dy)
        miss = self.guard.miss + spread
        self.state["expected_low"], self.state["expected_high"] = z[:, :nx].min(0) - miss, z[:, :nx].max(0) + miss
        self.errors["expected_low"] = self.errors["expected_high"] = dz[:, :nx].max(0) + slack + self.c.relative * miss

    def _is_expected(self) -> bool:
        z, dz = (each[0, : self.c.nx] for each in self.point())
        over = np.maximum(self.state["expected_low"] - z, z - self.state["expected_high"])
        return self.all_hold(over, dz + self.c.relative * np.abs(z))

    def _certify(self) -> bool:
        state = self.state
        if state["sure"] and self.inside(state["set"], "keep"):
            if self.c.has_loads:
                self._estimate_load()
            if state["clock"] == 0 and not self._is_expected():
                state["clock"], state["given_up"] = self.guard.patience, state["given_up"] | self._is_far()
            self._enter("enter", state["set"])
            return True
        state["clock"], state["sure"] = self.guard.patience, self._enter("enter", len(self.guard.sets))
        if self.guard.governor:
            if not state["sure"]:
                state["given_up"], state["sure"] = state["given_up"] | state["started"], self._recapture()
            state["started"] |= state["sure"]
        return bool(state["sure"])

    def _filter(self, proposal: Rough | None, by_caller: bool) -> tuple[Rough, bool]:
        """The move, and whether it is the proposal."""
        guard, state, arrived = self.guard, self.state, self._has_arrived()
        in_hard_set, settled = state["set"] < guard.hard, arrived and state["set"] < guard.terminal
        settled &= not self._aims_beyond()
        limits = len(guard.limit_rows) if in_hard_set else guard.hard_limits
        sets = guard.terminal if settled else guard.hard if in_hard_set else len(guard.sets)
        widest = guard.widest_hard if in_hard_set else guard.widest
        may_slide, bisections = by_caller or self.c.aims_at_goal, self.c.caller_bisections if by_caller else BISECTIONS
        slides_in = widest if may_slide and len(self.v) and not settled else None
        state["clock"] = guard.patience if settled or self._aims_beyond() else max(0, state["clock"] - 1)
        if state["given_up"] and arrived and not self._is_far():
            state["given_up"] = 0
        if proposal and state["clock"] and self._is_safe(proposal, limits, range(sets), slides_in):
            return proposal, True
        u = self._fall_back(state["set"])
        if not state["clock"]:
            self._expect(u)
        tried = range(sets) if sets == guard.terminal else [widest]
        for _ in range(bisections if state["clock"] and proposal else 0):
            assert proposal
            slack = (
                np.maximum(u[1], proposal[1])
                + self.c.unit
                + 2 * EPS * (not self.io.arithmetic.fixed) * (np.abs(u[0]) + np.abs(proposal[0]))
            )
            middle = self._confined(((u[0] + proposal[0]) / 2, slack))[0]
            u, proposal = (middle, proposal) if self._is_safe(middle, limits, tried, slides_in) else (u, middle)
        return u, False

    def control(self, x: Array, proposal: Rough | None, by_caller: bool) -> tuple[Rough, Answer]:
        """A caller's proposal is as it was given, and the network's is clipped already."""
        io, state, governor, nx = self.io, self.state, self.guard.governor, self.c.nx
        self.seen = np.concatenate([x.clip(io.z_low[:nx], io.z_high[:nx]), state["previous"]])[: self.c.n]
        self.seen_error = 0 * self.seen_error
        if not self._certify():
            return self._fall_back(self.guard.widest), Answer.OUTSIDE
        if governor and not self._has_arrived():
            self._approach()
        is_soft, changed = state["set"] >= self.guard.hard, False
        if proposal and by_caller:
            slack = proposal[1]
            if len(io.du_low):
                slack = slack + self.c.relative * (np.abs(state["previous"]) + np.abs(io.du_low - io.du_high))
            given, proposal = proposal[0], (io.clip(proposal[0], state["previous"]), slack)
            changed = bool((proposal[0] != given).any())
            self.clear &= not (
                (np.abs(proposal[0] - given) <= slack)
                & (io.clip(given + slack, state["previous"]) - io.clip(given - slack, state["previous"]) < 1.9 * slack)
            ).any()
            proposal, is_confined = self._changes(proposal)
            changed |= is_confined
        u, kept = self._filter(proposal, by_caller)
        if self.c.has_loads and not self.c.is_observed:
            self._predict_middle(u)
        if state["given_up"] or (self._aims_beyond() and not self._can_hold()):
            return u, Answer.OUTSIDE
        return u, Answer.SOFTENED if is_soft else Answer.OK if kept and not changed else Answer.FALLBACK
