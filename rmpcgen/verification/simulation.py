"""The compiled controller beside its baselines, on the same starts and the same draws."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rmpcgen.problem import Problem
from rmpcgen.problem.lqr import settling_steps
from rmpcgen.records import Array, Progress
from rmpcgen.runner.calls import Machine
from rmpcgen.runner.status import Answer
from rmpcgen.teacher import prepare
from rmpcgen.verification.baselines import clipped_lqr, interpolated_table, online_lmi
from rmpcgen.verification.loop import Compiled, Loop, Policy, Runs
from rmpcgen.verification.performance import OURS, Gain, Response, gains
from rmpcgen.verification.schedule import Leg, Scenario, follow, rests

TEACHER = "online LMI"


@dataclass(frozen=True)
class Score:
    """Costs are sums of the spec's stage cost. The ratios are to the online LMI's cost, run by run."""

    controller: str
    mean_cost: float
    mean_ratio: float | None
    worst_ratio: float | None
    broken_runs: int
    overridden: float | None
    microseconds: float  # for one step of one run
    timed_as: str
    steps: int  # of each run, that all this is taken over


@dataclass(frozen=True)
class Simulation:
    plants: Array
    runs: dict[str, Runs]
    scores: list[Score]
    legs: Sequence[Leg]
    gains: list[Gain]
    responses: tuple[Response, ...] = ()
    notes: tuple[str, ...] = ()

    @property
    def certified(self) -> Array:
        """For each run, whether the compiled C certified its start."""
        return np.asarray(~self.runs[OURS].uncertified()[0])


def _best_time(call: Callable[[], object]) -> float:
    spans = []
    for _ in range(3):
        start = time.perf_counter()
        call()
        spans.append(time.perf_counter() - start)
    return 1e6 * min(spans)


def _score(
    problem: Problem, name: str, policy: Policy, own: Runs, costs: Mapping[str, Array], rest: Array | float
) -> Score:
    ratios: tuple[float | None, float | None] = None, None
    if TEACHER in costs:
        ratio = (costs[name] + 1e-300) / (costs[TEACHER] + 1e-300)
        ratios = ratio.mean(), ratio.max()
    if isinstance(policy, Compiled):
        calls = np.resize(np.concatenate(policy.log[: len(own.u) + 2]), 5000)
        timing = _best_time(lambda: policy.machine.run(calls)) / len(calls), "compiled C"
    else:
        timing = _best_time(lambda: policy(own.z[0, :1])), "Python"
    distance = np.linalg.norm(own.z[:-1] - (rest if isinstance(rest, float) else rest[..., : problem.n]), axis=2)
    moving = distance > 1e-3 * distance[0]
    overridden = (
        float(((own.status == Answer.FALLBACK) & moving).sum() / max(1, moving.sum())) if name == OURS else None
    )
    broken = int(own.broken(problem).any(0).sum())
    return Score(name, float(costs[name].mean()), *ratios, broken, overridden, *timing, len(own.u))


def _baselines(machine: Machine, scenario: Scenario) -> dict[str, Policy]:
    """Those in Python know no setpoint and no reading, and need the whole state at once."""
    problem = machine.code.problem
    alone = Compiled(machine, scenario.starts, lambda given: np.full((len(given), problem.m), np.nan))
    if scenario.has_setpoints or problem.plant is not problem:
        return {"table alone": alone}
    return {
        "table alone": alone,
        TEACHER: online_lmi(prepare(problem)),
        "interpolated table": interpolated_table(problem, machine.code.guard.table),
        "clipped LQR": clipped_lqr(problem),
    }


def simulate_all(
    machines: Mapping[str, Machine], scenario: Scenario, legs: Sequence[Leg], progress: Progress
) -> Simulation:
    """The machines run through every leg. The online LMI is slow, so unless the scenario states its length or has
    setpoints, the baselines stop after the nominal settling time. Every score is taken over the baselines' length.
    """
    problem, ours = scenario.problem, machines[OURS]
    own: dict[str, Policy] = {name: Compiled(machine, scenario.starts) for name, machine in machines.items()}
    policies = {OURS: own[OURS]} | _baselines(ours, scenario) | own
    is_whole = scenario.steps or scenario.has_setpoints or ours.code.problem is not ours.code.problem.plant
    scored = legs if is_whole else [Leg(None, 0, min(legs[0].steps, settling_steps(ours.code.problem)))]
    loops = {
        name: Loop(problem, policy, scenario.starts, scenario.plants, True, scenario.states_are_given)
        for name, policy in policies.items()
    }
    runs = {}
    for done, (name, loop) in enumerate(loops.items()):
        progress("Simulating", done, len(loops))
        runs[name] = follow(loop, legs if name in machines else scored)
    progress("Simulating", len(loops), len(loops))
    rest = rests(scenario, loops[OURS], scored)
    alike = {name: each.first(sum(leg.steps for leg in scored)) for name, each in runs.items()}
    costs = {name: each.cost(problem, rest) for name, each in alike.items()}
    scores = [_score(problem, name, policies[name], each, costs, rest) for name, each in alike.items()]
    return Simulation(scenario.plants, runs, scores, legs, gains(scenario, runs, rest))
