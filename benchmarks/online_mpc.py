"""Nominal offset-free MPC on the middle plant, with a QP solved by DAQP at every sample."""

from typing import NamedTuple

import daqp
import numpy as np
from scipy.linalg import block_diag, solve_discrete_are

from benchmarks.job_plant import Model

LEAST_SENSOR_ERROR = 1e-6  # stands in for an exact sensor, so that the filter's Riccati equation is regular
SOFT_PENALTY = 1e-9  # DAQP's rho_soft: the smaller, the less a soft row gives way
DAQP_SOFT, DAQP_INFINITY = 8, 1e30


class Design(NamedTuple):
    """All that can be computed before a sample. That gives  known = (state, load, setpoint, previous input, 1).

    The plan is the best one with no limits, plus the change d with the least  d' hessian d  for which
    low <= rows d + shift known <= high.  The first move is  free known  plus the first entries of d.
    """

    model: Model
    loads: np.ndarray  # how each estimated load enters the next state
    gain: np.ndarray | None  # of the Kalman filter, for (state, load)
    hessian: np.ndarray
    free: np.ndarray
    rows: np.ndarray
    shift: np.ndarray
    low: np.ndarray
    high: np.ndarray
    is_soft: np.ndarray
    radius: float


def _kalman_gain(plant, A, entry, tuning):
    """The steady gain for the state and, with integral action, for loads that walk at random.

    Noise and loads come in by the columns of `entry`, each sized by how much of it the sensors see in n samples.
    `tuning` is a load's variance in those units, and its square root is the noise's.
    """
    n, sigma, count = plant.n, np.maximum(plant.y_error, LEAST_SENSOR_ERROR), entry.shape[1] * plant.integral
    seen = np.vstack([plant.sensed @ np.linalg.matrix_power(A, k) / sigma[:, None] for k in range(n)])
    state_unit, entry_unit = (1 / np.linalg.norm(each, axis=0) for each in (seen, seen @ entry))
    # In those units the equation is well scaled.
    enters = entry * entry_unit / state_unit[:, None]
    F = np.block([[A * state_unit / state_unit[:, None], enters[:, :count]], [np.zeros((count, n)), np.eye(count)]])
    C = np.pad(plant.sensed * state_unit / sigma[:, None], [(0, 0), (0, count)])
    process = block_diag(np.sqrt(tuning) * enters @ enters.T, tuning * np.eye(count))
    P = solve_discrete_are(F.T, C.T, process, np.eye(len(C)))
    gain = P @ C.T @ np.linalg.inv(C @ P @ C.T + np.eye(len(C)))
    return np.append(state_unit, entry_unit[:count])[:, None] * gain / sigma


def _condensed(plant, A, B, horizon):
    """The cost's matrix, and each sample's move, its change and the next state, from (x, previous u, moves)."""
    n, m = B.shape
    x, previous, *moves = np.split(np.eye(n + m + m * horizon), range(n, n + m + m * horizon, m))
    cost, rates, states = 0, [], []
    for u in moves:
        cost += x.T @ plant.Q @ x + u.T @ plant.R @ u + (u - previous).T @ plant.dR @ (u - previous)
        rates.append(u - previous)
        x, previous = A @ x + B @ u, u
        states.append(x)
    lifted = block_diag(A, np.zeros((m, m))), np.vstack([B, np.eye(m)])
    cross = np.vstack([np.zeros((n, m)), -plant.dR])
    terminal = solve_discrete_are(*lifted, block_diag(plant.Q, plant.dR), plant.R + plant.dR, s=cross)
    end = np.vstack([x, previous])
    cost += end.T @ terminal @ end
    return (cost + cost.T) / 2 / cost[n + m :, n + m :].max(), moves, rates, states


def _rests(plant, model, loads):
    """The rest state and input, as a map from `known`."""
    n, m, nr = plant.n, plant.m, len(plant.C)
    rest = np.concatenate(plant.rest(model, np.zeros(nr)))
    moved = [plant.rest(model._replace(c=model.c + each), np.zeros(nr)) for each in loads.T]
    moved += [plant.rest(model, each) for each in np.eye(nr)]
    slopes = [np.concatenate(each) - rest for each in moved]
    return np.column_stack([np.zeros((n + m, n)), *slopes, np.zeros((n + m, m)), rest])


def _input_limits(plant, radius, strips):
    """Rows on a move, and their bounds. A polygon of 2 * `strips` sides, inside the circle, stands for it."""
    if not np.isfinite(radius):
        return np.eye(plant.m), *plant.u_limits
    angles, inner = np.pi * np.arange(strips) / strips, np.full(strips, radius * np.cos(np.pi / 2 / strips))
    return np.column_stack([np.cos(angles), np.sin(angles)]), -inner, inner


