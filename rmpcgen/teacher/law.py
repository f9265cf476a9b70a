"""The robust MPC law at a batch of states: Eq. 11, with the soft limits of Eqs. 13-15."""

from dataclasses import dataclass, fields
from enum import IntEnum

import numpy as np

from rmpcgen.errors import CheckError
from rmpcgen.problem import Problem
from rmpcgen.records import Array
from rmpcgen.teacher.attempts import GOOD_GAP, USABLE_GAP, Solutions, solve, suited
from rmpcgen.teacher.coordinates import Coordinates, riccati_coordinates
from rmpcgen.teacher.lmis import free_program, limited_program, soft_rows, widening_program

SPARE = 1.05  # beta is this many times the least that is feasible, and at least one
_FAR = 1e100  # past this, in scaled coordinates, squares leave the range of doubles


class Status(IntEnum):
    OPTIMAL = 0
    SOFTENED = 1
    INFEASIBLE = 2
    FAILED = 3


@dataclass(frozen=True)
class Labels:
    """gamma, u and beta are NaN where there is no solution. `limited` tells where a limit may have shaped it."""

    z: Array
    status: Array
    gamma: Array
    u: Array
    beta: Array
    limited: Array

    def __len__(self) -> int:
        return len(self.z)

    def __getitem__(self, rows: Array | slice) -> Labels:
        return Labels(*(getattr(self, field.name)[rows] for field in fields(self)))

    @property
    def solved(self) -> Array:
        return np.asarray(self.status <= Status.SOFTENED)


def join(*parts: Labels) -> Labels:
    return Labels(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Labels)))


@dataclass(frozen=True)
class Teacher:
    coordinates: Coordinates
    free_length: float  # past this length in `coordinates`, a limit is nearly sure to bind

    @property
    def problem(self) -> Problem:
        return self.coordinates.problem


def solve_free(coordinates: Coordinates, z: Array, tries: int) -> Solutions:
    return solve(lambda where, x, length, rows: free_program(where, x), coordinates, z, tries)


def solve_limited(coordinates: Coordinates, z: Array, beta: Array, tries: int) -> Solutions:
    return solve(lambda where, x, length, rows: limited_program(where, x, length, beta[rows]), coordinates, z, tries)


def solve_widening(coordinates: Coordinates, z: Array, widened: Array, tries: int) -> Solutions:
    return solve(
        lambda where, x, length, rows: widening_program(where, x, length, widened), coordinates, z, tries, costs=False
    )


def limit_share(problem: Problem, Q: Array, F: Array) -> Array:
    """A squared share of the limits that is enough for these ellipsoids in Eqs. 9-10, with Gamma a multiple of I."""
    stacked = np.concatenate([np.broadcast_to(np.eye(problem.n), Q.shape), F], axis=1)
    moves = problem.moves.rows @ stacked
    need = (moves @ Q * moves).sum(2).max(1, initial=0)
    for rows in problem.states.rows @ problem.AB if len(problem.states.rows) else ():
        need = np.maximum(need, np.linalg.eigvalsh(rows @ stacked @ Q @ (rows @ stacked).mT)[:, -1])
    return np.asarray(need)


def pilot_states(coordinates: Coordinates) -> Array:
    x = np.random.default_rng(0).normal(size=(8 if len(coordinates.T) > 6 else 24, len(coordinates.T)))
    return np.asarray(np.linalg.solve(coordinates.T, x.T / np.linalg.norm(x, axis=1)).T)


def prepare(problem: Problem) -> Teacher:
    """Solve a few states without limits, to find good coordinates. Fails if no one gain suits every plant."""
    try:
        coordinates = riccati_coordinates(problem)
    except np.linalg.LinAlgError as error:
        raise CheckError("The plant is not robustly stabilisable: the mean of its vertices is not.") from error
    z = pilot_states(coordinates)
    found = solve_free(coordinates, z, tries=3)
    if found.solved.mean() < 0.5:
        raise CheckError("The plant is not robustly stabilisable: no one gain and ellipsoid suit every vertex.")
    rows = np.flatnonzero(found.solved)
    if not coordinates.hidden.size:
        coordinates = suited(coordinates, z, found, rows)
    lengths = np.linalg.norm(z[rows] @ coordinates.T.T, axis=1) / np.sqrt(
        limit_share(problem, found.Q[rows], found.F[rows]) + 1e-300
    )
    return Teacher(coordinates, float(1.1 * lengths.max()))


