"""Algorithm 1: the stages that both recipes share, and what the fast one does in them."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from rmpcgen.certificate import Guard
from rmpcgen.dataset import Labeller, uniform
from rmpcgen.goal import Goal
from rmpcgen.network.pytorch import Law, run
from rmpcgen.records import Array, Progress
from rmpcgen.spec.schema import Training
from rmpcgen.teacher import Labels, Teacher, join
from rmpcgen.training.descent import imitation_loss, preconditioned_descent
from rmpcgen.training.model import Core, Encoding, polar_encoding, random_core, widths
from rmpcgen.training.polish import level, polish
from rmpcgen.training.ridge import fit_last_layer
from rmpcgen.training.rollouts import Rollouts

_NEARLY_ALL = 0.99  # a mu above this is decided by a few states, so training takes more labels and a wider margin
_SMOOTHINGS, _ROUGH_DRAWS = 3, 100  # rounds of looking for spikes, and the states looked at for each that is labelled
_POLISHED = 2400  # Levenberg-Marquardt costs the square of the parameter count, so past this it is left out


@dataclass(frozen=True)
class Course:
    """All that training may see. The private and fresh sets are not in it."""

    teacher: Teacher
    training: Labels
    validation: Labels
    public: Labels
    guard: Guard
    label: Labeller
    goal: Goal
    settings: Training
    device: str
    progress: Progress


class Recipe(ABC):
    def __init__(self, course: Course, encoding: Encoding) -> None:
        self.course, self.encoding, self.problem = course, encoding, course.teacher.problem
        self.labels, self.batch, self.penalty = course.training, encoding.batch(course.training), 0.0
        z = course.training.z
        usable = course.guard.table.covers(self.problem, z) & z.any(1)
        self.starts = z[usable] if usable.any() else z
        # Section 3.2: train toward a tightened eta. A promise about nearly all states needs more to spare.
        self.tightening = 0.45 if course.goal.mu > _NEARLY_ALL else 0.8
        self.share = 1 - 0.8 * (1 - course.goal.mu)
        aim = self.tightening * course.goal.eta / self.problem.frame.scale[self.problem.frame.nx :]
        self.tolerance = torch.tensor(aim, device=course.device) / self.encoding.move_size

    def loads(self, core: Core, labels: Labels) -> torch.Tensor:
        frame = self.problem.frame
        u = Law(self.encoding.network(core), self.course.guard.interface)(torch.tensor(frame.net_input(labels.z)))
        return torch.tensor(self.course.goal.loads(u.numpy() - frame.physical_u(labels.u))).nan_to_num(1e30)

    def miss(self, core: Core, labels: Labels) -> float:
        """At most one when Eq. 18 holds for the tightened eta, with a margin on mu too."""
        return float(self.loads(core, labels).quantile(self.share)) / self.tightening

    def steps(self, count: int) -> int:
        return max(1, round(count * self.course.settings.effort))

    def fit(self, hidden: Sequence[int]) -> Core:
        """Stage 1, a short descent and then the ridge solution for the last layer, and stage 2 from there."""
        core, self.penalty = fit_last_layer(self.warm_up(self.start(hidden)), self.batch)
        return self.improve(core)

    def start(self, hidden: Sequence[int]) -> Core:
        return random_core(hidden, self.batch)

    @abstractmethod
    def ladder(self) -> list[list[int]]:
        """The widths to try, smallest first."""

    @abstractmethod
    def warm_up(self, core: Core) -> Core: ...

    @abstractmethod
    def improve(self, core: Core) -> Core:
        """Stage 2."""

    @abstractmethod
    def retry(self, core: Core) -> Core:
        """What follows a failed public test."""


class Fast(Recipe):
    """A gain from the state's direction and length, under second-order steps, with more labels where they help."""

    def __init__(self, course: Course) -> None:
        homogeneous = not course.training.limited.any()
        super().__init__(course, polar_encoding(course.teacher, course.training, course.device, homogeneous))
        self.dimension = self.problem.n - homogeneous

    def ladder(self) -> list[list[int]]:
        if self.dimension <= 1:
            return [[width] for width in (8, 16, 32, 64, 110, 180, 280)]
        if self.dimension <= 4:
            return [[12, 12], [20, 20], [20, 20, 20], [32, 32, 32], [48, 48, 48], [72, 72, 72]]
        return [[32, 32], [48, 48, 48], [80, 80, 80], [128, 128, 128]]

    def _descend(self, core: Core, steps: int) -> Core:
        rate = self.course.settings.learning_rate or (0.005 if max(widths(core)) <= 48 else 0.003)
        loss, stage = imitation_loss(self.batch, self.tolerance), f"Training {widths(core)}"
        return preconditioned_descent(core, loss, self.steps(steps), rate, stage, self.course.progress)

    def _polish(self, core: Core) -> Core:
        size = sum(layer.numel() for layer in core)
        if size > (_POLISHED if self.dimension <= 2 else 0) or self.miss(core, self.course.validation) < 0.5:
            return core
        self.course.progress(f"Polishing {widths(core)}", 0, 1)
        polished = polish(core, self.batch, self.tolerance, self.steps(6), max(2000, 4 * size))
        self.course.progress(f"Polishing {widths(core)}", 1, 1)
        return min(core, polished, key=lambda each: self.miss(each, self.course.validation))

    def warm_up(self, core: Core) -> Core:
        return self._descend(core, 500)

    def improve(self, core: Core) -> Core:
        if self.dimension <= 1 and len(core) == 2:
            return self._polish(core if self.miss(core, self.course.validation) < 20 else self._descend(core, 1500))
        return self._polish(self._descend(core, 5000 if self.dimension <= 4 else 8000))

    def _uniform(self, count: int) -> Array:
        return uniform(self.problem, count, np.random.default_rng(int(torch.randint(2**62, ()))))

    def _worst_off_the_grid(self, core: Core, count: int) -> Labels:
        """A grid leaves wedges about its axes empty, and the law can bend within one. Uniform draws find those."""
        drawn = self.course.label(self._uniform(2 * len(self.course.training)), "Labelling off the grid")
        drawn = drawn[drawn.solved]
        return drawn[self.loads(core, drawn).argsort(descending=True)[:count].numpy()]

    def _roughest(self, core: Core, count: int) -> Array:
        """The states at which the network's second difference, over a few samples' spacing, is largest."""
        network, span = self.encoding.network(core), self.problem.region_max - self.problem.region_min
        z = torch.tensor(self._uniform(_ROUGH_DRAWS * count))
        step = torch.randn_like(z) * torch.tensor(span) * 2 / len(self.labels) ** (1 / max(1, self.dimension))
        middle, ahead, behind = (
            torch.cat([run(network.operations, part)[0] for part in each.split(4096)])
            for each in (z, z + step, z - step)
        )
        return z[(ahead + behind - 2 * middle).norm(dim=1).topk(count).indices].numpy()

    def smoothed(self, core: Core) -> Core:
        """Kinks can crowd into a gap between samples, and make a spike there. Labels in such gaps take it away."""
        for _ in range(_SMOOTHINGS if self.course.goal.mu > _NEARLY_ALL else 0):
            more = self.course.label(self._roughest(core, len(self.course.training) // 4), "Labelling rough places")
            self.labels = join(self.labels, more[more.solved])
            self.batch, known = self.encoding.batch(self.labels), join(self.labels, self.course.public)
            if self.miss(core, known) <= 1:
                break
            core = min(core, level(core, self.batch, self.tolerance), key=partial(self.miss, labels=known))
        return core

    def retry(self, core: Core) -> Core:
        """Label more states: about those with the largest errors, and along closed-loop trajectories."""
        problem, known = self.problem, join(self.labels, self.course.validation)
        count = len(self.course.training) // 12 + 8
        near = known.z[torch.multinomial(self.loads(core, known) ** 2 + 1e-30, count, replacement=True).numpy()]
        spacing = (problem.region_max - problem.region_min) / len(known) ** (1 / problem.n)
        near = np.clip(near + spacing * torch.randn(near.shape).numpy() / 2, known.z.min(0), known.z.max(0))
        loop = Rollouts(problem, self.encoding)
        starts = loop.tensor(self.starts[torch.randint(len(self.starts), (count,)).numpy()])
        states = loop.run(core, starts, loop.whole_run, hostile=count // 4)[0]
        when = (1 + (loop.whole_run - 1) * torch.rand(count) ** 2).long()
        passed = states[when, torch.arange(count)].double().cpu().numpy()
        passed *= np.maximum(1, 1e-4 / (np.abs(passed).max(1, keepdims=True) + 1e-300))
        more = self.course.label(np.vstack([near, passed]), "Labelling where the network errs")
        self.labels = join(self.labels, more[more.solved])
        if self.course.goal.mu > _NEARLY_ALL:
            self.labels = join(self.labels, self._worst_off_the_grid(core, count))
        self.batch = self.encoding.batch(self.labels)
        return self.improve(core)
