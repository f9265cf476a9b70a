"""Ellipsoids for the table: the teacher's LMIs, with a rate of contraction and room for disturbance and rounding."""

from dataclasses import dataclass

import numpy as np

from rmpcgen.certificate.record import InvariantSet
from rmpcgen.certificate.shapes import Ellipsoid
from rmpcgen.problem import Problem
from rmpcgen.problem.record import EXTENT
from rmpcgen.problem.setpoints import steady_pushes
from rmpcgen.records import Array
from rmpcgen.sdp import Affine, Block, Program, diagonal, lmi, solve_batched, variable
from rmpcgen.teacher.coordinates import Coordinates
from rmpcgen.teacher.lmis import Lmis, soft_rows

_INSIDE = 1 - 1e-3  # of each limit; the rest is for rounding
_SENSOR_SHARES = 1.5, 4.0, 0.7, 10.0  # times the share that sensor error would take of a round ellipsoid
_MOST_SENSOR_SHARE = 0.15
_THINNEST = 1e-4  # the least eigenvalue of Q, where the teacher's ellipsoids are round and the state has length one
_LEAST_PUSH = 1e-6  # of H: a disturbance with less is left out of the LMIs. The checker still counts it
_OF_EXTENT = 0.9  # the share of EXTENT that an ellipsoid may reach. The rest is for errors
_WIDEST_REACH, _REACH = 30, 300  # times its own length. More allows longer ellipsoids, in a worse scaled program
_TOLERANCE = 1e-7  # of the solver. A looser one is quicker, and more of its ellipsoids fail the check


@dataclass(frozen=True)
class Request:
    """A batch of ellipsoids, each to hold H in the sense trace(H'Q^-1 H) <= 1, with soft limits widened by beta.

    One column makes H a state to hold (Eq. 8). With `widest` the trace is minimised, in place of gamma.
    """

    H: Array
    beta: Array
    widest: bool = False


def _absorbs(lmis: Lmis, generators: Array, name: str) -> list[Block]:
    """[diag(tau), *; G, Q] >= 0 and sum(tau) <= 1 put every G w with |w| <= 1 inside the ellipsoid."""
    tau = [variable(f"{name} {i}") for i in range(generators.shape[-1])]
    return [lmi([diagonal(tau)], [generators, lmis.Q]), lmi([np.ones((1, 1)) - sum(tau[1:], tau[0])])]


