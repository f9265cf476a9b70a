"""Plants to simulate where parameters are measured: exactly sampled ones, in groups that share a reading."""

import itertools
from collections.abc import Mapping

import numpy as np

from rmpcgen.problem.family import Family
from rmpcgen.problem.measured import Readings
from rmpcgen.records import Array

_MOST_CORNERS = 8  # of the measured parameters, and of the others
_BETWEEN = 7  # readings, besides the middle and the corners


def _some_corners(box: Array, rng: np.random.Generator) -> Array:
    corners = np.array(list(itertools.product(*box)))
    return corners if len(corners) <= _MOST_CORNERS else rng.permutation(corners)[:_MOST_CORNERS]


def sampled_bank(family: Family, readings: Readings, at: Mapping[str, float]) -> tuple[Array, Array]:
    """The plants, group by group, and the physical reading of each group. The first is the middle of the ranges.

    `at` fixes parameters at these values, and the family already has them.
    """
    rng, box = np.random.default_rng(0), np.column_stack([readings.low, readings.high])
    between = rng.uniform(readings.low, readings.high, (_BETWEEN, len(box)))
    groups = np.vstack([readings.centre, _some_corners(box, rng), between])
    for j, name in enumerate(readings.names):
        groups[:, j] = at.get(name, groups[:, j])
    groups = groups[np.sort(np.unique(groups, axis=0, return_index=True)[1])] if len(box) else groups[:1]
    names = [symbol.name for symbol in family.ranges]
    is_read = np.isin(names, readings.names)
    others = _some_corners(family.box[~is_read], rng)
    values = np.empty((len(groups), len(others), len(names)))
    values[:, :, ~is_read] = others
    values[:, :, is_read] = groups[:, None, [readings.names.index(name) for name in names if name in readings.names]]
    written = family.unsampled(values.reshape(len(groups) * len(others), len(names)))
    return family.sample(written.reshape(-1, *written.shape[2:])), groups
