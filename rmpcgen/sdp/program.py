"""A batch of semidefinite programs that share their structure and differ in their constants.

    minimise  c'y   subject to   C_b + F_b(y) >= 0  for every block b

LMIs are written once, with `variable`, `@`, `+` and `lmi`. Both solvers and the checker read this record.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from rmpcgen.records import Array


@dataclass(frozen=True)
class Variable:
    name: str
    rows: int
    cols: int
    symmetric: bool


@dataclass(frozen=True)
class Term:
    """left @ variable @ right."""

    left: Array
    variable: Variable
    right: Array


@dataclass(frozen=True)
class Affine:
    """constant + the sum of the terms. The constant may have a leading batch axis."""

    constant: Array
    terms: tuple[Term, ...] = ()
    __array_ufunc__ = None  # so that numpy hands `array @ self` to this class

    def __add__(self, other: Affine | Array) -> Affine:
        other = _affine(other)
        return Affine(self.constant + other.constant, self.terms + other.terms)

    def __sub__(self, other: Affine | Array) -> Affine:
        return self + -1.0 * _affine(other)

    def __rsub__(self, other: Array) -> Affine:
        return _affine(other) - self

    def __rmul__(self, factor: float) -> Affine:
        return self.__rmatmul__(factor * np.eye(self.constant.shape[-2]))

    def __rmatmul__(self, matrix: Array) -> Affine:
        return Affine(matrix @ self.constant, tuple(replace(t, left=matrix @ t.left) for t in self.terms))

    def __matmul__(self, matrix: Array) -> Affine:
        return Affine(self.constant @ matrix, tuple(replace(t, right=t.right @ matrix) for t in self.terms))

    def entry(self, i: int, j: int) -> Affine:
        rows, cols = self.constant.shape[-2:]
        return np.eye(rows)[[i]] @ self @ np.eye(cols)[:, [j]]


def _affine(value: Affine | Array) -> Affine:
    return value if isinstance(value, Affine) else Affine(np.asarray(value, float))


def variable(name: str, rows: int = 1, cols: int | None = None) -> Affine:
    """A rows x cols matrix, or a symmetric one when cols is left out."""
    symmetric, cols = cols is None, rows if cols is None else cols
    return Affine(np.zeros((rows, cols)), (Term(np.eye(rows), Variable(name, rows, cols, symmetric), np.eye(cols)),))


def diagonal(entries: Sequence[Affine]) -> Affine:
    """The diagonal matrix of some scalars."""
    unit = np.eye(len(entries))
    return sum((unit[:, [i]] @ entry @ unit[[i]] for i, entry in enumerate(entries)), Affine(0 * unit))


@dataclass(frozen=True)
class Block:
    """constant + T + T' >= 0, where T is the sum of the terms."""

    constant: Array
    terms: tuple[Term, ...]

    @property
    def size(self) -> int:
        return int(self.constant.shape[-1])


def lmi(*rows: Sequence[Affine | Array | None]) -> Block:
    """The symmetric matrix with this lower triangle of blocks is positive semidefinite. None is a zero block."""
    sizes = [_affine(row[-1]).constant.shape[-1] for row in rows if row[-1] is not None]
    place = np.split(np.eye(sum(sizes)), np.cumsum(sizes)[:-1], axis=1)
    half = Affine(np.zeros((sum(sizes), sum(sizes))))
    for i, row in enumerate(rows):
        for j, entry in enumerate(row):
            if entry is not None:
                half += (place[i] * (0.5 if i == j else 1.0)) @ _affine(entry) @ place[j].T
    merged: dict[tuple[Variable, bytes], Term] = {}
    for term in half.terms:
        key = (term.variable, term.right.tobytes())
        merged[key] = replace(term, left=term.left + merged[key].left) if key in merged else term
    return Block(half.constant + half.constant.mT, tuple(merged.values()))


@dataclass(frozen=True)
class Program:
    objective: Affine
    blocks: Sequence[Block]

    @cached_property
    def index(self) -> dict[Variable, Array]:
        """For each variable, the place in y of each of its entries."""
        index, start = {}, 0
        for found in dict.fromkeys(term.variable for block in self.blocks for term in block.terms):
            places = np.arange(found.rows * found.cols).reshape(found.rows, found.cols)
            if found.symmetric:
                places = np.unique(np.minimum(places, places.T), return_inverse=True)[1].reshape(places.shape)
            index[found] = start + places
            start += int(places.max()) + 1
        return index

    @cached_property
    def c(self) -> Array:
        c = np.zeros(max(places.max() for places in self.index.values()) + 1)
        for term in self.objective.terms:
            np.add.at(c, self.index[term.variable], term.left.T @ term.right.T)
        return c

    @cached_property
    def offsets(self) -> Array:
        """Where each block starts when all are flattened and laid end to end."""
        return np.cumsum([0] + [block.size**2 for block in self.blocks])

    @cached_property
    def C(self) -> Array:
        """The flattened constants, one row for each program of the batch."""
        flat = [block.constant.reshape(-1, block.size**2) for block in self.blocks]
        count = max(map(len, flat))
        return np.hstack([np.broadcast_to(part, (count, part.shape[1])) for part in flat])

    @cached_property
    def F(self) -> sparse.csr_array:
        """The linear map from y to the flattened blocks."""
        rows, cols, values = [], [], []
        for start, block in zip(self.offsets, self.blocks, strict=False):
            for term in block.terms:
                (i, a), (b, j) = np.nonzero(term.left), np.nonzero(term.right)
                rows += [start + (i[:, None] * block.size + j).ravel(), start + (i[:, None] + j * block.size).ravel()]
                cols += 2 * [self.index[term.variable][a[:, None], b].ravel()]
                values += 2 * [np.outer(term.left[i, a], term.right[b, j]).ravel()]
        entries = np.concatenate(values), (np.concatenate(rows), np.concatenate(cols))
        return sparse.csr_array(entries, shape=(self.offsets[-1], len(self.c)))

    def split(self, flat: Array) -> list[Array]:
        """Flattened rows as one stack of matrices for each block."""
        parts = np.split(flat, self.offsets[1:-1], axis=1)
        return [part.reshape(-1, block.size, block.size) for part, block in zip(parts, self.blocks, strict=True)]

    def value(self, name: str, y: Array) -> Array:
        """The stack of values that rows of y give to a variable."""
        return next(y[:, places] for found, places in self.index.items() if found.name == name)


@dataclass(frozen=True)
class Candidate:
    """What a solver returns, unchecked: for each program a point y and flattened dual matrices X."""

    y: Array
    X: Array
