"""From a family's scaled plants to the problem's matrices, on z and u."""

import numpy as np

from rmpcgen.problem.between import enclose_between
from rmpcgen.problem.family import Family
from rmpcgen.problem.record import Between, Choices, Frame, Limits
from rmpcgen.records import Array


def augment(frame: Frame, AB: Array, memory: float = 1) -> Array:
    """[A, B] on z. `memory` is 1 for the plant, which stores the move, and 0 for its remainder."""
    n, m = frame.nx, frame.nu
    if not frame.remembers:
        return AB
    result = np.zeros((*AB.shape[:-2], n + m, n + 2 * m))
    start = n if frame.delay == 1 else n + m
    result[..., :n, :n], result[..., :n, start : start + m] = AB[..., :n], AB[..., n:]
    result[..., n:, n + m :] = memory * np.eye(m)
    return result


def plant_matrices(frame: Frame, plants: Array, E: Array, factors: Array) -> tuple[Array, Array, Array]:
    """A, B and D of `Problem`, from scaled plants of the family and the scaled disturbance.E."""
    n, nz, width = frame.nx, frame.nz, frame.nx + frame.nu
    AB, added = augment(frame, plants[:, :, :width]), np.broadcast_to(E, (len(plants), *E.shape))
    D = np.pad(np.concatenate([added, plants[:, :, width:]], axis=2), ((0, 0), (0, nz - n), (0, 0)))
    return AB[:, :, :nz], AB[:, :, nz:], D * factors


def between_samples(
    family: Family, frame: Frame, states: Limits, factors: Array, choices: Choices | None
) -> Between | None:
    """`factors` has an entry for each column of the problem's D. The family lacks the first, such as disturbance.E."""
    n, m, hard = frame.nx, frame.nu, np.flatnonzero(~states.soft)
    if family.dt is None or not len(hard):
        return None
    chosen, remainders = zip(
        *enclose_between(family, states.rows[hard, :n], choices.between if choices else None), strict=True
    )
    counts, added = [len(each) for each in chosen], len(factors) - (family.corners.shape[2] - n - m)
    rows, remainder = np.vstack(chosen), np.repeat(remainders, counts, axis=0)
    place = augment(frame, np.eye(n + m)[:, None].repeat(n, axis=1), 0)[:, 0]  # where each column goes in (z, u)
    D = np.pad(rows[:, n + m :], ((0, 0), (added, 0))) * factors
    floor = remainder[:, n + m :] @ factors[added:]
    return Between(
        hard.repeat(counts), rows[:, : n + m] @ place, D, remainder[:, : n + m] @ place, floor, added > 0, chosen
    )
