"""From a course to a network, by the recipe and objective that the spec names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import torch

from rmpcgen.errors import InputError
from rmpcgen.network import Network
from rmpcgen.network.pytorch import run
from rmpcgen.network.quantise import Yardstick
from rmpcgen.spec import schema
from rmpcgen.training.closed_loop import appease_guard, calm_imitation, train_on_cost
from rmpcgen.training.linear import resting_law
from rmpcgen.training.recipes import Course, Fast, Paper, Recipe
from rmpcgen.training.search import Search, Trial


@dataclass(frozen=True)
class History:
    """What the search tried, the ridge penalty that cross-validation chose, and the labels added on the way."""

    trials: tuple[Trial, ...] = ()
    penalty: float = 0.0
    added_labels: int = 0
    ringing: float = 0.0  # the share of runs near rest that were seen not to die out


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


@dataclass(frozen=True)
class Learned:
    network: Network = field(default_factory=Network)
    yardstick: Yardstick | None = None
    history: History = field(default_factory=History)


def _yardstick(recipe: Recipe, network: Network, imitates: bool) -> Yardstick:
    """Rounding may take half of what tightening eta has spared. Where eta is out of reach, it may add little."""
    goal, frame, labels = recipe.course.goal, recipe.problem.frame, recipe.course.public
    labels = labels[torch.randperm(len(labels))[:2000].numpy()]
    raw, eta = run(network.operations, torch.tensor(labels.z))[0].numpy(), goal.eta / frame.scale[frame.nx :]
    if not imitates:
        return Yardstick(labels.z, raw, eta / 2, 0.99)
    # The part of a move that clipping takes off is no error.
    u = labels.u + raw - raw.clip(*frame.scaled_limits()[0])
    wanted = Yardstick(labels.z, u, eta * (1 + recipe.tightening) / 2, recipe.share)
    return replace(wanted, allowed=wanted.allowed * max(1, 1.05 * wanted.miss(raw)))


def learn(course: Course, wanted: schema.Network, fits: Callable[[Learned], bool], seed: int) -> Learned:
    if wanted.hidden == []:
        return Learned(Network(linear=resting_law(course.teacher.problem), aims_at_goal=True))
    imitates = wanted.objective != "cost"
    with _repeatable(seed):
        recipe = Paper(course) if wanted.recipe == "paper" else Fast(course, on_cost=not imitates)

        def affords(network: Network) -> bool:
            with torch.random.fork_rng(devices=[]):
                return fits(Learned(network, _yardstick(recipe, network, imitates)))

        search, ringing = Search(recipe, affords), 0.0
        if imitates:
            core = search.given(wanted.hidden, wanted.recipe == "paper") if wanted.hidden else search.smallest()
            if wanted.recipe == "fast":
                core, ringing = calm_imitation(recipe, appease_guard(recipe, core))
        else:
            core = recipe.fit(wanted.hidden or search.affordable(recipe.widths_for_cost()))
            core, ringing = train_on_cost(recipe, recipe.retry(core))
        network, added = recipe.encoding.network(core), len(recipe.labels) - len(course.training)
        history = History(tuple(search.trials), recipe.penalty, added, ringing)
        return Learned(network, _yardstick(recipe, network, imitates), history)
