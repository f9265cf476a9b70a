"""Find a small symmetrical network that passes the public test, with a bounded effort."""

from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter

import torch

from rmpcgen.errors import CheckError
from rmpcgen.network import Network
from rmpcgen.training.model import Mlp, activations, random_mlp, widths
from rmpcgen.training.pruning import prune
from rmpcgen.training.recipes import Recipe

_LAST_RETRIES, _NEAR_MISS = 2, 5  # for the best of a ladder that ended within so many times eta
_PRUNINGS, _ROOM_TO_PRUNE = 3, 0.6  # at most so many, each from a miss under this. From a larger one they seldom pass
_KEPT = 0.75  # of each layer's units, by one pruning
# Of each layer's units, that a step toward the budget keeps: before training, and after it. More ends nearer to the
# budget, in more steps.
_KEPT_UNTRAINED, _KEPT_TRAINED = 0.85, 0.9
_USUAL_INPUTS, _USUAL_OUTPUTS = 8, 2  # that every rung is taken to have, where their sizes are compared
_LEAP = 4  # times the size: no larger rung is skipped. More climbs faster, and may pass over one that would do
_STAND_IN = 0.1  # the spread of random weights that stand in for a trained last layer, where the budget is judged


@dataclass(frozen=True)
class Trial:
    """`miss` is the public set's error at mu, over the tightened eta. At most one passes."""

    hidden: list[int]
    miss: float


def _narrower(hidden: list[int], share: float) -> list[int]:
    return [max(1, int(width * share)) for width in hidden]


def widest_that_fits(hidden: list[int], affords: Callable[[list[int]], bool]) -> list[int]:
    """Empty where not even one unit in each layer does."""
    while not affords(hidden):
        if max(hidden) == 1:
            return []
        hidden = _narrower(hidden, _KEPT_UNTRAINED)
    return hidden


def _size(hidden: list[int]) -> int:
    return sum(a * b for a, b in zip([_USUAL_INPUTS, *hidden], [*hidden, _USUAL_OUTPUTS], strict=True))


class Search:
    def __init__(self, recipe: Recipe, fits: Callable[[Network], bool]) -> None:
        """`fits` tells whether a controller with a network stays inside the budget."""
        self.recipe, self.fits = recipe, fits
        self.trials: list[Trial] = []

    def _test(self, mlp: Mlp) -> float:
        return self.recipe.miss(mlp, self.recipe.task.public)

    def _note(self, mlp: Mlp) -> float:
        self.trials.append(Trial(widths(mlp), self._test(mlp)))
        return self.trials[-1].miss

    def _train(self, hidden: list[int], retries: int) -> Mlp:
        mlp = self.recipe.fit(hidden)
        for turn in range(retries):
            # The first retry is always made: it brings the states that trajectories visit.
            if self._test(mlp) <= 1 and (turn or self.trials):
                break
            mlp = min(self.recipe.retry(mlp), mlp, key=lambda each: max(1, self._test(each)))
        return mlp

    def affordable(self, hidden: list[int]) -> list[int]:
        """The widest of this shape that is inside the budget, judged with random weights."""

        def affords(widths: list[int]) -> bool:
            mlp = random_mlp(widths, self.recipe.batch)
            return self.fits(self.recipe.encoding.network([*mlp[:-1], _STAND_IN * torch.randn_like(mlp[-1])]))

        if not (found := widest_that_fits(hidden, affords)):
            raise CheckError("No network fits in [budget] beside the guard: raise it, or set network.hidden = [].")
        return found

    def _pruned(self, mlp: Mlp, hidden: list[int]) -> Mlp:
        return self.recipe.improve(prune(mlp, self.recipe.batch, hidden))

    def given(self, hidden: list[int], drop_dead: bool) -> Mlp:
        mlp = self._train(hidden, retries=2)
        if drop_dead:
            alive = [max(1, int(h.any(0).sum())) for h in activations(mlp, self.recipe.batch.features[::2])[1:]]
            mlp = prune(mlp, self.recipe.batch, [max(pair) for pair in zip(alive, alive[::-1], strict=True)])
        self._note(mlp)
        return mlp

    def smallest(self) -> Mlp:
        """Climb the ladder until the test is passed, then prune while it still is."""
        ladder, found = self.recipe.ladder(), []
        while ladder:
            hidden = self.affordable(ladder[0])
            miss = self._note(mlp := self._train(hidden, retries=1))
            found.append((miss, mlp))
            if miss <= 1 or hidden != ladder[0]:
                break
            # Errors fall about in proportion to the size at best, so rungs that cannot close the gap are skipped.
            ladder = [
                rung for rung in ladder[1:] if _size(rung) >= min(miss, _LEAP) * _size(hidden) or rung == ladder[-1]
            ]
        miss, mlp = min(found, key=itemgetter(0))
        for _ in range(_LAST_RETRIES):
            if not 1 < miss < _NEAR_MISS:
                break
            miss = self._note(mlp := min(self.recipe.retry(mlp), mlp, key=self._test))
        for _ in range(_PRUNINGS):
            if miss > _ROOM_TO_PRUNE or max(widths(mlp)) <= 4:
                break
            if (miss := self._note(smaller := self._pruned(mlp, _narrower(widths(mlp), _KEPT)))) > 1:
                break
            mlp = smaller
        while max(widths(mlp)) > 1 and not self.fits(self.recipe.encoding.network(mlp)):
            self._note(mlp := self._pruned(mlp, _narrower(widths(mlp), _KEPT_TRAINED)))
        return mlp
