"""Judge a solver's answer from the program's own data. Nothing that a solver says about itself is believed."""

from dataclasses import dataclass

import numpy as np

from rmpcgen.records import Array
from rmpcgen.sdp.program import Candidate, Program

EIGENVALUE = 1e-7  # how negative an eigenvalue may be, once the diagonal is scaled to one
RAY = 1e-8  # infeasible: every feasible y would have an entry beyond 1 / RAY


@dataclass(frozen=True)
class Outcome:
    gap: Array  # relative distance from the dual bound; infinite where y or X fails its eigenvalue test
    infeasible: Array


def _semidefinite(stack: Array, diagonal: Array) -> Array:
    """Whether each matrix, scaled by the given diagonal, has no eigenvalue under -EIGENVALUE."""
    scale = 1 / np.sqrt(np.maximum(diagonal, 1e-300))
    shifted = stack * scale[:, :, None] * scale[:, None, :] + EIGENVALUE * np.eye(stack.shape[-1])
    try:
        np.linalg.cholesky(shifted)  # ten times quicker than eigenvalues, but one answer for the whole stack
    except np.linalg.LinAlgError:
        return np.asarray(np.linalg.eigvalsh(np.clip(shifted, -1e100, 1e100))[:, 0] > 0)
    return np.ones(len(stack), bool)


def _all_semidefinite(program: Program, flat: Array, sizes: Array, rows: Array) -> Array:
    """Test every block of the chosen rows. `sizes` holds the magnitudes that each entry is relative to."""
    passed = rows.copy()
    for stack, size in zip(program.split(flat[rows]), program.split(sizes[rows]), strict=True):
        passed[rows] &= _semidefinite(stack, np.diagonal(size, axis1=1, axis2=2))
    return passed


@np.errstate(all="ignore")
def check(program: Program, found: Candidate) -> Outcome:
    """For X >= 0 and any feasible y, 0 <= <C, X> + F*(X)'y. That bounds c'y from below, or rules every y out."""
    y, X = found.y, found.X
    dual = _all_semidefinite(program, X, np.abs(X), np.all(np.isfinite(X), axis=1))
    adjoint, bound, objective = X @ program.F, -np.einsum("ij,ij->i", program.C, X), (y * program.c).sum(1)
    infeasible = dual & (np.abs(adjoint).sum(1) < RAY * bound)
    S, sizes = program.C + y @ program.F.T, np.abs(program.C) + np.abs(y) @ abs(program.F).T
    rows = dual & ~infeasible & np.isfinite(y).all(1)
    primal = _all_semidefinite(program, S, sizes, rows)
    gap = (np.abs(objective - bound) + np.abs((adjoint - program.c) * y).sum(1)) / np.abs(objective)
    return Outcome(np.where(primal & np.isfinite(gap), gap, np.inf), infeasible)
