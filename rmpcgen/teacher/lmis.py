"""The paper's LMIs, each stated once. The gain is F = Y Q^-1, and N_g = A_g Q + B_g Y."""

import numpy as np

from rmpcgen.records import Array
from rmpcgen.sdp import Affine, Block, Program, diagonal, lmi, variable
from rmpcgen.teacher.coordinates import Coordinates

HIDDEN_EXTENT = 1e3
EXTENT = 1e4  # with integrators, the least beta is approached only as the ellipsoid grows without end
# A program's time grows with the sixth power of Gamma's rows. So past this many, or n, they are split among several.
_GAMMA_ROWS = 8


class Lmis:
    def __init__(self, at: Coordinates) -> None:
        n, m = at.problem.n, at.problem.m
        self.at = at
        self.Q, self.Y, self.gamma = variable("Q", n), variable("Y", m, n), variable("gamma")
        self.N = [self.times(AB) for AB in at.AB]

    def times(self, rows: Array) -> Affine:
        """rows @ [Q; Y]."""
        n = self.at.problem.n
        product: Affine = rows[:, :n] @ self.Q + rows[:, n:] @ self.Y
        return product

    def performance(self) -> list[Block]:
        """Eq. 7: [Q, *, *, *; N_g, Q, *, *; Q1^1/2 Q, 0, gamma I, *; R^1/2 Y, 0, 0, gamma I] >= 0."""
        state, move = self.at.cost_rows
        costs = (
            [state @ self.Q, None, diagonal([self.gamma] * len(state))],
            [self.times(move), None, None, diagonal([self.gamma] * len(move))],
        )
        return [lmi([self.Q], [N, self.Q], *costs) for N in self.N]

    def contraction(self, rho: float) -> list[Block]:
        """[rho Q, *; N_g, rho Q] >= 0. With rho = 1 this is Eq. 7 without its costs."""
        return [lmi([rho * self.Q], [N, rho * self.Q]) for N in self.N]

    def holds(self, x: Array) -> Block:
        """Eq. 8: [1, *; x, Q] >= 0, for each row x of a batch."""
        return lmi([np.ones((1, 1))], [x[:, :, None], self.Q])

    def extent(self, directions: Array, most: float) -> Block:
        """trace(V'Q V) <= most. Where nothing else bounds the ellipsoid, an interior-point method needs this."""
        squares = (v[None] @ self.Q @ v[:, None] for v in directions.T / np.sqrt(most))
        return lmi([np.ones((1, 1)) - sum(squares, 0.0 * self.Q.entry(0, 0))])

    def limits(self, bounds: list[Affine | Array]) -> list[Block]:
        """Eqs. 9-10 and 13-14: [Q, *; Y, Z] >= 0 and [Q, *; Psi N_g, Gamma] >= 0, with bounded diagonals.

        `bounds` has the squared limit of each input row and then of each state row, in units of `at.limit`.
        """
        moves, states = (rows / self.at.limit for rows in self.at.limit_rows)
        Z, size = variable("Z", len(moves)), max(_GAMMA_ROWS, self.at.problem.n)
        blocks = [lmi([self.Q], [self.times(moves), Z])] if len(moves) else []
        squares = [Z.entry(j, j) for j in range(len(moves))]
        for first in range(0, len(states), size):
            rows = states[first : first + size]
            Gamma = variable(f"Gamma {first}", len(rows))
            blocks += [lmi([self.Q], [rows @ N, Gamma]) for N in self.N]
            squares += [Gamma.entry(s, s) for s in range(len(rows))]
        return blocks + [lmi([bound - square]) for bound, square in zip(bounds, squares, strict=True)]


def soft_rows(at: Coordinates) -> Array:
    return np.concatenate([at.problem.moves.soft, at.problem.states.soft])


def squared_limits(at: Coordinates, length: Array, beta: Array) -> list[Affine | Array]:
    """The bounds for a state of this length that is solved as a unit vector. Soft limits are widened by beta."""
    return [(np.where(soft, beta, 1) / (length * at.limit) ** 2)[:, None, None] for soft in soft_rows(at)]


def free_program(at: Coordinates, x: Array) -> Program:
    """Eq. 11 without its limits. Its solution scales with the state."""
    lmis = Lmis(at)
    return Program(lmis.gamma, [*lmis.performance(), lmis.holds(x), lmis.extent(at.hidden, HIDDEN_EXTENT)])


def limited_program(at: Coordinates, x: Array, length: Array, beta: Array) -> Program:
    """Eq. 11 at the states length * x, with the soft limits of Eqs. 13-14 at a given beta."""
    lmis = Lmis(at)
    return Program(lmis.gamma, [*lmis.performance(), lmis.holds(x), *lmis.limits(squared_limits(at, length, beta))])


def widening_program(at: Coordinates, x: Array, length: Array, widened: Array) -> Program:
    """Eq. 15, with one beta for the `widened` rows. The variable is beta / (length * at.limit)^2, and beta >= 1/2."""
    lmis, beta = Lmis(at), variable("beta")
    fixed = squared_limits(at, length, np.ones(len(x)))
    bounds = [beta if wide else bound for wide, bound in zip(widened, fixed, strict=True)]
    floor, extent = lmi([beta - 0.5 * fixed[0]]), lmis.extent(np.eye(len(at.T)), EXTENT)
    return Program(beta, [*lmis.contraction(1), lmis.holds(x), *lmis.limits(bounds), floor, extent])
