"""Close the loop between a policy and the polytope. Everything here is scaled, about the operating point."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rmpcgen.emit.state import Phase
from rmpcgen.problem import Frame, Problem
from rmpcgen.problem.describe import resolved_limits
from rmpcgen.problem.lqr import nominal_lqr
from rmpcgen.problem.observer import MOST_ERROR
from rmpcgen.problem.setpoints import setpoint_scale
from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine, Op, make_calls
from rmpcgen.runner.status import Answer
from rmpcgen.store.record import Code

RANDOM, HOSTILE, PUSHING = -1, -2, -3  # a run's plant is one of these, or the index of a fixed vertex

Policy = Callable[[Array], tuple[Array, Array]]
"""From measured states, one for each run, to moves and statuses."""


def sampled(problem: Problem, z: Array) -> Array:
    """What NAME_step takes for these states, with no error."""
    frame, outputs = problem.frame, problem.plant.outputs
    return outputs.of(z[:, : frame.nx]) if outputs else frame.physical_z(z)[:, : frame.nx]


def moved_rests(frame: Frame, parameters: Array, setpoint: Array | None) -> Array:
    """What each row of measured parameters adds to the middle plant's (z, u) at this setpoint."""
    if not frame.measured:
        return np.zeros((len(parameters), frame.nz + frame.nu))
    v, readings, tracking = np.zeros((len(parameters), frame.nr)), frame.measured.readings, frame.tracking
    v += (setpoint - tracking.r0) / setpoint_scale(tracking) if tracking and setpoint is not None else 0
    return frame.on_z_and_u(frame.measured.fitted.moved((parameters - readings.centre) / readings.scale, v).T).T


def know_state(code: Code, state: Array, z: Array) -> None:
    """Change NAME_state, so that an observer takes its next sample as a first one, and already knows the state."""
    if code.problem.estimator and not code.foreign:
        unit = code.guard.interface.arithmetic.unit if code.fixed else 1
        x = z[:, : code.problem.frame.nx].clip(-MOST_ERROR, MOST_ERROR) / unit
        state["phase"], state["bound"], state["estimate"] = Phase.FIRST_SAMPLE, 0, np.rint(x) if code.fixed else x


class Compiled:
    """NAME_step as a policy, or NAME_guard on the moves that `propose` makes from physical states.

    With `knows_start`, an observer is told the starts, and so need not be STARTING.
    """

    def __init__(
        self,
        machine: Machine,
        starts: Array,
        propose: Callable[[Array], Array] | None = None,
        knows_start: bool = False,
    ) -> None:
        self.machine, self.frame, self.propose = machine, machine.code.problem.frame, propose
        self.log: list[Array] = []
        self.state = machine.fresh_states(len(starts))
        self.knows_start, self.rng = knows_start and bool(machine.code.problem.estimator), np.random.default_rng(1)
        self.begin(starts, self.frame.net_input(starts)[:, self.frame.net_inputs - self.frame.n_measured :])

    def begin(self, starts: Array, parameters: Array, errors: Array | float = 0.0) -> None:
        """Before the first step: the starts, each run's measured parameters, and the most that they are misread."""
        self.parameters, self.errors, self.known = parameters, errors, starts if self.knows_start else None
        if self.frame.remembers:
            self._call(Op.SET_INPUT, u=self.frame.physical_z(starts)[:, self.frame.nx :])

    def _call(self, op: Op, x: Array | None = None, u: Array | None = None) -> Array:
        self.log.append(make_calls(self.machine.code, op, x, self.state, u))
        done = self.machine.run(self.log[-1])
        self.state = done["state"]
        return done

    def set_reference(self, r: Array) -> None:
        self._call(Op.SET_REFERENCE, r)

    def estimate(self) -> list[Array]:
        """The physical states, and the bounds on their errors."""
        return np.hsplit(self.machine.call(Op.ESTIMATE, state=self.state)["x"][:, : 2 * self.frame.nx].astype(float), 2)

    def is_on_the_clock(self) -> Array:
        """For each run, whether the fallback will take over unless the state reaches the final set in time."""
        if self.machine.code.foreign:
            return np.zeros(len(self.state), bool)
        return np.asarray((self.state["clock"] > 0) & (self.state["clock"] < self.machine.code.guard.patience))

    def __call__(self, z: Array) -> tuple[Array, Array]:
        frame = self.frame
        if self.known is not None:
            z = self.known
            know_state(self.machine.code, self.state, z - moved_rests(frame, self.parameters, None)[:, : frame.nz])
        x, self.known = sampled(self.machine.code.problem, z), None
        given = frame.net_input(z) if self.propose else x
        if frame.n_measured:
            self._call(Op.SET_MEASURED, self.parameters + self.errors * self.rng.uniform(-1, 1, self.parameters.shape))
            given = np.hstack([given[:, : -frame.n_measured], self.parameters])
        done = self._call(Op.GUARD, x, self.propose(given)) if self.propose else self._call(Op.STEP, x)
        return (done["u"] - frame.origin[frame.nx :]) / frame.scale[frame.nx :], done["code"]


