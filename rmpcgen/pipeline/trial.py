"""The quick trial that a spec must pass: one gain for every plant, feasible states in the region, and a certificate."""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np

from rmpcgen.certificate.design import Start, find_start
from rmpcgen.dataset import LEAST_FEASIBLE, uniform
from rmpcgen.errors import CheckError
from rmpcgen.problem import Problem
from rmpcgen.records import Progress, silent
from rmpcgen.teacher import Labels, Teacher, Workers, label_states, prepare
from rmpcgen.teacher.workers import entries

_ENOUGH = 0.1  # of the draws, that should be feasible
_LEAST_PART = 1 / 16  # of the region's width


class Stage(IntEnum):
    STABILISABLE = 0
    FEASIBLE = 1
    CERTIFIED = 2


class RefusalError(CheckError):
    """The trial failed at this stage."""

    def __init__(self, stage: Stage, cause: str) -> None:
        super().__init__(cause)
        self.stage = stage


@dataclass(frozen=True)
class Trial:
    teacher: Teacher
    labels: Labels  # at uniform draws from the region
    candidates: Start
    labelled: Problem  # with the region that the dataset is to be drawn from


def stabilise(problem: Problem) -> Teacher:
    try:
        return prepare(problem)
    except CheckError as error:
        raise RefusalError(Stage.STABILISABLE, str(error)) from error


def run_trial(problem: Problem, workers: Workers, on_cost: bool = False, progress: Progress = silent) -> Trial:
    """A network that is trained `on_cost` only starts from the labels, so those may come from a part of the region."""
    progress("Looking for one gain that holds every plant", 0, 1)
    teacher, count = stabilise(problem), int(np.clip(2e6 // entries(problem), 16, 400))
    z = uniform(problem, count, np.random.default_rng(0))
    labels = whole = label_states(teacher, z, workers, progress, "Trying the region")
    part = 1.0
    while on_cost and labels.solved.mean() < _ENOUGH and part > _LEAST_PART:
        labels = label_states(teacher, (part := part / 2) * z, workers)
    if labels.solved.mean() < LEAST_FEASIBLE:
        raise RefusalError(Stage.FEASIBLE, f"Only {whole.solved.mean():.0%} of the region is feasible.")
    progress("Looking for a certificate", 0, 1)
    if not (candidates := find_start(teacher, labels.z[labels.solved])):
        cause = "No certificate was found: no set inside the limits contracts by more than errors and rounding add."
        raise RefusalError(Stage.CERTIFIED, cause)
    labelled = replace(problem, region_min=part * problem.region_min, region_max=part * problem.region_max)
    return Trial(teacher, whole, candidates, labelled)
