"""The problem in words and physical units, for `check`, the header and the report."""

from dataclasses import dataclass

import numpy as np

from rmpcgen.problem.record import Frame, Limits, Problem
from rmpcgen.problem.setpoints import setpoint_range, wanted_range
from rmpcgen.records import Array


@dataclass(frozen=True)
class Resolved:
    """low <= centre + row @ (z, u) <= high in physical units, for z and u about the operating point."""

    name: str
    low: float
    high: float
    soft: bool
    centre: float
    row: Array

    def __str__(self) -> str:
        return f"{self.low:.7g} <= {self.name} <= {self.high:.7g}" + (" (soft)" if self.soft else "")


def _resolve(limits: Limits, frame: Frame) -> list[Resolved]:
    scale = frame.on_z_and_u(frame.scale)
    rows = np.pad(limits.rows, ((0, 0), (0, len(scale) - limits.rows.shape[1]))) * limits.unit[:, None]
    centre = rows / scale @ frame.on_z_and_u(frame.origin)
    low, high = centre + limits.low * limits.unit, centre + limits.high * limits.unit
    if tracking := frame.tracking:
        moved = np.array([rows / scale @ frame.on_z_and_u(tracking.rest_map) * end for end in setpoint_range(tracking)])
        low, high = low + moved.min(0).sum(1), high + moved.max(0).sum(1)
    low, high = (np.where(np.abs(end) < 1e-12 * limits.unit, 0, end) for end in (low, high))
    return [Resolved(*each) for each in zip(limits.names, low, high, limits.soft.tolist(), centre, rows, strict=True)]


def resolved_limits(problem: Problem) -> list[Resolved]:
    """The limits on moves, then those on states."""
    return _resolve(problem.moves, problem.frame) + _resolve(problem.states, problem.frame)


def limits_in_words(problem: Problem) -> list[str]:
    """The spec's own. Where the input limits move, the box that holds them all comes first."""
    moving = problem.frame.measured.limits if problem.frame.measured else ()
    return [*map(str, resolved_limits(problem.plant)), *moving]


def lopsided(problem: Problem) -> list[str]:
    """The limits that leave clearly more room on one side of the operating point."""
    rooms = [
        (each.name, sorted([each.centre - each.low, each.high - each.centre])) for each in resolved_limits(problem)
    ]
    return [name for name, (near, far) in rooms if far > 1.01 * near]


def cramped(problem: Problem) -> list[str]:
    """A note on each limit that the setpoints come close to."""
    frame, notes = problem.frame, []
    if not frame.tracking:
        return []
    low, high = setpoint_range(frame.tracking)
    across = frame.on_z_and_u(frame.tracking.rest_map / frame.scale[:, None]) * (high - low)
    for limit, room in zip(resolved_limits(problem), [*problem.moves.unit, *problem.states.unit], strict=True):
        if np.abs(limit.row @ across).sum() > 10 * room:
            notes.append(
                f"At the end of the setpoints' range, the limit on {limit.name} leaves only {room:.3g}. The teacher "
                "keeps to that room at every setpoint, which slows a network that imitates it."
            )
    return notes


def listed(values: Array, digits: int = 6) -> str:
    return "[" + ", ".join(f"{value:.{digits}g}" for value in np.ravel(values)) + "]"


def _setpoints(frame: Frame) -> list[str]:
    if not (tracking := frame.tracking):
        return []
    return [f"Setpoints lie from {listed(tracking.r_min)} to {listed(tracking.r_max)}."]


def _model(problem: Problem) -> str:
    frame = problem.frame
    point = f"x0 = {listed(frame.origin[: frame.nx])}, u0 = {listed(frame.origin[frame.nx :])}"
    if not problem.has_constant:
        return (
            "The plant is exactly x+ - x0 = A (x - x0) + B (u - u0) + E w, so the operating point is an equilibrium of "
            f"every plant: {point}."
        )
    acted_on = "x and u" if problem.coordinates == "absolute" else "their distance from the spec's operating point"
    return (
        f"The plant is exactly x+ = A x + B u + c + E w, in {acted_on}, so each plant has its own equilibrium. "
        f"Distances are from {point}, and the middle plant can rest at that state."
    )


