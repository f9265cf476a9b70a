"""Rigorous upper bounds on linear functions over a set. An inverse, a corner or a multiplier is only ever a hint."""

from dataclasses import replace

import numpy as np
from scipy.optimize import linprog, nnls

from rmpcgen.certificate.shapes import GROUP, Ellipsoid, Polytope, Shape, sign_patterns
from rmpcgen.intervals import Interval, exact, joined
from rmpcgen.records import Array

_BOX = 1e4  # a polytope is first shown to lie strictly inside this


def _above_inverse(defect: Interval) -> Array:
    """At least 1 / (1 - defect), as 1 + 2 defect is up to one half."""
    return np.where(defect.upper <= 0.5, (1 + 2 * defect).upper, np.inf)


def operator_norm(matrices: Interval) -> Interval:
    """With V near the right singular vectors, (W V)'(W V) is nearly diagonal, and Gershgorin's bound on it is tight."""
    V = exact(np.linalg.svd(matrices.mid).Vh).T
    turned, defect = matrices @ V, abs(V.T @ V - np.eye(V.mid.shape[-1])).sum().max(-1)
    squared = abs(turned.T @ turned).sum().max(-1) * _above_inverse(defect)
    return exact(np.nextafter(np.sqrt(squared.upper), np.inf))


def _multipliers(shape: Polytope, directions: Array) -> Array:
    """Weights on the faces that meet at the farthest corner, which add up to about each direction."""
    (rows, bound), found = shape.halfspaces, []
    room = bound - rows[:, shape.n :] @ shape.setpoints.mean(0)
    corners, which = np.unique(shape.farthest(directions), axis=0, return_inverse=True)
    meeting = [np.flatnonzero(bound - rows @ corner <= 1e-8 * room) for corner in corners]
    for direction, corner in zip(directions, which.ravel(), strict=True):
        weights, faces, missed = np.zeros(len(rows)), meeting[corner], np.inf
        if len(faces):
            weights[faces], missed = nnls(rows[faces].T, direction, maxiter=100 * len(faces))
        if missed > 1e-9 * np.abs(direction).sum():
            solved = linprog(bound, A_eq=rows.T, b_eq=direction, method="highs-ds")
            weights = np.maximum(solved.x, 0) if solved.success else weights
        found.append(weights)
    return np.reshape(found, (-1, len(rows)))


class Body:
    """A shape, with v in the spec's own box. `extent` bounds the magnitude of each entry of s = (z, v) in it."""

    def __init__(self, shape: Shape, setpoints: Array) -> None:
        self.shape, self.n, self.setpoints = replace(shape, setpoints=setpoints), shape.n, setpoints
        self.rows, self.bound, self.is_ellipsoid = exact(shape.rows), shape.bound, isinstance(shape, Ellipsoid)
        d = self.n + setpoints.shape[1]
        if isinstance(self.shape, Ellipsoid):
            # With L X = I - R, each z is X (I - R)^-1 L z. So z = X w, where |w| is at most `stretch` times |L z|.
            self.inverse = self.shape.inverse
            self.stretch = _above_inverse((np.eye(self.n) - self.rows @ self.inverse).norm().norm())
        # A convex set whose part in a box stays off the box's sides lies wholly inside it.
        self.extent = np.full(d, _BOX)
        reach = np.maximum(self.support(exact(np.eye(d))).upper, self.support(exact(-np.eye(d))).upper)
        self.extent = reach if (reach < _BOX).all() else np.full(d, np.inf)

    def within(self, bound: Array) -> Body:
        return Body(self.shape.within(bound), self.setpoints)

    def _over_setpoints(self, directions: Interval) -> Interval:
        ends = [(directions * end).upper for end in self.setpoints]
        return exact(np.maximum(*ends)).sum()

    def support(self, directions: Interval) -> Interval:
        """An upper bound on each row's product with any s in the set."""
        if isinstance(self.shape, Ellipsoid):
            on_z = (directions[:, : self.n] @ self.inverse).norm() * self.stretch * self.bound[0]
            return exact(on_z + self._over_setpoints(directions[:, self.n :]))
        # For weights p >= 0:  c s = p (rows s) + (c - p rows) s  <=  p bound + |c - p rows| extent.
        (rows, bound), parts = self.shape.halfspaces, []
        for start in range(0, len(directions.mid), 1000):
            some = directions[start : start + 1000]
            weights = exact(_multipliers(self.shape, some.mid))
            parts.append(weights @ bound + abs(some - weights @ rows) @ self.extent)
        return joined(np.zeros(0), *parts)

    def holds_rest(self) -> bool:
        """Whether z = 0 lies strictly inside, at every setpoint."""
        at_rest = exact(0) if self.is_ellipsoid else self._over_setpoints(self.rows[:, self.n :])
        return at_rest.at_most(self.bound)

    def of_errors(self, errors: Interval) -> Interval:
        """The change of each measure, if each row's product is off by so much."""
        return errors.norm()[..., None] if self.is_ellipsoid else errors

    def of_box(self, half_widths: Interval) -> Interval:
        return self.of_errors(half_widths @ abs(self.rows[:, : self.n]).T)

    def of_zonotope(self, generators: Interval) -> Interval:
        """The greatest measures of generators @ w, for |w| <= 1. A norm is greatest at a corner."""
        image = self.rows[:, : self.n] @ generators
        if not self.is_ellipsoid:
            return abs(image).sum()
        groups = (image[..., start : start + GROUP] for start in range(0, image.mid.shape[-1], GROUP))
        norms = ((group @ sign_patterns(group.mid.shape[-1])).T.norm().max(-1) for group in groups)
        return sum(norms, exact(np.zeros(image.mid.shape[:-2])))[..., None]

    def measures_over(self, inner: Body) -> Interval:
        if not self.is_ellipsoid:
            return inner.support(self.rows)
        if inner.is_ellipsoid:
            return operator_norm(self.rows @ inner.inverse) * inner.stretch * inner.bound
        rows = joined(self.rows, np.zeros((self.n, self.setpoints.shape[1])))
        return self.of_errors(exact(np.maximum(inner.support(rows).upper, inner.support(-rows).upper)))
