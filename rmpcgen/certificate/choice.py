"""Pick a few ellipsoids from many candidates."""

from dataclasses import dataclass

import numpy as np

from rmpcgen.certificate.record import InvariantSet
from rmpcgen.records import Array

# Costs are in units of the log of a state's cost bound, averaged over the states.
_UNCOVERED, _SOFT = 60.0, 15.0
_WORTHWHILE = 0.01  # the least gain for which an ellipsoid is added
_FINAL_SET = 0.3, 0.1  # for each factor of e in the extent of the final set: in floats, and in fixed point
_NEGLIGIBLE = 1e-3, 1e-2  # such an extent, in scaled units
_CEILING_STEP = 0.08  # by which each ceiling lowers the final set's price. Less tries more tables, and takes longer
_HOPELESS = 0.5  # a table that costs so much more than the best ends the search. More looks further


@dataclass(frozen=True)
class Pool:
    """Sound ellipsoids, with the radius of each one's core in floats and, roughly, in fixed point."""

    sets: list[InvariantSet]
    cores: Array

    @property
    def radii(self) -> Array:
        return np.array([each.shape.bound[0] for each in self.sets])

    def __add__(self, other: Pool) -> Pool:
        """Hard ones first."""
        sets, cores = self.sets + other.sets, np.concatenate([self.cores, other.cores])
        order = np.argsort([each.soft for each in sets], kind="stable")
        return Pool([sets[k] for k in order], cores[order])


def _locate(losses: Array, weights: Array, hard: int, most: int) -> list[int]:
    """Greedy facility location, then exchanges. The first choice is a hard ellipsoid, so that there is one."""

    def best_beside(others: list[int]) -> tuple[int, float]:
        now = losses[:, others].min(1, initial=np.inf)
        totals = weights @ np.minimum(losses if any(k < hard for k in others) else losses[:, :hard], now[:, None])
        return int(totals.argmin()), float(weights @ now - totals.min())

    chosen: list[int] = []
    while len(chosen) < most:
        k, gain = best_beside(chosen)
        if gain < _WORTHWHILE:
            break
        chosen.append(k)
    for _ in chosen:
        chosen = [*chosen[1:], best_beside(chosen[1:])[0]]
    return sorted(set(chosen))


def choose(pool: Pool, z: Array, weights: Array, most: int, thresholds: int) -> list[InvariantSet]:
    """The final set is as large as the largest core, so the choice is made under a few ceilings on that."""
    values = np.column_stack([each.shape.levels(z) for each in pool.sets]) * pool.radii
    soft, radii = np.array([each.soft for each in pool.sets]), pool.radii
    losses = np.where(values <= radii, np.log(values + pool.cores[:, 0]) + _SOFT * soft, np.inf)
    least = losses.min(1, keepdims=True)
    losses = np.minimum(losses - np.where(np.isfinite(least), least, 0), _UNCOVERED).astype(np.float32)
    extents = pool.cores * (np.array([each.shape.extent[: z.shape[1]].max() for each in pool.sets]) / radii)[:, None]
    prices = np.log1p(extents / _NEGLIGIBLE) @ _FINAL_SET + extents[:, 0]  # as large as the region, it says little
    found: list[tuple[float, Array]] = []
    allowed = np.arange(len(radii))
    while len(found) < thresholds and (hard := int((~soft[allowed]).sum())):
        chosen = allowed[_locate(losses[:, allowed], weights.astype(np.float32), hard, most)]
        found.append((float(weights @ losses[:, chosen].min(1) + prices[chosen].max()), chosen))
        if found[-1][0] > min(each[0] for each in found) + _HOPELESS:
            break
        allowed = np.flatnonzero(prices < prices[chosen].max() - _CEILING_STEP)
    return [pool.sets[k] for k in min(found, key=lambda each: each[0])[1]]