def _timing(frame: Frame) -> str:
    late = {0: "is applied at once, with no delay", 1: "is applied one sample late"}
    when = late.get(frame.delay, f"reaches the plant exactly {frame.delay} samples late")
    return f"Each move {when}" + (f"; a sample is {frame.dt:g} s." if frame.dt else ".")


def sensor_error(problem: Problem) -> Array:
    """Of each measured value, in physical units."""
    plant, nx = problem.plant, problem.frame.nx
    return plant.outputs.error * plant.outputs.scale if plant.outputs else plant.sensor[:nx] * plant.frame.scale[:nx]


def _sensors(problem: Problem) -> list[str]:
    plant, frame, nx = problem.plant, problem.frame, problem.frame.nx
    outputs, scale, error = plant.outputs, frame.scale[:nx], sensor_error(problem)
    if not outputs or outputs.is_state:
        exact = "Every state is measured with no error."
        return [f"States are measured to within {listed(error)}." if error.any() else exact]
    low, high = (listed(end[:nx] * scale) for end in (plant.region_min, plant.region_max))
    rest = "some setpoint's rest" if frame.tracking else "the operating point"
    found = [
        f"Only y is measured, to within {listed(error)}." if error.any() else "Only y is measured, with no error.",
        f"At the first sample, the state lies from {low} to {high} about {rest}.",
    ]
    if problem.estimator:
        within = listed(problem.estimator.observer.regained_within * scale, 3)
        centre = "the rest that the readings move x0 to" if frame.n_measured else "x0"
        found.append(f"After a sample that is lost or unexplained, the state lies within {within} of {centre}.")
    return found


def estimate_notes(problem: Problem) -> list[str]:
    """What the observer or the predictor costs."""
    if not problem.estimator:
        return []
    observer, frame, notes = problem.estimator.observer, problem.frame, []
    scale = frame.scale[: frame.nx]
    if not problem.estimator.outputs.is_state:
        error, samples = listed(observer.most_error * scale, 2), observer.starting_samples
        notes.append(f"The status is STARTING for about {samples} samples. The estimate is then within {error}.")
    if observer.tube:
        ends = f"{listed(frame.u_min, 3)} to {listed(frame.u_max, 3)}"
        notes.append(f"The guard moves a model, with inputs from {ends}. The rest holds the plant in a tube about it.")
    elif frame.lag:
        notes.append(f"The prediction over the dead time is within {listed(problem.sensor[: frame.nx] * scale, 2)}.")
    own = resolved_limits(problem.plant)
    ranges = [each for each in resolved_limits(problem) if each.name.startswith("range of")]
    if added := [each for each in ranges if not any(np.allclose([each.low, each.high], [e.low, e.high]) for e in own)]:
        kept = "; ".join(
            f"{each.name.removeprefix('range of ')} from {each.low:.3g} to {each.high:.3g}" for each in added
        )
        notes.append(f"So that the error stays bounded, the guard keeps {kept}.")
    return notes


def _readings(frame: Frame) -> list[str]:
    if not frame.measured:
        return []
    readings = frame.measured.readings
    each = zip(readings.names, readings.low, readings.high, readings.error, readings.rate, strict=True)
    return [
        f"{name} lies from {low:g} to {high:g}, is read to within {error:g}, and moves by at most {rate:g} a sample."
        for name, low, high, error, rate in each
    ]


def held_notes(frame: Frame) -> list[str]:
    """Which setpoints the input limits cannot hold at some values of the measured parameters."""
    tracking = frame.tracking
    if not tracking or np.array_equal(setpoint_range(tracking), wanted_range(tracking)):
        return []
    low, high = (listed(tracking.r0 + end, 4) for end in setpoint_range(tracking))
    return [
        f"Only the setpoints from {low} to {high} leave room in the input limits at every value of the measured "
        "parameters, and are proved to be reached. Toward any other, the loop goes as near as is safe. The status is "
        "OUTSIDE while the limits cannot hold it."
    ]


def assumptions(problem: Problem) -> list[str]:
    plant = problem.plant
    return [
        _model(plant),
        "The plant is constant within each sample, and may change between any two.",
        "The disturbance w stays in its stated box, and is constant within each sample."
        if len(plant.w_max) > plant.has_constant
        else "There is no disturbance.",
        _timing(plant.frame),
        *_sensors(problem),
        *_readings(plant.frame),
        *_setpoints(plant.frame),
    ]
