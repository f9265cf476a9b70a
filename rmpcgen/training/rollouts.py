"""The bare network in closed loop with the polytope, in a form that gradients pass through."""

import numpy as np
import torch
from torch import Tensor

from rmpcgen.certificate import Guard
from rmpcgen.problem import Problem
from rmpcgen.problem.lqr import factor, nominal_lqr
from rmpcgen.records import Array
from rmpcgen.training.model import Core, Encoding, predict


def run_starts(problem: Problem, guard: Guard, feasible: Array) -> Array:
    """Certified states of the region. With setpoints, a third are moved as far as the applied one may lead them."""
    table = guard.table
    z = feasible[table.holds(feasible).any(1) & problem.within_limits(feasible) & feasible.any(1)]
    if guard.steering:
        io, count = guard.interface, len(z[::3])
        lead = torch.randn(count, len(io.r0)).double().numpy() @ (io.shift / io.scale[:, None])[: problem.n].T
        most = (np.sqrt(guard.steering.room_squared) / table.values(lead)[:, : table.hard]).max(1, keepdims=True)
        z[::3] = lead * most * torch.rand(count, 1).numpy() ** 0.3
    return np.asarray(z if len(z) else feasible)


class Rollouts:
    """Moves are clipped to the true limits, lopsided or not."""

    def __init__(self, problem: Problem, encoding: Encoding) -> None:
        frame, self.encoding = problem.frame, encoding
        self.AB, self.size = self.tensor(problem.AB), encoding.move_size.float()
        self.harm = self.tensor(factor(nominal_lqr(problem)[0]) @ problem.AB).flatten(0, 1).T
        self.box, rates = map(self.tensor, frame.scaled_limits())
        self.rates = rates if frame.remembers else None

    def tensor(self, array: object) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.encoding.mean.device)

    def clip(self, z: Tensor, u: Tensor) -> Tensor:
        if self.rates is not None:
            u = u.clamp(*(z[..., -u.shape[-1] :] + end for end in self.rates))
        return u.clamp(*self.box)

    def run(self, core: Core, z: Tensor, steps: int) -> tuple[Tensor, Tensor]:
        """The states, with one more at the end, and the moves before clipping.

        In turn, a run keeps one vertex, switches at random, or takes the vertex with the greatest nominal cost-to-go.
        """
        kind, drawn = torch.arange(len(z), device=z.device) % 4, torch.randint(len(self.AB), (steps, len(z))).to(z.device)
        states, moves = [z], []
        for vertex in torch.where(kind < 2, drawn[0], drawn):
            moves.append(predict(core, *self.encoding.inputs(states[-1])) * self.size)
            y = torch.cat([states[-1], self.clip(states[-1], moves[-1])], 1)
            with torch.no_grad():
                harm = (y @ self.harm).view(len(z), len(self.AB), -1).square().sum(2)
                AB = self.AB[torch.where(kind == 3, harm.argmax(1), vertex)]
            states.append((AB * y[:, None]).sum(2).clamp(-1e3, 1e3))
        return torch.stack(states), torch.stack(moves)
