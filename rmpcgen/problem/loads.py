"""The load estimate that removes an offset. None of it is in the proof.

All that the middle plant fails to predict is taken for a constant load d, in  x+ = A x + B u + d. Each sample moves the
estimate by a share of the prediction's error. At any rest of the loop that error is zero, so the state and the input
are a rest of the middle plant under d. The proposer aims at the one such rest whose outputs are at the setpoint, and
has no other. The prediction uses the input that was applied, so a limit winds nothing up.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import solve_discrete_lyapunov

from rmpcgen.problem.lqr import decays, resting_gain, settling_steps, some_vertices
from rmpcgen.problem.record import Frame, Loads, Problem
from rmpcgen.problem.setpoints import rest_changes, steady_pushes, true_rests
from rmpcgen.records import Array

_GAINS = 2.0 ** -np.arange(1, 16)  # each is exact in every arithmetic
_GAIN_MARGIN = 1.6  # the loop must stay stable with the estimate this much quicker
_MOST_LOAD = 1.5  # scaled, in one sample: it then fits a fixed-point signal


def _loop(problem: Problem, K: Array, rest_map: Array, gain: float, g: int) -> tuple[Array, Array]:
    """Under vertex g and the unclipped linear law: maps to the loop's next state, and to (z, u).

    The loop's state is (z, q), where the estimate is  q + gain * the measured x.
    """
    n, nx = problem.n, problem.frame.nx
    # Each of these is a map from (z, q, the sensor's error).
    z, q, error = np.split(np.eye(2 * n + nx), [n, n + nx])
    load = q + gain * (z + error)[:nx]
    u = rest_map[n:] @ load + K @ (z + error - rest_map[:n] @ load)
    y = np.vstack([z, u])
    following = np.vstack(
        [problem.AB[g] @ y, (1 - gain) * load - gain * problem.middle[:nx] @ np.vstack([z + error, u])]
    )
    return following, y


def stable_vertices(problem: Problem, K: Array) -> int:
    """Of `some_vertices`, how many come to rest under this gain, with any load estimate."""
    frame = problem.frame
    if not frame.loads:
        return sum(decays(problem.A[g] + problem.B[g] @ K) for g in some_vertices(problem))
    rest_map = frame.on_z_and_u(frame.loads.rest_map * frame.scale[: frame.nx] / frame.scale[:, None])
    loops = (_loop(problem, K, rest_map, frame.loads.gain, g)[0] for g in some_vertices(problem))
    return sum(decays(each[:, : len(each)]) for each in loops)


def _loop_cost(problem: Problem, following: Array, y: Array, errors: Array, g: int) -> float:
    """The cost of a step in each load, and of the sensors' noise while that settles."""
    size = len(following)
    closed, noisy = following[:, :size], following[:, size:]
    if not decays(closed):
        return np.inf
    stage = y.T @ problem.weights() @ y
    to_go = solve_discrete_lyapunov(closed.T, stage[:size, :size], method="bilinear")
    # With no load in the spec, a small one at the input is still to be taken up.
    pushes = np.pad(np.hstack([steady_pushes(problem)[g], 1e-2 * problem.B[g]]), ((0, size - problem.n), (0, 0)))
    starts = np.linalg.solve(np.eye(size) - closed, pushes)
    noise = np.diag(noisy.T @ to_go @ noisy + stage[size:, size:]) @ errors**2 / 3
    return float(np.trace(starts.T @ to_go @ starts) + 2 * settling_steps(problem) * noise)


def best_gain(problem: Problem, loop: Callable[[float, int], tuple[Array, Array]], errors: Array) -> float:
    """`loop` is like `_loop`, for a gain and a vertex. `errors` bounds the sensors' errors that it takes."""

    def cost(gain: float, g: int) -> float:
        quicker = loop(_GAIN_MARGIN * gain, g)[0]
        return _loop_cost(problem, *loop(gain, g), errors, g) if decays(quicker[:, : len(quicker)]) else np.inf

    found = np.array([[cost(gain, g) for g in some_vertices(problem)] for gain in _GAINS])
    stable = np.isfinite(found)
    return float(_GAINS[np.lexsort((np.where(stable, found, 0).sum(1), -stable.sum(1)))[0]])


def scaled_loads(frame: Frame, rest_map: Array, needed: Array, at_input: Array, gain: float) -> Loads:
    """The estimate may be twice what any plant needs at rest, plus a load at the input that the spec lacks."""
    most, x_scale = np.minimum(2 * needed + np.abs(at_input).sum(1) + 1e-6, _MOST_LOAD), frame.scale[: frame.nx]
    return Loads(rest_map=rest_map * frame.scale[:, None] / x_scale, most=most * x_scale, gain=gain)


def estimated_loads(problem: Problem, gain: float | None) -> Loads:
    """The gain is chosen here, unless an earlier choice is given."""
    frame, nx, n = problem.frame, problem.frame.nx, problem.n
    assert frame.tracking
    # With a delay, the columns of the previous input and of the move together are B.
    middle = problem.middle[:nx]
    rates = np.hstack([middle[:, :nx] - np.eye(nx), middle[:, n:] + (middle[:, nx:n] if frame.remembers else 0)])
    C = frame.tracking.C * frame.scale[:nx]
    rest_map = rest_changes(rates, C, np.ones(nx + problem.m), -np.eye(nx + frame.nr, nx))[0]
    if not gain:
        K, on_z = resting_gain(problem), frame.on_z_and_u(rest_map)
        gain = best_gain(problem, lambda each, g: _loop(problem, K, on_z, each, g), problem.sensor)
    rests = true_rests(problem)
    return scaled_loads(frame, rest_map, np.abs(rests[..., :nx] - rests @ middle.T).max((0, 1)), rates[:, nx:], gain)
