"""Judge single calls of the compiled code. Each carries the controller's state before and after, so it stands alone."""

from functools import partial
from typing import Any

import numpy as np

from rmpcgen.emit.state import Reading
from rmpcgen.network.integer import counts, integer_law
from rmpcgen.network.pytorch import evaluate
from rmpcgen.problem.interface import EPS
from rmpcgen.records import Array
from rmpcgen.runner.calls import Op
from rmpcgen.runner.status import Answer
from rmpcgen.store.record import Code
from rmpcgen.verification.observed import Observed
from rmpcgen.verification.read import Read
from rmpcgen.verification.reference import Constants, Reference, Rough

_STEPS = Op.STEP, Op.GUARD


class Rules:
    def __init__(self, code: Code) -> None:
        self.code, self.io, self.constants = code, code.guard.interface, Constants(code)
        self.count = self.io.arithmetic.unit if code.fixed else 1.0
        self.observed = Observed(code) if code.problem.estimator else None
        self.read = Read(code) if code.problem.frame.measured else None
        self.applied = "applied" if self.observed else "previous"  # the field that holds the last input

    def _state(self, call: Any) -> dict[str, Any]:
        """Every field that is an array holds signals."""
        state = call["state"]
        return {
            key: state[key] * np.float64(self.count) if state[key].ndim else int(state[key])
            for key in state.dtype.names
        }

    def _taken(self, values: Array, unit: Array) -> Array | None:
        """What crosses the interface, in working units, if it is finite."""
        values = values[..., : len(unit)].astype(float)
        if not np.isfinite(values).all():
            return None
        return counts(values, unit * self.count) * self.count if self.code.fixed else values

    def network_moves(self, before: Array, after: Array) -> Rough:
        """The network's clipped move for each step, toward what it aimed at. Other calls get zeros."""
        io, frame = self.io, self.code.problem.frame
        u, error = np.zeros((2, len(before), frame.nu))
        steps = (before["code"] == Op.STEP) & np.isfinite(before["x"][:, : frame.nx]).all(1)
        if self.observed:  # until it can certify, the network steers in the caller's place too
            steps = np.isin(before["code"], _STEPS)
        if self.code.network.proposes and steps.any():
            if self.observed:
                seen = after["state"]["guarded"][steps] * np.float64(self.count)
            else:
                x = np.asarray(self._taken(before["x"][steps], io.unit[: frame.nx]))
                seen = np.hstack([x, before["state"]["previous"][steps] * np.float64(self.count)])[:, : frame.nz]
            keys = ["r" if self.code.network.aims_at_goal else "v"] * bool(frame.nr) + ["load"] * bool(frame.loads)
            aim = np.hstack([seen[:, :0], *(after["state"][key][steps] * np.float64(self.count) for key in keys)])
            is_tightest = None
            if frame.n_measured:
                q = after["state"]["q"][steps] * np.float64(self.count)
                aim = np.hstack([aim, q * io.aim.scale[-frame.n_measured :]])
                is_tightest = before["state"]["reading"][steps] != Reading.GOOD_READING
            given = np.hstack([seen, io.aim.centre + aim])
            if self.code.fixed:
                u[steps] = (
                    integer_law(
                        self.code.network,
                        self.code.integer,
                        io,
                        np.rint(given / self.count).astype(np.int64),
                        is_tightest,
                    )
                    * self.count
                )
            else:
                u[steps], error[steps] = evaluate(self.code.network, io, given, is_tightest)
        return u, error

    def _step(self, reference: Reference, call: Any, after: Any, network: Rough) -> Answer:
        io, nx, state = self.io, self.constants.nx, reference.state
        if self.observed:
            y, given = self._taken(call["x"], self.observed.y_unit), self._taken(call["u"], io.unit[io.nz :])
            own, guarded = network if self.code.network.proposes else None, self._state(after)["guarded"]
            return self.observed.sample(reference, y, own, given, call["code"] == Op.GUARD, guarded)
        if (x := self._taken(call["x"], io.unit[:nx])) is None:
            (u, error), answer, state["sure"] = reference.held(), Answer.BAD_INPUT, 0
        elif call["code"] == Op.GUARD:
            given = self._taken(call["u"], io.unit[io.nz :])
            (u, error), answer = reference.control(x, None if given is None else (given, 0 * given), by_caller=True)
        else:
            (u, error), answer = reference.control(x, network if self.code.network.proposes else None, by_caller=False)
        state["previous"], reference.errors["previous"] = u, error
        return answer

    def _set_input(self, reference: Reference, call: Any) -> None:
        io, state, unit = self.io, reference.state, self.io.unit[self.io.nz :]
        if (given := self._taken(call["u"], unit)) is not None:
            given = np.where(call["u"] == (state[self.applied] * unit).astype(np.float32), state[self.applied], given)
            if self.observed:
                return self.observed.set_input(reference, given)
            state["sure"] &= bool((given == state["previous"]).all())
            state["previous"] = given.clip(io.u_low, io.u_high)
        return None

    def _estimates_rightly(self, reference: Reference, after: Any) -> bool:
        assert self.observed
        nx, state, unit = self.constants.nx, reference.state, self.io.unit[: self.constants.nx]
        x, slack = self.observed.whole(reference, (state["estimate"], np.zeros(nx)), slice(nx))
        wanted = np.concatenate([x * unit, state["error"] * self.io.scale[:nx] * unit])
        return bool(
            (np.abs(after["x"][: 2 * nx] - wanted) <= np.append(slack * unit, 0 * x) + EPS * np.abs(wanted)).all()
        )

    def _set_reference(self, reference: Reference, call: Any) -> Answer:
        io, state, governor = self.io, reference.state, self.code.guard.governor
        if (given := self._taken(call["x"], io.r_unit)) is None or not governor:
            return Answer.BAD_INPUT if governor else Answer.OK
        wanted = io.arithmetic.signal(given - io.r0)
        allowed = wanted.clip(governor.r_low, governor.r_high)
        if (allowed != state["r"]).any():
            state["clock"], state["given_up"] = self.code.guard.patience, 0
        state["r"] = allowed
        reference.v = reference.v if state["started"] else reference.goal()
        return Answer.OK if (allowed == wanted).all() else Answer.OUTSIDE

    def _any_input(self, before: Any, after: Any) -> str | None:
        """What holds for every step, near a threshold too."""
        frame, unit, u = self.code.problem.plant.frame, self.io.unit[self.io.nz :], after["u"].astype(float)
        change = u - (self._state(before)[self.applied] * unit).astype(np.float32)
        if not ((frame.u_min <= u) & (u <= frame.u_max) & (frame.du_min <= change) & (change <= frame.du_max)).all():
            return "u is inside the hard input and rate limits"
        is_read = not frame.n_measured or before["state"]["reading"] != Reading.NO_READING
        if (after["code"] == Answer.BAD_INPUT) == (np.isfinite(before["x"][: self.code.problem.ny]).all() and is_read):
            return "BAD_INPUT means that y is not finite, or that a reading is missing"
        if self.read and not self.read.is_inside(u, self._state(after)):
            return "u is inside the limits that move"
        if ((self._state(after)[self.applied] * unit).astype(np.float32) != after["u"]).any():
            return "the move is remembered"
        return None

    def judge(self, before: Any, after: Any, network: Rough | None = None) -> tuple[str | None, bool]:
        """The rule that a call breaks, if any, and whether it lies clear of every threshold."""
        op, reference, answer = before["code"], Reference(self.constants, self._state(before)), Answer.OK
        if op in _STEPS and (broken := self._any_input(before, after)):
            return broken, True
        with np.errstate(all="ignore"):
            if op in _STEPS:
                step = partial(self._step, reference, before, after, network or (np.zeros(0), np.zeros(0)))
                answer = self.read.sample(reference, step) if self.read else step()
            elif op == Op.SET_MEASURED and self.read:
                answer = self.read.set_measured(reference, self._taken(before["x"], self.read.unit))
            elif op == Op.SET_INPUT:
                self._set_input(reference, before)
            elif op == Op.SET_REFERENCE:
                answer = self._set_reference(reference, before)
            elif op == Op.INIT:
                reference.state = {key: 0 * value for key, value in reference.state.items()} | {
                    "previous": self.io.origin[self.io.nz :]
                }
                reference.state |= self.observed.first_state() if self.observed else {}
                reference.state |= self.read.first_state() if self.read else {}
                reference.v = 0 * reference.v
            elif op == Op.ESTIMATE and not self._estimates_rightly(reference, after):
                return "the estimate is the one that is kept", True
        if not reference.clear:
            return None, False
        if after["code"] != answer:
            return f"the status is {answer.name}", True
        wanted, errors = reference.state | {"v": reference.v}, reference.errors | {"v": reference.dv}
        for key, found in self._state(after).items():
            slack = errors.get(key, 0) + (2 * EPS * np.abs(found) if np.ndim(found) and not self.code.fixed else 0)
            if not np.all(np.abs(found - wanted[key]) <= slack):
                return f"{'u' if key == self.applied else f'the field {key}'} is as the reference has it", True
        return None, True


def broken_rules(code: Code, before: Array, after: Array) -> tuple[list[tuple[str, Array]], int]:
    """Each call that breaks a rule, with that rule, and how many steps were clear of all thresholds."""
    rules = Rules(code)
    moves = zip(*rules.network_moves(before, after), strict=True)
    judged = [rules.judge(*each) for each in zip(before, after, moves, strict=True)]
    clear = sum(is_clear for (_, is_clear), call in zip(judged, before, strict=True) if call["code"] in _STEPS)
    return [(rule, call) for (rule, _), call in zip(judged, before, strict=True) if rule], clear
