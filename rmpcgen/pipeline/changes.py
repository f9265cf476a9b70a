"""Changes to a spec that might lift a refusal. Each concerns one key, parameter, state or vertex, or all of a kind.

The spec is as the user wrote it, so it may have a transfer function.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from rmpcgen.pipeline.trial import Stage
from rmpcgen.problem import Frame
from rmpcgen.problem.moving_limits import has_text
from rmpcgen.records import Array
from rmpcgen.spec import Spec, arrays

Keys = dict[str, Any]
"""New values, by their dotted keys."""

_MOST_VERTICES = 8  # past this, leaving out a single one is unlikely to help
_SLIGHT = 2.0**-12


@dataclass(frozen=True)
class Change:
    """`keys` gives the new values for a factor from `least` up to one, where one is the spec as it stands."""

    keys: Callable[[float], Keys]
    least: float = 0.0  # zero for a change that has no degrees
    words: str = ""  # with a place for the factor; by default the new values are listed


def changed(spec: Spec, keys: Keys) -> Spec:
    data = spec.model_dump()
    for key, value in keys.items():
        *path, last = key.split(".")
        table = data
        for part in path:
            table = table[part]
        table[last] = value
    return Spec.model_validate(data)


def _toward(centre: Array | float, value: Any, factor: float) -> Any:
    """This factor of the way from the centre, with no more digits than a user would type."""
    given = np.array(value, float)
    distance = factor * ((given.ravel() if np.ndim(centre) == 1 else given) - centre)
    digits = 3 - np.floor(np.log10(np.where(np.isfinite(distance) & (distance != 0), np.abs(distance), 1e-12)))
    return np.vectorize(lambda each, places: round(float(each), int(places)))(centre + distance, digits).tolist()


def _scaled(spec: Spec, keys: list[str], centre: Array | float, factor: float) -> Keys:
    return {key: _toward(centre, value, factor) for key in keys if (value := spec.value(key)) is not None}


def _widened(spec: Spec, stem: str, centre: Array | float, factor: float) -> Keys:
    return _scaled(spec, [f"{stem}_min", f"{stem}_max"], centre, 1 / factor)


def _together(changes: list[Change], factor: float) -> Keys:
    return {key: value for change in changes for key, value in change.keys(factor).items()}


def _with_all(changes: list[Change]) -> list[Change]:
    """Each alone, and then all at once."""
    return (
        [*changes, Change(partial(_together, changes), max(each.least for each in changes))] if changes[1:] else changes
    )


def _narrowed_range(name: str, ends: list[float], factor: float) -> Keys:
    return {f"plant.parameters.{name}": _toward(float(np.mean(ends)), ends, factor)}


def _ranges(spec: Spec) -> list[Change]:
    ranges = {
        name: ends for name, ends in spec.plant.parameters.items() if isinstance(ends, list) and ends[0] < ends[-1]
    }
    return _with_all([Change(partial(_narrowed_range, name, ends), 0.01) for name, ends in ranges.items()])


def _stacks(spec: Spec) -> dict[str, Array]:
    """The keys that list vertices."""
    matrices = [key for key in ("plant.A", "plant.B", "disturbance.Ec") if spec.value(key)]
    stacks = {key: stack for key in matrices if (stack := arrays.nested(key, spec.value(key))).ndim == 3}
    for key in ("plant.num", "plant.den"):
        if isinstance(rows := spec.value(key), list) and isinstance(rows[0], list):
            width = max(map(len, rows))
            stacks[key] = arrays.nested(key, [[0] * (width - len(row)) + row for row in rows])
    return {key: stack for key, stack in stacks.items() if len(stack) > 1}


def _vertices(spec: Spec) -> Iterator[Change]:
    stacks = _stacks(spec)

    def without(g: int, _: float) -> Keys:
        return {key: np.delete(stack, g, axis=0).tolist() for key, stack in stacks.items()}

    def narrowed(factor: float) -> Keys:
        return {key: (stack.mean(0) + factor * (stack - stack.mean(0))).tolist() for key, stack in stacks.items()}

    if stacks and all(arrays.is_number(entry) for stack in stacks.values() for entry in stack.flat):
        yield Change(
            narrowed, 0.01, f"the vertices of {' and '.join(stacks)} at {{:.3g}} times their distance from their mean"
        )
    count = max(map(len, stacks.values()), default=0)
    for g in range(count if 2 < count <= _MOST_VERTICES else 0):
        yield Change(partial(without, g), words=f"vertex {g} of {' and '.join(stacks)} left out, counting from 0")


def _timing(spec: Spec, stage: Stage) -> Iterator[Change]:
    if spec.plant.delay:
        yield Change(lambda factor: {"plant.delay": int(factor * spec.plant.delay)}, 0.9 / spec.plant.delay)
    if spec.plant.time == "continuous":
        yield Change(partial(_scaled, spec, ["plant.dt"], 0.0), 0.1)
        if stage == Stage.CERTIFIED:
            yield Change(lambda factor: _scaled(spec, ["plant.dt"], 0.0, 1 / factor), 0.01)


def _reading(name: str, key: str, value: float, factor: float) -> Keys:
    return {f"measured.{name}.{key}": _toward(0.0, value, factor)}


def _errors(spec: Spec) -> list[Change]:
    load = [Change(partial(_scaled, spec, ["disturbance.w_min", "disturbance.w_max"], 0.0), _SLIGHT)]
    sensor = [key for key in ("sensor.x_error", "sensor.y_error") if np.any(spec.value(key))]
    finer = [Change(partial(_scaled, spec, [key], 0.0), _SLIGHT) for key in sensor]
    for name, reading in spec.measured.items():
        finer += [Change(partial(_reading, name, key, value), _SLIGHT) for key, value in reading if value]
    return _with_all((load if spec.disturbance else []) + finer)


def _setpoints(spec: Spec, frame: Frame) -> Iterator[Change]:
    if spec.tracking and frame.tracking:
        yield Change(partial(_scaled, spec, ["tracking.r_min", "tracking.r_max"], frame.tracking.r0), 0.01)


def _centres(spec: Spec, frame: Frame) -> dict[str, Array]:
    """For each pair of keys KEY_min and KEY_max, its value at the operating point."""
    # The keys of a transfer function have one entry, for the output, which is state 0.
    x0, u0 = frame.origin[: frame.nx if spec.plant.den is None else 1], frame.origin[frame.nx :]
    centres = {"limits.u": u0, "limits.du": 0 * u0, "limits.x": x0, "region.x": x0}
    if spec.limits.Psi is not None:
        centres["limits.psi"] = arrays.rows("limits.Psi", spec.limits.Psi, frame.nx) @ x0
    return centres | ({"tracking.r": frame.tracking.r0} if frame.tracking else {})


def _limits(spec: Spec, frame: Frame) -> list[Change]:
    limits = {stem: centre for stem, centre in _centres(spec, frame).items() if stem.startswith("limits")}
    if any(has_text(spec.value(f"limits.u_{end}")) for end in ("min", "max")):
        del limits["limits.u"]
    changes = [Change(partial(_widened, spec, stem, centre), 0.01) for stem, centre in limits.items()]
    return [change for change in changes if change.keys(1)]


def _region(spec: Spec, frame: Frame) -> Change:
    """Where the spec gives none, the region is the state limits."""
    stem = "limits" if spec.region.x_max is None and spec.region.x_min is None else "region"

    def shrunk(factor: float) -> Keys:
        ends = _scaled(spec, [f"{stem}.x_min", f"{stem}.x_max"], _centres(spec, frame)["region.x"], factor)
        return {key.replace(stem, "region"): value for key, value in ends.items()}

    return Change(shrunk, _SLIGHT)


def _origin(spec: Spec, frame: Frame) -> Iterator[Change]:
    """float32 rounds a value in proportion to its size. So a far operating point acts as a sensor error."""
    distances = np.abs(frame.origin) / frame.scale
    if frame.measured:
        return
    if far := [
        name for name, each in zip(frame.states + frame.inputs, distances, strict=True) if each > 0.1 * distances.max()
    ]:
        keys: Keys = {"operating_point.x": 0, "operating_point.u": 0}
        for stem, centre in _centres(spec, frame).items():
            ends = {key: value for key in (f"{stem}_min", f"{stem}_max") if (value := spec.value(key)) is not None}
            keys |= {key: (np.ravel(np.array(value, float)) - centre).tolist() for key, value in ends.items()}
        cause = f"float32 rounds {', '.join(far)} too coarsely so far from zero".replace("{", "{{").replace("}", "}}")
        yield Change(lambda _: keys, words=f"operating_point at zero, and every limit measured from it ({cause})")


def _weights(spec: Spec) -> list[Change]:
    def scaled(key: str, factor: float) -> Keys:
        return {key: (np.array(spec.value(key), float) * float(f"{1 / factor:.2g}")).tolist()}

    return [Change(partial(scaled, key), 1e-8) for key in ("cost.Q", "cost.R")]


def possible_changes(spec: Spec, frame: Frame, stage: Stage) -> list[Change]:
    """Those that bear on the stage that failed, with the likeliest first."""
    plant = [*_ranges(spec), *_vertices(spec), *_timing(spec, stage)]
    if stage == Stage.STABILISABLE:
        return plant + _weights(spec)
    if stage == Stage.FEASIBLE:
        return [_region(spec, frame), *_limits(spec, frame), *_setpoints(spec, frame), *plant]
    changes = [*_origin(spec, frame), *_errors(spec), *_setpoints(spec, frame), *_limits(spec, frame), *plant]
    # A trial with an observer is slow, so there is time for only a few changes. Its sensor comes first.
    return sorted(changes, key=lambda each: list(each.keys(1)) != ["sensor.y_error"]) + _weights(spec)
