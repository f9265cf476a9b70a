"""How far a move is from one that the guard would keep, as a penalty that has a gradient."""

import math

import numpy as np
import torch
from torch import Tensor

from rmpcgen.certificate import Guard, Shape
from rmpcgen.records import Array
from rmpcgen.training.rollouts import Plants

_WELL_INSIDE = 0.8  # a level under this is far from any threshold, so no dearer set need be measured
_LEAST_NEXT = 1e-3  # of `enter`: a floor on `next`, so that levels stay finite where the errors take a whole set


def _least_levels(shapes: list[Shape], points: Array) -> tuple[Array, Array]:
    """For each group of points, the shape in which its worst point has the least level, and that level."""
    best, least = np.zeros(len(points), int), np.full(len(points), np.inf)
    for k in np.argsort([each.words for each in shapes], kind="stable"):
        some = np.flatnonzero(least > _WELL_INSIDE)
        levels = shapes[k].levels(shapes[k].at_origin(points[some])).max(1)
        best[some], least[some] = np.where(levels < least[some], k, best[some]), np.fmin(levels, least[some])
    return best, least


class GuardPenalty:
    """It asks the guard's own sets, at the operating point's setpoint. Tensors are indexed by step and then by run."""

    def __init__(self, loop: Plants, guard: Guard) -> None:
        self.loop, self.guard, n = loop, guard, guard.interface.nz
        self.entered = [each.shape for each in guard.table.sets]
        self.targets = [each.exact.shape.within(np.maximum(each.next, _LEAST_NEXT * each.enter)) for each in guard.sets]
        rows = np.delete(guard.limit_rows, slice(n, n + len(guard.interface.r0)), axis=1)
        self.rows, self.low, self.high = map(loop.tensor, (rows, guard.limit_low, guard.limit_high))
        self.AB = loop.tensor(np.delete(guard.M, slice(n, n + len(guard.interface.r0)), axis=2))
        self.bias = loop.tensor(guard.bias)
        self.hard_rows = torch.arange(len(rows), device=self.rows.device) < guard.hard_limits

    def holds(self, z: Tensor, stretch: float = 1.0, sets: int | None = None) -> Tensor:
        least = _least_levels(self.entered[:sets], z.detach().reshape(-1, 1, z.shape[-1]).cpu().numpy())[1]
        return torch.tensor(least <= stretch, device=z.device).reshape(z.shape[:-1])

    def _tangents(self, following: Array, in_hard_set: Array) -> tuple[Array, Array]:
        """The vertex that decides in the best set that is allowed, and the row that gives its level there."""
        vertices, rows = np.zeros(len(following), int), np.zeros((len(following), following.shape[2]))
        for some, shapes in (
            (np.flatnonzero(in_hard_set), self.targets[: self.guard.hard]),
            (np.flatnonzero(~in_hard_set), self.targets),
        ):
            best = _least_levels(shapes, following[some])[0]
            for k in np.unique(best):
                points = following[chosen := some[best == k]]
                vertices[chosen] = shapes[k].levels(shapes[k].at_origin(points)).argmax(1)
                rows[chosen] = shapes[k].tangents(points[np.arange(len(chosen)), vertices[chosen]])
        return vertices, rows

    def __call__(self, z: Tensor, u: Tensor, margin: float) -> Tensor:
        """Zero where the move stays under each of the guard's thresholds times `margin`."""
        y = torch.cat([z, u], 2).flatten(0, 1)
        following = torch.einsum("gij,nj->ngi", self.AB, y) + self.bias
        has_soft = self.guard.hard < len(self.guard.sets)
        in_hard_set = (
            self.holds(z, sets=self.guard.hard).flatten() if has_soft else torch.ones_like(y[:, 0], dtype=torch.bool)
        )
        vertices, rows = self._tangents(following.detach().cpu().numpy(), in_hard_set.cpu().numpy())
        levels = (following[torch.arange(len(y)), vertices] * self.loop.tensor(rows)).sum(1)
        values = y @ self.rows.T
        over = (torch.maximum(values / self.low, values / self.high) - margin).relu() * (
            in_hard_set[:, None] | self.hard_rows
        )
        excess = (levels.clamp(min=1e-9).log() - math.log(margin)).relu() + torch.nn.functional.pad(over, (0, 1)).amax(
            1
        )
        return torch.reshape(excess, z.shape[:2])
