"""The paper's LMIs, each stated once. The gain is F = Y Q^-1, and N_g = A_g Q + B_g Y."""

import numpy as np

from rmpcgen.records import Array
from rmpcgen.sdp import Affine, Block, Program, diagonal, lmi, variable
from rmpcgen.teacher.coordinates import Coordinates

HIDDEN_EXTENT = 1e3
LONGEST_AXIS = 1e4  # with integrators, the least beta is approached only as the ellipsoid grows without end
# A program's time grows with the sixth power of Gamma's rows. So past this many, or n, they are split among several.
_GAMMA_ROWS = 8


class Lmis:
    def __init__(self, coordinates: Coordinates) -> None:
        n, m = coordinates.problem.n, coordinates.problem.m
        self.coordinates = coordinates
        self.Q, self.Y, self.gamma = variable("Q", n), variable("Y", m, n), variable("gamma")
        self.N = [self.times(AB) for AB in coordinates.AB]

    def times(self, rows: Array) -> Affine:
        """rows @ [Q; Y]."""
        n = self.coordinates.problem.n
        product: Affine = rows[:, :n] @ self.Q + rows[:, n:] @ self.Y
        return product

    def performance(self) -> list[Block]:
        """Eq. 7: [Q, *, *, *; N_g, Q, *, *; Q1^1/2 Q, 0, gamma I, *; R^1/2 Y, 0, 0, gamma I] >= 0."""
        state, move = self.coordinates.cost_rows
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
        moves, states = (rows / self.coordinates.limit for rows in self.coordinates.limit_rows)
        Z, size = variable("Z", len(moves)), max(_GAMMA_ROWS, self.coordinates.problem.n)
        blocks = [lmi([self.Q], [self.times(moves), Z])] if len(moves) else []
        squares = [Z.entry(j, j) for j in range(len(moves))]
        for first in range(0, len(states), size):
            rows = states[first : first + size]
            Gamma = variable(f"Gamma {first}", len(rows))
            blocks += [lmi([self.Q], [rows @ N, Gamma]) for N in self.N]
            squares += [Gamma.entry(s, s) for s in range(len(rows))]
        return blocks + [lmi([bound - square]) for bound, square in zip(bounds, squares, strict=True)]


def soft_rows(coordinates: Coordinates) -> Array:
    return np.concatenate([coordinates.problem.moves.soft, coordinates.problem.states.soft])


def squared_limits(coordinates: Coordinates, length: Array, beta: Array) -> list[Affine | Array]:
    """The bounds for a state of this length that is solved as a unit vector. Soft limits are widened by beta."""
    return [
        (np.where(soft, beta, 1) / (length * coordinates.limit) ** 2)[:, None, None] for soft in soft_rows(coordinates)
    ]


def free_program(coordinates: Coordinates, x: Array) -> Program:
    """Eq. 11 without its limits. Its solution scales with the state."""
    lmis = Lmis(coordinates)
    return Program(lmis.gamma, [*lmis.performance(), lmis.holds(x), lmis.extent(coordinates.hidden, HIDDEN_EXTENT)])


def limited_program(coordinates: Coordinates, x: Array, length: Array, beta: Array) -> Program:
    """Eq. 11 at the states length * x, with the soft limits of Eqs. 13-14 at a given beta."""
    lmis = Lmis(coordinates)
    return Program(
        lmis.gamma, [*lmis.performance(), lmis.holds(x), *lmis.limits(squared_limits(coordinates, length, beta))]
    )


def widening_program(coordinates: Coordinates, x: Array, length: Array, widened: Array) -> Program:
    """Eq. 15, with one beta for the `widened` rows. The variable is beta / (length * at.limit)^2, and beta >= 1/2."""
    lmis, beta = Lmis(coordinates), variable("beta")
    fixed = squared_limits(coordinates, length, np.ones(len(x)))
    bounds = [beta if wide else bound for wide, bound in zip(widened, fixed, strict=True)]
    floor, extent = lmi([beta - 0.5 * fixed[0]]), lmis.extent(np.eye(len(coordinates.T)), LONGEST_AXIS)
    return Program(beta, [*lmis.contraction(1), lmis.holds(x), *lmis.limits(bounds), floor, extent])
