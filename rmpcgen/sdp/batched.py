"""The fast solver: lay a `Program` out for the interior-point kernel, and run it."""

from concurrent.futures import CancelledError
from contextvars import ContextVar
from threading import Event

import numpy as np
from scipy import sparse

from rmpcgen.records import Array
from rmpcgen.sdp import interior
from rmpcgen.sdp.lanes import WIDTH
from rmpcgen.sdp.program import Block, Candidate, Program

_SLICE = 1e9  # multiply-adds between two looks at Ctrl-C: some tenths of a second
STOP: ContextVar[Event | None] = ContextVar("stop", default=None)  # for a thread, which gets no signals


def _factor(program: Program, block: Block) -> tuple[Array, Array, Array]:
    """The block's distinct atoms, its (variable, r, s) pairs and their weights. See `interior.Structure`."""
    vectors = np.vstack([part for term in block.terms for part in (term.left.T, term.right)])
    pivot = vectors[np.arange(len(vectors)), np.abs(vectors).argmax(1)]
    normal = vectors / np.where(pivot == 0, 1, pivot)[:, None] + 0.0
    known: dict[bytes, int] = {}
    atom = np.array([known.setdefault(vector.tobytes(), len(known)) for vector in normal])
    atoms, count = normal[np.unique(atom, return_index=True)[1]], len(known)
    keys, weights, start = [], [], 0
    for term in block.terms:
        places = program.index[term.variable]
        left, right = start + np.arange(len(places))[:, None], start + len(places) + np.arange(places.shape[1])
        low, high = np.minimum(atom[left], atom[right]), np.maximum(atom[left], atom[right])
        keys.append(((places * count + low) * count + high).ravel())
        weights.append((pivot[left] * pivot[right]).ravel())
        start += sum(places.shape)
    key, which = np.unique(np.concatenate(keys), return_inverse=True)
    weight = np.bincount(which, np.concatenate(weights))
    return (
        atoms,
        np.column_stack([key // count**2, key // count % count, key % count])[weight != 0],
        weight[weight != 0],
    )


def _structure(program: Program) -> interior.Structure:
    atoms, pairs, weights = zip(*(_factor(program, block) for block in program.blocks), strict=True)
    sizes = np.array([block.size for block in program.blocks])
    padded = sparse.csr_array(np.vstack([np.pad(part, ((0, 0), (0, sizes.max() - part.shape[1]))) for part in atoms]))
    F = program.F.tocoo()
    return interior.Structure(
        c=program.c,
        sizes=sizes,
        offsets=program.offsets,
        entry_place=F.row.astype(np.uint32),
        entry_variable=F.col.astype(np.uint32),
        entry_value=F.data,
        block_atoms=np.cumsum([0, *map(len, atoms)]),
        atom_start=padded.indptr.astype(np.int64),
        atom_row=padded.indices.astype(np.int64),
        atom_value=padded.data,
        block_pairs=np.cumsum([0, *map(len, pairs)]),
        pair=np.vstack(pairs),
        pair_weight=np.concatenate(weights),
    )


def _workspace(*shape: int) -> Array:
    """Zeroed lanes that start on a cache line."""
    size = int(np.prod(shape)) * WIDTH
    raw = np.zeros(size + 8)
    return raw[-raw.ctypes.data % 64 // 8 :][:size].reshape(*shape, WIDTH)


def solve_batched(program: Program, tolerance: float = 1e-10) -> Candidate:
    """Solve every program of the batch to a relative gap of `tolerance`, or as near as doubles allow."""
    s = _structure(program)
    C = np.ascontiguousarray(program.C)
    p, widest = len(s.c), max(3, s.sizes.max(), np.diff(s.block_atoms).max())
    y, X = np.empty((len(C), p)), np.empty_like(C)
    space = _workspace(12, C.shape[1]), _workspace(6, p), _workspace(p * p), _workspace(4, widest**2)
    places, iterations = np.zeros(WIDTH + 2, np.int64), int(max(1, _SLICE // (p**3 + (s.sizes**3).sum() * 100)))
    # Compiled code sees no signal. So it returns now and then, and Python can heed Ctrl-C.
    while not interior.run(s, C, tolerance, space, places, y, X, iterations):
        if (stop := STOP.get()) and stop.is_set():
            raise CancelledError
    return Candidate(y, X)
