"""The job behind the compiled guard, which is where a proposer is judged."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rmpcgen.estimator.loop import felt_noise, stable_vertices
from rmpcgen.problem import Problem
from rmpcgen.problem.lqr import settling_steps
from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine
from rmpcgen.runner.status import Answer
from rmpcgen.tuning.job import Cases, Job, Proposer, Runs
from rmpcgen.verification.loop import Compiled

_DRAWN = 16_384
_JUDGED = 256  # cases that choose between proposers. As many others then measure what the choice gains
_LONGEST = 300  # samples in a run. What is left then counts at LQR's cost
_AT_REST, _UNCHANGED = 1e-6, 1e-4  # of the first cost-to-go, and of a scaled move
# A step in which the guard changes the move takes several times as long. This is the price, in log cost, if all do.
# With setpoints it is far lower: there the guard's changes are the cheapest way to travel along a limit.
_OVERRIDE_PRICE, _OVERRIDE_PRICE_WITH_SETPOINTS = 3.0, 0.02


class Guarded:
    """`machine` runs the guard of `whole` alone. `cases` are those whose start it certifies.

    Any estimator is left out of the runs. The state is instead measured with the noise that its estimate has.
    """

    def __init__(self, machine: Machine, whole: Problem, device: str, seed: int) -> None:
        self.machine, self.problem = machine, replace(machine.code.problem, sensor=felt_noise(whole))
        self.stable_vertices = partial(stable_vertices, whole)
        self.job, self.rng = Job(self.problem, machine.code.guard, device), np.random.default_rng([seed, 6])
        self.steps = min(_LONGEST, 3 * settling_steps(self.problem))
        self.override_price = _OVERRIDE_PRICE_WITH_SETPOINTS if self.problem.frame.tracking else _OVERRIDE_PRICE
        drawn = self.job.draw(_DRAWN, self.rng)
        z = drawn.z.double().cpu().numpy()
        policy = self._policy(drawn, [np.full((len(z), self.problem.m), np.nan)])
        usable = (policy(z)[1] <= Answer.SOFTENED) & self.job.plants.within_limits(z)
        # Where nearly nothing is certified, the few cases that are must serve for all three.
        kept = np.resize(
            np.flatnonzero(usable) if usable.any() else np.arange(len(z)), max(int(usable.sum()), 3 * _JUDGED)
        )
        cases = drawn[torch.tensor(kept)]
        self.judged, self.unseen, self.cases = cases[:_JUDGED], cases[_JUDGED : 2 * _JUDGED], cases[2 * _JUDGED :]

    def _policy(self, cases: Cases, proposals: list[Array]) -> Compiled:
        """NAME_guard, on the last of the scaled `proposals`."""
        frame = self.problem.frame
        policy = Compiled(self.machine, cases.z.double().cpu().numpy(), lambda _: frame.physical_u(proposals.pop()))
        if frame.n_measured:
            policy.begin(cases.z.double().cpu().numpy(), self.job.parameters[cases.plant.cpu().numpy()])
        if frame.tracking:
            scale = self.job.guard.interface.aim.scale[: frame.nr]
            policy.set_reference(frame.tracking.r0 + cases.goal.double().cpu().numpy() * scale)
        return policy

    def run(self, propose: Proposer, cases: Cases, copies: int = 1) -> Runs:
        """Every call, and each of the `copies` of one list of cases, meets the same noise and changes of plant."""
        proposals: list[Array] = []
        policy = self._policy(cases, proposals)

        def guard(seen: Tensor, wanted: Tensor) -> Tensor:
            proposals.append(wanted.double().cpu().numpy())
            policy.log.clear()
            return self.job.tensor(policy(seen.double().cpu().numpy())[0])

        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return self.job.run(propose, cases, self.steps, guard, copies)

    def scores(self, propose: Proposer, cases: Cases, copies: int = 1) -> tuple[Tensor, Tensor]:
        """Each run's log cost, by which a small step counts as much as a large one, and the price of its overrides."""
        job, runs = self.job, self.run(propose, cases, copies)
        to_go = job.to_go(cases, runs.z[:-1])
        moving = to_go > _AT_REST * to_go[0]
        changed = (runs.u - job.limited(cases, runs.z[:-1], runs.wanted)).abs().amax(2) > _UNCHANGED
        share = (changed & moving).sum(0) / moving.sum(0).clamp(min=1)
        return job.costs(cases, runs).log().nan_to_num(torch.inf), self.override_price * share

    def score(self, propose: Proposer) -> float:
        return float(torch.add(*self.scores(propose, self.judged)).mean())

    def saving(self, propose: Proposer, rival: Proposer) -> float:
        """In cost alone, on cases that chose neither."""
        return float((self.scores(rival, self.unseen)[0] - self.scores(propose, self.unseen)[0]).mean())

    def draw(self, count: int) -> Cases:
        return self.cases[torch.randint(len(self.cases), (count,))]

    def under_way(self, propose: Proposer, is_lively: Proposer, runs: int, count: int) -> tuple[Cases, Tensor]:
        """Cases that start part of the way along some runs, and what the proposer was given there.

        `is_lively` tells from that whether a state still counts. A long run gives more of them, but not in proportion.
        """
        cases = self.draw(runs)
        passed = self.run(propose, cases)
        lively = is_lively(passed.given.flatten(0, 1)).view(self.steps, runs)
        picked = torch.multinomial((lively / (lively.sum(0) + 1.0).sqrt() + 1e-9).flatten(), count, replacement=True)
        at = picked // runs, picked % runs
        return replace(cases[at[1]], z=passed.z[at], load=passed.load[at]), passed.given[at]
