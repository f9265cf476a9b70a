"""Solve one kind of program at many states, and try again, better scaled, wherever the check is not passed."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np

from rmpcgen.records import Array
from rmpcgen.sdp import Candidate, Program, check, solve_batched, solve_reference
from rmpcgen.teacher.coordinates import Coordinates

GOOD_GAP = 2e-6  # no further try is made
USABLE_GAP = 5e-5  # the best try counts as solved

Maker = Callable[[Coordinates, Array, Array, Array], Program]
"""From coordinates, unit states, their lengths, and their rows in the batch, to the program."""

_CVXPY = threading.Lock()  # cvxpy keeps global counters


@dataclass
class Solutions:
    """In the problem's own coordinates: the ellipsoid z'Q^-1 z <= 1, its gain F, and the least gamma or beta."""

    gap: Array
    infeasible: Array
    value: Array
    price: Array  # the share of the value that is owed to the program's last block: its multiplier times its bound
    Q: Array
    F: Array
    u: Array

    @property
    def solved(self) -> Array:
        return self.gap <= USABLE_GAP


def attempt(
    make: Maker, coordinates: Coordinates, z: Array, rows: Array, solver: Callable[[Program], Candidate]
) -> Solutions:
    w = z[rows] @ coordinates.T.T
    length = np.linalg.norm(w, axis=1)
    x = w / length[:, None]
    program = make(coordinates, x, length, rows)
    found = solver(program)
    outcome, y = check(program, found), np.nan_to_num(found.y)
    objective = (y * program.c).sum(1)
    Q, n = program.value("Q", y), len(coordinates.T)
    definite = np.linalg.eigvalsh(Q)[:, 0] > 1e-15 * np.abs(Q).max((1, 2))
    Q = np.where(definite[:, None, None], Q, np.eye(n))
    F = coordinates.u_scale[:, None] * np.linalg.solve(Q, program.value("Y", y).mT).mT
    unit = coordinates.cost if program.objective.terms[0].variable.name == "gamma" else coordinates.limit**2
    back = coordinates.back[:n, :n]
    return Solutions(
        gap=np.where(definite, outcome.gap, np.inf),
        infeasible=outcome.infeasible,
        value=objective * unit * length**2,
        price=np.abs(found.X[:, -1] * program.C[:, -1] / (objective + 1e-300)),
        Q=back @ Q @ back.T * length[:, None, None] ** 2,
        F=F @ coordinates.T,
        u=(F @ w[:, :, None])[:, :, 0],
    )


def suited(coordinates: Coordinates, z: Array, found: Solutions, rows: Array, costs: bool = True) -> Coordinates:
    """Coordinates about the solutions in these rows."""
    squares = ((z[rows] @ coordinates.T.T) ** 2).sum(1)
    Q = coordinates.T @ found.Q[rows] @ coordinates.T.T / squares[:, None, None]
    F = found.F[rows] @ np.linalg.inv(coordinates.T) / coordinates.u_scale[:, None]
    gamma = np.abs(found.value[rows]) / squares / coordinates.cost if costs else np.ones(1)
    usable = np.isfinite(Q.sum() + F.sum() + gamma.sum()) and Q.max() < 1e30 and np.median(gamma) > 0
    return coordinates.about(Q, F, gamma) if usable else coordinates


def solve(make: Maker, coordinates: Coordinates, z: Array, tries: int, costs: bool = True) -> Solutions:
    """Up to four tries: all together, the hard states together in their own coordinates, each alone, and by cvxpy."""
    best = attempt(make, coordinates, z, np.arange(len(z)), solve_batched)

    def again(rows: Array, where: Coordinates, solver: Callable[[Program], Candidate]) -> None:
        found = attempt(make, where, z, rows, solver)
        better = found.infeasible & ~best.solved[rows] | (found.gap < best.gap[rows])
        for field in fields(Solutions):
            getattr(best, field.name)[rows[better]] = getattr(found, field.name)[better]

    def open_rows(gap: float) -> Array:
        return np.flatnonzero(~best.infeasible & (best.gap > gap))

    if tries > 1 and len(rows := open_rows(GOOD_GAP)):
        again(rows, suited(coordinates, z, best, rows, costs), solve_batched)
    for row in open_rows(USABLE_GAP)[:, None] if tries > 2 else ():
        again(row, suited(coordinates, z, best, row, costs), solve_batched)
    for row in open_rows(USABLE_GAP)[:, None] if tries > 3 else ():
        with _CVXPY:
            again(row, suited(coordinates, z, best, row, costs), solve_reference)
    return best
