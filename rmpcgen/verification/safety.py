"""The proof's verdicts, and attacks on its promises that use the public interface alone."""

import numpy as np

from rmpcgen.dataset import uniform
from rmpcgen.problem.describe import listed
from rmpcgen.problem.lqr import settling_steps
from rmpcgen.problem.observer import MOST_ERROR
from rmpcgen.proof import final_set, violations
from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine, Op
from rmpcgen.runner.status import Answer
from rmpcgen.store.record import Code
from rmpcgen.verification.loop import Compiled, Loop, close_loop, mixed_plants, sampled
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
        Verdict("Input limits", "proved", "u is finite and inside the hard input and rate limits, for any y"),
    ]


def attack(machine: Machine, runs: int = 96, most_steps: int = 100) -> Verdict:
    """From the region's edge, with the network's own moves, and with the opposites of the guard's."""
    problem, table, rng = machine.code.problem, machine.code.guard.table, np.random.default_rng(0)
    starts = on_edge(problem, table, certified_states(problem, table, runs, rng))
    frame, steps, count = problem.frame, min(most_steps, settling_steps(problem)) + problem.frame.lag, 0
    if problem.estimator:  # a run may start only so far inside the range, and the plant moves on during a dead time
        starts[::2] *= rng.random((len(starts[::2]), 1))
    if problem.estimator and machine.code.foreign:  # its observer cannot be told the start
        starts, steps = certified_states(problem, table, runs, rng), steps + problem.estimator.observer.starting_samples

    def opposite(given: Array) -> Array:
        z = frame.scaled_z(given[:, : frame.nz])
        gains = table.gains[table.levels(z).argmin(1)]
        return frame.physical_u(-(gains @ z[:, :, None])[:, :, 0])

    for propose in (None, opposite):
        policy = Compiled(machine, starts, propose, knows_start=True)
        done = close_loop(problem, policy, starts, mixed_plants(problem, runs), steps)
        certified = ~done.uncertified()[0]
        bad = ((done.broken(problem) & (done.status != Answer.STARTING)) | done.uncertified()).any(0) & certified
        count += steps * int(certified.sum())
        if bad.any() or not certified.any():
            start = listed(frame.physical_z(starts[bad.argmax()]))
            return Verdict("Hostile runs", "failed", f"the run from {start} breaks a limit or leaves the region")
    return Verdict("Hostile runs", "tested", f"{count:,} compiled steps from the region's edge break no limit")


def check_estimate(machine: Machine, runs: int = 96) -> Verdict:
    """From anywhere in the region, under hostile plants and sensor errors, with moves that jump between the limits."""
    problem, rng = machine.code.problem, np.random.default_rng(0)
    assert problem.estimator
    frame, starts, worst = problem.frame, uniform(problem, runs, rng), np.zeros(problem.frame.nx)
    policy = Compiled(machine, starts, lambda _: np.where(rng.random((runs, frame.nu)) < 0.5, frame.u_min, frame.u_max))
    loop = Loop(problem, policy, starts, mixed_plants(problem, runs))
    steps = problem.estimator.observer.starting_samples + min(100, settling_steps(problem))
    for _ in range(steps):
        done = loop.advance(1)
        (estimate, error), x = policy.estimate(), frame.physical_z(done.z[0])[:, : frame.nx]
        if (wrong := (np.abs(x - estimate) > error).any(1) & (np.abs(done.z[0]) < MOST_ERROR).all(1)).any():
            i = wrong.argmax()
            found = f"the state {listed(x[i])} is estimated as {listed(estimate[i])}, to within {listed(error[i])}"
            return Verdict("Estimate", "failed", found)
        worst = np.maximum(worst, (np.abs(x - estimate) / error)[done.status[0] <= Answer.SOFTENED].max(0, initial=0))
    used = f"once certified, it reached {', '.join(f'{each:.0%}' for each in worst)} of it"
    return Verdict("Estimate", "tested", f"in {runs * steps:,} hostile steps the error is within its bound; {used}")


def check_recovery(machine: Machine, runs: int = 32) -> Verdict:
    """Constant plants and loads come to rest, and then one sample is NaN."""
    problem, steps = machine.code.problem, settling_steps(machine.code.problem)
    assert problem.estimator
    starts, steps = (
        np.zeros((runs, problem.n)),
        2 * steps + problem.frame.lag + problem.estimator.observer.starting_samples,
    )
    policy = Compiled(machine, starts)
    loop = Loop(problem, policy, starts, np.linspace(0, len(problem.plant.A), runs, endpoint=False).astype(int))
    loop.advance(steps)
    loop.error = np.full_like(loop.error, np.nan)
    lost = np.maximum.accumulate(loop.advance(2 * steps).status[::-1] > Answer.SOFTENED).sum(0).max()
    if lost > 1.5 * steps:
        return Verdict(
            "Recovery", "failed", f"{lost:,} samples after one that was not finite, a run is still not certified"
        )
    return Verdict(
        "Recovery", "tested", f"after a sample that is not finite, {runs} runs are certified within {lost} more"
    )


def check_wild_inputs(machine: Machine) -> Verdict:
    """A first call with NaN, infinite and huge samples and proposals: u must keep its limits, and the status tell."""
    problem, frame = machine.code.problem, machine.code.problem.plant.frame
    wild = np.array([(sample, move) for sample in WILD for move in WILD])
    x, previous = sampled(problem, np.zeros((len(wild), frame.nz))), frame.origin[frame.nx :].astype(np.float32)
    x[:, 0] = wild[:, 0]
    state = machine.fresh_states(len(x))
    if frame.n_measured:
        state = machine.call(
            Op.SET_MEASURED, frame.net_input(np.zeros((len(x), frame.nz)))[:, -frame.n_measured :], state
        )["state"]
    done = machine.call(Op.GUARD, x, state, wild[:, 1:])
    u = done["u"].astype(float)
    right = (frame.u_min <= u) & (u <= frame.u_max) & (frame.du_min <= u - previous) & (u - previous <= frame.du_max)
    right = right.all(1) & ((done["code"] == Answer.BAD_INPUT) != np.isfinite(wild[:, 0]))
    if not right.all():
        i = right.argmin()
        return Verdict(
            "Input limits", "failed", f"y = {listed(x[i])} gives u = {listed(u[i])}, status {done['code'][i]}"
        )
    return Verdict(
        "Input limits", "tested", f"{len(x)} wild samples and proposals leave u finite and inside its limits"
    )