class _Gauge:
    """Some of the limits, ready to be read at every step."""

    def __init__(self, problem: Problem, part: slice) -> None:
        limits = resolved_limits(problem)[part]
        self.rows = np.reshape([limit.row for limit in limits], (-1, problem.n + problem.m))
        self.low, self.high = np.reshape([(e.low - e.centre, e.high - e.centre) for e in limits], (-1, 2)).T
        self.soft = np.array([limit.soft for limit in limits], bool)

    def shares(self, y: Array) -> Array:
        """The share of each limit that z, or (z, u), uses on the side that it leans to."""
        value = y @ self.rows[:, : y.shape[-1]].T
        return np.asarray(np.maximum(value / self.low, value / self.high))


@dataclass(frozen=True)
class Runs:
    """Indexed by step and then by run. `z` has one more step."""

    z: Array
    u: Array
    status: Array

    @staticmethod
    def joined(parts: Sequence[Runs]) -> Runs:
        """Each part goes on from the last state of the one before."""
        states = np.concatenate([*(each.z[:-1] for each in parts), parts[-1].z[-1:]])
        return Runs(states, np.concatenate([e.u for e in parts]), np.concatenate([e.status for e in parts]))

    def first(self, steps: int) -> Runs:
        return Runs(self.z[: steps + 1], self.u[:steps], self.status[:steps])

    def cost(self, problem: Problem, rest: Array | float = 0.0) -> Array:
        """About the operating point, or about the (z, u) that `rest` holds for each step and run."""
        y = np.concatenate([self.z[:-1], self.u], axis=2) - rest
        return np.asarray((y @ problem.weights() * y).sum((0, 2)))

    def broken(self, problem: Problem, soft_too: bool = False) -> Array:
        """Whether each step's move, or the state that it leads to, is past a hard limit by more than doubles round."""
        problem = problem.plant
        count = len(problem.moves.names)
        parts = (np.concatenate([self.z[:-1], self.u], 2), slice(count)), (self.z[1:], slice(count, None))
        gauged = [(y, _Gauge(problem, part)) for y, part in parts]
        past = [~(gauge.shares(y) <= 1 + 1e-9) & (soft_too | ~gauge.soft) for y, gauge in gauged]
        return np.asarray(np.any([each.any(2) for each in past], 0))

    def uncertified(self) -> Array:
        """A step that is still STARTING counts as the first one after it does."""
        is_over = np.maximum.accumulate(self.status != Answer.STARTING)
        first = np.take_along_axis(self.status, is_over.argmax(0)[None], 0)
        return np.asarray(np.where(is_over, self.status, first) > Answer.SOFTENED)


