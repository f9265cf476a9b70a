"""The clipped linear law: the whole controller where there is no network, and the network's rival where there is."""

import numpy as np

from rmpcgen.network import Linear
from rmpcgen.problem import Problem
from rmpcgen.problem.interface import make_interface
from rmpcgen.problem.lqr import resting_gain
from rmpcgen.records import Array

_LARGEST = 64.0  # scaled: far past any move in the region, and far inside a fixed-point signal
_GRID = 64  # a bound is rounded up to a multiple of one over this, so that floats and fixed point both hold it


def linear_law(problem: Problem, gain: Array) -> Linear:
    """Its bound reaches either limit of each input from any rest that may be aimed at."""
    io, n = make_interface(problem.frame), problem.n
    aimed = np.sort([io.aim.rest_map[n:] * io.aim.low, io.aim.rest_map[n:] * io.aim.high], axis=0).sum(2) / io.scale[n:]
    low, high = problem.frame.scaled_limits()[0]
    if measured := problem.frame.measured:
        aimed += measured.travel[-problem.m :] * [[-1], [1]]
    bound = np.minimum(np.maximum(high - aimed[0], aimed[1] - low), high - low)
    return Linear(gain.astype(np.float32), np.minimum(np.ceil(_GRID * bound) / _GRID, _LARGEST).astype(np.float32))


def resting_law(problem: Problem) -> Linear:
    return linear_law(problem, resting_gain(problem))
