"""Training through rollouts: to keep the guard from stepping in, and to lower the closed-loop cost."""

from functools import partial

import torch
from torch import Tensor

from rmpcgen.problem.lqr import nominal_lqr, settling_steps
from rmpcgen.records import silent
from rmpcgen.training.descent import imitation_loss, preconditioned_descent
from rmpcgen.training.model import Core, predict
from rmpcgen.training.recipes import Recipe
from rmpcgen.training.refusal import Refusal
from rmpcgen.training.resting import Rest
from rmpcgen.training.rollouts import Rollouts

# The runs in a batch: from the region, from further on, and the hostile ones among them.
_STARTS, _LATER, _HOSTILE = 192, 64, 24
_MARGIN = 0.99  # of each of the guard's thresholds, that moves are trained to stay under
_OVERRIDES = 0.004  # the share of steps above which an imitating network is tuned


class _Loops:
    def __init__(self, recipe: Recipe) -> None:
        problem = recipe.problem
        self.loop = loop = Rollouts(problem, recipe.encoding)
        self.refusal, self.settling = Refusal(loop, recipe.course.guard), settling_steps(problem)
        self.Q, self.R, self.P = map(loop.tensor, (problem.Q, problem.R, nominal_lqr(problem)[0]))
        self.starts = loop.tensor(recipe.starts)
        self.later = self.starts[:1]

    def draw(self, count: int, later: int = 0) -> Tensor:
        z = torch.cat([pool[torch.randint(len(pool), (n,))] for pool, n in ((self.starts, count), (self.later, later))])
        return z[torch.randperm(len(z))]

    def to_go(self, z: Tensor) -> Tensor:
        return torch.clamp(torch.sum(z @ self.P * z, -1), min=1e-20)

    def moves(self, core: Core, z: Tensor) -> Tensor:
        u: Tensor = (
            predict(core, *self.loop.encoding.inputs(z.flatten(0, 1))).unflatten(0, z.shape[:2]) * self.loop.size
        )
        return u + (self.loop.clip(z, u) - u).detach()

    def visited(self, core: Core, count: int, hostile: int) -> tuple[Tensor, Tensor, Tensor]:
        """Whole runs: their states and moves, and which steps are still certified and under way."""
        with torch.no_grad():
            z, wanted = self.loop.run(core, self.draw(count), self.loop.whole_run, hostile)
        z = z[:-1]
        return z, self.loop.clip(z, wanted), (self.to_go(z) > 1e-6 * self.to_go(z[0])) & self.refusal.holds(z)

    def overrides(self, core: Core) -> float:
        z, u, counted = self.visited(core, 512, 128)
        return float((self.refusal(z, u, 1.0)[counted] > 0).float().mean())

    def stage_costs(self, z: Tensor, u: Tensor) -> Tensor:
        return (z @ self.Q * z).sum(2) + (u @ self.R * u).sum(2)

    def score(self, core: Core) -> float:
        """The mean log cost of a fixed set of whole runs, with a price on overrides and on leaving the region."""
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            z, u, counted = self.visited(core, 384, 0)
        left = ~self.refusal.holds(z, 1.2).all(0)
        cost = self.stage_costs(z, u).sum(0) + self.to_go(z[-1])
        overridden = (self.refusal(z, u, 1.0)[counted] > 0).float().mean()
        return float(torch.where(left, 3, (cost / self.to_go(z[0])).log()).mean() + 2 * overridden)

    def cost(self, core: Core) -> Tensor:
        """The log of each run's cost, so that all starts count alike, plus a penalty for refused moves."""
        steps = min(60, self.settling)
        states, wanted = self.loop.run(core, self.draw(_STARTS, _LATER), steps, _HOSTILE)
        z, to_go = states[:-1], self.to_go(states)
        u = self.loop.clip(z, wanted)
        # Past the certified region the guard would have stepped in, so a run ends there. That also bounds gradients.
        alive = self.refusal.holds(z.detach(), 1.2).cummin(0).values
        total = (self.stage_costs(z, u) * alive).sum(0) + to_go[-1] * alive[-1]
        # Slow plants outlast one rollout, so later ones start where this one passed.
        passed = states[[steps // 4, steps]].detach().flatten(0, 1)
        lively = (to_go[[steps // 4, steps]] > 1e-3 * to_go[0]).flatten() & (passed.abs().amax(1) > 1e-3)
        self.later = torch.cat([passed[lively & self.refusal.holds(passed)], self.later])[:4096]
        share = (to_go[:-1] / to_go[0]).detach()
        weight = share.clamp(max=1) ** 0.25 * (share > 1e-8) * alive
        # The fallback always has a safe move, so each move is corrected where it is made, and not by earlier ones.
        refusal = (5 * self.refusal(z.detach(), self.moves(core, z.detach()), _MARGIN)).log1p() * weight
        wasted = (((wanted - u) / self.loop.size).square() * alive[..., None]).mean((0, 2))
        cost = (total + 1e-20).log() * alive[-1]
        return cost[_HOSTILE:].mean() + (0.09 * refusal.sum(0) + 0.02 * wasted).mean()


def train_on_cost(recipe: Recipe, core: Core) -> tuple[Core, float]:
    """The guard keeps any network safe, so this one is free to do better than the teacher. It is then calmed."""
    loops, rate, rounds = _Loops(recipe), 0.0015, 6
    least = loops.score(core)
    for turn in range(rounds):
        recipe.course.progress("Training on closed-loop cost", turn, rounds)
        trial = preconditioned_descent(core, loops.cost, recipe.steps(160), rate, "", silent)
        # Gradients through a long run can mislead, so a round that does harm is undone and the rate is cut.
        if (score := loops.score(trial)) < least:
            core, least, rate = trial, score, 0.8 * rate
        else:
            rate /= 3
    return Rest(recipe).calmed(core, loops.cost, lambda trial: loops.score(trial) < least + 0.02)


def appease_guard(recipe: Recipe, core: Core) -> Core:
    """Where the guard often replaces an imitating network's move, add a penalty for that, if eta can bear it."""
    loops = _Loops(recipe)
    before = loops.overrides(core)
    if not before > _OVERRIDES:
        return core
    imitation = imitation_loss(recipe.batch, recipe.tolerance)
    runs: list[tuple[Tensor, Tensor]] = []

    def loss(trial: Core) -> Tensor:
        if not runs:
            z, _, counted = loops.visited(trial, 640, 160)
            runs.extend(zip(z.split(16, 1), counted.split(16, 1), strict=True))
        z, counted = runs.pop()
        return imitation(trial) + 0.3 * loops.refusal(z, loops.moves(trial, z), _MARGIN)[counted].mean()

    tuned = preconditioned_descent(core, loss, recipe.steps(2000), 0.002, "Tuning to the guard", recipe.course.progress)
    return tuned if loops.overrides(tuned) < before and _as_accurate(recipe, core, tuned) else core


def _as_accurate(recipe: Recipe, core: Core, tuned: Core) -> bool:
    return recipe.miss(tuned, recipe.course.public) <= max(1.1, recipe.miss(core, recipe.course.public))


def calm_imitation(recipe: Recipe, core: Core) -> tuple[Core, float]:
    loss = imitation_loss(recipe.batch, recipe.tolerance)
    return Rest(recipe).calmed(core, loss, partial(_as_accurate, recipe, core))
