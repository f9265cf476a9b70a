"""The clipped linear law: the whole controller where there is no network, and the network's rival where there is."""

import numpy as np

from rmpcgen.network import Linear
from rmpcgen.problem import Problem
from rmpcgen.problem.lqr import resting_gain
from rmpcgen.records import Array


def linear_law(problem: Problem, gain: Array) -> Linear:
    """Its bound is the inputs' whole span, so from any rest it reaches both limits."""
    span = np.ptp(problem.frame.scaled_limits()[0], axis=0)
    return Linear(gain.astype(np.float32), np.minimum(np.ceil(64 * span) / 64, 64).astype(np.float32))


def resting_law(problem: Problem) -> Linear:
    return linear_law(problem, resting_gain(problem))