def _program(coordinates: Coordinates, request: Request, rho: float, share: float) -> tuple[Program, Array]:
    """Each ellipsoid is solved divided by a length of its own, which is returned too."""
    problem, lmis, n = coordinates.problem, Lmis(coordinates), coordinates.problem.n
    H, seen = coordinates.T @ request.H, coordinates.T @ np.diag(problem.sensor)[:, problem.sensor > 0]
    pushes = np.unique(coordinates.T @ steady_pushes(problem), axis=0) / (share * (1 - rho))
    pushes = pushes[:, :, np.abs(pushes).max((0, 1), initial=0) > _LEAST_PUSH * np.abs(H).max()]
    noise = np.linalg.norm(seen, axis=0).sum()
    least = max(np.linalg.norm(pushes, axis=1).sum(1).max(), noise / _MOST_SENSOR_SHARE)
    length = np.maximum(np.linalg.norm(H, axis=(1, 2)), least)[:, None, None]
    # The share of the ellipsoid that sensor error may take. The gain passes it on, so the checker decides what suits.
    sensor_share = np.minimum(np.resize(_SENSOR_SHARES, len(H))[:, None, None] * noise / length, _MOST_SENSOR_SHARE)
    W = variable("W", H.shape[2])
    trace = sum((W.entry(i, i) for i in range(1, H.shape[2])), W.entry(0, 0))
    blocks = [*lmis.contraction(rho), lmi([W], [H / length, lmis.Q]), lmi([lmis.Q - _THINNEST * np.eye(n)])]
    if not request.widest:
        blocks += [*lmis.performance(), lmi([np.ones((1, 1)) - trace])]
    for g, push in enumerate(pushes if pushes.size else ()):
        blocks += _absorbs(lmis, push / length, f"tau {g}")
    if noise:
        blocks += _absorbs(lmis, seen / (sensor_share * length), "tau seen")

    rows = problem.states.rows
    margin = (np.abs(rows @ steady_pushes(problem)).sum(2) + np.abs(rows @ problem.A) @ problem.sensor).max(0)
    margin += np.abs(rows) @ (2 * problem.remainder.sum(1) + problem.remainder_floor)
    rooms = np.where(soft_rows(coordinates), np.sqrt(request.beta)[:, None], 1) * _INSIDE
    rooms[:, len(problem.moves.rows) :] -= margin
    rooms /= 1 + 2 * sensor_share[:, 0]
    bounds: list[Affine | Array] = [
        (room * np.abs(room))[:, None, None] / (length * coordinates.limit) ** 2 for room in rooms.T
    ]
    # Every scaled entry stays under EXTENT, and a widest ellipsoid stays near what it is asked to hold.
    norms = np.linalg.norm(coordinates.back, axis=1)
    extents = np.minimum(_OF_EXTENT * EXTENT / norms / length, _WIDEST_REACH if request.widest else _REACH) ** 2
    entries = variable("X", problem.m)
    blocks += [*lmis.limits(bounds), lmi([lmis.Q], [lmis.Y, entries])]
    squares = [row[None, :n] @ lmis.Q @ row[:n, None] for row in (coordinates.back / norms[:, None])[:n]]
    squares += [entries.entry(j, j) for j in range(problem.m)]
    blocks += [lmi([extents[:, :, [i]] - square]) for i, square in enumerate(squares)]
    if problem.between:  # a limit that holds between samples holds on the ellipsoid itself, and not only on its image
        first = len(problem.moves.rows)
        for i in np.unique(problem.between.limit):
            row = coordinates.limit_rows[1][[i]] / coordinates.limit
            blocks.append(lmi([bounds[first + i] - row @ lmis.Q @ row.T]))
    return Program(trace if request.widest else lmis.gamma, blocks), length


def _cost_bound(problem: Problem, root: Array, F: Array) -> float:
    """The least gamma for which Eq. 7 holds with this gain and Q^-1 = root'root."""
    inverse = np.linalg.inv(root)
    closed = root @ (problem.A + problem.B @ F) @ inverse
    shrink = np.linalg.inv(np.linalg.cholesky(np.eye(problem.n) - closed.mT @ closed))
    y = np.vstack([inverse, F @ inverse])
    stage = y.T @ problem.weights() @ y
    return float(np.linalg.eigvalsh(shrink @ stage @ shrink.mT).max())


def solve_candidates(
    coordinates: Coordinates, request: Request, rho: float, share: float, setpoints: Array
) -> list[InvariantSet]:
    """The well-formed ellipsoids, not yet checked. The disturbance may take `share` of the contraction.

    |L z| is the root of the gain's bound on the cost, so ellipsoids can be compared by it.
    """
    program, length = _program(coordinates, request, rho, share)
    y = solve_batched(program, tolerance=_TOLERANCE).y
    found = []
    for Q, Y, scale, beta in zip(program.value("Q", y), program.value("Y", y), length, request.beta, strict=True):
        try:
            root = np.linalg.qr(np.linalg.solve(np.linalg.cholesky(Q), coordinates.T) / scale).R
            F = coordinates.u_scale[:, None] * np.linalg.solve(Q, Y.T).T @ coordinates.T
            radius = np.sqrt(_cost_bound(coordinates.problem, root, F))
        except np.linalg.LinAlgError:
            continue
        if np.isfinite(radius):
            shape = Ellipsoid(root * radius, np.array([radius]), setpoints)
            found.append(InvariantSet(shape, F, shape, soft=bool(beta > 1)))
    return found
