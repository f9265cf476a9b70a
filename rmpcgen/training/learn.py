"""From a course to a network that imitates the teacher, by the recipe that the spec names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import torch

from rmpcgen.errors import InputError
from rmpcgen.network import Linear, Network
from rmpcgen.network.pytorch import run
from rmpcgen.network.quantise import Yardstick
from rmpcgen.spec import schema
from rmpcgen.training.closed_loop import appease_guard, calm_imitation
from rmpcgen.training.paper import Paper
from rmpcgen.training.recipes import Course, Fast, Recipe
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
def repeatable(seed: int) -> Iterator[None]:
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
    linear_law: Linear | None = None  # the best one behind the guard, where it was searched for


def _yardstick(recipe: Recipe, network: Network) -> Yardstick:
    """Rounding may take half of what tightening eta has spared. Where eta is out of reach, it may add little."""
    goal, frame, labels = recipe.course.goal, recipe.problem.frame, recipe.course.public
    labels = labels[torch.randperm(len(labels))[:2000].numpy()]
    raw, eta = run(network.operations, torch.tensor(labels.z))[0].numpy(), goal.eta / frame.scale[frame.nx :]
    # The part of a move that clipping takes off is no error.
    u = labels.u + raw - raw.clip(*frame.scaled_limits()[0])
    wanted = Yardstick(labels.z, u, eta * (1 + recipe.tightening) / 2, recipe.share)
    return replace(wanted, allowed=wanted.allowed * max(1, 1.05 * wanted.miss(raw)))


def learn(course: Course, wanted: schema.Network, fits: Callable[[Learned], bool], seed: int) -> Learned:
    with repeatable(seed):
        recipe = Paper(course) if wanted.recipe == "paper" else Fast(course)

        def affords(network: Network) -> bool:
            with torch.random.fork_rng(devices=[]):
                return fits(Learned(network, _yardstick(recipe, network)))

        search, ringing = Search(recipe, affords), 0.0
        core = search.given(wanted.hidden, wanted.recipe == "paper") if wanted.hidden else search.smallest()
        if isinstance(recipe, Fast):
            core, ringing = calm_imitation(recipe, appease_guard(recipe, recipe.smoothed(core)))
        network, added = recipe.encoding.network(core), len(recipe.labels) - len(course.training)
        history = History(tuple(search.trials), recipe.penalty, added, ringing)
        return Learned(network, _yardstick(recipe, network), history)
