"""The footprint on a target, and the verdict on [budget]."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rmpcgen.emit.source import usual_macs
from rmpcgen.errors import CheckError
from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine, Op, make_calls
from rmpcgen.runner.footprint import Count, count_calls, measure_memory, model_calls
from rmpcgen.runner.machines import Board
from rmpcgen.spec.schema import Budget
from rmpcgen.store.record import Code
from rmpcgen.target import Target
from rmpcgen.verification.crosscheck import recorded_calls
from rmpcgen.verification.states import certified_states
from rmpcgen.verification.verdict import Verdict

SAMPLE_SHARE = 0.5  # that a step may take by default. The rest is for the firmware's other work, and for wait states
_MOST_CALLS = 400  # of each kind


@dataclass(frozen=True)
class Footprint:
    """Bytes, and counts of `unit`. A worst case is the longest seen, and no bound.

    For the step it is the network's longest plus the guard's longest, under moves that make the guard try everything.
    """

    target: str
    flash: int
    ram: int
    stack: int
    unit: str
    step: Count | None = None
    net: Count | None = None
    calls: int = 0
    instructions: Count | None = None  # of a step, where `unit` is modelled cycles
    clock: float | None = None  # in Hz
    sample_share: float | None = None  # of dt, that the longest step takes at this clock
    worst_case: str = "longest seen"


def _timed_calls(host: Machine, count: int) -> Array:
    """So many each of ordinary steps, of guarded moves that are refused, and of calls of the network."""
    code, rng = host.code, np.random.default_rng(1)
    ordinary, hostile = recorded_calls(host, 2000, rng)
    steps, guards = ordinary[ordinary["code"] == Op.STEP], hostile[hostile["code"] == Op.GUARD]
    refused = guards[(host.run(guards)["u"] != guards["u"]).any(1)]
    z = certified_states(code.problem, code.guard.table, count, rng)
    parts = rng.choice(steps, count), rng.choice(refused if code.network.proposes else steps, count)
    return np.concatenate([*parts, make_calls(code, Op.NET, code.problem.frame.net_input(z))])


def _step_and_net(code: Code, counted: Array) -> tuple[Count, Count]:
    step, guard, net = counted.reshape(3, -1)
    longest = max(step.max(), guard.max() + code.network.proposes * net.max())
    return Count(float(step.mean()), int(longest)), Count(float(net.mean()), int(net.max()))


def measure_footprint(host: Machine, folder: Path, target: Target, budget: Budget) -> Footprint:
    code, native, must_count = host.code, target.runs == "native", bool(budget.instructions)
    memory = measure_memory(code, folder, target)
    found = Footprint(target.name, memory.flash, memory.ram, memory.stack, target.unit)
    # The multiply-adds to spend on counting. Single-stepping on the host is a thousand times slower than QEMU.
    work = (1e4 if must_count else 3e3) if native else 5e4 if target.counts == "cycles" else 4e5 if target.core else 2e6
    count = int(np.clip(work // usual_macs(code), 2, _MOST_CALLS))
    calls = _timed_calls(host, count)
    if target.core:
        instructions, counted = model_calls(code, folder, target, calls)
        found = replace(found, instructions=_step_and_net(code, instructions)[0])
    else:
        try:
            counted = count_calls(Board(code, folder, target), calls)
        except CheckError:
            if must_count or not native:
                raise
            return found
    (step, net), dt, clock = _step_and_net(code, counted), code.problem.frame.dt, budget.clock or target.clock
    share = step.worst / (clock * dt) if clock and dt and not native else None
    return replace(found, step=step, net=net, calls=count, clock=clock if share else None, sample_share=share)


def check_budget(footprint: Footprint, budget: Budget) -> list[Verdict]:
    """Of what the spec states. Where cycles are counted and not modelled, they stand for the instructions too."""
    step, instructions = footprint.step, footprint.instructions or footprint.step
    used = {"flash": footprint.flash, "ram": footprint.ram, "instructions": instructions.worst if instructions else 0}
    verdicts = []
    if step and footprint.unit == "cycles":
        used["cycles"] = step.worst
    elif budget.cycles:
        verdicts.append(
            Verdict("Cycles", "not run", f"budget.cycles is stated, but {footprint.target} counts no cycles")
        )
    if limits := {key: limit for key in used if (limit := getattr(budget, key))}:
        detail = "; ".join(
            f"budget.{key} is {limit:,}, and {footprint.target} takes {used[key]:,}" for key, limit in limits.items()
        )
        is_missed = any(used[key] > limit for key, limit in limits.items())
        verdicts.append(Verdict("Budget", "failed" if is_missed else "tested", detail))
    return verdicts


def is_slow(footprint: Footprint, budget: Budget) -> bool:
    """Whether a step takes more than its share of a sample, where the spec does not say how long it may take."""
    return not (budget.cycles or budget.instructions) and (footprint.sample_share or 0) > SAMPLE_SHARE


def time_notes(footprint: Footprint, budget: Budget) -> list[str]:
    """A step that overruns its sample is worth a note whatever the budget."""
    if not (footprint.step and footprint.clock and footprint.sample_share):
        return []
    if not is_slow(footprint, budget) and footprint.sample_share <= 1:
        return []
    needed = footprint.clock * footprint.sample_share / SAMPLE_SHARE
    return [
        f"The longest step takes {footprint.sample_share:.0%} of a sample on {footprint.target} at "
        f"{footprint.clock / 1e6:g} MHz. To stay within {SAMPLE_SHARE:.0%} it needs {needed / 1e6:.3g} MHz. State your "
        "clock in budget.clock, lengthen plant.dt, or state budget.cycles, which may cost accuracy and region."
    ]
