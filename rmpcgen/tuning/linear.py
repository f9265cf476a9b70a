"""Search for the clipped linear law that controls best behind the guard."""

import numpy as np
import torch
from cmaes import CMA
from torch import Tensor

from rmpcgen.network import Linear
from rmpcgen.problem.lqr import middle_gains, resting_gain
from rmpcgen.records import Array
from rmpcgen.training.linear import linear_law
from rmpcgen.tuning.guarded import Guarded
from rmpcgen.tuning.job import Cases, Proposer

_CASES, _RIVALS = 64, 12  # in each round. More cases rank the rivals more surely, and take longer
_ROUNDS = 20  # at most. More come nearer to the best gain, and each takes about a fifth of a second
_FRUITLESS_ROUNDS = 5  # after so many in which no rival beats the LQR, the LQR stands
_SPREAD = 0.4  # of the logarithm of each entry of the gain, in the first round
_LEAST_GAIN = 0.003  # of the cost: less may be the luck of the cases


def clipped(gains: Tensor, bound: Tensor) -> Proposer:
    """With one gain, or one for each run."""
    return lambda given: (gains @ given[:, : gains.shape[-1], None])[..., 0].clamp(-bound, bound)


def first_gain(guarded: Guarded) -> Array:
    """The best gain where no limit binds. The terminal sets' own are among the choices, since they hold every plant."""
    guard = guarded.job.guard
    return resting_gain(guarded.problem, [each.exact.F for each in guard.sets[: guard.terminal]])


class _Contest:
    """Scores gains on the same cases and noise. One that leaves more plants ringing than the first cannot win."""

    def __init__(self, guarded: Guarded, first: Array) -> None:
        self.guarded, self.stable = guarded, guarded.stable_vertices(first)
        self.bound = guarded.job.tensor(linear_law(guarded.problem, first).bound)

    def scores(self, gains: list[Array], cases: Cases) -> Array:
        law = clipped(self.guarded.job.tensor(np.array(gains)).repeat_interleave(len(cases), 0), self.bound)
        repeated = cases[torch.arange(len(cases)).repeat(len(gains))]
        scores = torch.add(*self.guarded.scores(law, repeated, len(gains))).view(len(gains), -1).mean(1).cpu().numpy()
        return np.where([self.guarded.stable_vertices(each) >= self.stable for each in gains], scores, np.inf)

    def winner(self, holder: Array, rivals: list[Array], cases: Cases) -> Array:
        scores = self.scores([holder, *rivals], cases)
        scores[0] -= _LEAST_GAIN
        return [holder, *rivals][int(scores.argmin())]


def _varied(contest: _Contest, start: Array, rounds: int) -> Array:
    """By CMA-ES on the logarithms of the entries, so that signs and zeros stay. Each round has new cases."""
    guarded, has_gained = contest.guarded, False
    search = CMA(np.zeros(start.size), _SPREAD, population_size=_RIVALS, seed=int(guarded.rng.integers(2**31)))
    for done in range(rounds):
        if done == _FRUITLESS_ROUNDS and not has_gained:
            return start
        logarithms = [search.ask() for _ in range(_RIVALS)]
        gains = [start * np.exp(each).reshape(start.shape) for each in logarithms]
        to_beat, *scores = contest.scores([start, *gains], guarded.draw(_CASES))
        search.tell(list(zip(logarithms, scores, strict=True)))
        has_gained |= min(scores) < to_beat - _LEAST_GAIN
    return np.asarray(start * np.exp(search.mean).reshape(start.shape))


def best_linear_law(guarded: Guarded, effort: float) -> Linear:
    """A gain that is best near rest may overshoot from afar. So LQRs are compared, and the winner is then varied."""
    guard, first = guarded.job.guard, first_gain(guarded)
    contest, lqrs = _Contest(guarded, first), [*middle_gains(guarded.problem), guard.sets[guard.widest].F]
    best = contest.winner(first, lqrs, guarded.judged[:_CASES])
    varied = _varied(contest, best, round(_ROUNDS * effort))
    return linear_law(guarded.problem, contest.winner(best, [varied], guarded.judged))
