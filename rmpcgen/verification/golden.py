"""Golden vectors for the self-test on a board."""

import numpy as np

from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine
from rmpcgen.verification.loop import Compiled, close_loop, sampled
from rmpcgen.verification.network import expected_net
from rmpcgen.verification.states import certified_states

_CASES, _OBSERVED_CASES = 24, 6
_MOST_SAMPLES = 40  # in one case


def _run(host: Machine, z: Array, samples: int) -> Array:
    """The states of some closed loops, for each sample."""
    return close_loop(host.code.problem, Compiled(host, z), z, np.zeros(len(z), int), samples - 1, measured=False).z


def _replayed(host: Machine, states: Array) -> tuple[Array, Array]:
    """The last move and status, for samples of these states."""
    policy = Compiled(host, states[0])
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
    given = frame.net_input(z).astype(np.float32).astype(float)
    z, scale = frame.scaled_z(given[:, : frame.nz]), frame.scale[frame.nx :]
    states = _run(host, z, min(estimator.observer.starting_samples + 4, _MOST_SAMPLES)) if estimator else z[None]
    nearby = [states, *(states * (1 + 1e-4 * rng.choice([-1, 1], z.shape)) for _ in range(8))]
    moves, statuses = (np.array(each) for each in zip(*(_replayed(host, each) for each in nearby), strict=True))
    spread = np.ptp(moves, axis=0)
    keep = np.argsort((np.ptp(statuses, axis=0) > 0) | (spread.max(1) > 2e-3), kind="stable")[:cases]
    net, tolerance = expected_net(code, given[keep])
    tolerance = 0 * tolerance if code.fixed else 2 * tolerance + 0.2 * spread[keep] * scale
    samples = [sampled(problem, each[keep]) for each in states] if estimator else []
    return np.column_stack([given[keep], net, frame.physical_u(moves[0, keep]), tolerance, statuses[0, keep], *samples])
