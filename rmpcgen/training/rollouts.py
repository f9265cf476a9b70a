"""The bare network in closed loop with the polytope, in a form that gradients pass through."""

from functools import partial

import torch
from torch import Tensor

from rmpcgen.problem import Problem
from rmpcgen.problem.lqr import factor, nominal_lqr, settling_steps
from rmpcgen.training.model import Encoding, Mlp, predict

_LONGEST = 300  # samples in a run. More follow a slow loop further toward rest, and take longer


def tamed(z: Tensor, gradient: Tensor) -> Tensor:
    """A run that passes a steep part of the law has a gradient that grows without bound, and would drown the others."""
    sizes: Tensor = gradient.norm(dim=1, keepdim=True) * z.norm(dim=1, keepdim=True) + 1e-30
    return gradient * torch.clamp(2 * sizes.kthvalue(1 + 4 * len(sizes) // 5, 0).values / sizes, max=1)


class Plants:
    """Moves are clipped to the true limits, lopsided or not."""

    def __init__(self, problem: Problem, device: str | torch.device) -> None:
        self.device = device
        self.box, rates = map(self.tensor, problem.frame.scaled_limits())
        self.rates = rates if rates.isfinite().any() else None

    def tensor(self, array: object) -> Tensor:
        return torch.tensor(array, dtype=torch.float32, device=self.device)

    def clip(self, z: Tensor, u: Tensor) -> Tensor:
        if self.rates is not None:
            u = u.clamp(*(z[..., -u.shape[-1] :] + end for end in self.rates))
        return u.clamp(*self.box)


class Rollouts(Plants):
    def __init__(self, problem: Problem, encoding: Encoding) -> None:
        super().__init__(problem, encoding.mean.device)
        self.encoding, self.AB, self.size = encoding, self.tensor(problem.AB), encoding.move_size.float()
        self.harm = self.tensor(factor(nominal_lqr(problem)[0]) @ problem.AB).mT
        self.whole_run = min(_LONGEST, 2 * settling_steps(problem))

    def _plants(self, steps: int, count: int) -> Tensor:
        """Vertex sequences, from ones that never switch to ones that switch at every step."""
        drawn = torch.randint(len(self.AB), (steps, count))
        switches = torch.rand(steps, count) < torch.rand(count) ** 3
        return drawn.gather(0, (switches * torch.arange(steps)[:, None]).cummax(0).values).to(self.AB.device)

    def run(self, mlp: Mlp, z: Tensor, steps: int, hostile: int, held: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The states, with one more at the end, and the moves before clipping.

        The first `hostile` runs always take the vertex with the greatest nominal cost-to-go. `held` gives each
        run one vertex throughout.
        """
        states, moves = [z], []
        for vertex in self._plants(steps, len(z)) if held is None else held.repeat(steps, 1):
            moves.append(predict(mlp, *self.encoding.inputs(states[-1])) * self.size)
            y = torch.cat([states[-1], self.clip(states[-1], moves[-1])], 1)
            vertex[:hostile] = (y.detach()[:hostile] @ self.harm).square().sum(2).argmax(0) if hostile else 0
            states.append((self.AB[vertex.clone()] * y[:, None]).sum(2).clamp(-1e3, 1e3))
            if states[-1].requires_grad:
                states[-1].register_hook(partial(tamed, states[-1].detach()))
        return torch.stack(states), torch.stack(moves)
