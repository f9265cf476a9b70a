"""Drive each test of the guard to both outcomes, in calls where that outcome matters.

A call is a witness for an outcome if a guard that could never have this outcome would break the rules on that call.
So code that follows the rules on every witness has none of those tests missing or stuck.
"""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from rmpcgen.emit.source import usual_macs
from rmpcgen.records import Array
from rmpcgen.runner.instrument import Test
from rmpcgen.runner.probed import Probed
from rmpcgen.store.record import Code
from rmpcgen.verification.provoking import WORK, provoking_calls
from rmpcgen.verification.rules import Rules
from rmpcgen.verification.verdict import Verdict

_ROUNDS = 4
_MULTIPLY_ADDS = 3e8  # that one round may spend on finding calls, and about as many on trying them
_CANDIDATES = 12  # for each outcome in each round, that are put to the rules


@dataclass(frozen=True)
class Coverage:
    """`calls` has a witness for each `decisive` outcome, and a call that meets each other one that is `reached`."""

    tests: list[Test]
    calls: Array
    reached: Array
    decisive: Array

    def _named(self, outcomes: Array) -> str:
        entries = defaultdict(list)
        for outcome in np.flatnonzero(outcomes):
            test = self.tests[outcome // 2]
            entries[f"`{test.text}` {'true' if outcome % 2 else 'false'} in {test.function}"].append(test.entry)
        return "; ".join(
            what + ("" if None in some else f" for entry {', '.join(map(str, some))}") for what, some in entries.items()
        )

    @property
    def verdicts(self) -> list[Verdict]:
        """What the comparison leaves out. The first line of a detail is the one that a terminal shows."""
        idle, lines = self.reached & ~self.decisive, []
        if not self.reached.all():
            lines.append(f"no call was found with {self._named(~self.reached)}")
        if idle.any():
            lines = lines or [f"{idle.sum()} outcomes came about, but never changed an answer"]
            lines.append(f"These came about, but never changed an answer: {self._named(idle)}")
        return [Verdict("Guard's other outcomes", "not run", "\n".join(lines))] if lines else []


def _candidates(guard: Probed, calls: Array, outcome: int, most: int) -> tuple[Array, Array]:
    """Some of these calls whose answer changes if the outcome is denied, with the changed answers."""
    calls = calls[:most]
    stuck = guard.watch(calls, outcome)[0]
    right, wrong = (each.view(np.uint8).reshape(len(calls), -1) for each in (guard.run(calls), stuck))
    changed = np.flatnonzero((right != wrong).any(1))[:_CANDIDATES]
    return calls[changed], stuck[changed]


def cover(code: Code, compiler: str) -> Coverage:
    guard, rng = Probed(code, compiler), np.random.default_rng(0)
    affordable = _MULTIPLY_ADDS / (WORK * 2 * usual_macs(guard.code))
    runs, rounds = int(np.clip(affordable, 100, 3000)), int(np.clip(_ROUNDS * affordable / 100, 1, _ROUNDS))
    rules = Rules(guard.code)
    chosen: dict[int, Array] = {}
    decisive = np.zeros(2 * len(guard.tests), bool)
    for _ in range(rounds):
        calls = rng.permutation(provoking_calls(guard, runs, rng))
        seen = guard.watch(calls)[1]
        for outcome in np.flatnonzero(seen.any(0) & ~decisive).tolist():
            meeting = calls[seen[:, outcome]]
            chosen.setdefault(outcome, meeting[:1])
            before, after = _candidates(guard, meeting, outcome, runs)
            for i in (i for i in range(len(before)) if rules.judge(before[i], after[i])[0]):
                chosen[outcome], decisive[outcome] = before[i : i + 1], True
                break
    reached = np.isin(np.arange(len(decisive)), list(chosen))
    distinct = {call.tobytes(): call for call in chosen.values()}
    return Coverage(guard.tests, np.concatenate(list(distinct.values())), reached, decisive)
