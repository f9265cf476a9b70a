"""Train a network by the gradient of the closed-loop cost, from a start on the teacher's labels."""

import numpy as np
import torch
from torch import Tensor

from rmpcgen.problem.lqr import settling_steps
from rmpcgen.records import Progress, silent
from rmpcgen.teacher import Labels
from rmpcgen.training.descent import preconditioned_descent
from rmpcgen.training.model import Core
from rmpcgen.training.refusal import Refusal
from rmpcgen.tuning.forms import Form
from rmpcgen.tuning.guarded import Guarded
from rmpcgen.tuning.job import Cases, Runs

_RUNS, _HORIZON = 192, 48  # in one batch. Half of the runs start where a guarded run passed
_TAUGHT_STEPS, _ROUNDS, _ROUND_STEPS = 400, 6, 300
_RATE = 0.004
_SETBACK = 0.02  # of the cost: a round that adds more is undone
# Prices in the logarithm of a run's cost. They are low, since the guard will mend a move that goes a little too far:
# higher ones make the network keep a distance that costs more than the guard's correction.
_LIMIT_PRICE, _REFUSAL_PRICE = 0.07, 0.04
_WASTE_PRICE = 0.003  # on the part of a move that the clip takes off, where the cost has no gradient
_ROOM = 0.002  # of each limit, that the network is trained to leave


class _Loss:
    """The gradient cannot pass the compiled guard. So these runs go without it, and pay for what it would refuse."""

    def __init__(self, guarded: Guarded, form: Form) -> None:
        self.guarded, self.job, self.form, problem = guarded, guarded.job, form, guarded.problem
        self.refusal, self.steps = Refusal(self.job, self.job.guard), min(_HORIZON, settling_steps(problem))
        self.move_size = self.job.box.abs().amax(0).clamp(max=4)
        self.later = guarded.cases

    def _past_limits(self, cases: Cases, runs: Runs) -> Tensor:
        low, high = self.refusal.low, self.refusal.high
        values = (torch.cat([runs.z[:-1], runs.u], 2) - cases.moved) @ self.refusal.rows.T
        room = torch.minimum((high - low) / 2, 2 * torch.minimum(high, -low).abs())
        over = torch.maximum(values - high, low - values) / room + _ROOM
        return (3 * torch.nn.functional.pad(over, (0, 1)).amax(2).sum(0)).log1p() / 3

    def _refused(self, cases: Cases, runs: Runs) -> Tensor:
        """Early steps count most, and none after the run has left the sets."""
        to_go, n = self.job.to_go(cases, runs.z[:-1].detach()), runs.z.shape[2]
        z, u = runs.z[:-1] - cases.moved[:, :n], runs.u - cases.moved[:, n:]
        weights = (to_go / to_go[0]).clamp(max=1) ** 0.25 * self.refusal.holds(z, 1.2).cummin(0).values
        return ((5 * self.refusal(z, u, 0.99)).log1p() * weights).sum(0)

    def __call__(self, core: Core) -> Tensor:
        cases = self.guarded.draw(_RUNS // 2) + self.later[torch.randint(len(self.later), (_RUNS // 2,))]
        runs = self.job.run(self.form.proposer(core), cases, self.steps)
        wasted = ((runs.wanted - runs.u) / self.move_size).square().clamp(max=4).mean((0, 2))
        total = (
            self.job.costs(cases, runs).log() + _LIMIT_PRICE * self._past_limits(cases, runs) + _WASTE_PRICE * wasted
        )
        # With setpoints the guard moves its sets along with the state, so it is the limits that bind.
        if not self.guarded.problem.frame.tracking:
            total = total + _REFUSAL_PRICE * self._refused(cases, runs)
        return total.mean()


def _taught(guarded: Guarded, form: Form, start: Core, labels: Labels, steps: int) -> Core:
    """The teacher knows no setpoint and no load, so the aim is zero."""
    job, aims = guarded.job, guarded.problem.frame.net_inputs - guarded.problem.n
    given, u = job.tensor(np.pad(labels.z, ((0, 0), (0, aims)))), job.tensor(labels.u)
    size = u.abs().amax(0) + 1e-9

    def error(core: Core) -> Tensor:
        some = torch.randint(len(u), (256,))
        return ((form.proposer(core)(given[some]) - u[some]) / size).abs().mean()

    return preconditioned_descent(start, error, steps, 0.005, "", silent)


def train_on_cost(
    guarded: Guarded, form: Form, hidden: list[int], labels: Labels, effort: float, rival: float, progress: Progress
) -> Core:
    """It stops halfway unless it has by then a lower score than the `rival`'s."""
    loss, start = _Loss(guarded, form), form.start(hidden)

    def calm(core: Core) -> int:
        linear = form.network(core).linear
        return guarded.calm_vertices(linear.gain) if linear else 0

    def score(core: Core) -> float:
        return guarded.score(form.proposer(core)) if calm(core) >= calm(start) else np.inf

    # The teacher is cautious. Where it does worse than no layers at all, only its hidden units are kept.
    taught = _taught(guarded, form, start, labels, max(1, round(_TAUGHT_STEPS * effort)))
    starts = [taught, [*taught[: len(hidden)], *start[len(hidden) :]]]
    least, core = min(((score(each), each) for each in starts), key=lambda pair: pair[0])
    best, rate = core, _RATE
    for turn in range(rounds := int(np.clip(_ROUNDS * effort, 2, _ROUNDS))):
        progress("Training on closed-loop cost", turn, rounds)
        if 2 * turn >= rounds and least >= rival:
            break
        loss.later = guarded.under_way(form.proposer(core), form.is_lively, 384, 8192)[0]
        steps = max(1, round(_ROUND_STEPS * _ROUNDS * effort / rounds))
        core = preconditioned_descent(core, loss, steps, rate, "", silent)
        if (found := score(core)) < least:
            best, least, rate = core, found, 0.8 * rate
        else:
            core, rate = (best, rate / 2) if found > least + _SETBACK else (core, 0.6 * rate)
    return best
