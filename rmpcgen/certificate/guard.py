"""From a table to the guard's constants, in a given arithmetic."""

import numpy as np

from rmpcgen.certificate.chain import make_chain, with_snug_terminals
from rmpcgen.certificate.fitting import fitted
from rmpcgen.certificate.governor import make_governor, patience
from rmpcgen.certificate.margins import Formats, Margins
from rmpcgen.certificate.record import EmittedSet, Guard, InvariantSet, PlainGuard, Table
from rmpcgen.certificate.shortcuts import make_shortcuts
from rmpcgen.errors import CheckError
from rmpcgen.problem import Problem
from rmpcgen.problem.interface import Arithmetic, Interface
from rmpcgen.records import Array

_FAR = 0.05  # of the region: an offset that nobody would take for noise
_FAR_FROM_FINAL = 2.1  # times the final set: nor is anything nearer far. More gives a setpoint up less readily
_DRAWS = 200  # from the region, by which the widest set is chosen. More choose more surely


def _formats(table: Table, number: Arithmetic) -> Formats:
    """A terminal set has the rows of a core, so those count too."""
    shapes = [shape for each in table.sets for shape in (each.shape, each.core)]
    rows = {kind: [each.rows for each in shapes if each.kind == kind] for kind in ("ellipsoid", "polytope")}
    formats = {kind: number.for_factors(np.vstack(each)) for kind, each in rows.items() if each}
    return Formats(**formats, gain=number.for_factors(table.gains))


def margins_for(problem: Problem, table: Table, io: Interface) -> Margins:
    return Margins(problem, io, _formats(table, io.arithmetic))


def _emitted(margins: Margins, sets: list[InvariantSet], successors: list[int], M: Array) -> list[EmittedSet]:
    number = margins.io.arithmetic
    thresholds, spreads = zip(*(margins.next_thresholds(each.shape, M) for each in sets), strict=True)
    spreads_emitted = number.coefficients(np.array(spreads), 1)
    return [
        EmittedSet(
            exact=each,
            successor=successors[k],
            rows=margins.emitted(each.shape),
            F=margins.formats.gain.signal(each.F),
            enter=number.signal(each.shape.bound - margins.epsilon(each.shape), -1),
            keep=number.signal(each.shape.bound + margins.epsilon(each.shape), 1),
            next=number.signal(thresholds[k], -1),
            spread=spreads_emitted[k],
        )
        for k, each in enumerate(sets)
    ]


def _widest(problem: Problem, sets: list[InvariantSet]) -> int:
    """The set that would have to grow least, on the whole, to hold the states far beyond the region."""
    z = np.random.default_rng(0).uniform(problem.region_min, problem.region_max, (_DRAWS, problem.n))
    return int(np.log(Table(tuple(sets)).levels(z)).mean(0).argmin())


def make_guard(problem: Problem, table: Table, io: Interface) -> Guard:
    """A set that does not survive this arithmetic's rounding is left out."""
    number, margins = io.arithmetic, margins_for(problem, table, io)
    chain = make_chain(margins, list(filter(None, (fitted(margins, each) for each in table.sets))))
    if not chain.terminal:
        remedy = "In floats one does: use --arithmetic float." if number.fixed else "Build again from the spec."
        raise CheckError(f"No set stays invariant inside the limits under this arithmetic's rounding. {remedy}")
    if not problem.vouches_after_kicks and problem.sensor.any():
        chain = with_snug_terminals(margins, chain)
    M, rows = number.coefficients(margins.plant.M), number.coefficients(margins.plant.limits.rows)
    emitted, (low, high, spread) = _emitted(margins, chain.sets, chain.successors, M), margins.limit_thresholds(rows)
    miss, miss_spread = margins.miss(M)
    final = max(each.shape.extent[: problem.frame.nx].max() for each in chain.sets[: chain.terminal])
    plain = PlainGuard(
        interface=io,
        sets=tuple(emitted),
        terminal=chain.terminal,
        widest=_widest(problem, chain.sets),
        widest_hard=_widest(problem, [each for each in chain.sets if not each.soft]),
        patience=patience(problem, margins, chain),
        M=M,
        bias=number.signal(margins.plant.bias),
        miss=number.signal(miss[: problem.frame.nx], 1),
        miss_spread=number.coefficients(miss_spread, 1),
        far=number.signal(np.array([max(_FAR, _FAR_FROM_FINAL * final)])),
        limit_rows=rows,
        limit_low=number.signal(low, 1),
        limit_high=number.signal(high, -1),
        limit_spread=number.coefficients(spread, 1),
        hard_limits=margins.plant.limits.hard,
        governor=make_governor(problem, margins, chain, emitted),
    )
    return Guard(**vars(plain), shortcuts=make_shortcuts(margins, plain))
