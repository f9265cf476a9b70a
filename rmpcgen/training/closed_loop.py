"""Tune an imitating network through rollouts, to keep the guard from stepping in and the loop from ringing."""

from functools import partial

import torch
from torch import Tensor

from rmpcgen.problem.lqr import nominal_lqr
from rmpcgen.training.descent import imitation_loss, preconditioned_descent
from rmpcgen.training.guard_penalty import GuardPenalty
from rmpcgen.training.model import Mlp, predict
from rmpcgen.training.recipes import Recipe
from rmpcgen.training.resting import Ringing
from rmpcgen.training.rollouts import Rollouts

_MARGIN = 0.99  # of each of the guard's thresholds, that moves are trained to stay under
_OVERRIDES = 0.004  # the share of steps above which an imitating network is tuned
_AT_REST = 1e-6  # of the first cost-to-go: steps with less do not count
# Runs, and the hostile ones among them: to measure that share, and to train on. More are less noisy, and take longer.
_JUDGED_RUNS, _TRAINING_RUNS, _RUNS_A_STEP = (512, 128), (640, 160), 16
_STEPS, _RATE = 2000, 0.002  # more of either moves the network further from its fit to the teacher
_GUARD_PRICE = 0.3  # beside the loss of imitation. More gives up accuracy for fewer overrides
_MOST_MISS = 1.1  # times the tightened eta: the error that tuning may leave, unless it was larger before


class _Loops:
    def __init__(self, recipe: Recipe) -> None:
        problem = recipe.problem
        self.loop = loop = Rollouts(problem, recipe.encoding)
        self.guard_penalty, self.P = GuardPenalty(loop, recipe.task.guard), loop.tensor(nominal_lqr(problem)[0])
        self.starts = loop.tensor(recipe.starts)

    def to_go(self, z: Tensor) -> Tensor:
        return torch.clamp(torch.sum(z @ self.P * z, -1), min=1e-20)

    def moves(self, mlp: Mlp, z: Tensor) -> Tensor:
        u: Tensor = predict(mlp, *self.loop.encoding.inputs(z.flatten(0, 1))).unflatten(0, z.shape[:2]) * self.loop.size
        return u + (self.loop.clip(z, u) - u).detach()

    def visited(self, mlp: Mlp, count: int, hostile: int) -> tuple[Tensor, Tensor, Tensor]:
        """Whole runs: their states and moves, and which steps are still certified and under way."""
        with torch.no_grad():
            z, wanted = self.loop.run(
                mlp, self.starts[torch.randint(len(self.starts), (count,))], self.loop.whole_run, hostile
            )
        z = z[:-1]
        return z, self.loop.clip(z, wanted), (self.to_go(z) > _AT_REST * self.to_go(z[0])) & self.guard_penalty.holds(z)

    def overrides(self, mlp: Mlp) -> float:
        z, u, counted = self.visited(mlp, *_JUDGED_RUNS)
        return float((self.guard_penalty(z, u, 1.0)[counted] > 0).float().mean())


def tune_to_guard(recipe: Recipe, mlp: Mlp) -> Mlp:
    """Where the guard often replaces an imitating network's move, add a penalty for that, if eta can bear it."""
    loops = _Loops(recipe)
    before = loops.overrides(mlp)
    if not before > _OVERRIDES:
        return mlp
    imitation = imitation_loss(recipe.batch, recipe.tolerance)
    runs: list[tuple[Tensor, Tensor]] = []

    def loss(trial: Mlp) -> Tensor:
        if not runs:
            z, _, counted = loops.visited(trial, *_TRAINING_RUNS)
            runs.extend(zip(z.split(_RUNS_A_STEP, 1), counted.split(_RUNS_A_STEP, 1), strict=True))
        z, counted = runs.pop()
        return imitation(trial) + _GUARD_PRICE * loops.guard_penalty(z, loops.moves(trial, z), _MARGIN)[counted].mean()

    tuned = preconditioned_descent(mlp, loss, recipe.steps(_STEPS), _RATE, "Tuning to the guard", recipe.task.progress)
    return tuned if loops.overrides(tuned) < before and _as_accurate(recipe, mlp, tuned) else mlp


def _as_accurate(recipe: Recipe, mlp: Mlp, tuned: Mlp) -> bool:
    return recipe.miss(tuned, recipe.task.public) <= max(_MOST_MISS, recipe.miss(mlp, recipe.task.public))


def remove_ringing(recipe: Recipe, mlp: Mlp) -> tuple[Mlp, float]:
    loss = imitation_loss(recipe.batch, recipe.tolerance)
    return Ringing(recipe).removed(mlp, loss, partial(_as_accurate, recipe, mlp))
