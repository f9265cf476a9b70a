"""The bare network in closed loop with the polytope, in a form that gradients pass through."""

import torch
from torch import Tensor

from rmpcgen.problem import Problem
from rmpcgen.training.model import Core, Encoding, predict


class Rollouts:
    """Moves are clipped to the true limits, lopsided or not."""

    def __init__(self, problem: Problem, encoding: Encoding) -> None:
        frame, self.encoding = problem.frame, encoding
        self.AB, self.size = self.tensor(problem.AB), encoding.move_size.float()
        self.box, rates = map(self.tensor, frame.scaled_limits())
        self.rates = rates if frame.remembers else None

    def tensor(self, array: object) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.encoding.mean.device)

    def clip(self, z: Tensor, u: Tensor) -> Tensor:
        if self.rates is not None:
            u = u.clamp(*(z[..., -u.shape[-1] :] + end for end in self.rates))
        return u.clamp(*self.box)

    def plants(self, steps: int, count: int) -> Tensor:
        """Vertex sequences. A quarter keep one vertex; the rest switch at every step."""
        drawn = torch.randint(len(self.AB), (steps, count))
        drawn[:, : count // 4] = drawn[0, : count // 4].clone()
        return drawn

    def run(self, core: Core, z: Tensor, plants: Tensor) -> tuple[Tensor, Tensor]:
        """The states, with one more at the end, and the moves before clipping."""
        states, moves = [z], []
        for AB in self.AB[plants]:
            moves.append(predict(core, *self.encoding.inputs(states[-1])) * self.size)
            y = torch.cat([states[-1], self.clip(states[-1], moves[-1])], 1)
            states.append((AB * y[:, None]).sum(2).clamp(-1e3, 1e3))
        return torch.stack(states), torch.stack(moves)
