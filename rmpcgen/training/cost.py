"""Train on closed-loop cost. The guard keeps any network safe, so it is free to do better than the teacher."""

import torch
from torch import Tensor

from rmpcgen.certificate.record import Guard
from rmpcgen.problem.lqr import nominal_lqr, settling_steps
from rmpcgen.training.descent import preconditioned_descent
from rmpcgen.training.model import Core
from rmpcgen.training.recipes import Recipe
from rmpcgen.training.rollouts import Rollouts

_RUNS = 192
_MARGIN = 0.99  # of each of the guard's thresholds, that moves are trained to stay under


class _Objective:
    """Cost over a yardstick for each start, plus a penalty for each move that the guard would replace."""

    def __init__(self, recipe: Recipe, guard: Guard) -> None:
        problem, table = recipe.problem, guard.table
        self.loop = loop = Rollouts(problem, recipe.encoding)
        self.steps, self.hard, self.hard_rows = min(60, settling_steps(problem)), table.hard, guard.hard_rows
        self.Q, self.R, self.P = (loop.tensor(each) for each in (problem.Q, problem.R, nominal_lqr(problem)[0]))
        self.L = loop.tensor(table.L).flatten(0, 1).T
        self.size, self.core, self.delta = (loop.tensor(each) for each in (table.size, guard.core, guard.delta))
        self.rows, self.low, self.high = (loop.tensor(each) for each in (guard.rows, guard.row_low, guard.row_high))
        self.rate = float(guard.rate[0])
        z = recipe.course.training.z
        self.starts = loop.tensor(z[table.holds(z).any(1) & problem.within_limits(z) & z.any(1)])
        self.later = self.starts[:0]

    def _values(self, z: Tensor) -> Tensor:
        return ((z @ self.L).unflatten(-1, (len(self.size), -1)).square().sum(-1) + 1e-30).sqrt()

    def _caps(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The radius in each ellipsoid that the guard lets the next state have, and where soft limits bind."""
        t = self._values(z)
        strict = (t <= self.size)[..., : self.hard].any(-1, keepdim=True)
        usable = ~strict | (torch.arange(len(self.size), device=z.device) < self.hard)
        W = t.masked_fill(~usable | (t > self.size), float(self.size.max())).amin(-1)
        budgets = [1.41 * W[0]]
        for value in W[1:]:
            budgets.append(
                torch.where(
                    self.rate * budgets[-1] < value, 1.41 * value, torch.minimum(self.rate * budgets[-1], 1.41 * value)
                )
            )
        cap = torch.minimum(self.size, self.rate * torch.stack(budgets)[..., None]).maximum(self.core)
        cap = torch.where((usable & (t <= self.core)).any(-1, keepdim=True), self.core, cap)
        return ((cap - self.delta) * usable).clamp(min=1e-12), strict

    def _refusal(self, y: Tensor, z: Tensor) -> Tensor:
        following = torch.einsum("gij,tnj->tngi", self.loop.AB, y)
        with torch.no_grad():
            cap, strict = self._caps(z)
            # Only the worst vertex in the best ellipsoid has a gradient, so the rest is kept off the tape.
            worst, vertices = self._values(following).max(2)
            best = (worst / cap).argmin(2, keepdim=True)
        chosen = following.take_along_dim(vertices.gather(2, best)[..., None], 2)[:, :, 0]
        excess = ((self._values(chosen) / cap).gather(2, best)[..., 0].log() - torch.tensor(_MARGIN).log()).relu()
        value = following @ self.rows.T
        binding = strict | (torch.arange(len(self.rows), device=z.device) < self.hard_rows)
        over = (torch.maximum(value / self.low, value / self.high).amax(2) - _MARGIN).relu() * binding
        return excess + over.sum(2)

    def __call__(self, core: Core) -> Tensor:
        pool = (self.starts, self.later) if len(self.later) else (self.starts, self.starts)
        z = torch.cat(
            [each[torch.randint(len(each), (count,))] for each, count in zip(pool, (_RUNS, _RUNS // 3), strict=True)]
        )
        z = z[torch.randperm(len(z))]
        states, wanted = self.loop.run(core, z, self.loop.plants(self.steps, len(z)))
        u = self.loop.clip(states[:-1], wanted)
        stages = (states[:-1] @ self.Q * states[:-1]).sum(2) + (u @ self.R * u).sum(2)
        to_go = (states @ self.P * states).sum(2) + 1e-20
        # Slow plants outlast one rollout, so later ones start where this one passed.
        passed = states[[self.steps // 4, self.steps]].detach().flatten(0, 1)
        lively = (to_go[[self.steps // 4, self.steps]] > 1e-3 * to_go[0]).flatten() & (passed.abs().amax(1) > 1e-3)
        self.later = torch.cat([passed[lively & (self._values(passed) <= self.size).any(1)], self.later])[:4096]
        weight = (to_go[:-1] / to_go[0]).detach().clamp(max=1) ** 0.25
        refusal = (weight * self._refusal(torch.cat([states[:-1], u], 2), states[:-1])).sum(0)
        wasted = ((wanted - u) / self.loop.size).square().mean((0, 2))
        return ((stages.sum(0) + to_go[-1] + 1e-20).log() + (0.5 * refusal).log1p() + 1e-3 * wasted).mean()


def train_on_cost(recipe: Recipe, core: Core, guard: Guard) -> Core:
    objective, progress = _Objective(recipe, guard), recipe.course.progress
    return preconditioned_descent(core, objective, recipe.steps(1000), 0.004, "Training on closed-loop cost", progress)
