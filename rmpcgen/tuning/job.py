"""The job that a controller is there for: starts, changes of setpoint and load, plants and noise, in closed loop.

States are scaled distances from the operating point. Tensors are indexed by any step, then by run.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rmpcgen.certificate import Guard
from rmpcgen.network.pytorch import confined
from rmpcgen.problem import Problem
from rmpcgen.problem.dynamics import dynamics_of
from rmpcgen.problem.interface import LOAD_SCALE
from rmpcgen.problem.lqr import factor, nominal_lqr
from rmpcgen.problem.setpoints import rest_maps, setpoint_scale
from rmpcgen.records import Array
from rmpcgen.training.rollouts import Plants, tamed
from rmpcgen.verification.states import certified_states

Proposer = Callable[[Tensor], Tensor]
"""From z and the aim, as a network takes them, to the move."""
Filter = Callable[[Tensor, Tensor], Tensor]
"""From the measured state and the proposed input to the applied one."""

_STARTS = 8192
_MIDDLE = 0.25  # the share of runs on the middle plant
# The shares of runs whose plant changes at random, and of those where it does harm. A plant that has setpoints mostly
# keeps its parameters while it follows them.
_RESTLESS, _RESTLESS_WITH_SETPOINTS = (0.25, 0.15), (0.08, 0.04)
# The shares of other kinds of run. A larger one tunes the proposer more for that kind, at the cost of the others.
_EXTREME = 0.5  # the disturbance is at a corner of its box
_NOISY, _NOISY_WITH_INTEGRATOR = 0.7, 0.3  # it changes in each sample
_MOVES, _SHORT, _AT_REST = 0.7, 0.4, 0.6  # the setpoint changes; and of those, by a short way, and from rest
_SMALL = 0.25  # the start is drawn in toward rest
_RUNNING, _LOAD_STEPS = 0.7, 0.3  # with an integrator: the loop was at rest before; and under another load or plant
_SCALES = -2, 0  # of short moves and small starts, in powers of ten. Lower ones weigh the cost near rest more
_SETPOINT_SHAPE = 0.6  # of the beta distribution of setpoints. One is uniform, and less favours the ends of the range


@dataclass(frozen=True)
class Cases:
    """Each is a start, and what it meets."""

    z: Tensor
    goal: Tensor
    load: Tensor  # as it is estimated at the start
    plant: Tensor
    unrest: Tensor  # the chance of another plant in each sample, or -1 for the worst one in each
    w: Tensor
    w_spread: Tensor  # the disturbance is w, give or take so much in each sample
    rest: Tensor  # the (z, u) that the cost is taken about
    q: Tensor  # the scaled measured parameters of its plant
    moved: Tensor  # what they add to the middle plant's (z, u) at the goal
    slopes: Tensor  # how that changes with the setpoint
    clip: Tensor  # the limits that they move, as in `Measured.clip`

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, rows: Tensor | slice) -> Cases:
        return Cases(*(getattr(self, field.name)[rows] for field in fields(self)))

    def __add__(self, other: Cases) -> Cases:
        return Cases(*(torch.cat([getattr(self, field.name), getattr(other, field.name)]) for field in fields(self)))


@dataclass(frozen=True)
class Runs:
    """What came of some cases. `z` has one more step."""

    z: Tensor
    load: Tensor
    given: Tensor  # to the proposer
    wanted: Tensor  # before any clip or guard
    u: Tensor


def _each(matrices: Array, vectors: Array) -> Array:
    return np.asarray(np.einsum("kij,kj->ki", matrices, vectors))


class Job(Plants):
    """The last of its plants is the middle one."""

    def __init__(self, problem: Problem, guard: Guard, device: str) -> None:
        super().__init__(problem, device)
        frame, tensor, io = problem.frame, self.tensor, guard.interface
        self.problem, self.guard, self.dynamics = problem, guard, dynamics_of(problem)
        # With measured parameters these come in groups, and the first group is at the middle readings.
        self.plants = plants = problem.bank or problem
        groups = np.zeros((1, 0)) if plants.groups is None else plants.groups
        size = len(plants.A) // len(groups)
        self.parameters = np.vstack([groups.repeat(size, axis=0), groups[:1]])
        self._AB = np.concatenate([plants.AB, problem.middle[None]])
        self._D = np.concatenate([plants.D, plants.D[:size].mean(0)[None]])[:, :, : len(plants.w_max)]
        self.AB, self.D, self.sensor = tensor(self._AB), tensor(self._D), tensor(problem.sensor)
        self.weights, self.P = tensor(problem.weights()), tensor(nominal_lqr(problem)[0])
        self.harm = tensor(factor(nominal_lqr(problem)[0]))
        self.aim_rest = tensor(io.aim.rest_map * io.aim.scale / io.scale[:, None])
        self.middle = tensor(problem.middle[: frame.nx])
        self.load_gain, self.most_load = (
            frame.loads.gain if frame.loads else 0.0,
            tensor(io.aim.high / io.aim.scale)[frame.load_entries],
        )
        self._rests = rest_maps(problem, self._AB) if frame.tracking else None
        self._starts = certified_states(problem, guard.table, _STARTS, np.random.default_rng(0))

    def _readings(self, plant: Array, v: Array) -> tuple[Array, Array, Array]:
        """As `Cases.q`, `moved` and `clip`."""
        frame, measured = self.problem.frame, self.problem.frame.measured
        if not measured:
            return np.zeros((len(v), 0)), np.zeros((len(v), frame.nz + frame.nu)), np.zeros((len(v), 0))
        q = (self.parameters[plant] - measured.readings.centre) / measured.readings.scale
        return q, frame.on_z_and_u(measured.fitted.moved(q, v).T).T, measured.fitted.terms(q) @ measured.clip.T

    def limited(self, cases: Cases, z: Tensor, u: Tensor) -> Tensor:
        """`clip`, and then the limits that move."""
        frame, measured, u = self.problem.frame, self.problem.frame.measured, self.clip(z, u)
        if not (measured and measured.clip.size):
            return u
        scale = frame.scale[frame.nx :] / measured.radius_scale
        origin, sizes = self.tensor(frame.origin[frame.nx :] / measured.radius_scale), [*scale] * 2 * measured.has_box
        clip = cases.clip * self.tensor(sizes + [1] * measured.has_circle)
        return (
            confined(origin + u * self.tensor(scale), clip, measured.has_box, measured.has_circle) - origin
        ) / self.tensor(scale)

    def _rest(self, plant: Array, v: Array, w: Array) -> Array:
        """Each plant's own rest at setpoint v, under a constant disturbance."""
        nominal = v @ self.dynamics.rest.T + self._readings(plant, v)[1]
        if self._rests is None:
            return np.asarray(nominal)
        pushed = _each(self._AB[plant], nominal) - nominal[:, : self.problem.n] + _each(self._D[plant], w)
        return np.asarray(nominal + _each(self._rests[plant], pushed))

    def draw(self, count: int, rng: np.random.Generator) -> Cases:
        """Starts about a setpoint, at any scale. Most then get another setpoint, and some another load."""
        problem, (low, high), n, nx = self.plants, self.dynamics.setpoints, self.problem.n, self.problem.frame.nx

        def some(share: float) -> Array:
            return rng.random((count, 1)) < share

        def plants_and_loads() -> tuple[Array, Array]:
            shares = np.where(some(_EXTREME), rng.random((count, len(problem.w_max))).round(), rng.random((count, 1)))
            plant = np.where(
                some(_MIDDLE * (not problem.frame.measured))[:, 0],
                len(problem.A),
                rng.integers(len(problem.A), size=count),
            )
            return plant, problem.w_min + (problem.w_max - problem.w_min) * shares

        (plant, w), is_noisy = plants_and_loads(), some(_NOISY_WITH_INTEGRATOR if problem.frame.loads else _NOISY)
        centre = (problem.w_min + problem.w_max) / 2
        w = np.where(is_noisy, centre, w)
        start, goal = low + (high - low) * rng.beta(_SETPOINT_SHAPE, _SETPOINT_SHAPE, (2, count, len(low)))
        moves = some(_MOVES * bool(len(low)))
        goal = start + moves * (goal - start) * np.where(some(_SHORT), 10 ** rng.uniform(*_SCALES, (count, 1)), 1)
        scale = np.where(some(_SMALL), 10 ** rng.uniform(*_SCALES, (count, 1)), 1) * ~(moves & some(_AT_REST))
        away = self._starts[rng.integers(len(self._starts), size=count)] * scale
        moved = self._readings(plant, start)[1]
        before = start @ self.dynamics.rest.T + moved
        load = np.zeros((count, len(self.most_load)))
        if problem.frame.loads:
            # The loop was at rest before, on this plant or another, or it has only now been switched on.
            (other, other_w), changed, running = plants_and_loads(), some(_LOAD_STEPS), some(_RUNNING)
            other = np.where((self.parameters[other] == self.parameters[plant]).all(1), other, plant)
            earlier = self._rest(np.where(changed[:, 0], other, plant), start, np.where(changed, other_w, w))
            before, away = np.where(running, earlier, before), away * ~(changed & running & ~moves)
            load = ((before - moved)[:, :nx] - (before - moved) @ problem.middle[:nx].T) / LOAD_SCALE
        switching, hostile = _RESTLESS_WITH_SETPOINTS if len(low) else _RESTLESS
        unrest = np.where(some(hostile), -1, some(switching) * rng.random((count, 1)) ** 2)[:, 0]
        unrest *= not problem.frame.measured  # another plant would have other readings
        tensor, (q, moved, clip) = self.tensor, self._readings(plant, goal)
        slopes = [self._readings(plant, goal + each)[1] - moved for each in np.eye(len(low))]
        return Cases(
            q=tensor(q),
            moved=tensor(moved),
            slopes=tensor(np.zeros((*moved.shape, 0)) if not len(low) else np.stack(slopes, 2)),
            clip=tensor(clip),
            z=tensor(before[:, :n] + away),
            goal=tensor(goal),
            load=tensor(load),
            plant=tensor(plant).long(),
            unrest=tensor(unrest),
            w=tensor(w),
            w_spread=tensor(is_noisy * (problem.w_max - centre)),
            rest=tensor(self._rest(plant, goal, w if problem.frame.loads else 0 * w + centre)),
        )

    def _schedule(self, cases: Cases, steps: int) -> tuple[Tensor, Tensor, Tensor]:
        """For each step and run: the plant, the disturbance, and the sensor's error."""

        def noise(size: Tensor) -> Tensor:
            return (2 * torch.rand(steps, *size.shape) - 1).to(size) * size

        changes = torch.rand(steps, len(cases)).to(cases.unrest) < cases.unrest
        drawn = torch.cat([cases.plant[None], torch.randint(len(self.AB) - 1, changes.shape).to(cases.plant)])
        latest = (changes * torch.arange(1, steps + 1).to(cases.plant)[:, None]).cummax(0).values
        return drawn.gather(0, latest), cases.w + noise(cases.w_spread), noise(self.sensor.expand(len(cases), -1))

    def _predicted(self, cases: Cases, y: Tensor) -> Tensor:
        """The middle plant's next state, as the load estimate has it."""
        frame = self.problem.frame
        if not (frame.measured and frame.tracking):
            return y @ self.middle.T
        tracked = self.tensor(frame.tracking.C * frame.scale[: frame.nx] / setpoint_scale(frame.tracking)[:, None])
        moved = cases.moved + (cases.slopes @ (y[:, : frame.nx] @ tracked.T - cases.goal)[:, :, None])[:, :, 0]
        return (y - moved) @ self.middle.T + moved[:, : frame.nx]

    def run(self, propose: Proposer, cases: Cases, steps: int, guard: Filter | None = None, copies: int = 1) -> Runs:
        """With no guard, moves are only clipped, and gradients pass through.

        The cases may be so many `copies` of one list. Each copy then meets the same noise and changes of plant.
        """
        n, nx, hostile = self.problem.n, self.problem.frame.nx, torch.nonzero(cases.unrest < 0)[:, 0]
        schedule = self._schedule(cases[: len(cases) // copies], steps)
        plants, disturbances, errors = (torch.cat([each] * copies, 1) for each in schedule)
        pushes = torch.einsum("tgij,tgj->tgi", self.D[plants], disturbances)
        z, load, predicted = cases.z, cases.load, None
        aim = torch.cat([cases.goal, load, cases.q], 1)
        rest, log = aim @ self.aim_rest.T + cases.moved, []
        for plant, push, error in zip(plants, pushes, errors, strict=True):
            seen = z + error if self.problem.sensor.any() else z
            if self.load_gain and predicted is not None:
                load = load.lerp((seen[:, :nx] - predicted) / LOAD_SCALE, self.load_gain)
                aim = torch.cat([cases.goal, load := load.clamp(-self.most_load, self.most_load), cases.q], 1)
                rest = torch.addmm(cases.moved, aim, self.aim_rest.T)
            given = torch.cat([seen - rest[:, :n], aim], 1) if aim.numel() else seen
            wanted = rest[:, n:] + propose(given)
            u = guard(seen, wanted) if guard else self.limited(cases, z, wanted)
            log.append((z, load, given, wanted, u))
            y = torch.cat([z, u], 1)
            if self.load_gain:
                predicted = self._predicted(cases, torch.cat([seen, u], 1))
            if len(hostile) and len(self.AB) > 2:
                following = y.detach()[hostile] @ self.AB[:-1].mT - cases.rest[hostile, :n]
                plant = plant.index_put((hostile,), (following @ self.harm.T).square().sum(2).argmax(0))
            z = torch.baddbmm(push[:, :, None], self.AB[plant], y[:, :, None])[:, :, 0].clamp(-1e3, 1e3)
            if z.requires_grad:
                z.register_hook(partial(tamed, z.detach() - cases.rest[:, :n]))
        states, *others = (torch.stack(each) for each in zip(*log, strict=True))
        return Runs(torch.cat([states, z[None]]), *others)

    def to_go(self, cases: Cases, z: Tensor) -> Tensor:
        error = z - cases.rest[:, : self.problem.n]
        return torch.clamp((error @ self.P * error).sum(-1), min=1e-20)

    def costs(self, cases: Cases, runs: Runs) -> Tensor:
        """Of each run, with LQR's for what is left."""
        y = torch.cat([runs.z[:-1], runs.u], 2) - cases.rest
        return (y @ self.weights * y).sum((0, 2)) + self.to_go(cases, runs.z[-1])
