"""The readings of measured parameters in doubles, step for step as the C takes them around the guard."""

from collections.abc import Callable
from typing import Any

import numpy as np

from rmpcgen.emit.moving import reading_constants
from rmpcgen.emit.state import Phase, Reading
from rmpcgen.problem.interface import FLOAT
from rmpcgen.records import Array
from rmpcgen.runner.status import Answer
from rmpcgen.store.record import Code
from rmpcgen.verification.reference import Reference


class Read:
    def __init__(self, code: Code) -> None:
        frame, io = code.problem.frame, code.guard.interface
        assert frame.measured
        assert io.moving
        self.frame, self.measured, self.moving, self.number = frame, frame.measured, io.moving, io.arithmetic
        self.constants, self.unit = reading_constants(frame, io), io.aim.unit[len(io.aim.unit) - frame.n_measured :]
        self.observer, self.follows = code.problem.estimator and code.problem.estimator.observer, True

    def first_state(self) -> dict[str, Array]:
        span = self.constants.widest_span
        return {"possible_low": -span, "possible_high": span} if len(span) else {}

    def set_measured(self, r: Reference, p: Array | None) -> Answer:
        """Each sum here is rounded once, so that the reference can round it alike."""
        state, c, rounded = r.state, self.constants, self.number.signal
        if not self.frame.n_measured:
            return Answer.OK
        was_wild = state["reading"] == Reading.WILD_READING
        if p is None:
            state["reading"] = Reading.WILD_READING if was_wild else Reading.NO_READING
            return Answer.BAD_INPUT
        r.put("read", (rounded((p - c.centre).clip(-c.far, c.far)) / c.scale, FLOAT.unit + 0 * p))
        low, high = rounded(state["read"] - c.error), rounded(state["read"] + c.error)
        is_wild = (high < state["possible_low"]) | (low > state["possible_high"])
        least = np.where(is_wild, -c.widest_span, state["possible_low"])
        most = np.where(is_wild, c.widest_span, state["possible_high"])
        is_in_range = (low <= c.widest_span) & (-c.widest_span <= high)
        state["possible_low"] = np.where(is_in_range, np.maximum(least, low), least)
        state["possible_high"] = np.where(is_in_range, np.minimum(most, high), most)
        state["reading"] = Reading.WILD_READING if was_wild or is_wild.any() else Reading.GOOD_READING
        return Answer.OUTSIDE if was_wild or is_wild.any() else Answer.OK

    def _take_reading(self, r: Reference) -> None:
        state, c, rounded = r.state, self.constants, self.number.signal
        is_good = state["reading"] == Reading.GOOD_READING
        self.follows = is_good and state["last_reading"] == Reading.GOOD_READING
        state["sure"] &= self.follows
        if is_good or (state["reading"] == Reading.WILD_READING and state["last_reading"] != Reading.GOOD_READING):
            followed = state["read"].clip(rounded(state["q"] - c.step), rounded(state["q"] + c.step))
            state["q"] = (followed if self.follows else state["read"]).clip(-c.span, c.span)
        r.errors["q"] = FLOAT.unit + 0 * state["q"]
        for key, step in (("possible_low", -c.step), ("possible_high", c.step)):
            state[key] = rounded(state[key] + step).clip(-c.widest_span, c.widest_span)
        state["last_reading"], state["reading"] = state["reading"], Reading.NO_READING

    def sample(self, r: Reference, step: Callable[[], Answer]) -> Answer:
        state, moving = r.state, self.moving
        if self.frame.n_measured:
            self._take_reading(r)
        is_good = state.get("last_reading", Reading.GOOD_READING) == Reading.GOOD_READING
        terms = self.measured.fitted.terms(state.get("q", np.zeros(0)))
        errors = moving.powers.sum(1) * (r.c.relative * np.abs(terms) + r.c.unit)
        r.put("moved", r.c.product(moving.rest.reshape(-1, len(terms)), terms, errors))
        if moving.clip.size:
            r.put(
                "clip", r.c.product(moving.clip, terms, errors) if is_good else (moving.tightest, 0 * moving.tightest)
            )
        if self.observer and not self.follows and state["phase"] == Phase.RUNNING:
            state["phase"], state["bound"] = Phase.LOST, self.observer.lost_bound
        remembered: dict[str, Any] = {key: state[key] for key in ("given_up", "started") if key in state}
        answer = step()
        if is_good:
            return answer
        state.update(remembered, sure=0)
        is_wild = state["last_reading"] == Reading.WILD_READING and answer != Answer.BAD_INPUT
        return Answer.OUTSIDE if is_wild else Answer.BAD_INPUT

    def is_inside(self, u: Array, state: dict[str, Array]) -> bool:
        """Whether the physical u keeps the limits that the step left in the state, up to their allowed rounding."""
        moving, scale, m = self.moving, self.frame.scale[self.frame.nx :], len(u)
        working, clip = u / scale if self.number.fixed else u, state.get("clip", np.zeros(0))
        slack = 2.0**-20 * np.abs(clip)
        in_box = not moving.has_box or (
            ((clip - slack)[:m] <= working).all() and (working <= (clip + slack)[m : 2 * m]).all()
        )
        return bool(in_box and (not len(moving.norm) or np.linalg.norm(working * moving.norm) <= (clip + slack)[-1]))
