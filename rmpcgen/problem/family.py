"""The set of plants that a spec describes, in physical units, and its exact sampling."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

import numpy as np
import sympy
from scipy.linalg import expm

from rmpcgen.errors import InputError
from rmpcgen.records import Array
from rmpcgen.spec import Spec
from rmpcgen.spec.arrays import nested, size
from rmpcgen.spec.expressions import evaluate_all, read_parameters
from rmpcgen.spec.schema import MAX_DISTURBANCES, MAX_INPUTS, MAX_STATES, MAX_VERTICES

_MOST_COLUMNS = {"plant.A": MAX_STATES, "plant.B": MAX_INPUTS, "disturbance.Ec": MAX_DISTURBANCES, "plant.c": 1}


@lru_cache(maxsize=1024)
def _function(parameters: tuple[sympy.Symbol, ...], entry: sympy.Expr) -> Any:
    return sympy.lambdify(parameters, entry, "numpy", dummify=True)


@dataclass(frozen=True)
class Family:
    """Each corner is a matrix [A, B, Ec, c] of numbers and expressions in the ranged parameters. Ec or c may be absent.

    A plant is any blend of the corners, at any parameter values, and may change at every sample.
    """

    corners: Array
    m: int
    ranges: dict[sympy.Symbol, tuple[float, float]]
    dt: float | None  # None when the matrices are already discrete

    @property
    def n(self) -> int:
        return int(self.corners.shape[1])

    @property
    def box(self) -> Array:
        return np.array(list(self.ranges.values())).reshape(-1, 2)

    def unsampled(self, values: Array) -> Array:
        """The matrices as written: one for each row of parameter values and each corner."""
        result = np.empty((len(values), *self.corners.shape))
        for index, entry in np.ndenumerate(self.corners):
            if isinstance(entry, sympy.Expr):
                with np.errstate(all="ignore"):
                    found = _function(tuple(self.ranges), entry)(*values.T)
                if not np.isfinite(found).all():
                    raise InputError(f"The plant entry {entry} is not finite over plant.parameters: narrow the ranges.")
                entry = found
            result[(slice(None), *index)] = entry
        return result

    def sample(self, matrices: Array) -> Array:
        """Exact sampling with the inputs held."""
        if self.dt is None:
            return matrices
        square = np.zeros((*matrices.shape[:-2], matrices.shape[-1], matrices.shape[-1]))
        square[..., : self.n, :] = matrices * self.dt
        with np.errstate(all="ignore"):
            sampled = np.asarray(expm(square)[..., : self.n, :])
        if not np.abs(sampled).max() < 1e30:
            raise InputError(f"plant.dt is {self.dt:g}, over which plant.A grows without bound: shorten it.")
        return sampled

    def rates(self, matrices: Array) -> Array:
        """The map from (x, u) that is zero at rest: [A, B], less the identity in discrete time."""
        return np.asarray(matrices[..., : self.n + self.m] - (0 if self.dt else np.eye(self.n, self.n + self.m)))

    def nominal(self) -> Array:
        """The unsampled matrix in the middle of the set."""
        return np.asarray(self.unsampled(self.box.mean(1)[None])[0].mean(0))

    def fixed(self, values: Mapping[str, float]) -> Family:
        """With the ranged parameters of these names at these values."""
        known = {symbol: values[symbol.name] for symbol in self.ranges if symbol.name in values}
        if not known:
            return self
        corners = self.corners.copy()
        for index, entry in np.ndenumerate(corners):
            if isinstance(entry, sympy.Expr):
                found = entry.subs(known)
                if found.has(sympy.zoo, sympy.nan, sympy.I, sympy.oo, -sympy.oo):
                    at = ", ".join(f"{symbol} = {value:g}" for symbol, value in known.items())
                    raise InputError(f"The plant has an entry that is no finite real number at {at}: choose another.")
                corners[index] = found if found.free_symbols else float(found)
        return replace(
            self, corners=corners, ranges={key: ends for key, ends in self.ranges.items() if key not in known}
        )

    def scaled(self, rows: Array, columns: Array) -> Family:
        return replace(self, corners=self.corners * (columns / rows[:, None]))


def _columns(key: str, entries: Array, n: int) -> Array:
    """A stack of matrices with n rows. A flat list is one column, or the only row."""
    if entries.ndim < 2 and n in (1, entries.size):
        entries = entries.reshape(n, -1)
    if entries.ndim not in (2, 3) or entries.shape[-2] != n:
        raise InputError(f"{key} is {size(entries.shape)}: it needs one row for each state, {n} in all.")
    return entries.reshape(-1, *entries.shape[-2:])


def _constant_term(entries: Array, n: int) -> Array:
    """A list with an entry for each state, or one such list for each vertex. One entry serves every state."""
    if entries.ndim == 0:
        entries = np.full(n, entries, object)
    if entries.shape == (n, 1) or (entries.ndim == 3 and entries.shape[1:] == (n, 1)):
        entries = entries[..., 0]
    if entries.ndim > 2 or entries.shape[-1] != n:
        raise InputError(f"plant.c is {size(entries.shape)}: it needs one entry for each state, {n} in all.")
    return entries[..., None]


def _at_most(key: str, found: int, limit: int, what: str) -> None:
    if found > limit:
        raise InputError(f"{key} has {found} {what}: the limit is {limit}. Use a smaller model.")


def read_family(spec: Spec) -> Family:
    plant = spec.plant
    if plant.time == "continuous" and plant.dt is None:
        raise InputError("plant.dt is missing: a continuous plant needs its sample time.")
    given: dict[str, Any] = {"plant.A": plant.A, "plant.B": plant.B}
    for key in (key for key, value in given.items() if value is None):
        raise InputError(f"{key} is missing: give the matrix, or name a model file in plant.file.")
    if spec.disturbance and spec.disturbance.Ec is not None:
        given["disturbance.Ec"] = spec.disturbance.Ec
    if plant.c is not None:
        given["plant.c"] = plant.c
    entries = {key: nested(key, value) for key, value in given.items()}
    shape = entries["plant.A"].shape
    if entries["plant.A"].size > 1 and (len(shape) not in (2, 3) or shape[-1] != shape[-2]):
        raise InputError(f"plant.A is {size(shape)}: it must be a square matrix, or a list of them.")
    n = shape[-1] if shape else 1
    _at_most("plant.A", n, MAX_STATES, "states")
    if plant.c is not None:
        entries["plant.c"] = _constant_term(entries["plant.c"], n)
    count = max(len(_columns(key, value, n)) for key, value in entries.items())
    _at_most("plant", count, MAX_VERTICES, "vertices")
    parameters = read_parameters(plant.parameters)
    stacks = []
    for key, value in entries.items():
        stack = _columns(key, evaluate_all(key, value, parameters), n)
        _at_most(key, stack.shape[2], _MOST_COLUMNS[key], "columns")
        if len(stack) not in (1, count):
            raise InputError(f"{key} has {len(stack)} vertices, but another matrix has {count}: give {count}, or one.")
        stacks.append(np.broadcast_to(stack, (count, *stack.shape[1:])))
    corners = np.concatenate(stacks, axis=2)
    used = {symbol for entry in corners.flat if isinstance(entry, sympy.Expr) for symbol in entry.free_symbols}
    ranges = {symbol: ends for symbol, ends in parameters.ranges.items() if symbol in used}
    return Family(corners, stacks[1].shape[2], ranges, plant.dt if plant.time == "continuous" else None)
