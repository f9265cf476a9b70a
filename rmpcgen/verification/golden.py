"""Golden vectors for the self-test on a board."""

import numpy as np

from rmpcgen.problem.record import Frame
from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine
from rmpcgen.verification.loop import Compiled, close_loop, moved_rests, sampled
from rmpcgen.verification.network import expected_net
from rmpcgen.verification.states import certified_states

_CASES, _OBSERVED_CASES = 24, 6
_MOST_SAMPLES = 40  # in one case


def _run(host: Machine, z: Array, samples: int) -> Array:
    """The states of some closed loops, for each sample."""
    return close_loop(host.code.problem, Compiled(host, z), z, np.zeros(len(z), int), samples - 1, measured=False).z


def _readings(frame: Frame, count: int, rng: np.random.Generator) -> Array:
    """From all over their ranges, since nothing is fed forward at the middle."""
    if not frame.measured:
        return np.zeros((count, 0))
    ranges = frame.measured.readings
    return rng.uniform(ranges.low, ranges.high, (count, frame.n_measured)).astype(np.float32).astype(float)


def _replayed(host: Machine, states: Array, readings: Array) -> tuple[Array, Array]:
    """The last move and status, for samples of these states."""
    policy = Compiled(host, states[0])
    policy.begin(states[0], readings)
    return [policy(z) for z in states][-1]


def golden_vectors(host: Machine) -> Array:
    """Rows of NAME_net's input and move, the move of a step from there, their tolerance, and the step's status.

    That is the first step. With an estimator it is the last of several, whose samples end the row.
    The network's moves come from the reference model, and the step's from the cross-checked host build.

    States near one of the guard's thresholds are left out, because another compiler may take the other branch there.
    """
    code, rng = host.code, np.random.default_rng(2)
    problem, frame, estimator = code.problem, code.problem.frame, code.problem.estimator
    cases = _OBSERVED_CASES if estimator else _CASES
    z = certified_states(problem, code.guard.table, 8 * cases, rng)
    z[1::4] *= 0.1
    readings = _readings(frame, len(z), rng)
    moved = moved_rests(frame, readings, None)[:, : frame.nz]
    given = frame.net_input(z + moved).astype(np.float32).astype(float)
    given[:, frame.net_inputs - frame.n_measured :] = readings
    z, scale = frame.scaled_z(given[:, : frame.nz]), frame.scale[frame.nx :]
    states = z[None]
    if estimator:
        states = _run(host, z - moved, min(estimator.observer.starting_samples + 4, _MOST_SAMPLES)) + moved
    nearby = [states, *(states * (1 + 1e-4 * rng.choice([-1, 1], z.shape)) for _ in range(8))]
    replays = (_replayed(host, each, readings) for each in nearby)
    moves, statuses = (np.array(each) for each in zip(*replays, strict=True))
    spread = np.ptp(moves, axis=0)
    keep = np.argsort((np.ptp(statuses, axis=0) > 0) | (spread.max(1) > 2e-3), kind="stable")[:cases]
    net, tolerance = expected_net(code, given[keep])
    tolerance = 0 * tolerance if code.fixed else 2 * tolerance + 0.2 * spread[keep] * scale
    samples = [sampled(problem, each[keep]) for each in states] if estimator else []
    return np.column_stack([given[keep], net, frame.physical_u(moves[0, keep]), tolerance, statuses[0, keep], *samples])
