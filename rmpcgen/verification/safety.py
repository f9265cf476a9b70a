"""The proof's verdicts, and attacks on its promises that use the public interface alone."""

import numpy as np

from rmpcgen.problem.describe import listed
from rmpcgen.problem.lqr import settling_steps
from rmpcgen.proof import final_set, violations
from rmpcgen.records import Array
from rmpcgen.runner.calls import Answer, Machine, Op
from rmpcgen.store.record import Code
from rmpcgen.verification.loop import Compiled, close_loop, mixed_plants
from rmpcgen.verification.region import share_in_final_set
from rmpcgen.verification.states import WILD, certified_states, on_edge
from rmpcgen.verification.verdict import Verdict

_EMPTY = 0.5  # where more of the certified starts than this lie in the final set, reaching it says next to nothing


def check_certificate(code: Code) -> list[Verdict]:
    """The failure, if the emitted constants do not meet the conditions of the proof."""
    broken = violations(code.problem, code.guard)
    if code.integer and code.integer.overflows():  # a signed overflow would let a compiler do anything
        broken.append("no sum in the integer network can overflow")
    return [Verdict("Certificate", "failed", "these conditions do not hold: " + "; ".join(broken))] if broken else []


def _convergence(code: Code) -> Verdict:
    settled, share = listed(final_set(code.problem, code.guard), 2), share_in_final_set(code.problem, code.guard)
    if share > _EMPTY:
        empty = f"the final set, {settled} about rest, already holds {share:.0%} of the certified starts"
        return Verdict("Convergence", "unknown", f"{empty}, so reaching it promises next to nothing")
    steady = ", once the setpoint stops changing" if code.problem.frame.tracking else ""
    return Verdict("Convergence", "proved", f"the state comes within {settled} of rest and stays{steady}")


def promises(code: Code) -> list[Verdict]:
    """What follows from a certificate that has passed `check_certificate`."""
    arithmetic = "fixed point" if code.fixed else "float32"
    return [
        Verdict("Hard limits", "proved", f"from every certified state, for any network output, in {arithmetic}"),
        _convergence(code),
        Verdict("Input limits", "proved", "u is finite and inside the hard input and rate limits, for any x"),
    ]


def attack(machine: Machine, runs: int = 96, most_steps: int = 100) -> Verdict:
    """From the region's edge, with the network's own moves, and with the opposites of the guard's."""
    problem, table, rng = machine.code.problem, machine.code.guard.table, np.random.default_rng(0)
    starts = on_edge(problem, table, certified_states(problem, table, runs, rng))
    frame, steps, count = problem.frame, min(most_steps, settling_steps(problem)), 0

    def opposite(given: Array) -> Array:
        z = frame.scaled_z(given[:, : frame.nz])
        gains = table.gains[table.levels(z).argmin(1)]
        return frame.physical_u(-(gains @ z[:, :, None])[:, :, 0])

    for propose in (None, opposite):
        done = close_loop(problem, Compiled(machine, starts, propose), starts, mixed_plants(problem, runs), steps)
        certified = ~done.uncertified()[0]
        bad = (done.broken(problem) | done.uncertified()).any(0) & certified
        count += steps * int(certified.sum())
        if bad.any() or not certified.any():
            start = listed(frame.physical_z(starts[bad.argmax()]))
            return Verdict("Hostile runs", "failed", f"the run from {start} breaks a limit or leaves the region")
    return Verdict("Hostile runs", "tested", f"{count:,} compiled steps from the region's edge break no limit")


def check_wild_inputs(machine: Machine) -> Verdict:
    """A first call with NaN, infinite and huge samples and proposals: u must keep its limits, and the status tell."""
    frame = machine.code.problem.frame
    wild = np.array([(sample, move) for sample in WILD for move in WILD])
    x, previous = np.tile(frame.origin[: frame.nx], (len(wild), 1)), frame.origin[frame.nx :].astype(np.float32)
    x[:, 0] = wild[:, 0]
    done = machine.call(Op.GUARD, x, machine.fresh_states(len(x)), wild[:, 1:])
    u = done["u"].astype(float)
    right = (frame.u_min <= u) & (u <= frame.u_max) & (frame.du_min <= u - previous) & (u - previous <= frame.du_max)
    right = right.all(1) & ((done["code"] == Answer.BAD_INPUT) != np.isfinite(wild[:, 0]))
    if not right.all():
        i = right.argmin()
        return Verdict(
            "Input limits", "failed", f"x = {listed(x[i])} gives u = {listed(u[i])}, status {done['code'][i]}"
        )
    return Verdict(
        "Input limits", "tested", f"{len(x)} wild samples and proposals leave u finite and inside its limits"
    )
