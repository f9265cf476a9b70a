"""The LQR of one plant: the yardstick for scales and a baseline for costs."""

import numpy as np
from scipy.linalg import null_space, solve_discrete_are

from rmpcgen.problem.record import Problem
from rmpcgen.records import Array


def lqr(A: Array, B: Array, Q: Array, R: Array) -> tuple[Array, Array]:
    """The cost matrix P and the gain K of u = K x. Raises LinAlgError when no gain is stabilising."""
    size = np.trace(Q)
    try:
        P = size * solve_discrete_are(A, B, Q / size, R / size)
    except ValueError as error:
        raise np.linalg.LinAlgError(str(error)) from error
    K = -np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A)
    if np.abs(np.linalg.eigvals(A + B @ K)).max() > 1 - 1e-8:
        raise np.linalg.LinAlgError("the loop is not stable")
    return P, K


def nominal_lqr(problem: Problem) -> tuple[Array, Array]:
    return lqr(problem.A.mean(0), problem.B.mean(0), problem.Q, problem.R)


def nominal_rate(problem: Problem) -> float:
    """The factor by which the slowest mode of the mean plant shrinks in one step under LQR."""
    return float(np.abs(np.linalg.eigvals(problem.A.mean(0) + problem.B.mean(0) @ nominal_lqr(problem)[1])).max())


def settling_steps(problem: Problem) -> int:
    """A length of run in which most of the cost is incurred."""
    return int(np.clip(5 / (1 - nominal_rate(problem)), 30, 300))


def unobserved(A: Array, Q: Array) -> Array:
    """An orthonormal basis of the states that never cost anything, whichever of the matrices A act on them."""
    seen = factor(Q)
    basis = null_space(seen / np.linalg.norm(seen, axis=1, keepdims=True))
    while basis.size:
        leaving = np.vstack(A @ basis - basis @ basis.T @ A @ basis)
        _, sizes, directions = np.linalg.svd(leaving, full_matrices=False)
        if sizes[0] < 1e-12:
            break
        basis = basis @ directions[sizes < 1e-12].T
    return np.asarray(basis)


def factor(matrix: Array) -> Array:
    """H with H'H = matrix, and no more rows than its rank."""
    scale = np.sqrt(np.diag(matrix) + (np.diag(matrix) == 0))
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    return np.asarray((vectors * np.sqrt(np.abs(values))).T[values > 1e-14] * scale)