def mixed_plants(problem: Problem, count: int) -> Array:
    """A third each of fixed, random and hostile plants."""
    i = np.arange(count)
    return np.choose(i % 3, [i // 3 % len(problem.plant.A), RANDOM, np.where(i % 2, HOSTILE, PUSHING)])


class Loop:
    """Runs that go on for as long as they are asked to. Every policy meets the same draws.

    A fixed plant has a constant disturbance, and a random one a new vertex and disturbance at each step. A hostile one
    takes the vertex and the disturbance that raise the nominal cost-to-go most, or that push hardest at a limit.
    """

    def __init__(
        self,
        problem: Problem,
        policy: Policy,
        starts: Array,
        plants: Array,
        measured: bool = True,
        states_are_given: bool = False,
    ) -> None:
        """The starts are measured states, or else true ones. With outputs they are true ones.

        Measured parameters are constant in each run. The starts are taken from the rest that they give, but for states
        that are given as they are.
        """
        problem, frame = problem.plant, problem.frame
        self.problem, self.policy, self.plants = problem, policy, plants
        groups = np.zeros((1, 0)) if problem.groups is None else problem.groups
        self.size = len(problem.A) // len(groups)
        group = np.where(plants >= 0, plants // self.size, np.arange(len(plants)) % len(groups))
        self.first, self.parameters = group * self.size, groups[group]
        if frame.measured and isinstance(policy, Compiled):
            is_moved = np.arange(problem.n) >= states_are_given * frame.nx
            starts = starts + is_moved * self.moved(None)[:, : problem.n]
            is_noisy = problem.sensor.any() or bool(problem.outputs and problem.outputs.error.any())
            policy.begin(starts, self.parameters, is_noisy * 0.999 * frame.measured.readings.error)
        self.rng, self.hostile = np.random.default_rng(0), plants < RANDOM
        self.D = problem.D[:, :, : len(problem.w_max)]
        self.aim = np.zeros(problem.n)  # the state that a hostile plant takes the cost-to-go about
        self.error = self._sensor_error()
        self.z = starts - (measured and not problem.outputs) * self.error
        held = starts[:, problem.frame.nx :] if problem.frame.remembers else np.zeros((len(starts), problem.m))
        self.pending = deque([held] * problem.frame.lag)
        self.steady = np.where(self.rng.random((len(starts), len(problem.w_max))) < 0.5, problem.w_min, problem.w_max)
        if self.hostile.any():
            self.P, self.gauge = nominal_lqr(problem)[0], _Gauge(problem, slice(len(problem.moves.names), None))

    def moved(self, setpoint: Array | None) -> Array:
        return moved_rests(self.problem.frame, self.parameters, setpoint)

    def _sensor_error(self) -> Array:
        """With outputs, the least change of the state that shows as the sensors' errors."""
        problem, outputs = self.problem, self.problem.outputs
        drawn = self.rng.uniform(-1, 1, (len(self.plants), problem.ny if outputs else problem.n))
        drawn = np.where(self.hostile[:, None], np.sign(drawn), drawn)
        if not outputs:
            return np.asarray(problem.sensor * drawn)
        error = drawn * outputs.error @ np.linalg.pinv(outputs.C).T
        # Sensors that overlap cannot each be given an error of its own.
        excess = (np.abs(error @ outputs.C.T) / (outputs.error + 1e-30)).max(1, keepdims=True)
        return np.pad(error / np.maximum(excess, 1), ((0, 0), (0, problem.n - problem.frame.nx)))

    def _harm(self, z: Array) -> Array:
        size = ((z - self.aim) @ self.P * (z - self.aim)).sum(-1)
        share = self.gauge.shares(z).max(-1, initial=0) + 1e-9 * size / np.trace(self.P)
        return np.asarray(np.where((self.plants == PUSHING)[:, None], share, size))

    def _mixed_step(self, u: Array) -> Array:
        problem, plants, hostile, D = self.problem, self.plants, self.hostile, self.D
        runs = np.arange(len(plants))
        following = problem.successors(self.z, u)[runs[:, None], self.first[:, None] + np.arange(self.size)]
        vertex = np.where(plants >= 0, plants - self.first, self.rng.integers(self.size, size=len(plants)))
        vertex = np.where(hostile, self._harm(following).argmax(1), vertex) if hostile.any() else vertex
        z, vertex = following[runs, vertex], self.first + vertex
        w = self.rng.uniform(problem.w_min, problem.w_max, self.steady.shape)
        w = np.where(plants[:, None] >= 0, self.steady, w)
        for j, ends in enumerate(zip(problem.w_min, problem.w_max, strict=True)):
            pushed = z[:, None] + np.array(ends)[:, None] * D[vertex, None, :, j]
            z = z + w[:, [j]] * D[vertex, :, j]
            if hostile.any():
                z = np.where(hostile[:, None], pushed[runs, self._harm(pushed).argmax(1)], z)
        return np.asarray(z)

    def fixed_plants(self) -> tuple[Array, Array]:
        """[A, B] and the constant push on z+ of each run. They mean nothing for a random or hostile one."""
        vertex = np.maximum(self.plants, 0)
        return self.problem.AB[vertex], np.einsum("nij,nj->ni", self.D[vertex], self.steady)

    def advance(self, steps: int) -> Runs:
        (AB, push), are_fixed = self.fixed_plants(), (self.plants >= 0).all()
        is_exact, nx = are_fixed and not self.problem.sensor.any() and not self.problem.outputs, self.problem.frame.nx
        states, moves, statuses = [self.z], [], []
        for _ in range(steps):
            u, status = self.policy(self.z + self.error)
            self.pending.append(u)
            arriving = self.pending.popleft()
            y = np.concatenate([self.z, arriving], 1)
            z = np.einsum("nij,nj->ni", AB, y) + push if are_fixed else self._mixed_step(arriving)
            z[:, nx:] = u[:, : z.shape[1] - nx]
            self.z = z.clip(-1e12, 1e12)
            self.error = self.error if is_exact else self._sensor_error()
            states.append(self.z)
            moves.append(u)
            statuses.append(status)
        return Runs(np.array(states), np.array(moves), np.array(statuses))


def close_loop(
    problem: Problem, policy: Policy, starts: Array, plants: Array, steps: int, measured: bool = True
) -> Runs:
    return Loop(problem, policy, starts, plants, measured).advance(steps)
