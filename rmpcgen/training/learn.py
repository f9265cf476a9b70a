"""From a course to a network, by the recipe and objective that the spec names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np
import torch

from rmpcgen.errors import InputError
from rmpcgen.network import Network
from rmpcgen.records import Array
from rmpcgen.spec import schema
from rmpcgen.training.closed_loop import appease_guard, train_on_cost
from rmpcgen.training.recipes import Course, Fast, Paper
from rmpcgen.training.search import Search, Trial


@dataclass(frozen=True)
class History:
    """What the search tried, the ridge penalty that cross-validation chose, and the labels added on the way.

    Rounding to integers may change the scaled move by `spare` on a `share` of the states, and eta would still be met.
    """

    trials: tuple[Trial, ...] = ()
    penalty: float = 0.0
    added_labels: int = 0
    spare: Array = field(default_factory=lambda: np.zeros(0))
    share: float = 1.0


def check_device(device: str) -> None:
    try:
        torch.zeros(1, dtype=torch.float64, device=device).cpu()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        cause = str(error).splitlines()[0][:200]
        raise InputError(f'device is "{device}", which PyTorch cannot use here ({cause}): use "cpu".') from error


@contextmanager
def _repeatable(seed: int) -> Iterator[None]:
    """One thread, since the order of a sum depends on how many share it. Small networks gain nothing from more."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            yield
    finally:
        torch.set_num_threads(threads)


def learn(
    course: Course, wanted: schema.Network, fits: Callable[[Network, History], bool], seed: int
) -> tuple[Network, History]:
    if wanted.hidden == []:
        return Network(), History()
    on_cost = wanted.objective == "cost"
    with _repeatable(seed):
        recipe = Paper(course) if wanted.recipe == "paper" else Fast(course, on_cost)
        search = Search(recipe, lambda network: fits(network, history(0.0)))

        def history(miss: float) -> History:
            frame, added = recipe.problem.frame, len(recipe.labels) - len(course.training)
            spare = max(0.25, 0.95 - miss * recipe.tightening) * course.goal.eta / frame.scale[frame.nx :]
            return History(tuple(search.trials), recipe.penalty, added, spare, (1 + course.goal.mu) / 2)

        if on_cost:
            core = train_on_cost(recipe, recipe.fit(wanted.hidden or search.affordable(recipe.widths_for_cost())))
        else:
            core = search.given(wanted.hidden, wanted.recipe == "paper") if wanted.hidden else search.smallest()
            core = appease_guard(recipe, core) if wanted.recipe == "fast" else core
        return recipe.encoding.network(core), history(0.0 if on_cost else recipe.miss(core, course.public))
