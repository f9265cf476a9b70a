"""The observer, the predictor and any tube in doubles, step for step as the C takes them around the guard.

The guard's own reference is then given the very state that the C gave its guard, once that is known to be right.
"""

from typing import Any

import numpy as np

from rmpcgen.emit.observer import output_interface
from rmpcgen.emit.state import Phase
from rmpcgen.problem.interface import EPS, make_interface
from rmpcgen.problem.observer import MOST_ERROR
from rmpcgen.records import Array
from rmpcgen.runner.status import Answer
from rmpcgen.store.record import Code
from rmpcgen.verification.reference import Reference, Rough


class Observed:
    def __init__(self, code: Code) -> None:
        assert code.problem.estimator
        self.frame, self.io, self.observer = code.problem.frame, code.guard.interface, code.problem.estimator.observer
        self.outputs, self.own = code.problem.estimator.outputs, make_interface(code.problem.plant.frame, code.fixed)
        self.y_origin, self.y_box, self.y_scale = output_interface(code.problem.estimator, self.io)
        self.y_unit = self.outputs.scale / self.y_scale

    def scaled_input(self, r: Reference, u: Rough) -> Rough:
        origin, scale = self.io.origin[self.io.nz :], self.io.scale[self.io.nz :]
        return (u[0] - origin) / scale, (u[1] + r.c.relative * (np.abs(origin) + np.abs(u[0]))) / scale + r.c.unit

    def physical(self, r: Reference, x: Rough, rows: slice) -> Rough:
        origin, scale = self.io.origin[rows], self.io.scale[rows]
        return origin + x[0] * scale, x[1] * scale + r.c.relative * (
            np.abs(origin) + np.abs(x[0] * scale)
        ) + r.c.unit * scale

    def _stepped(self, r: Reference, x: Rough, u: Rough) -> Rough:
        following, slack = r.c.product(self.observer.model, *(np.concatenate(each) for each in zip(x, u, strict=True)))
        return following.clip(-self.observer.farthest, self.observer.farthest), slack

    def _sent(self, r: Reference) -> list[Rough]:
        shifted, slack = self._shifted(r, slice(self.io.nz, None))
        return [(each - shifted, slack + 0 * each) for each in r.state["sent"].reshape(-1, self.frame.nu)]

    def _shifted(self, r: Reference, rows: slice) -> Rough:
        """What the readings add to these scaled entries of the operating point."""
        r.errors.setdefault("moved", 0 * r.state.get("moved", 0))
        shifted, slack = r.moved(rows, (0 * r.v, 0 * r.v))
        return shifted / self.io.scale[rows], slack / self.io.scale[rows]

    def whole(self, r: Reference, x: Rough, rows: slice) -> Rough:
        """From a scaled distance to the moving rest, to working units."""
        shifted, slack = self._shifted(r, rows)
        return self.physical(
            r, (x[0] + shifted, x[1] + slack + r.c.relative * np.abs(x[0]) * bool(self.io.moving)), rows
        )

    def _lose(self, r: Reference) -> bool:
        nx = self.frame.nx
        r.put("estimate", (r.state["predicted"].clip(*self.observer.range[:, :nx]), r.errors["predicted"]))
        r.errors.update(error=0 * self.observer.lost_error, bound=0 * self.observer.lost_bound)
        r.state.update(error=self.observer.lost_error, bound=self.observer.lost_bound, phase=Phase.LOST)
        return False

    def _advance_bound(self, r: Reference, innovation: Rough) -> bool:
        observer, state = self.observer, r.state
        sizes = np.concatenate([np.abs(state["estimate"]) + state["error"], np.abs(self._sent(r)[0][0]), [1]])
        off = np.pad(self._sent(r)[0][1], (self.frame.nx, 1))
        grown, slack = r.c.product(observer.growth, sizes, off)
        grown = grown + observer.decay * state["bound"]
        r.put("bound", (grown, slack + r.c.relative * grown + r.c.unit))
        if not r.all_hold(grown - MOST_ERROR, r.errors["bound"]):
            return False
        if self.outputs.is_state:
            return True
        most, slack = r.c.product(observer.surprise, np.append(sizes, state["error"]), np.pad(off, (0, self.frame.nx)))
        return r.all_hold(np.maximum(np.abs(innovation[0]) - most, most - MOST_ERROR), slack + innovation[1])

    def _observe(self, r: Reference, y: Array | None) -> bool:
        observer, state, nx = self.observer, r.state, self.frame.nx
        phase, last = state["phase"], (state["estimate"], np.zeros(nx))
        r.put("predicted", last if phase == Phase.FIRST_SAMPLE else self._stepped(r, last, self._sent(r)[0]))
        if y is None:
            return self._lose(r)
        is_wild, y = ((y < self.y_box[0]) | (y > self.y_box[1])).any(), y.clip(*self.y_box)
        if phase == Phase.LOST:
            state["predicted"] = state["predicted"].clip(*observer.range[:, :nx])
        predicted, slack = state["predicted"], r.errors["predicted"]
        shifted, more = self._shifted(r, slice(nx))
        expected, more = r.c.product(observer.C, predicted + shifted, slack + more)
        more = more + r.c.relative * (np.abs(y) + np.abs(self.y_origin)) / self.y_scale
        innovation = (y - self.y_origin) / self.y_scale - expected, more
        if phase == Phase.RUNNING and not self._advance_bound(r, innovation):
            return self._lose(r)
        correction, more = r.c.product(observer.gain if phase == Phase.RUNNING else observer.first_gain, *innovation)
        r.put("estimate", (predicted + correction, slack + more + r.c.relative * np.abs(predicted)))
        bound = state["bound"], r.errors.get("bound", 0 * state["bound"])
        error, more = r.c.product(observer.envelope, *bound)
        r.put("error", (observer.noise + error, more + r.c.relative * observer.noise))
        farthest = np.maximum(np.abs(predicted), np.abs(state["estimate"])) - observer.farthest
        over, slack = np.append(farthest, state["error"] - MOST_ERROR), np.append(r.errors["estimate"], more)
        if is_wild or not r.all_hold(over, slack):
            if phase == Phase.LOST:
                r.put("predicted", (state["estimate"], r.errors["estimate"]))
            return self._lose(r)
        state["phase"] = Phase.RUNNING
        return r.all_hold(bound[0] - observer.most_bound, bound[1])

    def _is_in_range(self, r: Reference, values: Rough, part: slice) -> bool:
        low, high = self.observer.entry[:, part]
        return r.all_hold(np.maximum(low - values[0], values[0] - high), values[1])

    def _may_start(self, r: Reference, path: list[Rough]) -> bool:
        nx, nz, state = self.frame.nx, self.frame.nz, r.state
        if self.frame.remembers and (state["previous"] != state["applied"]).any():
            return False
        for x, pending in zip(path[:-1], self._sent(r)[1:], strict=False):
            if not (self._is_in_range(r, x, slice(nx)) and self._is_in_range(r, pending, slice(nx, None))):
                return False
            seen, slack = self.whole(r, x, slice(nx))
            r.seen, r.seen_error = np.append(seen, state["previous"])[:nz], np.pad(slack, (0, nz - nx))
            if not r.keeps_limits(r.predict(self.whole(r, pending, slice(nz, None)))[0], r.guard.hard_limits):
                return False
        return self._is_in_range(r, path[-1], slice(nx))

    def _push(self, r: Reference, ahead: Rough) -> Rough:
        """What a tube adds to the guard's move, in working units. With too wide a gap, the model starts anew."""
        state, tube, nz = r.state, self.observer.tube, self.frame.nz
        assert tube
        scale = self.io.scale[nz:]
        gap = np.append(ahead[0] - state["nominal"], (state["applied"] - state["previous"]) / scale)[:nz]
        slack = np.pad(ahead[1], (0, nz - len(ahead[1]))) + r.c.relative * np.abs(gap)
        if state["sure"] and r.all_hold(np.abs(gap) - tube.most_gap, slack):
            push, more = r.c.product(tube.gain, gap, slack)
            return push * scale, more * scale
        state["sure"] = 0
        r.put("nominal", ahead)
        return 0 * scale, 0 * scale

    def _steered_by_the_tube(self, r: Reference) -> Rough:
        assert self.observer.tube
        io, nz, (z, dz) = self.io, self.frame.nz, r.point()
        push, slack = r.c.product(self.observer.tube.gain, z[0, :nz], dz[0, :nz])
        u, slack = self.physical(r, (push, slack), slice(nz, None))
        rest, more = r.c.product(io.rest_map[nz:], r.v, r.dv)
        return u + rest, slack + more

    def _apply(self, r: Reference, u: Rough, is_allowed: bool) -> bool:
        """Returns whether the spec's own limits leave the input as it is. They do if it `is_allowed` already."""
        state, own = r.state, self.own
        low, high = (own.clip(np.full(len(u[0]), end), state["applied"]) for end in (-np.inf, np.inf))
        rounding = len(own.du_low) and r.c.relative * (np.abs(state["applied"]) + own.du_high - own.du_low)
        # Without a tube the guard's own clip has put it inside, unless that began from another previous input.
        is_tested = self.observer.tube or (len(own.du_low) and (self.start != state["applied"]).any())
        is_kept = is_allowed or not is_tested or r.all_hold(np.maximum(low - u[0], u[0] - high), u[1] + rounding)
        r.put("applied", (u[0].clip(low, high), u[1] + rounding))
        sent, slack = self.scaled_input(r, (state["applied"], r.errors["applied"]))
        r.put("sent", (np.append(state["sent"][len(sent) :], sent), np.append(0 * state["sent"][len(sent) :], slack)))
        return is_kept

    def sample(
        self, r: Reference, y: Array | None, network: Rough | None, given: Array | None, by_caller: bool, guarded: Array
    ) -> Answer:
        """`given` is a caller's finite proposal, and `guarded` the state that the C gave its guard."""
        frame, state, nx, tube = self.frame, r.state, self.frame.nx, self.observer.tube
        remembered: dict[str, Any] = {key: state[key] for key in ("given_up", "started") if key in state}
        was_lost = state["phase"] == Phase.LOST
        is_certain = is_known = self._observe(r, y)
        path = [(state["estimate"], r.errors["estimate"])]
        for pending in self._sent(r)[1:] if frame.lag else []:
            path.append(self._stepped(r, path[-1], pending))
        state["sure"] &= is_known
        push = self._push(r, path[-1]) if tube else (np.zeros(frame.nu),) * 2
        if not state["sure"]:
            state["previous"] = state["applied"].clip(self.io.u_low, self.io.u_high)
        self.start = state["previous"]
        x = (state["nominal"], r.errors.get("nominal", np.zeros(nx))) if tube else path[-1]
        seen, slack = self.whole(r, x, slice(nx))
        r.put("guarded", (np.append(seen, self.start)[: frame.nz], np.pad(slack, (0, frame.nz - nx))))
        if frame.lag and not tube and state["sure"]:
            r.seen = guarded
            state["sure"] = r.inside(state["set"], "keep")
        if is_known and not state["sure"]:
            is_certain = self._may_start(r, path)

        by_caller, proposal = by_caller and is_certain, network
        if by_caller:
            proposal = None if given is None else (given, 0 * given)
        if by_caller and given is not None and tube:
            proposal = r.c.saturated(given - push[0]), push[1] + r.c.relative * np.abs(given)
        move, answer = r.control(guarded[:nx], proposal, by_caller)
        r.put("previous", move)
        if tube:
            r.put(
                "nominal",
                self._stepped(r, x, self.scaled_input(r, (self.start, 0 * move[1]) if frame.delay == 1 else move)),
            )
            move = move[0] + push[0], move[1] + push[1] + 2 * EPS * np.abs(push[0])
        if tube and not state["sure"]:
            move = self._steered_by_the_tube(r)
        if self._apply(r, move, is_allowed=bool(tube) and not state["sure"]) and is_certain:
            return answer
        state.update(remembered, sure=0)
        if y is None:
            return Answer.BAD_INPUT
        is_still_lost = was_lost and state["phase"] == Phase.LOST
        return Answer.OUTSIDE if is_known or is_still_lost or self.outputs.is_state else Answer.STARTING

    def set_input(self, r: Reference, given: Array) -> None:
        state, nu = r.state, self.frame.nu
        state["sure"] &= bool((given == state["applied"]).all())
        state["applied"] = given.clip(self.own.u_low, self.own.u_high)
        sent, slack = self.scaled_input(r, (state["applied"], 0 * given))
        count = self.frame.delay + 1
        kept = np.arange(count).repeat(nu) < (0 if state["phase"] == Phase.FIRST_SAMPLE else count - 1)
        r.put("sent", (np.where(kept, state["sent"], np.tile(sent, count)), ~kept * np.tile(slack, count)))

    def first_state(self) -> dict[str, Array]:
        """The fields that NAME_init does not zero."""
        observer = self.observer
        return {"applied": self.io.origin[self.io.nz :], "error": observer.lost_error, "bound": observer.first_bound}
