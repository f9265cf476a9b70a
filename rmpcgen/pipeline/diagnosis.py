"""`check`: can this plant work, and if not, why."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace

import numpy as np

from rmpcgen.errors import CheckError
from rmpcgen.estimator import TooCoarseError, guarded_problems
from rmpcgen.goal import stated_goal, trains_on_cost
from rmpcgen.pipeline.changes import possible_changes
from rmpcgen.pipeline.remedies import remedies
from rmpcgen.pipeline.trial import RefusalError, Stage, Trial, run_trial, stabilise
from rmpcgen.problem import Limits, Problem
from rmpcgen.problem.assemble import assemble
from rmpcgen.problem.describe import (
    assumptions,
    cramped,
    estimate_notes,
    held_notes,
    limits_in_words,
    listed,
    lopsided,
    resolved_limits,
)
from rmpcgen.records import Array, Progress, silent
from rmpcgen.spec import Source, Spec, SpecLike, load_spec, state_space
from rmpcgen.spec.names import require_usable
from rmpcgen.teacher import Teacher, Workers, label_states


@dataclass(frozen=True)
class Diagnosis:
    name: str
    plant: str
    region: str
    limits: list[str]
    assumptions: list[str]
    feasible: float  # the share of `states` uniform draws from the region at which Eq. 11 has a solution
    states: int
    notes: list[str]


def _on_first_that_works[Result](attempt: Callable[[Spec, Problem], Result], spec: Spec, plant: Problem) -> Result:
    """A plant with outputs can give the guard more than one problem."""
    refusals = []
    try:
        for problem in guarded_problems(plant):
            try:
                return attempt(spec, problem)
            except RefusalError as error:
                refusals.append(error)
    except TooCoarseError as error:
        stabilise(plant)  # if that fails too, it is the cause
        raise RefusalError(Stage.CERTIFIED, str(error)) from error
    raise refusals[0]


def _or_remedies[Result](source: Source, attempt: Callable[[Spec, Problem], Result], progress: Progress) -> Result:
    def retry(written: Spec) -> Result:
        other = state_space(written)
        return _on_first_that_works(attempt, other, assemble(other))

    plant = assemble(spec := source.spec)
    stated_goal(spec, plant.m)
    try:
        return _on_first_that_works(attempt, spec, plant)
    except RefusalError as error:
        changes = possible_changes(source.written, plant.frame, error.stage)
        raise CheckError(f"{error} {remedies(source.written, changes, retry, progress)}") from error


def teacher_for(source: Source, progress: Progress = silent) -> Teacher:
    """Labels need no certificate."""
    return _or_remedies(source, lambda _, problem: stabilise(problem), progress)


def examine(source: Source, workers: Workers, progress: Progress = silent) -> Trial:
    """Refuse a spec from which no controller can be built, with the changes that would help."""
    require_usable(source.spec.name)

    def attempt(spec: Spec, problem: Problem) -> Trial:
        return run_trial(problem, workers, trains_on_cost(spec, problem), progress if spec is own else silent)

    own = source.spec
    return _or_remedies(source, attempt, progress)


def _without(limits: Limits, name: str) -> Limits:
    keep = np.array(limits.names, str) != name
    arrays = (getattr(limits, field.name)[keep] for field in fields(limits)[1:])
    return Limits(tuple(each for each in limits.names if each != name), *arrays)


def _binding(teacher: Teacher, z: Array, workers: Workers) -> str:
    """Lift each hard limit in turn, at states that are infeasible."""
    problem, freed = teacher.problem, {}
    for name in [limit.name for limit in resolved_limits(problem) if not limit.soft][:16]:
        lifted = replace(problem, moves=_without(problem.moves, name), states=_without(problem.states, name))
        freed[name] = label_states(
            Teacher(replace(teacher.coordinates, problem=lifted), np.inf), z, workers
        ).solved.mean()
    best = [
        f"the limit on {name} frees {freed[name]:.0%}"
        for name in sorted(freed, key=lambda each: -freed[each])[:3]
        if freed[name]
    ]
    return f"Of the infeasible states, lifting {', and '.join(best)}." if best else "No one limit is the cause."


def limit_notes(spec: Spec, problem: Problem, feasible: float) -> list[str]:
    """Where the teacher's view of the limits holds a network back."""
    if trains_on_cost(spec, problem) or spec.network.hidden == []:
        return []
    names = ", ".join(lopsided(problem))
    note = f"The teacher takes the nearer side of the lopsided limits on {names}"
    shrunk = (
        [f"{note}, so it labels less of the region. The guard lets a move use both sides."]
        if names and feasible < 1
        else []
    )
    return shrunk + cramped(problem)


def check(spec: SpecLike, *, jobs: int | None = None, progress: Progress = silent) -> Diagnosis:
    """Is the spec valid, can the plant be stabilised and certified, and how much of the region is feasible."""
    source, workers = load_spec(spec), Workers(jobs)
    trial = examine(source, workers, progress)
    problem, frame, labels = trial.teacher.problem, trial.teacher.problem.frame, trial.labels
    share, count, notes = (
        float(labels.solved.mean()),
        len(labels),
        limit_notes(source.spec, problem, labels.solved.mean()) + held_notes(frame) + estimate_notes(problem),
    )
    if share < 0.5:
        cause = _binding(trial.teacher, labels.z[~labels.solved][: max(8, count // 10)], workers)
        wider = " That is for the teacher: the guard may certify more." * trains_on_cost(source.spec, problem)
        notes.insert(0, f"Only {share:.0%} of the region is feasible.{wider} {cause}")
    low, high = (listed(frame.physical_z(end)[: frame.nx]) for end in (problem.region_min, problem.region_max))
    plant = f"States: {', '.join(frame.states)}. Inputs: {', '.join(frame.inputs)}. {problem.enclosure}"
    limits = limits_in_words(problem)
    return Diagnosis(source.spec.name, plant, f"{low} to {high}", limits, assumptions(problem), share, count, notes)
