"""The states that a table should hold: the region, and the way that a good controller takes between setpoints."""

import daqp
import numpy as np

from rmpcgen.certificate.shapes import Shape
from rmpcgen.problem import Problem
from rmpcgen.problem.dynamics import Dynamics
from rmpcgen.problem.lqr import lqr, settling_steps
from rmpcgen.problem.setpoints import setpoint_scale
from rmpcgen.records import Array

_STARTS = 6000
_WAYPOINTS, _WAYPOINT_WEIGHT = 1500, 3  # each counts as so many starts
_HORIZON, _RUNS, _LONGEST = 30, 8, 300  # in held moves
_ARRIVED = 0.02  # of the way
_LEAST_PACE = 0.6  # waypoints are drawn in toward rest by up to this factor, so a set gains by coming near them
_LEAST_WITHIN = 0.1  # of the starts: if no more meet the hard limits, they are too few to judge by, and all are kept
_OFF_CENTRE = 0.5  # the share of starts about a random setpoint. The others are about the operating point


class _OnlineMpc:
    """Nominal MPC on the middle plant. Each move is held for so long that the horizon spans the settling time."""

    def __init__(self, problem: Problem, plant: Dynamics) -> None:
        n, m, held = problem.n, problem.m, -(-settling_steps(problem) // _HORIZON)
        self.leg = np.linalg.matrix_power(np.vstack([problem.middle, np.eye(n + m)[n:]]), held)[:n]
        # Each of these maps (the first z, all the moves) to one (z, u) on the horizon.
        z, steps = np.eye(n, n + m * _HORIZON), []
        for move in np.split(np.eye(n + m * _HORIZON)[n:], _HORIZON):
            steps.append(np.vstack([z, move]))
            z = self.leg @ steps[-1]
        cost = (
            sum(y.T @ problem.weights() @ y for y in steps)
            + z.T @ lqr(self.leg[:, :n], self.leg[:, n:], problem.weights())[0] @ z
        )
        self.cost, self.n, self.m, self.rest = cost / np.abs(cost[n:, n:]).max(), n, m, plant.rest
        (u_low, u_high), (du_low, du_high) = problem.frame.scaled_limits()
        limits = plant.limits
        rows = [np.eye(n + m)[n:], np.delete(limits.rows, slice(n, plant.d), axis=1)]
        low, high = [u_low, limits.low], [u_high, limits.high]
        if problem.frame.remembers:
            rows.append(rows[0] - np.roll(rows[0], -m, axis=1))
            low, high = [*low, held * du_low], [*high, held * du_high]
        self.rows = np.vstack(rows)
        self.low, self.high = np.concatenate(low).clip(-1e9), np.concatenate(high).clip(None, 1e9)
        self.on_horizon = np.vstack([self.rows @ y for y in steps])

    def run(self, start: Array, goal: Array) -> Array:
        """The states from one setpoint's rest, about another's, until they are near it or no move keeps the limits."""
        n, at_goal = self.n, self.rows @ self.rest @ goal
        low, high = (np.tile(end - at_goal, _HORIZON) for end in (self.low, self.high))
        # With a delay, no move changes the first rows of a state limit. DAQP needs its arrays contiguous.
        moved = np.abs(self.on_horizon[:, n:]).max(1) > 1e-9
        hessian, rows = (np.ascontiguousarray(each) for each in (self.cost[n:, n:], self.on_horizon[moved, n:]))
        states = [self.rest[:n] @ (start - goal)]
        while len(states) < _LONGEST and np.abs(states[-1]).max() > _ARRIVED * np.abs(states[0]).max():
            free, slope = self.on_horizon[:, :n] @ states[-1], self.cost[n:, :n] @ states[-1]
            moves, _, flag, _ = daqp.solve(hessian, slope, rows, (high - free)[moved], (low - free)[moved])
            if flag < 0:
                break
            states.append(self.leg @ np.concatenate([states[-1], moves[: self.m]]))
        return np.array(states)


def _waypoints(problem: Problem, plant: Dynamics, rng: np.random.Generator) -> tuple[Array, Array]:
    """Points (z, v) about the setpoint that they pass, and the change of each as v goes from there to the goal."""
    frame, (low, high), n = problem.frame, plant.setpoints, problem.n
    assert frame.tracking
    passing = np.pad(frame.tracking.C * frame.scale[: frame.nx], ((0, 0), (0, n - frame.nx)))
    passing, mpc, found = passing / setpoint_scale(frame.tracking)[:, None], _OnlineMpc(problem, plant), []
    for turn in range(_RUNS):
        shares = rng.beta(0.5, 0.5, len(low)) if turn > 1 else np.full(len(low), turn)
        start, goal = low + (high - low) * shares, high - (high - low) * (shares if turn < 2 else rng.random(len(low)))
        z = mpc.run(start, goal)
        z = z[rng.integers(len(z), size=_WAYPOINTS // _RUNS)]
        v = (goal + z @ passing.T).clip(low, high)
        z = (z + (goal - v) @ plant.rest[:n].T) * rng.uniform(_LEAST_PACE, 1, (len(z), 1))
        found.append(np.hstack([z, v, (v - goal) @ plant.rest[:n].T, goal - v]))
    points, ways = np.hsplit(np.vstack(found), 2)
    return points, ways


class Targets:
    """Starts are uniform draws from the region, about any setpoint, that meet the hard limits.

    A waypoint needs only some applied setpoint between itself and its goal about which a set holds it.
    """

    def __init__(self, problem: Problem, plant: Dynamics, seed: int, travels: bool) -> None:
        rng, (low, high) = np.random.default_rng([seed, 5]), plant.setpoints
        z = rng.uniform(problem.region_min, problem.region_max, (_STARTS, problem.n))
        z = z[problem.within_limits(z)] if problem.within_limits(z).mean() > _LEAST_WITHIN else z
        v = rng.uniform(low, high, (len(z), len(low))) * (rng.random((len(z), 1)) < _OFF_CENTRE)
        self.starts = np.hstack([z, v])
        self.waypoints = self.ways = self.starts[:0]
        if travels and len(low):
            self.waypoints, self.ways = _waypoints(problem, plant, rng)

    def __len__(self) -> int:
        return len(self.starts) + _WAYPOINT_WEIGHT * len(self.waypoints)

    def held(self, shape: Shape) -> Array:
        on_the_way = shape.meets(self.waypoints, self.ways).repeat(_WAYPOINT_WEIGHT)
        return np.concatenate([shape.levels(self.starts) <= 1, on_the_way])

    def segments(self) -> tuple[Array, Array, Array]:
        """All the points and their ways, and for each entry of `held` its row among them."""
        rows = np.arange(len(self.starts) + len(self.waypoints))
        counts = np.where(rows < len(self.starts), 1, _WAYPOINT_WEIGHT)
        return np.vstack([self.starts, self.waypoints]), np.vstack([0 * self.starts, self.ways]), rows.repeat(counts)
