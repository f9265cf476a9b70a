"""Give the spec's numbers their shapes, with an error that names the key when they do not fit."""

import reprlib
from typing import Any

import numpy as np

from rmpcgen.errors import InputError
from rmpcgen.records import Array

NO_LIMIT = 1e30  # float32 arithmetic has no room past this
MEANT_AS_NONE = 1e8  # people write this for "no limit"; it is kept as a limit, but is no range to cover


def is_number(value: Any) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)


def nested(key: str, value: Any) -> Array:
    """Nested lists as an array of objects."""
    if not isinstance(value, list):
        return np.array(value, object)
    parts = [nested(f"{key}[{i}]", item) for i, item in enumerate(value)]
    if not parts:
        raise InputError(f"{key} is empty: give it at least one entry.")
    for i, part in enumerate(parts):
        if part.shape != parts[0].shape:
            raise InputError(
                f"{key}[{i}] is {size(part.shape)}, but {key}[0] is {size(parts[0].shape)}: they need the same size."
            )
    return np.stack(parts)


def size(shape: tuple[int, ...]) -> str:
    return "one number" if not shape else f"{shape[0]} long" if len(shape) == 1 else "x".join(map(str, shape))


def place(key: str, index: tuple[int, ...]) -> str:
    return key + "".join(f"[{i}]" for i in index)


def numbers(key: str, value: Any, infinite: bool = False) -> Array:
    entries = nested(key, value)
    for index, entry in np.ndenumerate(entries):
        if not is_number(entry) or entry != entry or not (infinite or abs(entry) < NO_LIMIT):
            rule = "a number or inf, without quotes" if infinite else "a finite number, without quotes"
            raise InputError(f"{place(key, index)} is {reprlib.repr(entry)}: it must be {rule}.")
    array = entries.astype(float)
    return np.where(np.abs(array) < NO_LIMIT, array, np.copysign(np.inf, array))


def vector(key: str, value: Any, count: int, each: str, infinite: bool = False) -> Array:
    """One number for each of `count` things. A lone number serves them all."""
    array = numbers(key, value, infinite)
    if array.ndim == 0:
        return np.full(count, array)
    if array.size != count or count not in array.shape:
        raise InputError(f"{key} is {reprlib.repr(value)}: it needs one number for each {each}, {count} in all.")
    return array.ravel()


def rows(key: str, value: Any, n: int) -> Array:
    """Combinations of states. A flat list is one row."""
    array = np.atleast_2d(numbers(key, value))
    if array.ndim != 2 or array.shape[1] != n:
        raise InputError(f"{key} is {size(array.shape)}: each row needs one number for each state, {n} in all.")
    if not array.any(1).all():
        raise InputError(f"{key}[{array.any(1).argmin()}] is all zero: remove that row.")
    return array


def _with_unit_diagonal(matrix: Array) -> Array:
    scale = np.sqrt(np.abs(np.diag(matrix)) + (np.diag(matrix) == 0))
    return np.asarray(matrix / np.outer(scale, scale))


def is_definite(matrix: Array) -> bool:
    return bool(np.linalg.eigvalsh(_with_unit_diagonal(matrix))[0] >= 1e-12)


def weight(key: str, value: Any, count: int, each: str) -> Array:
    """A positive semidefinite cost matrix, given as a scalar, a diagonal or in full."""
    array = numbers(key, value)
    matrix = array if array.shape == (count, count) else np.diag(vector(key, value, count, each))
    unit = _with_unit_diagonal(matrix)
    if np.abs(unit - unit.T).max() > 1e-9:
        raise InputError(f"{key} is {reprlib.repr(value)}: it must be symmetric.")
    if np.linalg.eigvalsh(unit)[0] < -1e-9:
        raise InputError(f"{key} is {reprlib.repr(value)}: it must be positive semidefinite.")
    return np.asarray((matrix + matrix.T) / 2)


def bounds(key: str, low: Any, high: Any, centre: Array, each: str) -> tuple[Array, Array]:
    """KEY_min and KEY_max. An omitted minimum is minus the maximum, which is only clear about a zero centre."""
    count = len(centre)
    top = np.full(count, np.inf) if high is None else vector(f"{key}_max", high, count, each, infinite=True)
    bottom = -top if low is None else vector(f"{key}_min", low, count, each, infinite=True)
    if low is None and (offset := np.isfinite(top) & (centre != 0)).any():
        raise InputError(
            f"{key}_min is missing, and the operating point is at {centre[offset][0]:g}, not zero: "
            f"give both {key}_min and {key}_max (-inf for no limit)."
        )
    for i in np.flatnonzero(bottom > top):
        raise InputError(f"{key}_max[{i}] is {top[i]:g}, under {key}_min[{i}] = {bottom[i]:g}: it must lie above.")
    return bottom, top
