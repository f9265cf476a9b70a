"""A batch of calls, as one record array that the harness reads and writes in place."""

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import Any

import numpy as np

from rmpcgen.emit.state import state_fields
from rmpcgen.records import Array
from rmpcgen.store.record import Code


class Op(IntEnum):
    NOTHING = 0
    INIT = 1
    NET = 2
    STEP = 3
    GUARD = 4
    SET_INPUT = 5
    SET_REFERENCE = 6
    ESTIMATE = 7  # x gets the state, and then its error
    SET_MEASURED = 8
    NET_Q = 9
    STEP_Q = 10
    TABLE = 11  # and up: the checksum of each table


def layout(code: Code) -> np.dtype[Any]:
    frame, kinds = code.problem.frame, {"int32_t": "<i4", "float": "<f4"}
    state = [(each.name, kinds[each.ctype], (each.count,) if each.count else ()) for each in state_fields(code)]
    if code.foreign:
        state = [("opaque", "u1", (code.state_bytes,))]
    values = [
        ("x", "<f4", (max(frame.net_inputs, 2 * frame.nx * bool(code.problem.estimator)),)),
        ("u", "<f4", (frame.nu,)),
    ]
    return np.dtype([("code", "<u4"), ("ticks", "<u4"), ("state", state), *values])


def make_calls(code: Code, op: Op, x: Array | None = None, state: Array | None = None, u: Array | None = None) -> Array:
    """For the integer operations, x holds counts. They travel in the floats' bits."""
    calls = np.zeros(next(len(each) for each in (x, state, u) if each is not None), layout(code))
    calls["code"] = op
    with np.errstate(over="ignore"):
        if x is not None:
            calls["x"][:, : x.shape[1]] = x.astype("<i4").view("<f4") if op >= Op.NET_Q else x
        if u is not None:
            calls["u"] = u
    if state is not None:
        calls["state"] = state
    return calls


class Machine(ABC):
    """Somewhere that the compiled controller runs."""

    def __init__(self, code: Code) -> None:
        self.code = code

    @abstractmethod
    def run(self, calls: Array) -> Array:
        """The calls as they are afterwards."""

    def call(self, op: Op, x: Array | None = None, state: Array | None = None, u: Array | None = None) -> Array:
        return self.run(make_calls(self.code, op, x, state, u))

    def fresh_states(self, count: int) -> Array:
        return np.repeat(self.call(Op.INIT, np.zeros((1, 0)))["state"], count)

    def net(self, given: Array) -> Array:
        return self.call(Op.NET, given)["u"].astype(float)
