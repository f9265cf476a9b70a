"""What a model's own C means for a spec: nothing, the sensor, or the output of a transfer function."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from rmpcgen.errors import InputError
from rmpcgen.records import Array
from rmpcgen.spec import arrays
from rmpcgen.spec.schema import MAX_STATES, MAX_VERTICES, Spec

_PER_STATE = (
    *("cost.Q", "plant.states", "operating_point.x", "sensor.x_error", "tracking.C"),
    *("limits.x_min", "limits.x_max", "region.x_min", "region.x_max"),
)
_IN_STATES = "sensor.C", "limits.Psi", "plant.c", "disturbance.E", "disturbance.Ec"
_BLENDS = 8  # that are tried: a polynomial that is not linear shows it at almost any one
_AGREE = 1e-8  # of a coefficient's size


def _each(value: Any) -> list[Any]:
    """One matrix for each vertex."""
    return list(value) if isinstance(value, list) or np.ndim(value) == 3 else [value]


def _difference(model: Mapping[str, Any]) -> str | None:
    for name in "CD":
        matrices = _each(model.get(name, []))
        for g, matrix in enumerate(matrices):
            if not np.array_equal(matrix, matrices[0]):
                first, other = (reprlib.repr(np.asarray(each).tolist()) for each in (matrices[0], matrix))
                return f"{name} is {first} in system 0, but {other} in system {g}"
    return None


def _require_no_feedthrough(origin: str, D: Any) -> None:
    for g, matrix in enumerate(_each(D)):
        if np.asarray(matrix).dtype.kind not in "iuf" or np.any(matrix):
            raise InputError(
                f"{origin}: D is {reprlib.repr(np.asarray(matrix).tolist())} in system {g}, and it must be zero. The "
                "output is read before the input is chosen, so it cannot jump with it. Add the lag of the actuator or "
                "the sensor to the model."
            )


def _systems(origin: str, model: Mapping[str, Any]) -> list[tuple[Array, Array, Array]]:
    """(A, B, C) for each vertex. A flat B is a column, and a flat C a row."""
    _require_no_feedthrough(origin, model.get("D", 0))
    stacks = {
        name: [arrays.numbers(f"{origin}: {name}", np.asarray(each).tolist()) for each in _each(model[name])]
        for name in "ABC"
    }
    count = max(map(len, stacks.values()))
    if count > MAX_VERTICES or any(len(stack) not in (1, count) for stack in stacks.values()):
        found = ", ".join(str(len(stack)) for stack in stacks.values())
        raise InputError(
            f"{origin}: A, B and C have {found} vertices. Give one, or as many of each, to {MAX_VERTICES}."
        )
    systems = []
    for g in range(count):
        A, B, C = (stack[g % len(stack)] for stack in stacks.values())
        A, B, C = np.atleast_2d(A), B.reshape(-1, 1) if B.ndim < 2 else B, np.atleast_2d(C)
        if not A.shape == (len(B), len(B)) == C.shape[1:] * 2 or B.ndim > 2 or len(A) > MAX_STATES:
            sizes = ", ".join(arrays.size(each.shape) for each in (A, B, C))
            raise InputError(
                f"{origin}: A, B and C are {sizes} in system {g}. For n states, up to {MAX_STATES}, A is n by n, "
                "B has n rows and C has n columns."
            )
        systems.append((A, B, C))
    return systems


def _coefficients(A: Array, B: Array, C: Array) -> Array:
    """num and den, as rows of one length. num is den times the series of C A^k B, so a zero there stays exact."""
    den, series = np.poly(A).real, [(C @ np.linalg.matrix_power(A, k) @ B).item() for k in range(len(A))]
    return np.array([np.convolve(den, [0, *series])[: len(den)], den])


def transfer_function(origin: str, model: Mapping[str, Any]) -> list[Array]:
    """num and den of one state-space system."""
    [(A, B, C)] = _systems(origin, model)
    if (len(C), B.shape[1]) != (1, 1):
        raise InputError(f"{origin} mixes transfer functions with a system of several inputs or outputs: use one kind.")
    return list(_coefficients(A, B, C))


def _require_same_blends(origin: str, systems: list[tuple[Array, Array, Array]], found: Array) -> None:
    """Between the vertices, the spec means blends of A and B. A transfer function has blends of its coefficients."""
    A, B, C = (np.array(stack) for stack in zip(*systems, strict=True))
    # A coefficient that should be zero is only as exact as the poles' magnitudes allow.
    poles = np.sort(np.abs(np.linalg.eigvals(A))).max(0)
    den = np.poly(-(poles + 1e-6 * poles.max()))
    gain = np.abs(found[:, 0] / (den + (den == 0))).max()
    size = np.abs(found).max(0) + np.outer([1e-6 * gain, 1], den)
    for shares in np.random.default_rng(0).dirichlet(np.ones(len(A)), _BLENDS):
        blend = _coefficients(np.tensordot(shares, A, 1), np.tensordot(shares, B, 1), C[0])
        if (np.abs(blend - np.tensordot(shares, found, 1)) > _AGREE * size).any():
            raise InputError(
                f"{origin}: the spec is written for the output alone, but the plants between these systems are not "
                f"those between their transfer functions. Give cost.Q and the limits for all {A.shape[1]} states, with "
                "sensor.y_error. Or give the transfer functions, if it is their coefficients that vary."
            )


def _entries(spec: Spec, key: str) -> int:
    """Zero for a lone number, which serves any number of states."""
    given = spec.value(key)
    if given is None:
        return 0
    return arrays.nested(key, given).size if isinstance(given, list) else int(key == "tracking.C")


def model_keys(origin: str, model: Mapping[str, Any], spec: Spec) -> dict[str, dict[str, Any]]:
    """The keys that stand for a model, by section. `origin` names it in messages.

    C is read only where the spec cannot be one for a plant whose states are all measured.
    """
    if "num" in model:
        return {"plant": dict(model)}
    matrices = {"plant": {name: model[name] for name in "AB"}}
    difference, entries = _difference(model), {key: _entries(spec, key) for key in _PER_STATE}
    if "C" not in model and not difference:
        return matrices
    in_states = [key for key in _PER_STATE if entries[key] > 1]
    in_states += [key for key in _IN_STATES if spec.value(key) is not None]
    senses = spec.sensor.C is None and (spec.sensor.y_error is not None or spec.sensor.outputs is not None)
    of_output = (
        (1 in entries.values() and any(np.size(A) > 1 for A in _each(model["A"])))
        or (spec.tracking is not None and spec.tracking.C is None)
        or (spec.disturbance is not None and spec.disturbance.E is None and spec.disturbance.Ec is None)
    )
    if not (difference or senses or of_output):
        return matrices
    _require_no_feedthrough(origin, model.get("D", 0))
    systems = _systems(origin, model) if "C" in model else []
    if systems and not in_states and all((len(C), B.shape[1]) == (1, 1) for _, B, C in systems):
        found = [_coefficients(*system) for system in systems]
        if not difference and found[1:]:
            _require_same_blends(origin, systems, np.array(found))
        return {"plant": {"num": [each[0] for each in found], "den": [each[1] for each in found]}}
    if difference:
        cause = f"{in_states[0]} is written for their states" if in_states else "they have several inputs or outputs"
        raise InputError(
            f"{origin}: {difference}. So their states do not mean the same: control.ss(tf) and MATLAB's ss(tf) put a "
            f"gain in C. They cannot be taken as transfer functions, since {cause}. Write every system in the same "
            "states, so that all that varies is in A and B."
        )
    return matrices | ({"sensor": {"C": systems[0][2]}} if senses else {})
