"""The region of a transfer function's hidden states: how large they get while its output and input stay in range.

All values are deviations from the operating point. A plant is [A, B, c], less the identity in discrete time, and its
output is state 0.
"""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import expm, matrix_balance, solve_discrete_are

from rmpcgen.errors import InputError
from rmpcgen.records import Array

_MARGIN = 1.1  # for the plants between those that are tried
_NOISE_RATIOS = 1e-2, 0.3, 3.0, 1e2  # each gives an observer, and every observer gives a bound
_DOUBLINGS = 17  # of the length of an impulse response
_FADED = 1e-3  # a tail this small is worth no further doubling


@dataclass(frozen=True)
class Ranges:
    """Each is (low, high)."""

    output: Array  # about the setpoint
    input: Array  # with the load
    setpoint: Array
    rest_map: Array  # the middle plant's rest state, for a unit of setpoint

    @property
    def centres(self) -> Array:
        """The middle of (y, u, 1): a column for each end of the setpoints."""
        return np.array([[self.output.mean() + end, self.input.mean(), 1] for end in self.setpoint]).T

    @property
    def radii(self) -> Array:
        return np.array([np.ptp(self.output) / 2, np.ptp(self.input) / 2, 0])

    def farthest(self, gain: Array, spread: Array) -> Array:
        """From the setpoint's rest, for states within `spread` of  gain @ the middle of (y, u, 1)."""
        return np.asarray(np.abs(gain @ self.centres - np.outer(self.rest_map, self.setpoint)).max(1) + spread)


def rest_gain(plant: Array) -> Array:
    """From (y, u, 1) to the state at rest. The last row is left out: some constant c meets it."""
    n = len(plant)
    return np.vstack([[1, 0, 0], -np.linalg.solve(plant[:-1, 1:n], plant[:-1, [0, n, n + 1]])])


def _sampled(plant: Array, dt: float | None) -> Array:
    square = np.pad(plant, ((0, 2), (0, 0)))
    return np.asarray(expm(square * dt) if dt else square + np.eye(len(square)))[:-2]


def _observed(sampled: Array, ranges: Ranges, ratio: float) -> Array:
    """A bound on each state, for all past outputs and inputs in range.

    For any L, x+ = F x + G (y, u, 1), with F = A - L C and G = [L, B, c]. Where F is stable, x is the sum of
    F^k G (y, u, 1) over the past. The middles of y and u give (I - F)^-1 G of them. The rest, e, is bounded by N terms
    and a tail: |e| <= sum |F^k G| radii + |F^N| |e|. Kalman's L for noises of these radii comes close to the least.
    """
    n, (y, u, _) = len(sampled), ranges.radii
    # Balanced with B feeding back from y, so that the states are of one size whatever the units.
    loop = np.abs(sampled[:, :n] - np.eye(n)) + np.outer(np.abs(sampled[:, n]) * u / y, np.eye(n)[0])
    scale = matrix_balance(loop, permute=False, separate=True)[1][0]
    scale = scale * y / scale[0]
    A, B = sampled[:, :n] * scale / scale[:, None], sampled[:, n:] / scale[:, None]
    P = solve_discrete_are(A.T, np.eye(n, 1), ratio * u**2 * np.outer(B[:, 0], B[:, 0]), 1)
    L = A @ P[:, :1] / (P[0, 0] + 1)
    F, G = A - L @ np.eye(1, n), np.hstack([L / y, B])
    responses, power = G[:, :2] * [y, u], F
    for _ in range(_DOUBLINGS):
        responses, power = np.hstack([responses, power @ responses]), power @ power
        if np.abs(power).sum(1).max() < _FADED:
            break
    if not np.abs(np.linalg.eigvals(np.abs(power))).max() < 1:
        return np.full(n, np.inf)
    spread = np.linalg.solve(np.eye(n) - np.abs(power), np.abs(responses).sum(1))
    return ranges.farthest(np.linalg.solve(np.eye(n) - F, G) * scale[:, None], spread * scale)


def _in_motion(plant: Array, dt: float | None, ranges: Ranges) -> Array:
    least = np.full(len(plant), np.inf)
    for ratio in _NOISE_RATIOS:
        try:
            with np.errstate(all="ignore"):
                least = np.fmin(least, _observed(_sampled(plant, dt), ranges, ratio))
        except ValueError:  # numpy's LinAlgError too: this ratio has no observer
            continue
    return least


def _at_rest(plant: Array, ranges: Ranges) -> Array:
    gain = rest_gain(plant)
    return ranges.farthest(gain, np.abs(gain) @ ranges.radii)


def hidden_region(plants: list[Array], dt: float | None, ranges: Ranges) -> Array:
    """The half-width for each state but the output. `dt` is None in discrete time."""
    most = np.max([np.maximum(_at_rest(each, ranges), _in_motion(each, dt, ranges)) for each in plants], axis=0)[1:]
    if not np.isfinite(most).all():
        raise InputError(
            "plant.den has a mode that samples of the output do not reveal: it is far too slow or too unstable for "
            "plant.dt, or swings in step with the samples. Change plant.dt, put any dead time in plant.delay, or give "
            "plant.A, plant.B and sensor.C."
        )
    # A state that stays at zero, behind a cancelled pole, still needs a width.
    most = np.where(most > 0, most, ranges.radii[0] / (dt or 1) ** np.arange(1, len(most) + 1))
    # Rounded up to an eighth of an octave, so that the solver's last digits change nothing.
    return np.asarray(np.exp2(np.ceil(8 * np.log2(_MARGIN * most)) / 8))
