"""The controllers that the network is compared with, as in the paper's Section 4."""

import numpy as np

from rmpcgen.certificate import Table
from rmpcgen.problem import Problem
from rmpcgen.problem.interface import make_interface
from rmpcgen.problem.lqr import nominal_lqr
from rmpcgen.records import Array
from rmpcgen.runner.status import Answer
from rmpcgen.teacher import Teacher, label_batch
from rmpcgen.verification.loop import Policy


def _clipped(problem: Problem, z: Array, u: Array) -> Array:
    frame = problem.frame
    inside = make_interface(frame).clip(frame.physical_u(u), frame.physical_z(z)[:, frame.nx :])
    return np.asarray((inside - frame.origin[frame.nx :]) / frame.scale[frame.nx :])


def clipped_lqr(problem: Problem) -> Policy:
    K = nominal_lqr(problem)[1]
    return lambda z: (_clipped(problem, z, z @ K.T), np.zeros(len(z), int))


def online_lmi(teacher: Teacher) -> Policy:
    """Eq. 11 at every step. Where it has no solution, clipped LQR stands in."""
    spare = clipped_lqr(teacher.problem)

    def policy(z: Array) -> tuple[Array, Array]:
        labels = label_batch(teacher, z)
        status = np.where(labels.solved, Answer.OK, Answer.OUTSIDE)
        return np.where(labels.solved[:, None], labels.u, spare(z)[0]), status

    return policy


def interpolated_table(problem: Problem, table: Table) -> Policy:
    """Wan and Kothare's law: blend the gain of the first set that holds z with that of an earlier one that does not.

    The share is the one that puts z on the blended set's edge. Their ellipsoids are nested and these sets need not be,
    so nothing is proved of it.
    """

    def policy(z: Array) -> tuple[Array, Array]:
        level, runs, gains = table.levels(z) ** 2, np.arange(len(z)), table.gains
        inside = np.any(level <= 1, axis=1)
        outer = np.where(inside, (level <= 1).argmax(1), level.argmin(1))
        better = np.where((level > 1) & (np.arange(len(table)) < outer[:, None]) & inside[:, None], level, np.inf)
        inner = better.argmin(1)
        share = ((1 - level[runs, outer]) / (better[runs, inner] - level[runs, outer]))[:, None, None]
        u = ((1 - share) * gains[outer] + share * gains[inner]) @ z[:, :, None]
        return _clipped(problem, z, u[:, :, 0]), np.where(inside, Answer.OK, Answer.OUTSIDE)

    return policy
