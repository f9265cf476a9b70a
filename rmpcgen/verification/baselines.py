"""The controllers that the network is compared with, as in the paper's Section 4."""

import numpy as np

from rmpcgen.certificate import Table
from rmpcgen.problem import Problem
from rmpcgen.problem.lqr import nominal_lqr
from rmpcgen.records import Array
from rmpcgen.runner.calls import Answer
from rmpcgen.teacher import Teacher, label_batch
from rmpcgen.verification.loop import Policy


def _clipped(problem: Problem, z: Array, u: Array) -> Array:
    box, rates = problem.frame.scaled_limits()
    return np.asarray((u.clip(*(z[:, -problem.m :] + rates[:, None])) if problem.frame.remembers else u).clip(*box))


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
    """Wan and Kothare's law: blend the gain of the best ellipsoid that holds z with that of a better one that does not.

    The share is the one that puts z on the blended ellipsoid's edge. Their ellipsoids are nested and these need not be,
    so nothing is proved of it.
    """

    def policy(z: Array) -> tuple[Array, Array]:
        t, runs = table.values(z), np.arange(len(z))
        level = (t / table.size) ** 2
        inside = np.any(level <= 1, axis=1)
        outer = np.where(inside, np.where(level <= 1, t, np.inf).argmin(1), level.argmin(1))
        better = np.where((level > 1) & (t < t[runs, outer, None]) & inside[:, None], level, np.inf)
        inner = better.argmin(1)
        share = ((1 - level[runs, outer]) / (better[runs, inner] - level[runs, outer]))[:, None, None]
        u = ((1 - share) * table.F[outer] + share * table.F[inner]) @ z[:, :, None]
        return _clipped(problem, z, u[:, :, 0]), np.where(inside, Answer.OK, Answer.OUTSIDE)

    return policy
