"""The proof's verdicts, what it covers, and a closed-loop attack on it."""

from dataclasses import dataclass

import numpy as np

from rmpcgen.certificate import Guard
from rmpcgen.certificate.bounds import conversion_error
from rmpcgen.certificate.checker import violations
from rmpcgen.emit.source import guard_macs
from rmpcgen.problem import Problem
from rmpcgen.problem.describe import listed
from rmpcgen.problem.lqr import settling_steps
from rmpcgen.records import Array
from rmpcgen.runner.calls import Answer, Machine
from rmpcgen.store.record import Code
from rmpcgen.verification.loop import Compiled, close_loop, mixed_plants
from rmpcgen.verification.states import certified_states, on_edge
from rmpcgen.verification.verdict import Verdict


@dataclass(frozen=True)
class Certified:
    """`coverage` is the share of feasible test states, inside the hard limits, that NAME_step calls certified.

    The state ends up within `final_set` of the equilibrium, in physical units.
    """

    ellipsoids: int
    hard_ellipsoids: int
    rate: float
    coverage: float
    states: int
    final_set: Array
    guard_macs: int


def final_set(problem: Problem, guard: Guard) -> Array:
    """The cores' extent, with the sensor error and what the integrator may add, rounded up to two digits."""
    frame = problem.frame
    radii = guard.core + guard.blur / 2 if guard.noisy else guard.core
    extent = (radii[:, None] * guard.table.reaches()).max(0)
    extent += conversion_error(problem, guard.interface)[0][: problem.n]
    extent = 1.001 * (extent * frame.scale[: problem.n])[: frame.nx]
    if frame.tracking:
        extent += np.abs(frame.tracking.shift[: frame.nx]) @ frame.tracking.headroom
    digit = 10 ** np.floor(np.log10(extent) - 1)
    return np.asarray(np.ceil(extent / digit) * digit)


def measure_certified(machine: Machine, feasible: Array) -> Certified:
    code, table = machine.code, machine.code.guard.table
    z = feasible[code.problem.within_limits(feasible)]
    covered = (Compiled(machine, z)(z)[1] <= Answer.SOFTENED).sum() / max(1, len(z))
    rate, settled = float(code.guard.rate[0]), final_set(code.problem, code.guard)
    return Certified(len(table), table.hard, rate, float(covered), len(z), settled, guard_macs(code))


def check_certificate(problem: Problem, guard: Guard) -> list[Verdict]:
    """The checker's conditions, put as the promises that follow from them."""
    if broken := violations(problem, guard):
        return [Verdict("Certificate", "failed", "these conditions do not hold: " + "; ".join(broken))]
    arithmetic = "fixed point" if guard.interface.arithmetic.fixed else "float32"
    settled = listed(final_set(problem, guard), 2)
    steady = ", once the applied setpoint has arrived" if problem.frame.tracking else ""
    return [
        Verdict("Hard limits", "proved", f"from every certified state, for any network output, in {arithmetic}"),
        Verdict("Convergence", "proved", f"the state comes within {settled} of rest and stays{steady}"),
        Verdict("Input limits", "proved", "u is finite and inside the hard input and rate limits, for any x"),
    ]


def check_code(code: Code) -> list[Verdict]:
    """A signed overflow in the network would let a compiler do anything, so the promises need the range analysis."""
    if code.integer and code.integer.overflows():
        return [Verdict("Certificate", "failed", "a sum in the integer network can overflow")]
    return check_certificate(code.problem, code.guard)


def attack(machine: Machine, runs: int = 96) -> Verdict:
    """From the region's edge, with the network's own moves and with their opposites."""
    problem, table, rng = machine.code.problem, machine.code.guard.table, np.random.default_rng(0)
    starts = on_edge(problem, table, certified_states(problem, table, runs, rng))
    rest, steps, count = problem.frame.origin[problem.frame.nx :], min(100, settling_steps(problem)), 0
    for propose in (None, lambda given: 2 * rest - machine.net(given)):
        done = close_loop(problem, Compiled(machine, starts, propose), starts, mixed_plants(problem, runs), steps)
        certified = ~done.uncertified()[0]
        bad = (done.broken(problem) | done.uncertified()).any(0) & certified
        count += steps * int(certified.sum())
        if bad.any() or not certified.any():
            start = listed(problem.frame.physical_z(starts[bad.argmax()]))
            return Verdict("Hostile runs", "failed", f"the run from {start} breaks a limit or leaves the region")
    return Verdict("Hostile runs", "tested", f"{count:,} compiled steps from the region's edge break no limit")
