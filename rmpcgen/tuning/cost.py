"""Train a network by the gradient of the closed-loop cost, from a start on the teacher's labels."""

import numpy as np
import torch
from torch import Tensor

from rmpcgen.problem.lqr import settling_steps
from rmpcgen.records import Progress, silent
from rmpcgen.teacher import Labels
from rmpcgen.training.descent import preconditioned_descent
from rmpcgen.training.guard_penalty import GuardPenalty
from rmpcgen.training.model import Mlp
from rmpcgen.tuning.forms import Form
from rmpcgen.tuning.guarded import Guarded
from rmpcgen.tuning.job import Cases, Runs

_RUNS = 192  # in one batch. Half of them start where a guarded run passed
# The samples in a run, between which the loop's settling time decides. Training takes time in proportion.
_LEAST_HORIZON, _HORIZON = 16, 48
_TAUGHT_STEPS, _ROUNDS, _ROUND_STEPS = 400, 6, 300
_RATE = 0.004
_NARROWINGS, _NARROWING_ROUNDS = 3, 2  # narrower networks that are tried, and the rounds that each is trained for
_TOO_NARROW = 2  # units in a layer
_HOPELESS = 0.02  # of the cost: a narrower network that misses by more after one round gets no second
_SETBACK = 0.02  # of the cost: a round that adds more is undone
# Prices in the logarithm of a run's cost. They are low, since the guard will mend a move that goes a little too far:
# higher ones make the network keep a distance that costs more than the guard's correction.
_LIMIT_PRICE, _REFUSAL_PRICE = 0.07, 0.04
_WASTE_PRICE = 0.003  # on the part of a move that the clip takes off, where the cost has no gradient
_ROOM = 0.002  # of each limit, that the network is trained to leave
# A refused move counts by this power of the share of the cost-to-go that is left, while the state has stayed under this
# level of some set. A higher power favours early steps, and a higher level follows runs further out.
_EARLINESS, _STRETCH = 0.25, 1.2
_MARGIN = 0.99  # of each of the guard's thresholds, that moves are trained to stay under
_LIMIT_BEND, _REFUSAL_BEND = 3, 5  # each penalty grows only as a logarithm once its excess passes one over this
_TAUGHT_BATCH, _TAUGHT_RATE = 256, 0.005  # for the fit to the teacher. A larger batch is less noisy, and takes longer
_AFTER_GAIN, _AFTER_NO_GAIN = 0.8, 0.6  # of the rate, for the next round. Less settles sooner, and may stop short
# Guarded runs, and the states along them: to start later runs from, and to choose the units to drop. More are more
# varied, and take longer.
_SOURCES, _STARTS, _STATES = 384, 8192, 4000


