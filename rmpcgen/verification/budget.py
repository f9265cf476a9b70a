"""The footprint on a target, and the verdict on [budget]."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from rmpcgen.emit.source import guard_macs
from rmpcgen.errors import CheckError
from rmpcgen.runner.calls import Machine, Op, make_calls
from rmpcgen.runner.footprint import Count, count_calls, measure_memory
from rmpcgen.runner.machines import Board
from rmpcgen.target import Target
from rmpcgen.verification.crosscheck import recorded_calls
from rmpcgen.verification.states import certified_states
from rmpcgen.verification.verdict import Verdict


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
    step: Count | None
    net: Count | None
    calls: int
    worst_case: str = "longest seen"


def _counts(host: Machine, board: Board, count: int) -> tuple[Count, Count]:
    code, rng = host.code, np.random.default_rng(1)
    ordinary, hostile = recorded_calls(host, 2000, rng)
    guards = hostile[hostile["code"] == Op.GUARD]
    refused = guards[(host.run(guards)["u"] != guards["u"]).any(1)]
    z = certified_states(code.problem, code.guard.table, count, rng)
    parts = [
        rng.choice(ordinary[ordinary["code"] == Op.STEP], count),
        rng.choice(refused if code.network.proposes else ordinary, count),
    ]
    calls = np.concatenate([*parts, make_calls(code, Op.NET, code.problem.frame.net_input(z))])
    step, guard, net = count_calls(board, calls).reshape(3, count)
    longest = max(step.max(), net.max() + guard.max()) if code.network.proposes else step.max()
    return Count(float(step.mean()), int(longest)), Count(float(net.mean()), int(net.max()))


def measure_footprint(host: Machine, folder: Path, target: Target, must_count: bool) -> Footprint:
    memory, native = measure_memory(host.code, folder, target), target.runs == "native"
    # Single-stepping on the host is a thousand times slower than an emulator.
    work = (1e4 if must_count else 3e3) if native else 5e4 if target.counts == "cycles" else 2e6
    count = int(np.clip(work // (host.code.network.macs + guard_macs(host.code) // 8 + 500), 2, 400))
    try:
        counted = _counts(host, Board(host.code, folder, target), count)
    except CheckError:
        if must_count or not native:
            raise
        return Footprint(target.name, memory.flash, memory.ram, memory.stack, target.counts, None, None, 0)
    return Footprint(target.name, memory.flash, memory.ram, memory.stack, target.counts, *counted, count)


def check_budget(footprint: Footprint, budget: dict[str, int]) -> Verdict:
    used = {
        "flash": footprint.flash,
        "ram": footprint.ram,
        "instructions": footprint.step.worst if footprint.step else 0,
    }
    detail = "; ".join(
        f"budget.{key} is {limit:,}, and {footprint.target} takes {used[key]:,}" for key, limit in budget.items()
    )
    return Verdict("Budget", "failed" if any(used[key] > limit for key, limit in budget.items()) else "tested", detail)
