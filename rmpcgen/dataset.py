"""The paper's data density-based segmentation (Section 3.3): each set on a grid of its own steps and offset."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.stats import qmc

from rmpcgen.errors import CheckError
from rmpcgen.problem import Problem
from rmpcgen.records import Array
from rmpcgen.spec.schema import MAX_SAMPLES
from rmpcgen.teacher import Labels, Status
from rmpcgen.teacher.workers import entries

BENCHMARK_DENSITY = 1e8  # rho_o of Section 3.3
LEAST_FEASIBLE = 0.01  # of the region
_COARSEST = 24  # with fewer points along an axis, a grid wastes them; low-discrepancy points take over
_PROBES = 200  # states by which the feasible share is judged
_MOST_WASTE = 12  # at most this many states are tried for each feasible one that is wanted
_SEEDING_WORK, _SEEDING_SAMPLES = 3e6, (200, 2000)  # in the programs' entries, about a second; and the least and most

Labeller = Callable[[Array, str], Labels]
"""Labels states, under a name for the progress display."""


@dataclass(frozen=True)
class Layout:
    """How a set was drawn. `density` is Eq. 24 over rho_o, in physical units; `steps` is empty off a grid."""

    name: str
    kind: str
    drawn: int
    feasible: int
    failed: int
    density: float
    steps: Array


@dataclass(frozen=True)
class Dataset:
    """`fresh` holds independent uniform draws, for the confidence bound. Neither it nor `private` steers training."""

    sets: dict[str, Labels]
    layouts: tuple[Layout, ...]

    def feasible(self, name: str) -> Labels:
        return self.sets[name][self.sets[name].solved]


def uniform(problem: Problem, count: int, rng: np.random.Generator) -> Array:
    return rng.uniform(problem.region_min, problem.region_max, (count, problem.n))


def default_samples(problem: Problem, share: float) -> int:
    """More for more states, and fewer where each label is dear or only a small `share` of them is feasible."""
    wanted, work = (2000 * problem.n**2, 1.2e8) if problem.n <= 4 else (40_000, 2.5e8)
    return int(np.clip(work / entries(problem) * max(share, 1 / _MOST_WASTE), 500, wanted))


def _unit_points(name: str, n: int, count: int, taken: list[int], rng: np.random.Generator) -> tuple[str, Array, int]:
    if name == "fresh":
        return "uniform", rng.random((count, n)), 0
    side = round(count ** (1 / n))
    while side in taken:
        side += 1
    if side < _COARSEST:
        return "Halton", qmc.Halton(n, rng=rng).random(count), 0
    # Random offsets make the grids disjoint. They keep off the cells' edges, where two grids would meet.
    lines = [(np.arange(side) + offset) / side for offset in rng.uniform(0.1, 0.9, n)]
    return "grid", np.stack(np.meshgrid(*lines), axis=-1).reshape(-1, n), side


def _wanted(problem: Problem, share: float, samples: int | None, imitates: bool) -> dict[str, int]:
    """The feasible states of each set. With no teacher to imitate, they only seed the sets, the network and plots."""
    if not imitates:
        affordable = _SEEDING_WORK / entries(problem) * max(share, 1 / _MOST_WASTE)
        samples = samples or int(np.clip(affordable, *_SEEDING_SAMPLES))
        return {"training": samples} | dict.fromkeys(["private", "fresh"], min(500, max(50, samples // 4)))
    samples = samples or default_samples(problem, share)
    tested = dict.fromkeys(["private", "fresh"], min(5000, samples // 2))
    return {"training": samples, "validation": samples // 8, "public": samples // 2} | tested


def make_dataset(problem: Problem, label: Labeller, samples: int | None, seed: int, imitates: bool = True) -> Dataset:
    """`samples` is the number of feasible training states to aim for."""
    rng, span = np.random.default_rng([seed, 1]), problem.region_max - problem.region_min
    probes = uniform(problem, _PROBES, rng)
    # A rough share will do where the labels only seed, unless it is small.
    share = 0.0 if imitates else label(probes[: _PROBES // 8], "Probing the region").solved.mean()
    share = share if share >= 0.5 else label(probes, "Probing the region").solved.mean()
    if share < LEAST_FEASIBLE:
        raise CheckError(f"Only {share:.1%} of the region is feasible, too little to draw a dataset from region.x_max.")
    physical = span * problem.frame.scale[: problem.n]
    sets, layouts, taken = {}, [], [0]
    for name, wanted in _wanted(problem, share, samples, imitates).items():
        count = min(MAX_SAMPLES // 2, round(wanted * min(1 / share, _MOST_WASTE)))
        kind, points, side = _unit_points(name, problem.n, count, taken, rng)
        taken.append(side)
        sets[name] = labels = label(problem.region_min + points * span, f"Labelling the {name} set")
        if not labels.solved.any():
            raise CheckError(f"No state of the {name} set is feasible: raise training.samples, or shrink region.x_max.")
        tally = len(points), int(labels.solved.sum()), int((labels.status == Status.FAILED).sum())
        density = len(points) / physical.prod() / BENCHMARK_DENSITY
        layouts.append(Layout(name, kind, *tally, float(density), physical / side if side else np.zeros(0)))
    return Dataset(sets, tuple(layouts))
