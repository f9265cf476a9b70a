"""The two kinds of convex set, behind one interface. Both lie in s = (z, v), with v inside the box `setpoints`.

A shape measures a point, and holds it if each measure is at most its `bound`. An ellipsoid has one measure, |L z|. A
polytope has one for each face, H z + G v. Either kind holds z = 0 at every setpoint.
"""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field
from scipy.spatial import HalfspaceIntersection

from rmpcgen.records import Array

GROUP = 10  # the corners of a zonotope are listed for this many generators at once
_BLOCK = 2_000_000  # products in one batch, to bound memory


def box_support(rows: Array, box: Array) -> Array:
    return np.asarray(np.maximum(rows * box[0], rows * box[1]).sum(-1))


def sign_patterns(count: int) -> Array:
    """The corners of a cube, one to a column, less their opposites."""
    return np.array([(1.0, *rest) for rest in itertools.product((1, -1), repeat=count - 1)]).T


@dataclass(frozen=True)
class _Shape:
    rows: Array
    bound: Array
    setpoints: Array

    @property
    def n(self) -> int:
        raise NotImplementedError

    def farthest(self, directions: Array) -> Array:
        """The point of the set that lies farthest along each direction."""
        raise NotImplementedError

    def support(self, directions: Array) -> Array:
        return np.asarray((directions * self.farthest(directions)).sum(1))

    @cached_property
    def extent(self) -> Array:
        """The most that each entry of s reaches, on either side."""
        axes = np.eye(self.n + self.setpoints.shape[1])
        return np.maximum(self.support(axes), self.support(-axes))

    def at_origin(self, z: Array) -> Array:
        """The points s for these z at the operating point's setpoint."""
        return np.concatenate([z, np.zeros((*z.shape[:-1], self.setpoints.shape[1]))], axis=-1)

    def within(self, bound: Array) -> Self:
        return replace(self, bound=bound)


@dataclass(frozen=True)
class Ellipsoid(_Shape):
    """|L z| <= radius at every setpoint. `rows` is the upper triangular L, and `bound` holds the radius."""

    kind: Literal["ellipsoid"] = "ellipsoid"

    @property
    def n(self) -> int:
        return len(self.rows)

    @property
    def words(self) -> int:
        """The multiply-adds of one test."""
        return self.n * (self.n + 3) // 2

    @cached_property
    def inverse(self) -> Array:
        return np.linalg.inv(self.rows)

    def farthest(self, directions: Array) -> Array:
        image = directions[:, : self.n] @ self.inverse
        z = self.bound[0] * image / (np.linalg.norm(image, axis=1, keepdims=True) + 1e-300) @ self.inverse.T
        return np.hstack([z, np.where(directions[:, self.n :] > 0, self.setpoints[1], self.setpoints[0])])

    def support(self, directions: Array) -> Array:
        """In closed form, which the search for ellipsoids asks for thousands of times."""
        image = directions[:, : self.n] @ self.inverse
        on_z = self.bound[0] * np.sqrt((image * image).sum(1))
        return np.asarray(on_z + box_support(directions[:, self.n :], self.setpoints) if self.setpoints.size else on_z)

    def measures(self, s: Array) -> Array:
        return np.asarray(np.linalg.norm(s[..., : self.n] @ self.rows.T, axis=-1, keepdims=True))

    def levels(self, s: Array) -> Array:
        """The factor by which the set must grow about z = 0, at that setpoint, to hold each point."""
        return np.asarray(self.measures(s)[..., 0] / self.bound[0])

    def meets(self, starts: Array, ways: Array) -> Array:
        """Whether the set holds some point of each segment from a start to that start plus its way."""
        start, way = (each[:, : self.n] @ self.rows.T for each in (starts, ways))
        share = (-(start * way).sum(1) / ((way * way).sum(1) + 1e-300)).clip(0, 1)
        return np.asarray(self.levels(starts + share[:, None] * ways) <= 1)

    def tangents(self, z: Array) -> Array:
        """For each z, the row that gives its level at v = 0, and no more than the level at any other z."""
        image = z @ self.rows.T
        return np.asarray(image @ self.rows / (np.linalg.norm(image, axis=1, keepdims=True) * self.bound[0] + 1e-300))

    def of_errors(self, errors: Array) -> Array:
        """The most that the measure changes, if each row's product is off by so much."""
        return np.asarray(np.linalg.norm(errors, axis=-1, keepdims=True))

    def of_zonotope(self, generators: Array) -> Array:
        """The greatest measure of generators @ w for |w| <= 1. Past GROUP generators, it is a bound on that."""
        image, total = self.rows @ generators, np.zeros(generators.shape[:-2])
        for start in range(0, image.shape[-1], GROUP):
            group = image[..., start : start + GROUP]
            total = total + np.linalg.norm(group @ sign_patterns(group.shape[-1]), axis=-2).max(-1)
        return total[..., None]


