"""Pick a few ellipsoids from many candidates."""

from dataclasses import dataclass

import numpy as np

from rmpcgen.certificate.candidates import merge, tier_order
from rmpcgen.certificate.record import Table
from rmpcgen.records import Array

# Costs are in units of the log of a state's cost bound, averaged over the states.
_UNCOVERED, _SOFT = 60.0, 15.0
_WORTHWHILE = 0.01  # the least gain for which an ellipsoid is added
_FINAL_SET = 0.3, 0.1  # for each factor of e in the extent of the final set: in floats, and in fixed point
_NEGLIGIBLE = 1e-3, 1e-2  # such an extent, in scaled units


@dataclass(frozen=True)
class Pool:
    """Candidates, with the radius of each one's core in floats and, roughly, in fixed point."""

    table: Table
    cores: Array

    def __add__(self, other: "Pool") -> "Pool":
        cores = np.concatenate([self.cores, other.cores])[tier_order(self.table, other.table)]
        return Pool(merge(self.table, other.table), cores)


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


def choose(pool: Pool, z: Array, weights: Array, most: int, thresholds: int) -> Table:
    """The final set is as large as the largest core, so the choice is made under a few ceilings on that."""
    table = pool.table
    values, soft = table.values(z), np.arange(len(table)) >= table.hard
    losses = np.where(values <= table.size, np.log(values + pool.cores[:, 0]) + _SOFT * soft, np.inf)
    least = losses.min(1, keepdims=True)
    losses = np.minimum(losses - np.where(np.isfinite(least), least, 0), _UNCOVERED).astype(np.float32)
    extents = pool.cores * table.reaches().max(1, keepdims=True)
    prices = np.log1p(extents / _NEGLIGIBLE) @ _FINAL_SET + extents[:, 0]  # as large as the region, it says little
    found: list[tuple[float, Array]] = []
    allowed = np.arange(len(table))
    while len(found) < thresholds and (hard := int((allowed < table.hard).sum())):
        chosen = allowed[_locate(losses[:, allowed], weights.astype(np.float32), hard, most)]
        found.append((float(weights @ losses[:, chosen].min(1) + prices[chosen].max()), chosen))
        if found[-1][0] > min(each[0] for each in found) + 0.5:
            break
        allowed = np.flatnonzero(prices < prices[chosen].max() - 0.08)
    return table.take(min(found, key=lambda each: each[0])[1])
