"""Close the loop between a policy and the polytope. Everything here is scaled, about the operating point."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rmpcgen.problem import Problem
from rmpcgen.problem.describe import resolved_limits
from rmpcgen.problem.lqr import nominal_lqr
from rmpcgen.records import Array
from rmpcgen.runner.calls import Answer, Machine, Op, make_calls

RANDOM, HOSTILE, PUSHING = -1, -2, -3  # a run's plant is one of these, or the index of a fixed vertex

Policy = Callable[[Array], tuple[Array, Array]]
"""From measured states, one for each run, to moves and statuses."""


class Compiled:
    """NAME_step as a policy, or NAME_guard on the moves that `propose` makes from physical states."""

    def __init__(self, machine: Machine, starts: Array, propose: Callable[[Array], Array] | None = None) -> None:
        self.machine, self.frame, self.propose = machine, machine.code.problem.frame, propose
        self.log: list[Array] = []
        self.state = machine.fresh_states(len(starts))
        if self.frame.remembers:
            self._call(Op.SET_INPUT, u=self.frame.physical_z(starts)[:, self.frame.nx :])

    def _call(self, op: Op, x: Array | None = None, u: Array | None = None) -> Array:
        self.log.append(make_calls(self.machine.code, op, x, self.state, u))
        done = self.machine.run(self.log[-1])
        self.state = done["state"]
        return done

    def set_reference(self, r: Array) -> None:
        self._call(Op.SET_REFERENCE, r)

    def __call__(self, z: Array) -> tuple[Array, Array]:
        frame, given = self.frame, self.frame.net_input(z)
        x = given[:, : frame.nx]
        done = self._call(Op.GUARD, x, self.propose(given)) if self.propose else self._call(Op.STEP, x)
        return (done["u"] - frame.origin[frame.nx :]) / frame.scale[frame.nx :], done["code"]


def limit_loads(problem: Problem, y: Array, part: slice) -> tuple[Array, Array]:
    """The share of some limits that (z, u) uses, on the side that it leans to, and which of them are soft."""
    limits = resolved_limits(problem)[part]
    value = y @ np.reshape([limit.row for limit in limits], (-1, problem.n + problem.m))[:, : y.shape[-1]].T
    low, high = np.reshape([(each.low - each.centre, each.high - each.centre) for each in limits], (-1, 2)).T
    return np.maximum(value / low, value / high), np.array([limit.soft for limit in limits], bool)


@dataclass(frozen=True)
class Runs:
    """Indexed by step and then by run. `z` has one more step."""

    z: Array
    u: Array
    status: Array

    def cost(self, problem: Problem) -> Array:
        y = np.concatenate([self.z[:-1], self.u], axis=2)
        return np.asarray((y @ problem.weights() * y).sum((0, 2)))

    def broken(self, problem: Problem, soft_too: bool = False) -> Array:
        """Whether each step's move, or the state that it leads to, is past a hard limit by more than doubles round."""
        count = len(problem.moves.names)
        parts = (np.concatenate([self.z[:-1], self.u], 2), slice(count)), (self.z[1:], slice(count, None))
        loads = [limit_loads(problem, y, part) for y, part in parts]
        return np.asarray(np.any([(~(load <= 1 + 1e-9) & (soft_too | ~soft)).any(2) for load, soft in loads], 0))

    def uncertified(self) -> Array:
        return np.asarray(self.status > Answer.SOFTENED)


def mixed_plants(problem: Problem, count: int) -> Array:
    """A third each of fixed, random and hostile plants."""
    i = np.arange(count)
    return np.choose(i % 3, [i // 3 % len(problem.A), RANDOM, np.where(i % 2, HOSTILE, PUSHING)])


def close_loop(
    problem: Problem, policy: Policy, starts: Array, plants: Array, steps: int, measured: bool = True
) -> Runs:
    """The starts are measured states, or else true ones. Every policy meets the same draws.

    A fixed plant has a constant disturbance, and a random one a new vertex and disturbance at each step. A hostile one
    takes the vertex and the disturbance that raise the nominal cost-to-go most, or that push hardest at a limit.
    """
    rng, P, runs = np.random.default_rng(0), nominal_lqr(problem)[0], np.arange(len(starts))
    D, limited, hostile = problem.D[:, :, : len(problem.w_max)], slice(len(problem.moves.names), None), plants < RANDOM

    def harm(z: Array) -> Array:
        size = (z @ P * z).sum(-1)
        load = limit_loads(problem, z, limited)[0].max(-1, initial=0) + 1e-9 * size / np.trace(P)
        return np.asarray(np.where((plants == PUSHING)[:, None], load, size))

    def sensor_error() -> Array:
        drawn = rng.uniform(-1, 1, starts.shape)
        return np.asarray(problem.sensor * np.where(hostile[:, None], np.sign(drawn), drawn))

    error = sensor_error()
    states, moves, statuses = [starts - measured * error], [], []
    steady = np.where(rng.random((len(starts), len(problem.w_max))) < 0.5, problem.w_min, problem.w_max)
    for _ in range(steps):
        u, status = policy(states[-1] + error)
        following = problem.successors(states[-1], u)
        vertex = np.where(plants >= 0, plants, rng.integers(len(D), size=len(plants)))
        vertex = np.where(hostile, harm(following).argmax(1), vertex) if hostile.any() else vertex
        z = following[runs, vertex]
        w = np.where(plants[:, None] >= 0, steady, rng.uniform(problem.w_min, problem.w_max, steady.shape))
        for j, ends in enumerate(zip(problem.w_min, problem.w_max, strict=True)):
            pushed = z[:, None] + np.array(ends)[:, None] * D[vertex, None, :, j]
            z = np.where(hostile[:, None], pushed[runs, harm(pushed).argmax(1)], z + w[:, [j]] * D[vertex, :, j])
        states.append(z.clip(-1e12, 1e12))
        moves.append(u)
        statuses.append(status)
        error = sensor_error()
    return Runs(np.array(states), np.array(moves), np.array(statuses))
