"""The readable solver: the same `Program` in cvxpy, solved by Clarabel."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from rmpcgen.records import Array
from rmpcgen.sdp.program import Candidate, Program


def compile_reference(program: Program, tolerance: float = 1e-10) -> Callable[[Array], Candidate]:
    """A function from rows of constants, like `program.C`, to their solutions. Failures come back as NaN."""
    import cvxpy  # takes a second, and most runs never need it

    cp: Any = cvxpy
    y = cp.Variable(len(program.c))
    varying = np.flatnonzero(np.ptp(program.C, axis=0))
    change = cp.Parameter(len(varying) + 1)
    constraints = []
    for start, end, block in zip(program.offsets, program.offsets[1:], program.blocks, strict=False):
        select = np.arange(start, end)[:, None] == np.append(varying, -1)
        flat = program.C[0, start:end] + select @ change + program.F[start:end] @ y
        constraints.append(flat >= 0 if block.size == 1 else cp.reshape(flat, (block.size,) * 2, order="C") >> 0)
    problem = cp.Problem(cp.Minimize(program.c @ y), constraints)

    def solve(C: Array) -> Candidate:
        found = Candidate(np.full((len(C), len(program.c)), np.nan), np.full(C.shape, np.nan))
        for i, constants in enumerate(C):
            change.value = np.append((constants - program.C[0])[varying], 0)
            try:
                with warnings.catch_warnings(action="ignore"):  # "inaccurate" is for the checker to decide
                    problem.solve(cp.CLARABEL, tol_gap_abs=tolerance, tol_gap_rel=tolerance, tol_feas=tolerance)
            except cp.SolverError:
                continue
            if y.value is not None:
                found.y[i] = y.value
            if constraints[0].dual_value is not None:
                found.X[i] = np.concatenate([np.ravel(each.dual_value) for each in constraints])
        return found

    return solve


def solve_reference(program: Program, tolerance: float = 1e-10) -> Candidate:
    return compile_reference(program, tolerance)(program.C)
