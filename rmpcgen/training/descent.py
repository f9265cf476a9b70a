"""Minibatch descent: the paper's momentum rule, and a preconditioned one."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from rmpcgen.records import Progress
from rmpcgen.training.model import Batch, Mlp, moves

Loss = Callable[[Mlp], Tensor]

_SAMPLES_A_STEP = 512
_LEAST_KNEE = 0.003  # of the largest move
# Running averages, by the share that a step keeps or replaces. Keeping more is less noisy, and follows a change later.
_COVARIANCE_KEPT, _MEAN_NEW, _SQUARE_KEPT, _SQUARE_NEW, _NORM_KEPT, _NORM_NEW = 0.99, 0.05, 0.99, 0.01, 0.95, 0.05
_EARLY_STEPS, _BASES_EVERY = 10, 40  # eigenbases are renewed in each early step, then so seldom. Stale ones save time
_MOST_NORM = 3  # times a gradient's usual norm, that it is clipped to. Less is steadier, and learns less from rare runs
_WARM_UP, _WARM_UP_PARTS = 100, 8  # steps until the full rate, or one of so many parts of a short descent


def minibatches(batch: Batch, size: int) -> Iterator[Batch]:
    while True:
        shuffled = batch[torch.randperm(len(batch))]
        for start in range(0, max(1, len(batch) - size + 1), size):
            yield shuffled[start : start + size]


def momentum_descent(
    mlp: Mlp, batch: Batch, steps: int, rate: float, beta: float, size: int, penalty: float, dropout: float
) -> Mlp:
    """Eq. 23 on the cost of Eq. 26, divided by the number of samples."""
    mlp = [layer.clone().requires_grad_() for layer in mlp]
    optimiser = torch.optim.SGD(mlp, lr=rate, momentum=beta, dampening=beta)
    for _, part in zip(range(steps), minibatches(batch, size), strict=False):
        optimiser.zero_grad()
        (moves(mlp, part, dropout) - part.target).square().sum(1).mean().div(2).backward()
        for layer in mlp:
            assert layer.grad is not None
            layer.grad[:-1].add_(layer.detach()[:-1], alpha=penalty / len(batch) ** 2)
        torch.nn.utils.clip_grad_norm_(mlp, 1.0)
        optimiser.step()
    return [layer.detach() for layer in mlp]


@dataclass
class _Soap:
    """Adam in the eigenbases of a layer's gradient covariances (SOAP: Vyas et al., 2024, arXiv:2409.11321)."""

    mean: Tensor
    square: Tensor
    covariances: list[Tensor]
    bases: list[Tensor]

    @classmethod
    def start(cls, layer: Tensor) -> _Soap:
        return cls(torch.zeros_like(layer), torch.zeros_like(layer), [layer.new_zeros(n, n) for n in layer.shape], [])

    def update(self, layer: Tensor, gradient: Tensor, rate: float, step: int) -> None:
        self.covariances[0].addmm_(gradient, gradient.T, beta=_COVARIANCE_KEPT)
        self.covariances[1].addmm_(gradient.T, gradient, beta=_COVARIANCE_KEPT)
        if step < _EARLY_STEPS or step % _BASES_EVERY == 0 or not self.bases:
            self.bases = [torch.linalg.eigh(each.double())[1].to(layer) for each in self.covariances]
        left, right = self.bases
        rotated = left.T @ gradient @ right
        self.mean.lerp_(gradient, _MEAN_NEW)
        self.square.lerp_(rotated.square_(), _SQUARE_NEW)
        layer.addmm_(left @ (left.T @ self.mean @ right).div_(self.square.sqrt().add_(1e-12)), right.T, alpha=-rate)


def preconditioned_descent(mlp: Mlp, loss: Loss, steps: int, rate: float, stage: str, progress: Progress) -> Mlp:
    """The rate warms up and then falls in a line to zero."""
    mlp = [layer.clone().requires_grad_() for layer in mlp]
    states, usual = [_Soap.start(layer) for layer in mlp], 0.0
    for step in range(steps):
        progress(stage, step + 1, steps)
        gradients = torch.autograd.grad(loss(mlp), mlp)
        # One rare large gradient, such as a run near instability gives, must not drown the running averages.
        norm = float(torch.stack([gradient.norm() for gradient in gradients]).norm())
        if not norm < torch.inf:
            continue
        shrink = min(1.0, _MOST_NORM * (usual or norm) / (norm + 1e-30))
        usual = _NORM_KEPT * (usual or norm) + _NORM_NEW * norm * shrink
        now = (
            rate
            * min(1, (step + 1) / min(_WARM_UP, 1 + steps / _WARM_UP_PARTS))
            * (1 - step / steps)
            * (1 - _SQUARE_KEPT ** (step + 1)) ** 0.5
        )
        with torch.no_grad():
            for state, layer, gradient in zip(states, mlp, gradients, strict=True):
                state.update(layer, gradient * shrink, now, step)
    return [layer.detach() for layer in mlp]


def imitation_loss(batch: Batch, tolerance: Tensor, penalty: float = 0.0) -> Loss:
    """Huber's loss on errors in units of the tolerance, so that a few hard states do not spoil the rest.

    Under the knee it is e^2 / (2 knee). So with the ridge `penalty`, it is there Eq. 26 over knee times the samples.
    """
    parts, weight = minibatches(batch, _SAMPLES_A_STEP), (tolerance.min() / tolerance).float()
    knee = max(float(tolerance.min()), _LEAST_KNEE)
    decay = penalty / (2 * len(batch) ** 2 * knee)

    def loss(mlp: Mlp) -> Tensor:
        part = next(parts)
        error = torch.nn.functional.smooth_l1_loss(moves(mlp, part) * weight, part.target * weight, beta=knee)
        return error + decay * sum(layer[:-1].square().sum() for layer in mlp) if decay else error

    return loss
