"""Runs through a schedule of setpoints, and how long each setpoint must last for the loop to settle."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rmpcgen.problem import Problem
from rmpcgen.problem.lqr import settling_steps
from rmpcgen.problem.setpoints import rest_maps
from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine
from rmpcgen.verification.loop import Compiled, Loop, Runs
from rmpcgen.verification.response import has_run_away, has_stopped, outputs, rings

LONGEST_WAIT = 20_000  # samples, for the loop to settle at one setpoint
_RIVALS_WAIT = 4  # times as long as the controller took, for a law beside it to settle too
_RINGING = 10  # nominal settling times, before a steady swing counts as one that will not die out
_GROWTH = 0.15  # of the samples so far, between two looks at whether the loop has settled


@dataclass(frozen=True)
class Change:
    """A new setpoint."""

    setpoint: Array | None  # None leaves the controller at the operating point
    step: int | None  # None: once the loop has settled


REGULATION = (Change(None, 0),)


@dataclass(frozen=True)
class Scenario:
    """What every controller is put through."""

    problem: Problem  # its vertices are the plants that are simulated, which need not be those of the design
    starts: Array
    plants: Array
    schedule: Sequence[Change] = REGULATION
    steps: int | None = None  # None: until the loop has settled
    longest_wait: int = LONGEST_WAIT
    states_are_given: bool = False  # as in `Loop`

    @property
    def has_setpoints(self) -> bool:
        return any(change.setpoint is not None for change in self.schedule)


@dataclass(frozen=True)
class Leg:
    """The samples for which one setpoint holds."""

    setpoint: Array | None
    start: int
    steps: int
    is_capped: bool = False  # it was to last until the loop had settled, and the wait ran out


def wanted_outputs(problem: Problem, setpoint: Array | None) -> Array:
    return outputs(problem.frame).operating if setpoint is None else setpoint


def middle_rest(problem: Problem, setpoint: Array | None) -> Array:
    """The middle plant's (z, u) at this setpoint."""
    frame, tracking = problem.frame, problem.frame.tracking
    if setpoint is None or not tracking:
        return np.zeros(problem.n + problem.m)
    return frame.on_z_and_u(tracking.rest_map @ (setpoint - tracking.r0) / frame.scale)


def rests(scenario: Scenario, loop: Loop, legs: Sequence[Leg]) -> Array | float:
    """For each step and run, the (z, u) that costs are taken about.

    It is the rest that holds the run's own plant and load at the setpoint. A plant that keeps changing has none, and
    takes the middle plant's. With no setpoints it is the operating point.
    """
    if not scenario.has_setpoints:
        return (
            np.tile(loop.moved(None), (sum(leg.steps for leg in legs), 1, 1))
            if scenario.problem.frame.measured
            else 0.0
        )
    problem, (AB, push), found = scenario.problem, loop.fixed_plants(), []
    maps = rest_maps(problem, AB) * (loop.plants >= 0)[:, None, None]
    for leg in legs:
        middle = middle_rest(problem, leg.setpoint) + loop.moved(leg.setpoint)
        pushed = np.einsum("nij,nj->ni", AB, middle) + push - middle[:, : problem.n]
        found.append(middle + np.einsum("nij,nj->ni", maps, pushed))
    return np.repeat(found, [leg.steps for leg in legs], axis=0)


def _begin(loop: Loop, setpoint: Array | None) -> None:
    if setpoint is not None:
        assert isinstance(loop.policy, Compiled)
        loop.policy.set_reference(np.tile(setpoint, (len(loop.plants), 1)))
        loop.aim = middle_rest(loop.problem, setpoint)[: loop.problem.n]


def follow(loop: Loop, legs: Sequence[Leg]) -> Runs:
    parts = []
    for leg in legs:
        _begin(loop, leg.setpoint)
        parts.append(loop.advance(leg.steps))
    return Runs.joined(parts)


def _judged(loop: Loop, runs: Runs, wanted: Array, least: int) -> tuple[Array, Array]:
    """For each run and output: whether it has settled, and whether it never will.

    A proposer may stall or ring short of the final set until the fallback takes over, so that is waited for.
    """
    assert isinstance(loop.policy, Compiled)
    frame, signals, steps = loop.problem.frame, outputs(loop.problem.frame), len(runs.u)
    y, is_early = signals.of(frame, runs.z), steps < 2 * loop.policy.machine.code.guard.patience
    is_final = ~(loop.policy.is_on_the_clock() & is_early)[:, None]
    never = has_run_away(y, wanted, signals.scale)[:, None] | (is_final & rings(y) & (steps >= _RINGING * least))
    return is_final & has_stopped(y, signals.resolution(frame, runs.z)), never


def _wait(loops: list[Loop], watched: Array, wanted: Array, least: int, most: int) -> tuple[list[Runs], bool]:
    """Advance the loops together until the watched runs have settled or never will. Also whether the first loop did."""
    runs = [loop.advance(min(least, most)) for loop in loops]
    hopeless, is_done = np.zeros((len(loops), len(watched), len(wanted)), bool), False
    while True:
        steps, over = len(runs[0].u), []
        for lost, loop, each in zip(hopeless, loops, runs, strict=True):
            settled, never = _judged(loop, each, wanted, least)
            lost |= never
            over.append(bool((lost | settled)[watched].all()))
        if over[0] and not is_done:
            is_done, most = True, min(most, _RIVALS_WAIT * steps)
        if all(over) or steps >= most:
            return runs, is_done
        more = min(int(np.ceil(_GROWTH * steps)), most - steps)
        runs = [Runs.joined([each, loop.advance(more)]) for each, loop in zip(runs, loops, strict=True)]


@dataclass(frozen=True)
class Rehearsal:
    """The scenario's runs that have a fixed plant, with no sensor error. They settle, where the others never do."""

    legs: list[Leg]
    runs: dict[str, Runs]
    rests: Array | float


def rehearse(machines: Mapping[str, Machine], scenario: Scenario) -> Rehearsal:
    """The first machine is the controller. A change that the end of the run cuts off has no leg."""
    exact, fixed = scenario.problem.with_exact_sensors(), scenario.plants >= 0
    # The other runs stay in the batch, so that each fixed plant draws the load that it has in the scenario.
    starts, plants = scenario.starts, np.maximum(scenario.plants, 0)
    loops = [
        Loop(exact, Compiled(machine, starts), starts, plants, True, scenario.states_are_given)
        for machine in machines.values()
    ]
    least = settling_steps(next(iter(machines.values())).code.problem)
    ends = [*(change.step for change in scenario.schedule[1:]), scenario.steps]
    legs, parts, now = [], [], 0
    for change, end in zip(scenario.schedule, ends, strict=True):
        if now == scenario.steps:
            break
        for loop in loops:
            _begin(loop, change.setpoint)
        if end is None:
            most = min(scenario.longest_wait, scenario.steps - now) if scenario.steps else scenario.longest_wait
            runs, is_done = _wait(loops, fixed, wanted_outputs(exact, change.setpoint), least, most)
        else:
            runs, is_done = [loop.advance(end - now) for loop in loops], True
        legs.append(Leg(change.setpoint, now, len(runs[0].u), not is_done))
        parts.append(runs)
        now += legs[-1].steps
    whole, rest = map(Runs.joined, zip(*parts, strict=True)), rests(scenario, loops[0], legs)
    kept = [Runs(each.z[:, fixed], each.u[:, fixed], each.status[:, fixed]) for each in whole]
    return Rehearsal(legs, dict(zip(machines, kept, strict=True)), rest if isinstance(rest, float) else rest[:, fixed])
