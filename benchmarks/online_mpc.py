"""Nominal offset-free MPC on the middle plant, with a QP solved by DAQP at every sample."""

import daqp
import numpy as np
from scipy.linalg import block_diag, solve_discrete_are

HORIZON = 20
LEAST_SENSOR_ERROR = 1e-6  # stands in for an exact sensor, so that the filter's Riccati equation is regular
SOFT_PENALTY = 1e-9  # DAQP's rho_soft: the smaller, the less a soft row gives way
DAQP_SOFT, DAQP_INFINITY = 8, 1e30


def _kalman_gain(A, x_error, tuning):
    """The steady gain for (state, load), where the load adds to each state and walks at random.

    Noise on a state is sized by how much of it the sensors see in n samples. `tuning` is the load's variance in those
    units, and its square root is the state's.
    """
    n, sigma = len(A), np.maximum(x_error, LEAST_SENSOR_ERROR)
    visibility = (np.vstack([np.linalg.matrix_power(A, k) / sigma[:, None] for k in range(n)]) ** 2).sum(0)
    process = np.diag(np.outer([np.sqrt(tuning), tuning], 1 / (visibility * sigma**2)).ravel())
    # In units of each sensor's error, where the equation is well scaled.
    F = np.block([[A * sigma / sigma[:, None], np.eye(n)], [np.zeros((n, n)), np.eye(n)]])
    P = solve_discrete_are(F.T, np.eye(2 * n, n), process, np.eye(n))
    return np.tile(sigma, 2)[:, None] * (P[:, :n] @ np.linalg.inv(P[:n, :n] + np.eye(n))) / sigma


def _condensed(plant, A, B):
    """The cost's matrix, and the limited rows over the horizon, in (x, previous u, moves), all less their rest."""
    n, m = B.shape
    x, previous, *moves = np.split(np.eye(n + m + m * HORIZON), range(n, n + m + m * HORIZON, m))
    cost, inputs, rates, states = 0, [], [], []
    for u in moves:
        cost += x.T @ plant.Q @ x + u.T @ plant.R @ u + (u - previous).T @ plant.dR @ (u - previous)
        inputs.append(u)
        rates.append(u - previous)
        x, previous = A @ x + B @ u, u
        states.append(plant.limit_rows @ x)
    lifted = block_diag(A, np.zeros((m, m))), np.vstack([B, np.eye(m)])
    cross = np.vstack([np.zeros((n, m)), -plant.dR])
    terminal = solve_discrete_are(*lifted, block_diag(plant.Q, plant.dR), plant.R + plant.dR, s=cross)
    end = np.vstack([x, previous])
    cost += end.T @ terminal @ end
    return (cost + cost.T) / 2, np.vstack([*inputs, *rates, *states])


class OnlineMpc:
    """`backoff` is the share of the room between the rest and each state limit that the plan leaves free."""

    def __init__(self, plant, backoff, tuning):
        self.plant, self.backoff = plant, backoff
        [self.model] = plant.models(plant.family.box.mean(1)[None])
        self.gain = _kalman_gain(self.model.A, plant.x_error, tuning) if plant.integral else None
        cost, rows = _condensed(plant, self.model.A, self.model.B)
        known = plant.n + plant.m
        cost /= cost[known:, known:].max()
        self.hessian, self.gradient = cost[known:, known:].copy(), cost[known:, :known]
        finite = np.isfinite(self._bounds(plant.x0, plant.u0)).any(0)
        self.kept = finite & rows[:, known:].any(1)
        self.free, self.forced = rows[self.kept, :known], np.ascontiguousarray(rows[self.kept, known:])
        self.on_state = np.flatnonzero(self.kept) >= 2 * plant.m * HORIZON

    def start(self, u):
        self.previous, self.predicted, self.load = u, None, np.zeros(self.plant.n)

    def step(self, y, r):
        plant, x = self.plant, self._filter(y)
        model = self.model._replace(c=self.model.c + self.load)
        ahead = model.next(x, self.previous) if plant.delay else x
        x_rest, u_rest = plant.rest(model, r)
        u = u_rest + self._plan(np.concatenate([ahead - x_rest, self.previous - u_rest]), self._bounds(x_rest, u_rest))
        u = np.clip(np.clip(u, *(self.previous + plant.du_limits)), *plant.u_limits)
        self.previous, self.predicted = u, ahead if plant.delay else model.next(x, u)
        return u

    def _filter(self, y):
        """Updates the load's estimate, and returns the state's."""
        if self.gain is None or self.predicted is None:
            return y
        state_change, load_change = np.split(self.gain @ (y - self.predicted), 2)
        self.load = self.load + load_change
        return self.predicted + state_change if self.plant.x_error.any() else y

    def _bounds(self, x_rest, u_rest):
        plant = self.plant
        room = (1 - self.backoff) * (plant.row_limits - plant.limit_rows @ x_rest)
        return np.hstack([np.tile(each, HORIZON) for each in (plant.u_limits - u_rest, plant.du_limits, room)])

    def _plan(self, known, bounds):
        """The first move. If the QP is infeasible the state limits are softened, and failing that all are dropped."""
        shifted = np.clip(bounds[:, self.kept] - self.free @ known, -DAQP_INFINITY, DAQP_INFINITY)
        low, high = np.ascontiguousarray(shifted)  # DAQP ignores strides
        gradient = self.gradient @ known
        for kind in (0, DAQP_SOFT):
            sense = (kind * self.on_state).astype(np.intc)
            moves, _, flag, _ = daqp.solve(self.hessian, gradient, self.forced, high, low, sense, rho_soft=SOFT_PENALTY)
            if flag > 0:
                return moves[: self.plant.m]
        return np.linalg.solve(self.hessian, -gradient)[: self.plant.m]
