"""Search for the clipped linear law that controls best behind the guard."""

import numpy as np
import torch
from torch import Tensor

from rmpcgen.network import Linear
from rmpcgen.problem.lqr import middle_gains, resting_gain
from rmpcgen.records import Array
from rmpcgen.training.linear import linear_law
from rmpcgen.tuning.guarded import Guarded
from rmpcgen.tuning.job import Proposer

_CASES, _RIVALS = 64, 12  # in each round
_SPREADS = 0.4, 0.25, 0.15, 0.08  # of the logarithm of each entry, round by round
_LEAST_GAIN = 0.003  # of the cost: less may be the luck of the cases


def clipped(gains: Tensor, bound: Tensor) -> Proposer:
    """With one gain, or one for each run."""
    return lambda given: (gains @ given[:, : gains.shape[-1], None])[..., 0].clamp(-bound, bound)


def first_gain(guarded: Guarded) -> Array:
    """The best gain where no limit binds. The terminal sets' own are among the choices, since they hold every plant."""
    guard = guarded.job.guard
    return resting_gain(guarded.problem, [each.exact.F for each in guard.sets[: guard.terminal]])


def best_linear_law(guarded: Guarded, effort: float) -> Linear:
    """A gain that is best near rest may overshoot from afar. So LQRs are compared, and the winner is then varied."""
    job, problem, best, cases = guarded.job, guarded.problem, first_gain(guarded), guarded.judged[:_CASES]
    bound, calm = job.tensor(linear_law(problem, best).bound), guarded.calm_vertices(best)

    def winner(rivals: list[Array]) -> Array:
        gains = [best, *(each for each in rivals if guarded.calm_vertices(each) >= calm)]
        law = clipped(job.tensor(np.array(gains)).repeat_interleave(len(cases), 0), bound)
        repeated = cases[torch.arange(len(cases)).repeat(len(gains))]
        scores = torch.add(*guarded.scores(law, repeated)).view(len(gains), -1).mean(1)
        scores[0] -= _LEAST_GAIN
        return gains[int(scores.argmin())]

    best = winner([*middle_gains(problem), job.guard.sets[job.guard.widest].F])
    for spread in _SPREADS[: round(len(_SPREADS) * effort)]:
        best = winner(list(best * np.exp(spread * guarded.rng.normal(size=(_RIVALS, *best.shape)))))
    return linear_law(problem, best)
