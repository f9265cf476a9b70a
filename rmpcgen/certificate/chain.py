"""Order the sets so that each one's core lies in an earlier set, down to a terminal set that holds its own.

The fallback always takes the earliest set that it knows the state to be in. So it passes down this chain, and only the
terminal sets count toward the final set.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rmpcgen.certificate.fitting import SMALLEST_TERMINAL, entry_slack, snug_terminal, terminal_for
from rmpcgen.certificate.margins import Margins
from rmpcgen.certificate.record import InvariantSet
from rmpcgen.problem.interface import EPS

_SMALL_CORE = 300  # times the smallest terminal set: cores under this rank alike, and the set's own size decides


@dataclass(frozen=True)
class Chain:
    """The first `terminal` sets are terminal. `successors` has, for each set, the one that holds its core."""

    sets: list[InvariantSet]
    successors: list[int]
    terminal: int


def least_step(margins: Margins) -> float:
    """A change of the scaled v that rounding cannot undo. |v| is at most one."""
    return 4 * max(EPS, margins.unit) if margins.d > margins.n else 0.0


def core_size(each: InvariantSet) -> float:
    return float(max(each.core.extent[: each.core.n].max(), SMALLEST_TERMINAL))


def preference(each: InvariantSet) -> tuple[bool, float, float]:
    """Smaller cores first, in steps of a factor of two. Among equals the smaller set, whose gain is the stronger."""
    size = float(np.log(each.shape.extent[: each.shape.n]).mean())
    return each.soft, np.ceil(np.log2(max(core_size(each) / (_SMALL_CORE * SMALLEST_TERMINAL), 1))), size


def make_chain(margins: Margins, fitted: Sequence[InvariantSet]) -> Chain:
    """A set whose core no other holds gets a terminal set of its own. Where it can have none, it is left out."""
    terminal: list[InvariantSet] = []
    others: list[tuple[InvariantSet, InvariantSet]] = []
    for each in sorted(fitted, key=preference):
        earlier = [*terminal, *(one for one, _ in others)]
        holder = next((one for one in earlier if (entry_slack(margins, each.core, one.shape) > 0).all()), None)
        if not holder and not each.soft and (holder := terminal_for(margins, each, least_step(margins))):
            terminal.append(holder)
        if holder and holder.shape is not each.shape:
            others.append((each, holder))
    sets = [*terminal, *(each for each, _ in others)]
    places = {id(each): k for k, each in enumerate(sets)}
    return Chain(sets, [*range(len(terminal)), *(places[id(holder)] for _, holder in others)], len(terminal))


def with_snug_terminals(margins: Margins, chain: Chain) -> Chain:
    """Each terminal set gives way to a snug one, and stays as the last set of its chain. Unless one has none."""
    snug = list(filter(None, (snug_terminal(margins, each) for each in chain.sets[: chain.terminal])))
    if (count := len(snug)) < chain.terminal:
        return chain
    return Chain([*snug, *chain.sets], [count + k for k in (*range(count), *chain.successors)], count)