def design(plant, values, horizon, strips, backoff, tuning):
    """`backoff` is the share of the room between the rest and each state limit that the plan leaves free."""
    n, m, [model], radius = plant.n, plant.m, plant.models(values[None]), plant.radius(values)
    entry = np.eye(n) if len(plant.sensed) == n else model.B
    loads = entry[:, : entry.shape[1] * plant.integral]
    gain = _kalman_gain(plant, model.A, entry, tuning) if plant.integral or plant.y_error.any() else None
    cost, moves, rates, states = _condensed(plant, model.A, model.B, horizon)
    hessian, rest = cost[n + m :, n + m :].copy(), _rests(plant, model, loads)
    start = np.eye(rest.shape[1])[[*range(n), *range(-m - 1, -1)]] - rest
    plan = np.vstack([start, -np.linalg.solve(hessian, cost[n + m :, : n + m] @ start)])
    on_u, *u_ends = _input_limits(plant, radius, strips)
    on_x, kept = plant.limit_rows, 1 - backoff
    parts = [(on_u @ each, on_u @ rest[n:], *u_ends, False) for each in moves]
    parts += [(each, 0 * rest[n:], *plant.du_limits, False) for each in rates]
    parts += [(on_x @ each, kept * on_x @ rest[:n], *(kept * np.array(plant.row_limits)), True) for each in states]
    rows, at_rest, low, high = (np.concatenate([part[i] for part in parts]) for i in range(4))
    is_soft = np.concatenate([np.full(len(part[0]), part[4]) for part in parts])
    used = (np.isfinite(low) | np.isfinite(high)) & rows[:, n + m :].any(1)
    limits = (each[used] for each in (rows[:, n + m :], rows @ plan + at_rest, low, high, is_soft))
    return Design(model, loads, gain, hessian, moves[0] @ plan + rest[n:], *limits, radius)


class OnlineMpc:
    """In doubles. It is designed anew for each reading of the measured parameters."""

    horizon, strips = 20, 16

    def __init__(self, plant, backoff, tuning):
        self.plant, self.settings = plant, (self.horizon, self.strips, backoff, tuning)
        self.design = design(plant, plant.middle, *self.settings)

    def start(self, u):
        self.sent, self.estimate = [u] * (self.plant.delay + 1), None

    def prepare(self, y, r, readings):
        """The first estimate is the rest that explains the first sample."""
        plant, values = self.plant, self.plant.middle.copy()
        if len(readings):
            values[plant.measured] = readings
            self.design = design(plant, values, *self.settings)
        if self.estimate is None:
            inverse = np.linalg.pinv(plant.sensed)
            x = plant.rest(self.design.model, plant.C @ inverse @ y)[0]
            self.estimate = np.pad(x + inverse @ (y - plant.sensed @ x), (0, self.design.loads.shape[1]))

    def step(self, y, r, readings):
        self.prepare(y, r, readings)
        plant, (model, loads, gain, *_), n = self.plant, self.design, self.plant.n
        if gain is not None:
            self.estimate += gain @ (y - plant.sensed @ self.estimate[:n])
        if not plant.y_error.any():
            self.estimate[:n] = y
        ahead, load = self.estimate[:n], self.estimate[n:]
        model = model._replace(c=model.c + loads @ load)
        for u in self.sent[1:]:
            ahead = model.next(ahead, u)
        u = self._move(np.concatenate([ahead, load, r, self.sent[-1], [1]]))
        u = np.clip(np.clip(u, *(self.sent[-1] + plant.du_limits)), *plant.u_limits)
        self.sent = [*self.sent[1:], u * min(1, self.design.radius / (np.linalg.norm(u) + 1e-300))]
        self.estimate[:n] = model.next(self.estimate[:n], self.sent[0])
        return self.sent[-1]

    def _move(self, known):
        """If the QP is infeasible the state limits are softened, and failing that all are dropped."""
        qp = self.design
        low, high = (np.clip(end - qp.shift @ known, -DAQP_INFINITY, DAQP_INFINITY) for end in (qp.low, qp.high))
        for kind in (0, DAQP_SOFT):
            program = qp.hessian, np.zeros(len(qp.hessian)), qp.rows, high, low, (kind * qp.is_soft).astype(np.intc)
            change, _, flag, _ = daqp.solve(*program, rho_soft=SOFT_PENALTY)
            if flag > 0:
                return qp.free @ known + change[: self.plant.m]
        return qp.free @ known
