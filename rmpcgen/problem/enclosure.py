"""Enclose a family of plants in a polytope with few vertices, plus an entrywise remainder.

Every plant is a blend of its grid cell's nodes, up to h^2 / 8 times the second derivative along each axis. Every node
is a blend of the vertices, up to its distance from their hull. The remainder is the sum of the two.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np
import sympy
from scipy.optimize import nnls

from rmpcgen.errors import InputError
from rmpcgen.problem.curvature import blend_bend, parameter_bends
from rmpcgen.problem.family import Family
from rmpcgen.records import Array
from rmpcgen.spec.schema import MAX_RANGES, MAX_VERTICES

_NODES = 20_000
_CLOSE = 1e-3  # a remainder this small, relative to the spread of the plants, is worth no further vertex
ROUNDING = 1e-12  # covers the doubles in which all this is computed


@dataclass(frozen=True)
class Enclosure:
    vertices: Array
    remainder: Array
    method: str
    chosen: bool  # whether the vertices are this module's choice, and not the spec's own


def with_blends_gridded(family: Family) -> Family:
    """Sampling is not linear, so blends of a few continuous corners get a grid too. These weights reach every blend."""
    if family.dt is None or len(family.corners) - 1 + len(family.ranges) > MAX_RANGES // 2:
        return family
    corner, ranges = family.corners[0], dict(family.ranges)
    for other in family.corners[1:]:
        share = sympy.Dummy("share")
        corner, ranges[share] = corner + (other - corner) * share, (0.0, 1.0)
    return replace(family, corners=corner[None], ranges=ranges)


def grid(family: Family, nodes: int, enough: float) -> tuple[Array, Array]:
    """A grid of parameters, refined where that lowers the interpolation error most, and the bound on that error."""
    spans = np.ptp(family.box, axis=1)
    bends = parameter_bends(family) * spans[:, None, None] ** 2 / 8
    # Rounded, so that parameters which bend alike tie on every machine, and the same grid is found again.
    mantissas, exponents = np.frexp(bends.max((1, 2)))
    sizes, cells = np.ldexp(mantissas.round(7), exponents), np.ones(len(spans), int)
    while True:
        errors = sizes / cells**2
        finer = cells + (np.arange(len(cells)) == errors.argmax()) * np.maximum(1, cells // 8)
        if errors.sum() < enough or np.prod(finer + 1) * len(family.corners) > nodes:
            lines = [np.linspace(ends[0], ends[1], count + 1) for ends, count in zip(family.box, cells, strict=True)]
            return np.array(list(itertools.product(*lines))), (bends / cells[:, None, None] ** 2).sum(0)
        cells = finer


def residuals(vertices: Array, nodes: Array) -> Array:
    """Each node less a blend of the vertices near it. Any blend is sound, so the solver's accuracy does not matter."""
    centre = vertices.mean(0)
    basis, reduced = np.linalg.qr((vertices - centre).T)
    heavy = 1e3 * np.abs(reduced).max() or 1.0
    system = np.vstack([reduced, np.full(len(vertices), heavy)])
    weights = np.array([nnls(system, np.append(node, heavy), maxiter=10_000)[0] for node in (nodes - centre) @ basis])
    return np.asarray(nodes - weights / weights.sum(1, keepdims=True) @ vertices)


def _hull(corners: Array, nodes: Array, closer: float) -> Array:
    """Vertices whose hull comes close to the nodes.

    The worst node m, with projection p, adds the vertex p + 2 (m - p): where the tangents of a parabola meet. Being an
    affine combination of plants, it keeps any equilibrium that they share.
    """
    vertices, some = np.unique(corners, axis=0), nodes[:: max(1, len(nodes) // 1500)]
    most, close = min(MAX_VERTICES, len(vertices) * 2 + 4), _CLOSE / closer * np.ptp(nodes, axis=0).max()
    while len(vertices) < most:
        residual = residuals(vertices, some)
        worst = np.linalg.norm(residual, axis=1).argmax()
        if np.abs(residual).max() <= close:
            break
        vertices = np.vstack([vertices, some[worst] + residual[worst]])
    return vertices


def enclose(family: Family, vertices: Array | None = None, closer: float = 1) -> Enclosure:
    """Any `vertices` are sound, since the remainder is measured from them. By default they are chosen here.

    `closer` asks for a remainder that is so many times smaller than usual.
    """
    shape = family.corners.shape[1:]
    family = with_blends_gridded(family)
    blended = family.dt is not None and len(family.corners) > 1
    if len(family.corners) << len(family.ranges) > MAX_VERTICES:
        raise InputError(
            f"{len(family.corners)} vertices and {len(family.ranges)} ranges make too many corners: "
            f"the limit is {MAX_VERTICES}. Fix some of plant.parameters."
        )
    ends = family.unsampled(np.array(list(itertools.product(*family.box)))).reshape(-1, *shape)
    corners = family.sample(ends)
    if not family.ranges and not blended:
        distinct = corners[np.sort(np.unique(corners, axis=0, return_index=True)[1])]
        how = "The vertices are the spec's own" + (", sampled exactly." if family.dt else ".")
        return Enclosure(distinct, np.zeros(shape), how, chosen=False)
    points, bend = grid(family, _NODES, enough=1e-8) if family.ranges else (np.zeros((1, 0)), np.zeros(shape))
    written = family.unsampled(points).reshape(-1, *shape)
    if blended and family.dt is not None:
        bend = bend + blend_bend(written, family.dt) / 8  # Jensen's gap: half of a variance of at most spread^2 / 4
    nodes = family.sample(written).reshape(len(written), -1)
    if vertices is None:
        vertices = _hull(corners.reshape(len(corners), -1), nodes, closer)
    residual = np.abs(residuals(vertices.reshape(len(vertices), -1), nodes)).max(0)
    remainder = (residual + ROUNDING * np.abs(nodes).max(0)).reshape(shape) + bend
    if not remainder.max() < 1e3:
        raise InputError("The plant varies too sharply over plant.parameters to be enclosed: narrow the ranges.")
    how = (
        f"{len(vertices)} vertices enclose {len(nodes)} exactly sampled plants on a grid. Interval arithmetic bounds "
        f"the curvature between them. The remainder is at most {remainder.max():.1e} in a scaled entry."
    )
    return Enclosure(vertices.reshape(-1, *shape), remainder, how, chosen=True)
