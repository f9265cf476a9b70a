"""The quick trial that a spec must pass: one gain for every plant, feasible states in the region, and a certificate."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from rmpcgen.certificate.design import Start, find_start
from rmpcgen.dataset import LEAST_FEASIBLE, uniform
from rmpcgen.errors import CheckError
from rmpcgen.problem import Problem
from rmpcgen.teacher import Labels, Teacher, Workers, label_states, prepare
from rmpcgen.teacher.workers import entries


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


def stabilise(problem: Problem) -> Teacher:
    try:
        return prepare(problem)
    except CheckError as error:
        raise RefusalError(Stage.STABILISABLE, str(error)) from error


def run_trial(problem: Problem, workers: Workers) -> Trial:
    teacher, count = stabilise(problem), int(np.clip(2e6 // entries(problem), 16, 400))
    labels = label_states(teacher, uniform(problem, count, np.random.default_rng(0)), workers)
    if (share := labels.solved.mean()) < LEAST_FEASIBLE:
        raise RefusalError(Stage.FEASIBLE, f"Only {share:.0%} of the region is feasible.")
    if not (candidates := find_start(teacher, labels.z[labels.solved])):
        cause = "No certificate was found: no set inside the limits contracts by more than errors and rounding add."
        raise RefusalError(Stage.CERTIFIED, cause)
    return Trial(teacher, labels, candidates)
