"""The controller beside the linear law: step figures, and what the network gains in cost."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from rmpcgen.problem import Problem
from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine
from rmpcgen.store.record import Code
from rmpcgen.verification.loop import Runs
from rmpcgen.verification.response import measure, outputs
from rmpcgen.verification.schedule import Change, Rehearsal, Scenario, wanted_outputs
from rmpcgen.verification.states import on_edge

OURS, LINEAR = "guarded network", "linear law"
_STEPPED_RUNS = 32  # about so many, in the report
_INSIDE = 0.9  # of the way to the certified region's edge, for a start that the spec's region would put past it


@dataclass(frozen=True)
class Response:
    """One output after one change of setpoint. Each figure is the worst over the runs."""

    controller: str
    output: str
    time: float  # of the change
    setpoint: float
    settling_time: float | None  # None where some run has not settled
    overshoot: float | None  # as a share of the step; None where the output makes no step
    offset: float | None  # None where some run has diverged
    time_unit: str


@dataclass(frozen=True)
class Gain:
    """The network's cost beside the linear law's, on the same runs."""

    task: str
    runs: int
    steps: int
    cost: float  # the mean of a run
    linear_cost: float
    saving: float  # 1 - cost / linear_cost
    least_saving: float  # the same, in the run where it is least


def _finite(value: float) -> float | None:
    return float(value) if np.isfinite(value) else None


def responses(problem: Problem, rehearsal: Rehearsal) -> Iterator[Response]:
    frame, signals = problem.frame, outputs(problem.frame)
    dt, unit = (frame.dt, "s") if frame.dt else (1.0, "samples")
    for leg in rehearsal.legs:
        wanted = wanted_outputs(problem, leg.setpoint)
        for name, runs in rehearsal.runs.items():
            z = runs.z[leg.start : leg.start + leg.steps + 1]
            found = measure(signals.of(frame, z), wanted, signals.scale, signals.resolution(frame, z))
            worst = found.settling.max(0) * dt, np.fmax.reduce(found.overshoot), found.offset.max(0)
            for output, setpoint, settling, overshoot, offset in zip(signals.names, wanted, *worst, strict=True):
                figures = _finite(settling), _finite(overshoot), _finite(offset)
                yield Response(name, output, leg.start * dt, float(setpoint), *figures, unit)


def gains(scenario: Scenario, runs: Mapping[str, Runs], rest: Array | float) -> list[Gain]:
    """Empty with no network, or where the linear law's runs cost nothing."""
    if LINEAR not in runs:
        return []
    ours, linear = (runs[name].cost(scenario.problem, rest) for name in (OURS, LINEAR))
    if not (counted := linear > 0).any():
        return []
    task = "setpoint changes" if scenario.has_setpoints else "returns to the operating point"
    savings = float(1 - ours.sum() / linear.sum()), float(1 - (ours[counted] / linear[counted]).max())
    return [Gain(task, len(ours), len(runs[OURS].u), float(ours.mean()), float(linear.mean()), *savings)]


def _displaced(code: Code) -> Array:
    """Each state in turn at either end of the region, with the others at the operating point."""
    problem, nx = code.problem, code.problem.frame.nx
    z = np.vstack([np.diag(end)[:nx] for end in (problem.region_min, problem.region_max)])
    z = z[z.any(1)]
    edge = _INSIDE * on_edge(problem, code.guard.table, z)
    return np.asarray(np.where(np.abs(edge) < np.abs(z), edge, z))


def standard_steps(machine: Machine) -> Scenario:
    """From rest to the farther end of the setpoints' range, and on to the other. With no setpoints, back to rest."""
    problem, tracking = machine.code.problem.plant, machine.code.problem.frame.tracking
    starts = np.zeros((1, problem.n)) if tracking else _displaced(machine.code)
    # Where there is a disturbance, each vertex runs several times, and so meets several corners of its box.
    count = min(len(problem.A) * (4 if (problem.w_min < problem.w_max).any() else 1), _STEPPED_RUNS // len(starts))
    plants = np.linspace(0, len(problem.A), max(2, count), endpoint=False).astype(int)
    starts, plants = starts.repeat(len(plants), axis=0), np.tile(plants, len(starts))
    if not tracking:
        return Scenario(problem, starts, plants)
    is_upward = tracking.r_max - tracking.r0 >= tracking.r0 - tracking.r_min
    far, near = np.where(is_upward, [tracking.r_max, tracking.r_min], [tracking.r_min, tracking.r_max])
    return Scenario(problem, starts, plants, [Change(far, 0), Change(near, None)][: 1 + (far != near).any()])
