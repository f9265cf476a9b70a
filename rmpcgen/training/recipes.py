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
from rmpcgen.training.model import Encoding, Mlp, polar_encoding, random_mlp, widths
from rmpcgen.training.polish import level, polish
from rmpcgen.training.ridge import fit_last_layer
from rmpcgen.training.rollouts import Rollouts

_NEARLY_ALL = 0.99  # a mu above this is decided by a few states, so training takes more labels and a wider margin
_SMOOTHINGS, _ROUGH_DRAWS = 3, 100  # rounds of looking for spikes, and the states looked at for each that is labelled
_POLISHED = 2400  # Levenberg-Marquardt costs the square of the parameter count, so past this it is left out
# Training aims at this share of eta, and lets this share of 1 - mu miss. Less passes the private test more surely, and
# needs a larger network.
_TIGHTENING, _TIGHTENING_FOR_NEARLY_ALL, _MISSES = 0.8, 0.45, 0.8
# The widths to try for a law of one, a few and many dimensions. Closer rungs end in a smaller network, and take longer.
_FEW_DIMENSIONS, _WIDTHS_FOR_ONE = 4, (8, 16, 32, 64, 110, 180, 280)
_LADDER_FOR_FEW = [[12, 12], [20, 20], [20, 20, 20], [32, 32, 32], [48, 48, 48], [72, 72, 72]]
_LADDER_FOR_MANY = [[32, 32], [48, 48, 48], [80, 80, 80], [128, 128, 128]]
# Steps of descent: in stage 1, and in stage 2 by the law's dimensions. More fit better, and take time in proportion.
_WARM_UP_STEPS, _STEPS_ONE, _STEPS_FEW, _STEPS_MANY = 500, 1500, 5000, 8000
_NARROW, _NARROW_RATE, _WIDE_RATE = 48, 0.005, 0.003  # a wider layer sums more changes in a step, so it bears less
_NEAR, _GOOD = 20, 0.5  # misses under which work is saved: the descent of a single layer, and the polish of any network
_POLISHES, _LEAST_ROWS, _ROWS_EACH = 6, 2000, 4  # more residuals in a round overfit less, and take longer
# A retry labels two batches of states, each one for so many training states and a few besides. A smoothing labels one
# for so many. More labels mend more at once, and take the teacher longer.
_RETRY_PARTS, _EXTRA_LABELS, _ROUGH_PARTS = 12, 8, 4
_LEAST_STATE = 1e-4  # scaled: a state of a run that is nearer to rest is moved out to this before it is labelled
_STATES_AT_ONCE = 4096  # which bounds the memory that a wide network takes


@dataclass(frozen=True)
class TrainingTask:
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
    def __init__(self, task: TrainingTask, encoding: Encoding) -> None:
        self.task, self.encoding, self.problem = task, encoding, task.teacher.problem
        self.labels, self.batch, self.penalty = task.training, encoding.batch(task.training), 0.0
        z = task.training.z
        usable = task.guard.table.covers(self.problem, z) & z.any(1)
        self.starts = z[usable] if usable.any() else z
        # Section 3.2: train toward a tightened eta. A promise about nearly all states needs more to spare.
        self.tightening = _TIGHTENING_FOR_NEARLY_ALL if task.goal.mu > _NEARLY_ALL else _TIGHTENING
        self.share = 1 - _MISSES * (1 - task.goal.mu)
        aim = self.tightening * task.goal.eta / self.problem.frame.scale[self.problem.frame.nx :]
        self.tolerance = torch.tensor(aim, device=task.device) / self.encoding.move_size

    def over_eta(self, mlp: Mlp, labels: Labels) -> torch.Tensor:
        frame = self.problem.frame
        u = Law(self.encoding.network(mlp), self.task.guard.interface)(torch.tensor(frame.net_input(labels.z)))
        return torch.tensor(self.task.goal.over_eta(u.numpy() - frame.physical_u(labels.u))).nan_to_num(1e30)

    def miss(self, mlp: Mlp, labels: Labels) -> float:
        """At most one when Eq. 18 holds for the tightened eta, with a margin on mu too."""
        return float(self.over_eta(mlp, labels).quantile(self.share)) / self.tightening

    def steps(self, count: int) -> int:
        return max(1, round(count * self.task.settings.effort))

    def fit(self, hidden: Sequence[int]) -> Mlp:
        """Stage 1, a short descent and then the ridge solution for the last layer, and stage 2 from there."""
        mlp, self.penalty = fit_last_layer(self.warm_up(self.start(hidden)), self.batch)
        return self.improve(mlp)

    def start(self, hidden: Sequence[int]) -> Mlp:
        return random_mlp(hidden, self.batch)

    @abstractmethod
    def ladder(self) -> list[list[int]]:
        """The widths to try, smallest first."""

    @abstractmethod
    def warm_up(self, mlp: Mlp) -> Mlp: ...

    @abstractmethod
    def improve(self, mlp: Mlp) -> Mlp:
        """Stage 2."""

    @abstractmethod
    def retry(self, mlp: Mlp) -> Mlp:
        """What follows a failed public test."""


