"""The value of each limit between two samples of a continuous plant, enclosed in a few rows and a remainder.

A share t into the sample, the state is that of the plant t [A, B] after a whole sample. So t is one more ranged
parameter, and the grid and the bound on its curvature are those of the plant's own enclosure.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import sympy

from rmpcgen.problem.curvature import blend_bend
from rmpcgen.problem.enclosure import ROUNDING, grid, residuals, with_blends_gridded
from rmpcgen.problem.family import Family
from rmpcgen.records import Array

_NODES, _TRIED = 2500, 300  # in the grid, and of those, as further rows
_CLOSE = 2e-3  # of a limit, for a scaled entry of one: a smaller remainder is worth no further row
_MOST_ADDED = 16  # rows for one limit, beyond those of the sample's two ends


def _chosen(ends: Array, nodes: Array) -> Array:
    """The rows at the sample's ends, and then the nodes that lie farthest from the hull of those before."""
    rows, some = np.unique(ends, axis=0), np.random.default_rng(0).permutation(nodes)[:_TRIED]
    for _ in range(_MOST_ADDED):
        distances = np.abs(residuals(rows, some)).sum(1)
        if distances.max() <= _CLOSE:
            break
        rows, some = np.vstack([rows, some[distances.argmax()]]), some[distances > _CLOSE]
    return rows


def enclose_between(family: Family, limits: Array, chosen: Sequence[Array] | None) -> list[tuple[Array, Array]]:
    """For each row c of `limits`: rows whose hull holds c [A, B, ...] at all times in a sample, up to the remainder.

    Any `chosen` rows are sound, since the remainder is measured from them.
    """
    dt = family.dt
    assert dt is not None
    family, share = with_blends_gridded(family), sympy.Dummy("share of the sample")
    timed = replace(family, corners=family.corners * share, ranges={**family.ranges, share: (0.0, 1.0)})
    # The curvature's bound depends only on each entry's least and greatest value over the corners.
    ends = family.corners if family.ranges else np.array([family.corners.min(0), family.corners.max(0)])
    nodes_wanted = _NODES * len(ends) // len(family.corners)
    points, bend = grid(replace(timed, corners=ends * share), nodes_wanted, _CLOSE / 10 / np.abs(limits).sum(1).max())
    written, shape = timed.unsampled(points), family.corners.shape[1:]
    if len(family.corners) > 1:
        gaps = [blend_bend(written[points[:, -1] == t].reshape(-1, *shape), dt) for t in np.unique(points[:, -1])]
        bend = bend + np.max(gaps, axis=0) / 8
    plants = timed.sample(written)
    at_ends = ((points == timed.box[:, 0]) | (points == timed.box[:, 1])).all(1)
    enclosed = []
    for i, limit in enumerate(limits):
        nodes = (limit @ plants).reshape(-1, shape[1])
        rows = _chosen((limit @ plants[at_ends]).reshape(-1, shape[1]), nodes) if chosen is None else chosen[i]
        remainder = np.abs(residuals(rows, nodes)).max(0) + np.abs(limit) @ bend + ROUNDING * np.abs(nodes).max(0)
        enclosed.append((rows, remainder))
    return enclosed
