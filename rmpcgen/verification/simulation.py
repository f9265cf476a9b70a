"""The compiled controller beside its baselines, on the same starts and the same draws."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rmpcgen.records import Array, Progress
from rmpcgen.runner.calls import Answer, Machine
from rmpcgen.teacher import prepare
from rmpcgen.verification.baselines import clipped_lqr, interpolated_table, online_lmi
from rmpcgen.verification.loop import Compiled, Policy, Runs, close_loop

OURS, TEACHER = "guarded network", "online LMI"


@dataclass(frozen=True)
class Score:
    """Costs are sums of x'Qx + u'Ru. The ratios are to the online LMI's cost, run by run."""

    controller: str
    mean_cost: float
    mean_ratio: float | None
    worst_ratio: float | None
    broken_runs: int
    overridden: float | None
    microseconds: float  # for one step of one run
    timed_as: str


@dataclass(frozen=True)
class Simulation:
    plants: Array
    runs: dict[str, Runs]
    scores: list[Score]


def _best_time(call: Callable[[], object]) -> float:
    spans = []
    for _ in range(3):
        start = time.perf_counter()
        call()
        spans.append(time.perf_counter() - start)
    return 1e6 * min(spans)


def _score(machine: Machine, name: str, policy: Policy, runs: dict[str, Runs]) -> Score:
    problem, own = machine.code.problem, runs[name]
    cost, ratios = own.cost(problem), (None, None)
    if TEACHER in runs:
        ratio = (cost + 1e-300) / (runs[TEACHER].cost(problem) + 1e-300)
        ratios = ratio.mean(), ratio.max()
    if isinstance(policy, Compiled):
        calls = np.resize(np.concatenate(policy.log[-len(own.u) :]), 5000)
        timing = _best_time(lambda: machine.run(calls)) / len(calls), "compiled C"
    else:
        timing = _best_time(lambda: policy(own.z[0, :1])), "Python"
    moving = np.linalg.norm(own.z[:-1], axis=2) > 1e-3 * np.linalg.norm(own.z[0], axis=1)
    overridden = (
        float(((own.status == Answer.FALLBACK) & moving).sum() / max(1, moving.sum())) if name == OURS else None
    )
    return Score(name, float(cost.mean()), *ratios, int(own.broken(problem).any(0).sum()), overridden, *timing)


def simulate_all(
    machine: Machine, starts: Array, plants: Array, steps: int, reference: Array | None, progress: Progress
) -> Simulation:
    """The baselines know no setpoint, so with a `reference` only the compiled code runs."""
    problem = machine.code.problem
    compiled = {
        OURS: Compiled(machine, starts),
        "table alone": Compiled(machine, starts, lambda given: np.full((len(given), problem.m), np.nan)),
    }
    policies: dict[str, Policy] = dict(compiled)
    if reference is None:
        policies[TEACHER] = online_lmi(prepare(problem))
        policies["interpolated table"] = interpolated_table(problem, machine.code.guard.table)
        policies["clipped LQR"] = clipped_lqr(problem)
    else:
        for policy in compiled.values():
            policy.set_reference(np.tile(reference, (len(starts), 1)))
    runs = {}
    for done, (name, each) in enumerate(policies.items()):
        progress("Simulating", done, len(policies))
        runs[name] = close_loop(problem, each, starts, plants, steps)
    progress("Simulating", len(policies), len(policies))
    return Simulation(plants, runs, [_score(machine, name, each, runs) for name, each in policies.items()])