def _label_free(teacher: Teacher, labels: Labels, rows: Array, size: Array, direction: Array) -> None:
    """A solution without limits that meets them all solves Eq. 11, and it serves the state's whole ray."""
    _, first, ray = np.unique(direction[rows].round(13), axis=0, return_index=True, return_inverse=True)
    found = solve_free(teacher.coordinates, direction[rows[first]], tries=2)
    need = np.sqrt(limit_share(teacher.problem, found.Q, found.F) * (SPARE if teacher.problem.soft else 1))
    fits = (found.gap + 100 * found.price <= USABLE_GAP)[ray] & (need[ray] * size[rows] <= 1)
    rows, ray = rows[fits], ray[fits]
    labels.status[rows], labels.beta[rows], labels.limited[rows] = Status.OPTIMAL, 1, False
    labels.gamma[rows], labels.u[rows] = found.value[ray] * size[rows] ** 2, found.u[ray] * size[rows, None]


def _label_limited(coordinates: Coordinates, labels: Labels, rows: Array, z: Array) -> None:
    beta = np.ones(len(rows))
    if coordinates.problem.soft:
        least = solve_widening(coordinates, z[rows], soft_rows(coordinates), tries=4)
        labels.status[rows[least.infeasible]] = Status.INFEASIBLE
        rows, beta = rows[least.solved], np.maximum(1, SPARE * least.value[least.solved])
    for tries in (1, 4):
        if not len(rows):
            return
        found = solve_limited(coordinates, z[rows], beta, tries)
        good = rows[found.solved]
        labels.status[good] = np.where(beta[found.solved] > 1, Status.SOFTENED, Status.OPTIMAL)
        labels.gamma[good], labels.u[good] = found.value[found.solved], found.u[found.solved]
        labels.beta[good] = beta[found.solved]
        again, unsolved = (found.gap > GOOD_GAP) & ~found.infeasible, ~found.solved & ~found.infeasible
        if tries == 1 and unsolved.any() and not coordinates.problem.soft:
            near, bound = _least_widening(coordinates, z[rows[unsolved]])
            found.infeasible[unsolved], again[unsolved] = bound > 1, near <= 1
        labels.status[rows[found.infeasible & ~labels.solved[rows]]] = Status.INFEASIBLE
        rows, beta = rows[again], beta[again]


def _least_widening(coordinates: Coordinates, z: Array) -> tuple[Array, Array]:
    """Lower bounds on the beta that all limits need: for ellipsoids up to 100 times as long as the state, and 1000.

    A bound above one is evidence of infeasibility where a plant's integrators leave no exact ray. The second follows
    from the multiplier, because the least beta is convex in the extent that is allowed.
    """
    least = solve_widening(coordinates, z, np.ones(len(soft_rows(coordinates)), bool), tries=2)
    near = least.value * (1 - np.minimum(least.gap, 1))
    return near, near - 99 * least.price * least.value


def label_batch(teacher: Teacher, z: Array) -> Labels:
    """The law is odd, so each state is solved on the side where its largest entry is positive."""
    count, problem = len(z), teacher.problem
    blank = np.full(count, np.nan)
    u = np.full((count, problem.m), np.nan)
    labels = Labels(z, np.full(count, Status.FAILED, np.int8), blank, u, blank.copy(), np.ones(count, bool))
    largest_entry = z[np.arange(count), np.abs(z).argmax(1)]
    size, zero = np.abs(largest_entry), largest_entry == 0
    direction = z / np.where(zero, 1, largest_entry)[:, None]
    labels.status[zero], labels.gamma[zero], labels.u[zero] = Status.OPTIMAL, 0, 0
    labels.beta[zero], labels.limited[zero] = 1, False
    reachable = ~zero & (size < _FAR)
    near = np.linalg.norm(direction @ teacher.coordinates.T.T, axis=1) * np.minimum(size, _FAR) <= teacher.free_length
    if len(rows := np.flatnonzero(reachable & near)):
        _label_free(teacher, labels, rows, size, direction)
    rows = np.flatnonzero(reachable & (size > 1 / _FAR) & (labels.status == Status.FAILED))
    if len(rows) and len(soft_rows(teacher.coordinates)):
        _label_limited(teacher.coordinates, labels, rows, direction * size[:, None])
    labels.u[:] *= np.where(largest_entry < 0, -1, 1)[:, None]
    # The solver may overstep a hard limit by its tolerance.
    hard = problem.moves.rows[~problem.moves.soft & ~problem.moves.rows[:, : problem.n].any(1), problem.n :]
    labels.u[:] /= np.abs(u @ hard.T).max(1, initial=1)[:, None]
    return labels
