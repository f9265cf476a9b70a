"""From the arguments of `simulate` to a checked scenario."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rmpcgen.errors import InputError
from rmpcgen.pipeline.labelling import given_states
from rmpcgen.problem import Frame, Problem
from rmpcgen.problem.assemble import assemble
from rmpcgen.problem.describe import listed
from rmpcgen.problem.family import read_family
from rmpcgen.problem.lqr import settling_steps
from rmpcgen.problem.record import Choices
from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine
from rmpcgen.spec import Spec
from rmpcgen.store.record import Controller
from rmpcgen.teacher.workers import entries
from rmpcgen.verification.loop import HOSTILE, PUSHING, RANDOM, mixed_plants
from rmpcgen.verification.schedule import LONGEST_WAIT, REGULATION, Change, Scenario
from rmpcgen.verification.states import certified_states

_MOST_STEPS = 1_000_000  # over all runs
_VERTICES = 4  # that each given start meets
_STARTS = 3, 24  # the fewest and the most, where none are given
# For the online LMI, in its programs' entries over all samples of all runs. More gives more runs, and takes longer.
_LMI_WORK, _QUICK_LMI_WORK = 2e7, 1.3e6  # the second is for a spec that asks for no network


def unseen_starts(controller: Controller, host: Machine) -> Array:
    """Fewer where the online LMI is slow."""
    problem, table, z = controller.problem, host.code.guard.table, controller.fresh.z
    work = _QUICK_LMI_WORK if controller.source.spec.network.hidden == [] else _LMI_WORK
    count = int(np.clip(work // (entries(problem) * settling_steps(problem)), *_STARTS))
    spare = certified_states(problem, table, count, np.random.default_rng(3))
    return np.vstack([z[table.covers(problem, z)], spare])[:count]


def _is_number(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _check_parameters(spec: Spec, values: Mapping[str, float]) -> list[str]:
    """Returns a note for each value that is outside its range."""
    ranges, notes = {symbol.name: ends for symbol, ends in read_family(spec).ranges.items()}, []
    ranges |= {name: tuple(spec.plant.parameters[name]) for name in spec.measured}
    for name, value in values.items():
        if name not in ranges:
            cause = "is no range that the plant depends on" if name in spec.plant.parameters else "is not in the spec"
            remedy = f"choose from {', '.join(ranges)}" if ranges else "this plant has no ranged parameter"
            raise InputError(f"plant.parameters.{name} {cause}, so it cannot be set: {remedy}.")
        if not _is_number(value):
            raise InputError(f"The parameter {name} is set to {value!r}: it must be a finite number.")
        low, high = ranges[name]
        if not low <= value <= high:
            notes.append(f"{name} = {value:g} is outside its range, {low:g} to {high:g}: the proof does not cover it.")
    return notes


def _with_parameters(controller: Controller, values: Mapping[str, float]) -> Problem:
    """The controller's problem, with the vertices of the plants that have these values."""
    problem, frame = controller.problem.plant, controller.problem.frame
    rest_map, gain = frame.tracking.rest_map if frame.tracking else None, frame.loads.gain if frame.loads else None
    fitted = frame.measured.fitted if frame.measured else None
    chosen = assemble(
        controller.source.spec, Choices(frame.scale, None, None, rest_map, gain, None, None, fitted), values
    ).plant
    return replace(problem, A=chosen.A, B=chosen.B, D=chosen.D, groups=chosen.groups)


def _setpoints(reference: Any, frame: Frame) -> Array:
    """One a row. A flat list is one setpoint, unless there is only one tracked output."""
    if not frame.nr:
        raise InputError(f"reference is {reference}, but the spec has no [tracking], and so takes no setpoint.")
    rule = f"each setpoint needs a finite number for each of the {frame.nr} rows of tracking.C"
    try:
        rows = np.array(reference, float, ndmin=1)
    except (TypeError, ValueError) as error:
        raise InputError(f"reference is {reference}: {rule}.") from error
    if rows.ndim == 1:
        rows = rows[:, None] if frame.nr == 1 else rows[None]
    if rows.shape[1:] != (frame.nr,) or not rows.size or not np.isfinite(rows).all():
        raise InputError(f"reference is {reference}: {rule}.")
    return rows


