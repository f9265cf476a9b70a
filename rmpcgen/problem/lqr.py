"""The LQR of one plant: the yardstick for scales and a baseline for costs."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
from scipy.linalg import null_space, solve_discrete_are, solve_discrete_lyapunov

from rmpcgen.problem.record import Problem
from rmpcgen.records import Array

_EFFORTS = 1, 3, 10, 30, 100, 1e3, 1e4, 0.3, 0.1, 0.01  # times the spec's weights on the input
_EVEN = 0.1  # of the weight in a set's size, that all states share alike
_MOST_VERTICES = 16  # on which a gain is judged


def lqr(A: Array, B: Array, weights: Array) -> tuple[Array, Array]:
    """The cost matrix P and the gain K of u = K x, for weights on (x, u).

    Raises LinAlgError when no gain is stabilising.
    """
    n = len(A)
    Q, S, R, size = weights[:n, :n], weights[:n, n:], weights[n:, n:], np.trace(weights[:n, :n])
    try:
        P = size * solve_discrete_are(A, B, Q / size, R / size, s=S / size if S.any() else None)
    except ValueError as error:
        raise np.linalg.LinAlgError(str(error)) from error
    K = -np.linalg.solve(R + B.T @ P @ B, B.T @ P @ A + S.T)
    if np.abs(np.linalg.eigvals(A + B @ K)).max() > 1 - 1e-8:
        raise np.linalg.LinAlgError("the loop is not stable")
    return P, K


def nominal_lqr(problem: Problem) -> tuple[Array, Array]:
    return lqr(problem.A.mean(0), problem.B.mean(0), problem.weights())


def stabilising_gains(A: Array, B: Array, weights: Iterable[Array]) -> list[Array]:
    """The LQR gain for each of these weights that has one."""
    gains = []
    for each in weights:
        with suppress(np.linalg.LinAlgError):
            gains.append(lqr(A, B, each)[1])
    return gains


def middle_gains(problem: Problem) -> list[Array]:
    """The middle plant's LQR for the spec's weights, and then gentler and brisker ones."""
    A, B = np.hsplit(problem.middle, [problem.n])
    return stabilising_gains(A, B, map(problem.weights, _EFFORTS)) or [nominal_lqr(problem)[1]]


def decays(loop: Array) -> bool:
    return bool(np.abs(np.linalg.eigvals(loop)).max() < 1 - 1e-7)


def some_vertices(problem: Problem) -> Array:
    return np.unique(np.linspace(0, len(problem.A) - 1, _MOST_VERTICES).round().astype(int))


def resting_gain(problem: Problem, others: Iterable[Array] = ()) -> Array:
    """Of `middle_gains` and any others, the cheapest where no limit binds, over the constant plants that it holds."""
    spread = np.linalg.pinv(nominal_lqr(problem)[0])

    def judged(K: Array) -> tuple[int, float]:
        closing = np.vstack([np.eye(problem.n), K])
        loops = problem.AB[some_vertices(problem)] @ closing
        stable = [each for each in loops if decays(each)]
        stage = closing.T @ problem.weights() @ closing
        costs = [np.trace(spread @ solve_discrete_lyapunov(each.T, stage, method="bilinear")) for each in stable]
        return -len(stable), float(np.sum(costs))

    return min([*middle_gains(problem), *others], key=judged)


def nominal_rate(problem: Problem) -> float:
    """The factor by which the slowest mode of the mean plant shrinks in one step under LQR."""
    return float(np.abs(np.linalg.eigvals(problem.A.mean(0) + problem.B.mean(0) @ nominal_lqr(problem)[1])).max())


def settling_steps(problem: Problem, least: int = 30) -> int:
    """A length of run in which most of the cost is incurred."""
    return int(np.clip(5 / (1 - nominal_rate(problem)), least, 300))


def state_weights(problem: Problem) -> Array:
    """How much each entry of z counts in a set's size. Mostly they count as the cost and the setpoints weigh them."""
    frame, weights = problem.frame, np.diag(problem.Q) / np.trace(problem.Q)
    if frame.tracking:
        tracked = np.pad((frame.tracking.C * frame.scale[: frame.nx]) ** 2, ((0, 0), (0, problem.n - frame.nx)))
        weights = (weights + (tracked / tracked.sum(1, keepdims=True)).mean(0)) / 2
    return np.asarray((1 - _EVEN) * weights + _EVEN / problem.n)


def weighed_size(problem: Problem, extent: Array) -> float:
    """The root mean square of a set's scaled extents."""
    return float(np.sqrt(state_weights(problem) @ extent[: problem.n] ** 2))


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
