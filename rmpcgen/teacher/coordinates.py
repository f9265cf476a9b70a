"""The problem in coordinates where a typical solution is near the identity. Unscaled, solvers return wrong labels."""

from dataclasses import dataclass, replace

import numpy as np

from rmpcgen.problem import Problem
from rmpcgen.problem.lqr import factor, lqr, unobserved
from rmpcgen.problem.record import stage_weights
from rmpcgen.records import Array


def _costless(problem: Problem) -> Array:
    return unobserved(problem.A, problem.weights()[: problem.n, : problem.n])


@dataclass(frozen=True)
class Coordinates:
    """The state is T z, the input is u / u_scale, costs are divided by `cost`, and limit rows by `limit`."""

    problem: Problem
    T: Array
    u_scale: Array
    cost: float

    @property
    def back(self) -> Array:
        """From the state and input here to (z, u)."""
        n = len(self.T)
        matrix = np.diag(np.concatenate([np.zeros(n), self.u_scale]))
        matrix[:n, :n] = np.linalg.inv(self.T)
        return matrix

    @property
    def AB(self) -> Array:
        return np.asarray(self.T @ self.problem.AB @ self.back)

    @property
    def cost_rows(self) -> tuple[Array, Array]:
        """Q^1/2 on the state, and on (state, input) the root of R and dR."""
        problem, n, back = self.problem, len(self.T), self.back / np.sqrt(self.cost)
        return factor(problem.Q) @ back[:n, :n], factor(stage_weights(0 * problem.Q, problem.R, problem.dR)) @ back

    @property
    def limit_rows(self) -> tuple[Array, Array]:
        """The rows on (state, input) and on the next state. Each limit reads |row| <= 1."""
        n, back = len(self.T), self.back
        return self.problem.moves.rows @ back, self.problem.states.rows @ back[:n, :n]

    @property
    def hidden(self) -> Array:
        """Orthonormal directions along which an ellipsoid can grow at no cost."""
        return np.asarray(np.linalg.qr(self.T @ _costless(self.problem))[0])

    @property
    def limit(self) -> float:
        """The norm of the tightest row. One factor serves all rows, so a far limit is only a small coefficient."""
        return float(max(np.linalg.norm(rows, axis=1).max(initial=1e-100) for rows in self.limit_rows))

    def about(self, Q: Array, F: Array, gamma: Array) -> Coordinates:
        """Coordinates that suit these solutions, which are given in the present ones."""
        mean = Q.mean(0)
        whiten = np.linalg.inv(np.linalg.cholesky(mean + 1e-6 * np.trace(mean) * np.eye(len(mean))))
        moves = np.sqrt(np.einsum("kij,kjl,kil->i", F, Q, F) / len(Q))
        size = np.linalg.norm(whiten, -2)
        return replace(
            self,
            T=whiten @ self.T / size,
            u_scale=self.u_scale * np.maximum(moves, 1e-3 * moves.max() + 1e-6) * size,
            cost=self.cost * float(np.median(gamma)) * size**2,
        )


def riccati_coordinates(problem: Problem) -> Coordinates:
    """The nominal cost-to-go is the identity."""
    A, B = problem.A.mean(0), problem.B.mean(0)
    slight = 1e-6 * np.trace(problem.Q) * np.eye(problem.n)
    P, K = lqr(A, B, stage_weights(problem.Q + slight, problem.R, problem.dR))
    hidden = _costless(problem)  # such as a stored input; these would shrink to nothing here
    P += 0.1 * np.trace(P) / problem.n * hidden @ hidden.T
    T = np.linalg.cholesky(P).T
    u_scale = 1 / np.sqrt(np.diag(problem.R + problem.dR + B.T @ P @ B))
    return Coordinates(problem, T, np.maximum(u_scale * 1e-3, np.linalg.norm(K @ np.linalg.inv(T), axis=1)), 1.0)
