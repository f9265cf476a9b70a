"""A gain that is wrong along one thin direction can keep the loop ringing at rest, within the final set and eta."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from rmpcgen.records import silent
from rmpcgen.training.descent import Loss, preconditioned_descent
from rmpcgen.training.model import Mlp
from rmpcgen.training.recipes import Recipe
from rmpcgen.training.rollouts import Rollouts

_RUNS, _LEGS, _STEPS = 512, 40, 8
_GROWTH = 0.3  # of the log of the length, over the second half of a run, that counts as ringing
_ROUNDS = 6
_PACE = 0.25  # of the slowest decay under that set's gain, which the penalty asks for
_DECADES = 2  # that the runs' lengths span, down from a tenth of the edge. More looks closer to rest, and less densely
_ROUND_STEPS, _RATE, _RUNS_A_STEP = 250, 0.0005, 48  # a higher rate calms the loop sooner, and disturbs the fit more
_GROWTH_PRICE = 0.1  # beside the loss of imitation. More gives up accuracy to end the ringing


class Ringing:
    """Runs under constant plants, scaled back to their first small length after each leg, as in a power iteration."""

    def __init__(self, recipe: Recipe) -> None:
        guard, self.recipe = recipe.task.guard, recipe
        self.loop = loop = Rollouts(recipe.problem, recipe.encoding)
        # Lengths are in the teacher's coordinates, and one is about the edge of the first set that is not terminal.
        problem, T = recipe.problem, recipe.task.teacher.coordinates.T
        k = min(guard.terminal, len(guard.sets) - 1)
        self.root = loop.tensor(T * guard.table.levels(np.linalg.inv(T).T)[:, k].max())
        self.pace = 1 - _PACE * (1 - float(np.abs(np.linalg.eigvals(problem.A + problem.B @ guard.sets[k].F)).max()))
        self.lengths = 10 ** (-1 - _DECADES * torch.rand(_RUNS)).to(self.root)
        self.starts = torch.randn(_RUNS, recipe.problem.n).to(self.root)
        self.plants = torch.arange(_RUNS, device=self.root.device) % len(loop.AB)

    def _length(self, z: Tensor) -> Tensor:
        length: Tensor = (z @ self.root.T).norm(dim=1)
        return length + 1e-15

    def _leg(self, mlp: Mlp, z: Tensor, plants: Tensor) -> tuple[Tensor, Tensor]:
        end = self.loop.run(mlp, z, _STEPS, 0, plants)[0][-1]
        return end, (self._length(end) / self._length(z)).log()

    def ringing(self, mlp: Mlp) -> tuple[Tensor, Tensor]:
        """The last states of the runs that grow, and their plants."""
        z, growths = self.starts, []
        for _ in range(_LEGS):
            z, growth = self._leg(mlp, z * (self.lengths / self._length(z))[:, None], self.plants)
            growths.append(growth)
        grows = torch.stack(growths[_LEGS // 2 :]).sum(0) > _GROWTH
        return z[grows], self.plants[grows]

    def removed(self, mlp: Mlp, loss: Loss, acceptable: Callable[[Mlp], bool]) -> tuple[Mlp, float]:
        """Go on with a loss, and a penalty on growth from such states. Also returns the share of runs that ring."""
        z, plants = self.ringing(mlp)
        best, fewest = mlp, len(z)

        def penalised(trial: Mlp) -> Tensor:
            some = torch.randint(len(z), (_RUNS_A_STEP,))
            growth = self._leg(trial, z[some], plants[some])[1] / _STEPS
            return loss(trial) + _GROWTH_PRICE * (growth + 2 * (1 - self.pace)).relu().mean()

        for turn in range(_ROUNDS):
            if not fewest:
                break
            self.recipe.task.progress("Calming the loop at rest", turn, _ROUNDS)
            mlp = preconditioned_descent(mlp, penalised, self.recipe.steps(_ROUND_STEPS), _RATE, "", silent)
            found = self.ringing(mlp)
            if len(found[0]) < fewest and acceptable(mlp):
                best, fewest = mlp, len(found[0])
            z, plants = (torch.cat(pair) for pair in zip((z, plants), found, strict=True))
        return best, fewest / _RUNS