class Fast(Recipe):
    """A gain from the state's direction and length, under second-order steps, with more labels where they help."""

    def __init__(self, task: TrainingTask) -> None:
        homogeneous = not task.training.limited.any()
        super().__init__(task, polar_encoding(task.teacher, task.training, task.device, homogeneous))
        self.dimension = self.problem.n - homogeneous

    def ladder(self) -> list[list[int]]:
        if self.dimension <= 1:
            return [[width] for width in _WIDTHS_FOR_ONE]
        if self.dimension <= _FEW_DIMENSIONS:
            return _LADDER_FOR_FEW
        return _LADDER_FOR_MANY

    def _descend(self, mlp: Mlp, steps: int) -> Mlp:
        rate = self.task.settings.learning_rate or (_NARROW_RATE if max(widths(mlp)) <= _NARROW else _WIDE_RATE)
        loss, stage = imitation_loss(self.batch, self.tolerance), f"Training {widths(mlp)}"
        return preconditioned_descent(mlp, loss, self.steps(steps), rate, stage, self.task.progress)

    def _polish(self, mlp: Mlp) -> Mlp:
        size = sum(layer.numel() for layer in mlp)
        if size > (_POLISHED if self.dimension <= 2 else 0) or self.miss(mlp, self.task.validation) < _GOOD:
            return mlp
        self.task.progress(f"Polishing {widths(mlp)}", 0, 1)
        polished = polish(mlp, self.batch, self.tolerance, self.steps(_POLISHES), max(_LEAST_ROWS, _ROWS_EACH * size))
        self.task.progress(f"Polishing {widths(mlp)}", 1, 1)
        return min(mlp, polished, key=lambda each: self.miss(each, self.task.validation))

    def warm_up(self, mlp: Mlp) -> Mlp:
        return self._descend(mlp, _WARM_UP_STEPS)

    def improve(self, mlp: Mlp) -> Mlp:
        if self.dimension <= 1 and len(mlp) == 2:
            return self._polish(mlp if self.miss(mlp, self.task.validation) < _NEAR else self._descend(mlp, _STEPS_ONE))
        return self._polish(self._descend(mlp, _STEPS_FEW if self.dimension <= _FEW_DIMENSIONS else _STEPS_MANY))

    def _uniform(self, count: int) -> Array:
        return uniform(self.problem, count, np.random.default_rng(int(torch.randint(2**62, ()))))

    def _worst_off_the_grid(self, mlp: Mlp, count: int) -> Labels:
        """A grid leaves wedges about its axes empty, and the law can bend within one. Uniform draws find those."""
        drawn = self.task.label(self._uniform(2 * len(self.task.training)), "Labelling off the grid")
        drawn = drawn[drawn.solved]
        return drawn[self.over_eta(mlp, drawn).argsort(descending=True)[:count].numpy()]

    def _roughest(self, mlp: Mlp, count: int) -> Array:
        """The states at which the network's second difference, over a few samples' spacing, is largest."""
        network, span = self.encoding.network(mlp), self.problem.region_max - self.problem.region_min
        z = torch.tensor(self._uniform(_ROUGH_DRAWS * count))
        step = torch.randn_like(z) * torch.tensor(span) * 2 / len(self.labels) ** (1 / max(1, self.dimension))
        middle, ahead, behind = (
            torch.cat([run(network.operations, part)[0] for part in each.split(_STATES_AT_ONCE)])
            for each in (z, z + step, z - step)
        )
        return z[(ahead + behind - 2 * middle).norm(dim=1).topk(count).indices].numpy()

    def smoothed(self, mlp: Mlp) -> Mlp:
        """Kinks can crowd into a gap between samples, and make a spike there. Labels in such gaps take it away."""
        for _ in range(_SMOOTHINGS if self.task.goal.mu > _NEARLY_ALL else 0):
            more = self.task.label(
                self._roughest(mlp, len(self.task.training) // _ROUGH_PARTS), "Labelling rough places"
            )
            self.labels = join(self.labels, more[more.solved])
            self.batch, known = self.encoding.batch(self.labels), join(self.labels, self.task.public)
            if self.miss(mlp, known) <= 1:
                break
            mlp = min(mlp, level(mlp, self.batch, self.tolerance), key=partial(self.miss, labels=known))
        return mlp

    def retry(self, mlp: Mlp) -> Mlp:
        """Label more states: about those with the largest errors, and along closed-loop trajectories."""
        problem, known = self.problem, join(self.labels, self.task.validation)
        count = len(self.task.training) // _RETRY_PARTS + _EXTRA_LABELS
        near = known.z[torch.multinomial(self.over_eta(mlp, known) ** 2 + 1e-30, count, replacement=True).numpy()]
        spacing = (problem.region_max - problem.region_min) / len(known) ** (1 / problem.n)
        near = np.clip(near + spacing * torch.randn(near.shape).numpy() / 2, known.z.min(0), known.z.max(0))
        loop = Rollouts(problem, self.encoding)
        starts = loop.tensor(self.starts[torch.randint(len(self.starts), (count,)).numpy()])
        states = loop.run(mlp, starts, loop.whole_run, hostile=count // 4)[0]
        when = (1 + (loop.whole_run - 1) * torch.rand(count) ** 2).long()
        passed = states[when, torch.arange(count)].double().cpu().numpy()
        passed *= np.maximum(1, _LEAST_STATE / (np.abs(passed).max(1, keepdims=True) + 1e-300))
        more = self.task.label(np.vstack([near, passed]), "Labelling where the network errs")
        self.labels = join(self.labels, more[more.solved])
        if self.task.goal.mu > _NEARLY_ALL:
            self.labels = join(self.labels, self._worst_off_the_grid(mlp, count))
        self.batch = self.encoding.batch(self.labels)
        return self.improve(mlp)
