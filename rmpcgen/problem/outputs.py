"""What is measured, where the guard does not get the present state: [sensor], and whether it shows enough."""

import numpy as np

from rmpcgen.errors import CheckError, InputError
from rmpcgen.problem.modes import named_states, unseen_mode
from rmpcgen.problem.ports import output_names
from rmpcgen.problem.record import Frame, Outputs
from rmpcgen.records import Array
from rmpcgen.spec import arrays, schema


def _error(key: str, given: object, count: int, each: str) -> Array:
    error = arrays.vector(key, given, count, each)
    if (error < 0).any():
        raise InputError(f"{key} is {given}: a bound on an error cannot be negative.")
    return error


def state_error(given: schema.Sensor, n: int) -> Array:
    """sensor.x_error, in physical units."""
    if given.C is None:
        for key in (key for key in ("y_error", "outputs") if getattr(given, key) is not None):
            raise InputError(f"sensor.{key} needs sensor.C. Where every state is measured, give sensor.x_error alone.")
    elif np.any(given.x_error):
        raise InputError("sensor.x_error stands beside sensor.C: bound the error of each output in sensor.y_error.")
    return _error("sensor.x_error", given.x_error, n, "state")


def _require_detectable(A: Array, C: Array, states: tuple[str, ...]) -> None:
    if (mode := unseen_mode(A, C.T @ C)) is not None:
        raise CheckError(
            f"The plant cannot be observed: a mode in {named_states(mode, states)} does not decay by itself, and "
            f"sensor.C does not show it. Measure {states[mode.argmax()]}."
        )


def tracked_from_outputs(frame: Frame, outputs: Outputs) -> Array:
    """W, such that the tracked outputs are W y, for the scaled y."""
    assert frame.tracking
    tracked = frame.tracking.C * frame.scale[: frame.nx]
    W = tracked @ np.linalg.pinv(outputs.C)
    if (unmeasured := np.abs(W @ outputs.C - tracked).max(1) > 1e-9 * np.abs(tracked).max(1)).any():
        raise InputError(
            f"tracking.integral is true, but row {unmeasured.argmax()} of tracking.C does not follow from sensor.C. An "
            "offset that no sensor shows cannot be removed: measure that output, or leave integral out."
        )
    return np.asarray(W)


def read_outputs(given: schema.Sensor, frame: Frame, A: Array) -> Outputs | None:
    """None where the whole state is measured, with no dead time to predict over. A is the middle plant's, scaled."""
    n = frame.nx
    x0, x_scale = frame.origin[:n], frame.scale[:n]
    if given.C is None:
        whole = Outputs(frame.states, np.eye(n), x0, x_scale, state_error(given, n) / x_scale, is_state=True)
        return whole if frame.lag else None
    C = arrays.rows("sensor.C", given.C, n)
    if len(C) > n:
        raise InputError(f"sensor.C has {len(C)} rows: the limit is one for each state. Combine sensors that overlap.")
    if (empty := ~C.any(1)).any():
        raise InputError(f"Row {empty.argmax()} of sensor.C is zero, so it measures nothing: leave it out.")
    error = _error("sensor.y_error", 0 if given.y_error is None else given.y_error, len(C), "row of sensor.C")
    scale = np.exp2(np.ceil(np.log2(np.abs(C) @ x_scale)))
    names = output_names(given, C, frame.states)
    outputs = Outputs(names, C * x_scale / scale[:, None], C @ x0, scale, error / scale, False)
    _require_detectable(A, outputs.C, frame.states)
    return outputs