def _samples(times: Sequence[float | None], count: int, frame: Frame) -> list[int | None]:
    """The sample nearest to each time."""
    if not np.iterable(times) or len(times) != count:
        raise InputError(f"times is {times}: it needs a time, or None, for each of the {count} setpoints.")
    samples: list[int | None] = []
    for time in [times[0] or 0, *times[1:]]:
        if time is None:
            samples.append(None)
            continue
        if not _is_number(time) or not 0 <= time / (frame.dt or 1) < _MOST_STEPS:
            raise InputError(f"A setpoint has the time {time!r}: it must be from 0 to {_MOST_STEPS:,} samples.")
        sample, before = round(time / (frame.dt or 1)), samples[-1] if samples else -1
        if before is None:
            raise InputError(
                f"The setpoint at {time:g} follows one that waits for the loop to settle: give that one a time too."
            )
        if sample <= before:
            raise InputError(f"The setpoint at {time:g} must come at least one sample after the one before it.")
        samples.append(sample)
    return samples


def _schedule(
    reference: ArrayLike | None, times: Sequence[float | None] | None, frame: Frame
) -> tuple[Sequence[Change], list[str]]:
    """Also a note for each setpoint that is outside its range. It is clamped here, as the controller would clamp it."""
    if reference is None:
        if times is not None:
            raise InputError("times is given with no reference: name the setpoints that come at those times.")
        return REGULATION, []
    asked, tracking = _setpoints(reference, frame), frame.tracking
    assert tracking
    allowed = asked.clip(tracking.r_min, tracking.r_max)
    samples = _samples([None] * len(asked) if times is None else times, len(asked), frame)
    notes = [
        f"The setpoint {listed(wanted)} is outside its range, so the controller takes {listed(taken)} in its place."
        for wanted, taken in zip(asked, allowed, strict=True)
        if (wanted != taken).any()
    ]
    return [*(REGULATION if samples[0] else ()), *map(Change, allowed, samples, strict=False)], notes


def _runs(
    controller: Controller, host: Machine, x0: ArrayLike | None, problem: Problem, only_fixed: bool
) -> tuple[Array, Array]:
    """The start and the plant of each run."""
    if x0 is None:
        starts = unseen_starts(controller, host)
        return starts, np.arange(len(starts)) % len(problem.A) if only_fixed else mixed_plants(problem, len(starts))
    given = problem.frame.scaled_z(given_states("x0", x0, problem.frame, controller.source))
    kinds = [*range(min(_VERTICES, len(problem.A))), *(() if only_fixed else (RANDOM, HOSTILE, PUSHING))]
    return given.repeat(len(kinds), axis=0), np.tile(kinds, len(given))


def _longest_wait(schedule: Sequence[Change], steps: int | None, runs: int) -> int:
    """For the loop to settle, so that all the runs together stay within `_MOST_STEPS`."""
    most, last = _MOST_STEPS // runs, max(change.step or 0 for change in schedule)
    waits = 1 + sum(change.step is None for change in schedule)
    if steps is not None and not 0 < steps <= most:
        raise InputError(f"steps is {steps}: for {runs} runs it must be from 1 to {most:,}.")
    if steps is not None and last >= steps:
        raise InputError(f"steps is {steps}, but a setpoint comes at sample {last:,}: run for longer, or omit steps.")
    if last + waits > most:
        raise InputError(f"The setpoints go on past sample {most:,}, the limit for {runs} runs: give fewer starts.")
    return steps or min(LONGEST_WAIT, (most - last) // waits)


def read_scenario(
    controller: Controller,
    host: Machine,
    x0: ArrayLike | None,
    steps: int | None,
    reference: ArrayLike | None,
    times: Sequence[float | None] | None,
    parameters: Mapping[str, float],
) -> tuple[Scenario, list[str]]:
    """Also notes on what lies outside the spec's ranges."""
    problem = controller.problem.plant
    schedule, notes = _schedule(reference, times, problem.frame)
    if parameters:
        notes += _check_parameters(controller.source.spec, parameters)
        problem = _with_parameters(controller, parameters)
    starts, plants = _runs(controller, host, x0, problem, only_fixed=bool(parameters))
    wait = _longest_wait(schedule, steps, len(starts))
    return Scenario(problem, starts, plants, schedule, steps, wait, states_are_given=x0 is not None), notes
