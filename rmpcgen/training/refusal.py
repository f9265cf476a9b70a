"""How far a move is from one that the guard would keep, as a penalty that has a gradient."""

import math

import torch
from torch import Tensor

from rmpcgen.certificate.record import Guard
from rmpcgen.training.rollouts import Rollouts


class Refusal:
    """Tensors are indexed by step and then by run."""

    def __init__(self, loop: Rollouts, guard: Guard) -> None:
        table, self.AB = guard.table, loop.AB
        self.L = loop.tensor(table.L).flatten(0, 1).T
        self.size, self.core, self.delta, self.pace = map(
            loop.tensor, (table.size, guard.core, guard.delta, guard.pace)
        )
        self.rows, self.low, self.high = map(loop.tensor, (guard.rows, guard.row_low, guard.row_high))
        self.slack = float(guard.slack[0])
        self.hard = torch.arange(len(table), device=self.L.device) < table.hard
        self.hard_rows = torch.arange(len(guard.rows), device=self.L.device) < guard.hard_rows

    def _values(self, z: Tensor) -> Tensor:
        values: Tensor = torch.linalg.vector_norm((z @ self.L).unflatten(-1, (len(self.size), -1)), dim=-1)
        return values

    def holds(self, z: Tensor, stretch: float = 1.0) -> Tensor:
        return (self._values(z) <= stretch * self.size).any(-1)

    def _caps(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The radius in each ellipsoid that the next state may have, and where soft limits bind."""
        t = self._values(z)
        strict = ((t <= self.size) & self.hard).any(-1, keepdim=True)
        usable = ~strict | self.hard
        W, k = t.masked_fill(~usable | (t > self.size), float(self.size.max())).min(-1)
        budgets = [self.slack * W[0]]
        for value, pace in zip(W, self.pace[k], strict=True):
            budgets.append(pace * budgets[-1].clamp(value, self.slack * value))
        cap = torch.minimum(self.size, torch.stack(budgets[1:])[..., None]).maximum(self.core)
        cap = torch.where((usable & (t <= self.core)).any(-1, keepdim=True), self.core, cap)
        return ((cap - self.delta) * usable).clamp(min=1e-12), strict

    def __call__(self, z: Tensor, u: Tensor, margin: float) -> Tensor:
        """Zero where the move stays under each of the guard's thresholds times `margin`."""
        following = torch.einsum("gij,tnj->tngi", self.AB, torch.cat([z, u], 2))
        with torch.no_grad():
            cap, strict = self._caps(z)
            # Only the worst vertex in the best ellipsoid has a gradient, so the rest is kept off the tape.
            worst, vertices = self._values(following).max(2)
            best = (worst / cap).argmin(2, keepdim=True)
        chosen = following.take_along_dim(vertices.gather(2, best)[..., None], 2)[:, :, 0]
        excess = ((self._values(chosen) / cap).gather(2, best)[..., 0] + 1e-9).log() - math.log(margin)
        value = following @ self.rows.T
        over = (torch.maximum(value / self.low, value / self.high).amax(2) - margin).relu() * (strict | self.hard_rows)
        return excess.relu() + over.sum(2)
