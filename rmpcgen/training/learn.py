"""From a course to a network that imitates the teacher, by the recipe that the spec names."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import torch

from rmpcgen.errors import InputError
from rmpcgen.network import Linear, Network
from rmpcgen.network.pytorch import run
from rmpcgen.network.quantise import QuantisationTarget
from rmpcgen.spec import schema
from rmpcgen.training.closed_loop import remove_ringing, tune_to_guard
from rmpcgen.training.paper import Paper
from rmpcgen.training.recipes import Fast, Recipe, TrainingTask
from rmpcgen.training.search import Search, Trial

_QUANTISATION_STATES = 2000  # on which integer weights are judged. More judge more surely, and take longer
_ROUNDING_GROWTH = 1.05  # times an error that is too large already, that rounding may leave. Less needs finer weights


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
    quantisation: QuantisationTarget | None = None
    history: History = field(default_factory=History)
    linear_law: Linear | None = None  # the best one behind the guard, where it was searched for


def _quantisation_target(recipe: Recipe, network: Network) -> QuantisationTarget:
    """Rounding may take half of what tightening eta has spared. Where eta is out of reach, it may add little."""
    goal, frame, labels = recipe.task.goal, recipe.problem.frame, recipe.task.public
    labels = labels[torch.randperm(len(labels))[:_QUANTISATION_STATES].numpy()]
    raw, eta = run(network.operations, torch.tensor(labels.z))[0].numpy(), goal.eta / frame.scale[frame.nx :]
    # The part of a move that clipping takes off is no error.
    u = labels.u + raw - raw.clip(*frame.scaled_limits()[0])
    wanted = QuantisationTarget(labels.z, u, eta * (1 + recipe.tightening) / 2, recipe.share)
    return replace(wanted, allowed=wanted.allowed * max(1, _ROUNDING_GROWTH * wanted.miss(raw)))


def learn(task: TrainingTask, wanted: schema.Network, fits: Callable[[Learned], bool], seed: int) -> Learned:
    with repeatable(seed):
        recipe = Paper(task) if wanted.recipe == "paper" else Fast(task)

        def affords(network: Network) -> bool:
            with torch.random.fork_rng(devices=[]):
                return fits(Learned(network, _quantisation_target(recipe, network)))

        search, ringing = Search(recipe, affords), 0.0
        mlp = search.given(wanted.hidden, wanted.recipe == "paper") if wanted.hidden else search.smallest()
        if isinstance(recipe, Fast):
            mlp, ringing = remove_ringing(recipe, tune_to_guard(recipe, recipe.smoothed(mlp)))
        network, added = recipe.encoding.network(mlp), len(recipe.labels) - len(task.training)
        history = History(tuple(search.trials), recipe.penalty, added, ringing)
        return Learned(network, _quantisation_target(recipe, network), history)