@dataclass(frozen=True)
class Polytope(_Shape):
    """H z + G v <= bound. `rows` is [H, G], and each row of H has length one."""

    kind: Literal["polytope"] = "polytope"

    @property
    def n(self) -> int:
        return int(self.rows.shape[1] - self.setpoints.shape[1])

    @property
    def words(self) -> int:
        return self.rows.size + len(self.rows)

    @property
    def halfspaces(self) -> tuple[Array, Array]:
        """Its faces, and then those of the setpoints' box."""
        box = np.eye(self.rows.shape[1])[self.n :]
        return np.vstack([self.rows, -box, box]), np.concatenate([self.bound, -self.setpoints[0], self.setpoints[1]])

    @cached_property
    def hull(self) -> tuple[Array, Array]:
        """The corners, and the faces that touch any."""
        rows, bound = self.halfspaces
        centre = np.concatenate([np.zeros(self.n), self.setpoints.mean(0)])
        polar = rows / (bound - rows @ centre)[:, None]
        if polar.shape[1] == 1:
            faces = np.array([polar.argmin(), polar.argmax()])
            return 1 / polar[faces], np.sort(faces)
        # Qhull works best on a round set. Joggling keeps it from refusing corners where many faces meet.
        whiten = np.linalg.inv(np.linalg.qr(polar).R)
        found = HalfspaceIntersection(
            np.column_stack([polar @ whiten, -np.ones(len(rows))]), 0 * centre, qhull_options="QJ1e-11"
        )
        touching = np.unique(np.concatenate(found.dual_facets))
        return centre + found.intersections @ whiten.T, touching[touching < len(self.rows)]

    def farthest(self, directions: Array) -> Array:
        corners = self.hull[0]
        batches = np.array_split(directions, 1 + len(directions) * len(corners) // _BLOCK)
        return np.asarray(corners[np.concatenate([(batch @ corners.T).argmax(1) for batch in batches])])

    def measures(self, s: Array) -> Array:
        return np.asarray(s @ self.rows.T)

    def levels(self, s: Array) -> Array:
        flat = s.reshape(-1, s.shape[-1])
        batches = np.array_split(flat, 1 + len(flat) * len(self.rows) // _BLOCK)
        H, G = self.rows[:, : self.n].T, self.rows[:, self.n :].T
        if flat[:, self.n :].any():
            levels = [(each[:, : self.n] @ H / (self.bound - each[:, self.n :] @ G)).max(1) for each in batches]
        else:
            levels = [(each[:, : self.n] @ (H / self.bound)).max(1) for each in batches]
        return np.concatenate(levels).reshape(s.shape[:-1])

    def meets(self, starts: Array, ways: Array) -> Array:
        slopes = ways @ self.rows.T
        shares = (self.bound - self.measures(starts)) / np.where(np.abs(slopes) < 1e-30, 1e-30, slopes)
        falling = slopes <= -1e-30
        return np.asarray(shares.max(1, where=falling, initial=0) <= shares.min(1, where=~falling, initial=1))

    def tangents(self, z: Array) -> Array:
        polar = self.rows[:, : self.n] / self.bound[:, None]
        return np.asarray(polar[(z @ polar.T).argmax(1)])

    def of_errors(self, errors: Array) -> Array:
        return errors

    def of_zonotope(self, generators: Array) -> Array:
        return np.asarray(np.abs(self.rows[:, : self.n] @ generators).sum(-1))


type Shape = Annotated[Ellipsoid | Polytope, Field(discriminator="kind")]
