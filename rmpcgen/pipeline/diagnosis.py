"""`check`: can this plant work, and if not, why."""

from dataclasses import dataclass, fields, replace

import numpy as np

from rmpcgen.certificate.design import first_candidates
from rmpcgen.dataset import LEAST_FEASIBLE, uniform
from rmpcgen.errors import CheckError, RmpcgenError
from rmpcgen.goal import stated_goal
from rmpcgen.problem import Limits, Problem
from rmpcgen.problem.assemble import assemble
from rmpcgen.problem.describe import assumptions, cramped, listed, lopsided, resolved_limits
from rmpcgen.records import Array
from rmpcgen.spec import Spec, SpecLike, load_spec
from rmpcgen.teacher import Teacher, Workers, label_states, prepare
from rmpcgen.teacher.workers import entries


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


def teacher_for(spec: Spec) -> Teacher:
    """For a plant that is not robustly stabilisable, the error says what share of its uncertainty would be."""
    problem = assemble(spec)
    stated_goal(spec, problem.m)
    try:
        return prepare(problem)
    except CheckError as error:
        low, high = 0.0, 1.0
        for _ in range(7):
            middle = (low + high) / 2
            try:
                prepare(assemble(spec, middle))
                low = middle
            except RmpcgenError:
                high = middle
        remedy = (
            f"It is at {int(100 * low)}% of its ranges, taken about their middle"
            if low
            else "Nor is it at 1% of its ranges"
        )
        raise CheckError(f"{error} {remedy}: narrow plant.parameters or the vertices, or shorten plant.dt.") from error


def _without(limits: Limits, name: str) -> Limits:
    keep = np.array(limits.names, str) != name
    arrays = (getattr(limits, field.name)[keep] for field in fields(limits)[1:])
    return Limits(tuple(each for each in limits.names if each != name), *arrays)


def _binding(teacher: Teacher, z: Array, workers: Workers) -> str:
    """Lift each hard limit in turn, at states that are infeasible."""
    problem, freed = teacher.problem, {}
    for name in [limit.name for limit in resolved_limits(problem) if not limit.soft][:16]:
        lifted = replace(problem, moves=_without(problem.moves, name), states=_without(problem.states, name))
        freed[name] = label_states(Teacher(replace(teacher.at, problem=lifted), np.inf), z, workers).solved.mean()
    best = [
        f"the limit on {name} frees {freed[name]:.0%}"
        for name in sorted(freed, key=lambda each: -freed[each])[:3]
        if freed[name]
    ]
    return f"Of the infeasible states, lifting {', and '.join(best)}." if best else "No one limit is the cause."


def limit_notes(problem: Problem, feasible: float) -> list[str]:
    names = ", ".join(lopsided(problem))
    note = f"The teacher and the ellipsoids take the nearer side of the lopsided limits on {names}"
    shrunk = [f"{note}, which shrinks the region. A network may use both sides."] if names and feasible < 1 else []
    return shrunk + cramped(problem)


def check(spec: SpecLike, *, jobs: int | None = None) -> Diagnosis:
    """Is the spec valid, can the plant be stabilised and certified, and how much of the region is feasible."""
    source, workers = load_spec(spec), Workers(jobs)
    teacher = teacher_for(source.spec)
    problem, frame = teacher.problem, teacher.problem.frame
    count = int(np.clip(2e6 // entries(problem), 16, 400))
    labels = label_states(teacher, uniform(problem, count, np.random.default_rng(0)), workers)
    share, notes = float(labels.solved.mean()), limit_notes(problem, labels.solved.mean())
    if share < 0.5:
        cause = _binding(teacher, labels.z[~labels.solved][: max(8, count // 10)], workers)
        notes.insert(
            0, f"Only {share:.0%} of the region is feasible. {cause} Shrink region.x_max, or widen or soften a limit."
        )
    if share < LEAST_FEASIBLE:
        raise CheckError(notes[0])
    first_candidates(teacher.at, labels.z[labels.solved])
    low, high = (listed(frame.physical_z(end)[: frame.nx]) for end in (problem.region_min, problem.region_max))
    plant = f"States: {', '.join(frame.states)}. Inputs: {', '.join(frame.inputs)}. {problem.enclosure}"
    limits = [str(limit) for limit in resolved_limits(problem)]
    return Diagnosis(source.spec.name, plant, f"{low} to {high}", limits, assumptions(problem), share, count, notes)