class _Loss:
    """The gradient cannot pass the compiled guard. So these runs go without it, and pay for what it would refuse."""

    def __init__(self, guarded: Guarded, form: Form) -> None:
        self.guarded, self.job, self.form, problem = guarded, guarded.job, form, guarded.problem
        self.guard_penalty = GuardPenalty(self.job, self.job.guard)
        self.steps = min(_HORIZON, settling_steps(problem, _LEAST_HORIZON))
        self.move_size = self.job.box.abs().amax(0).clamp(max=4)
        self.later = guarded.cases

    def _past_limits(self, cases: Cases, runs: Runs) -> Tensor:
        low, high = self.guard_penalty.low, self.guard_penalty.high
        values = (torch.cat([runs.z[:-1], runs.u], 2) - cases.moved) @ self.guard_penalty.rows.T
        room = torch.minimum((high - low) / 2, 2 * torch.minimum(high, -low).abs())
        over = torch.maximum(values - high, low - values) / room + _ROOM
        return (_LIMIT_BEND * torch.nn.functional.pad(over, (0, 1)).amax(2).sum(0)).log1p() / _LIMIT_BEND

    def _refused(self, cases: Cases, runs: Runs) -> Tensor:
        """Early steps count most, and none after the run has left the sets."""
        to_go, n = self.job.to_go(cases, runs.z[:-1].detach()), runs.z.shape[2]
        z, u = runs.z[:-1] - cases.moved[:, :n], runs.u - cases.moved[:, n:]
        weights = (to_go / to_go[0]).clamp(max=1) ** _EARLINESS * self.guard_penalty.holds(z, _STRETCH).cummin(0).values
        return ((_REFUSAL_BEND * self.guard_penalty(z, u, _MARGIN)).log1p() * weights).sum(0)

    def __call__(self, mlp: Mlp) -> Tensor:
        cases = self.guarded.draw(_RUNS // 2) + self.later[torch.randint(len(self.later), (_RUNS // 2,))]
        runs = self.job.run(self.form.proposer(mlp), cases, self.steps)
        wasted = ((runs.wanted - runs.u) / self.move_size).square().clamp(max=4).mean((0, 2))
        total = (
            self.job.costs(cases, runs).log() + _LIMIT_PRICE * self._past_limits(cases, runs) + _WASTE_PRICE * wasted
        )
        # With setpoints the guard moves its sets along with the state, so it is the limits that bind.
        if not self.guarded.problem.frame.tracking:
            total = total + _REFUSAL_PRICE * self._refused(cases, runs)
        return total.mean()


def _taught(guarded: Guarded, form: Form, start: Mlp, labels: Labels, steps: int) -> Mlp:
    """The teacher knows no setpoint and no load, so the aim is zero."""
    job, aims = guarded.job, guarded.problem.frame.net_inputs - guarded.problem.n
    given, u = job.tensor(np.pad(labels.z, ((0, 0), (0, aims)))), job.tensor(labels.u)
    size = u.abs().amax(0) + 1e-9

    def error(mlp: Mlp) -> Tensor:
        some = torch.randint(len(u), (_TAUGHT_BATCH,))
        return ((form.proposer(mlp)(given[some]) - u[some]) / size).abs().mean()

    return preconditioned_descent(start, error, steps, _TAUGHT_RATE, "", silent)


class CostTraining:
    def __init__(self, guarded: Guarded, form: Form, effort: float, progress: Progress) -> None:
        self.guarded, self.form, self.effort, self.progress = guarded, form, effort, progress
        self.loss, self.least_calm = _Loss(guarded, form), 0

    def _calm(self, mlp: Mlp) -> int:
        linear = self.form.network(mlp).linear
        return self.guarded.stable_vertices(linear.gain) if linear else 0

    def _score(self, mlp: Mlp) -> float:
        return self.guarded.score(self.form.proposer(mlp)) if self._calm(mlp) >= self.least_calm else np.inf

    def _descend(self, mlp: Mlp, most_rounds: int, rival: float, stage: str, enough: float = -np.inf) -> Mlp:
        """The best MLP on the way. It stops halfway if its score is not under the `rival`'s, or is low `enough`."""
        best, least, rate = mlp, self._score(mlp), _RATE
        for turn in range(rounds := int(np.clip(most_rounds * self.effort, 2, most_rounds))):
            self.progress(stage, turn, rounds)
            if 2 * turn >= rounds and not enough < least < rival:
                break
            self.loss.later = self.guarded.under_way(self.form.proposer(mlp), self.form.is_lively, _SOURCES, _STARTS)[0]
            steps = max(1, round(_ROUND_STEPS * most_rounds * self.effort / rounds))
            mlp = preconditioned_descent(mlp, self.loss, steps, rate, "", silent)
            if (found := self._score(mlp)) < least:
                best, least, rate = mlp, found, _AFTER_GAIN * rate
            else:
                mlp, rate = (best, rate / 2) if found > least + _SETBACK else (mlp, _AFTER_NO_GAIN * rate)
        return best

    def train(self, hidden: list[int], labels: Labels, rival: float) -> Mlp:
        start = self.form.start(hidden)
        self.least_calm = self._calm(start)
        # The teacher is cautious. Where it does worse than no layers at all, only its hidden units are kept.
        taught = _taught(self.guarded, self.form, start, labels, max(1, round(_TAUGHT_STEPS * self.effort)))
        mlp = min(taught, [*taught[: len(hidden)], *start[len(hidden) :]], key=self._score)
        return self._descend(mlp, _ROUNDS, rival, "Training on closed-loop cost")

    def narrowest(self, mlp: Mlp, hidden: list[int], allowed: float) -> Mlp:
        """Bisect on the logarithm of the width, for the narrowest whose cost and score stay within `allowed`.

        Each trial drops units from the narrowest network that passed, and trains on from there.
        """
        guarded, form, best = self.guarded, self.form, self.form.proposer(mlp)
        met, most = guarded.under_way(best, form.is_lively, _SOURCES, _STATES)[1], self._score(mlp) + allowed
        too_narrow, enough = _TOO_NARROW, max(hidden)
        for _ in range(_NARROWINGS):
            if not too_narrow < (width := round((too_narrow * enough) ** 0.5)) < enough:
                break
            trial = form.pruned(mlp, [min(width, each) for each in hidden], met)
            stage = f"Trying {width} units in a layer"
            trial = self._descend(trial, _NARROWING_ROUNDS, most + _HOPELESS, stage, most - allowed / 2)
            if self._score(trial) <= most and guarded.saving(best, form.proposer(trial)) <= allowed:
                mlp, enough = trial, width
            else:
                too_narrow = width
        return mlp
