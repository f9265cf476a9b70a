"""Levenberg-Marquardt for small networks that must be very accurate.

Descent stalls where the law has a narrow feature that no unit's kink lies in. So between steps, the least useful
units of the last hidden layer are put back with their kinks through the worst samples.
"""

import itertools
from dataclasses import replace

import torch
from torch import Tensor

from rmpcgen.training.model import Batch, Mlp, activations, predict, with_ones
from rmpcgen.training.pruning import drop_units
from rmpcgen.training.ridge import last_layer_inputs, with_last_layer

_STEPS = 4  # between two rounds of moving units
_CANDIDATES = 800
_LEVELLINGS = 5  # each doubles the worst sample's weight. More lower the worst error, and raise the mean
# The damping at first and at most, its fall after a trial that gains, its rise after one that does not, and the trials
# in a step. More damping gives shorter steps, which gain more often.
_DAMPING, _MOST_DAMPING, _DAMPING_FALL, _DAMPING_RISE, _TRIALS = 1e-3, 1e3, 5, 6, 8
_DECAY, _LEAST_DECAY = 1e-4, 1e-13  # times the squared mean error, and its floor. More gives up fit for smaller weights
_WORST_DISCOUNT = 10  # the worst error counts so many times less than the root mean square. Less favours an even fit


def _residual(mlp: Mlp, batch: Batch) -> Tensor:
    return predict(mlp, batch.features, batch.basis) - batch.target


def _jacobian(mlp: Mlp, batch: Batch) -> Tensor:
    inputs, m = activations(mlp, batch.features), batch.target.shape[1]
    slope = (torch.eye(m).to(batch.basis)[:, :, None] * batch.basis[:, None, None]).flatten(2)
    columns = []
    for layer, h in zip(mlp[::-1], inputs[::-1], strict=True):
        columns.append((with_ones(h)[:, None, :, None] * slope[:, :, None]).reshape(len(batch) * m, -1))
        slope = slope @ layer[:-1].T * (h > 0)[:, None]
    return torch.cat(columns[::-1], 1)


def _normalise(mlp: Mlp) -> Mlp:
    """Give each unit's incoming weights a norm of one. The function stays, and a step moves every kink alike."""
    mlp = [layer.clone() for layer in mlp]
    for incoming, outgoing in itertools.pairwise(mlp):
        norm = incoming.norm(dim=0).clamp(min=1e-12)
        incoming /= norm
        outgoing[:-1] *= norm[:, None]
    return mlp


def _solve(matrix: Tensor, diagonal: Tensor, right: Tensor) -> Tensor:
    return torch.cholesky_solve(right, torch.linalg.cholesky_ex(matrix + torch.diag(diagonal)).L)


def _project(mlp: Mlp, batch: Batch, decay: float) -> tuple[Mlp, float]:
    """The best last layer for these hidden ones (Eq. 27), and its cost."""
    a = last_layer_inputs(mlp, batch)
    theta = _solve(a.T @ a, a.new_full(a.shape[1:], decay), a.T @ batch.target)
    cost = (a @ theta - batch.target).square().sum() + decay * theta.square().sum()
    return with_last_layer(mlp, theta, batch), float(cost)


def _marquardt(mlp: Mlp, batch: Batch, decay: float, damping: float) -> tuple[Mlp, float]:
    """Only the hidden layers are damped. The last is solved anew for every trial."""
    mlp, now = _project(_normalise(mlp), batch, decay)
    for _ in range(_STEPS):
        J, theta, last = _jacobian(mlp, batch), torch.cat([layer.flatten() for layer in mlp]), mlp[-1].numel()
        normal, slope = J.T @ J, J.T @ _residual(mlp, batch).flatten()
        slope[-last:] += decay * theta[-last:]
        sizes = normal.diagonal()[:-last]
        for _ in range(_TRIALS):
            diagonal = torch.cat([damping * (sizes + sizes.median() + decay), theta.new_full((last,), decay)])
            parts = (theta - _solve(normal, diagonal, slope[:, None])[:, 0]).split([layer.numel() for layer in mlp])
            trial, cost = _project([part.view_as(layer) for part, layer in zip(parts, mlp, strict=True)], batch, decay)
            if cost < now:
                mlp, now, damping = trial, cost, damping / _DAMPING_FALL
                break
            damping = min(_DAMPING_RISE * damping, _MOST_DAMPING)
    return mlp, damping


def add_units(mlp: Mlp, batch: Batch, count: int) -> Mlp:
    """Widen the last hidden layer with those of many random units that best explain what the layer leaves over."""
    *_, below, h = activations(mlp, batch.features)
    residual = _residual(mlp, batch)
    anchors = torch.multinomial(residual.abs().sum(1) + 1e-300, _CANDIDATES, replacement=True)
    through = below[anchors]
    normals = torch.nn.functional.normalize(torch.randn(through.shape).to(through), dim=1)
    units = torch.cat([normals, -(normals * through).sum(1, keepdim=True)], 1).T
    known = torch.linalg.qr(last_layer_inputs(mlp, batch)).Q
    residual = residual - known @ (known.T @ residual)
    mix = batch.basis[anchors].T.to(h)  # each is judged for the gain along its own sample
    news = (with_ones(below) @ units).relu() * (batch.basis @ mix)
    floor = 1e-12 * news.square().sum(0) + 1e-300
    news -= known @ (known.T @ news)
    chosen = []
    for _ in range(count):
        chosen.append(int(((news.T @ residual).square().sum(1) / (news.square().sum(0) + floor)).argmax()))
        taken = torch.nn.functional.normalize(news[:, chosen[-1:]], dim=0)
        residual, news = residual - taken @ (taken.T @ residual), news - taken @ (taken.T @ news)
    last = torch.cat([mlp[-1][:-1], mlp[-1].new_zeros(count, mlp[-1].shape[1]), mlp[-1][-1:]])
    return [*mlp[:-2], torch.cat([mlp[-2], units[:, chosen]], 1), last]


def _decay(errors: Tensor, tolerance: Tensor) -> float:
    """The ridge penalty for each sample, from their errors over the tolerance."""
    return max(_LEAST_DECAY, _DECAY * float((errors.mean() * tolerance.min()) ** 2))


def level(mlp: Mlp, batch: Batch, tolerance: Tensor) -> Mlp:
    """Solve the last layer again and again, each time with more weight on the worst samples. No kink moves."""
    batch, mlp = batch.double(), _normalise([layer.double() for layer in mlp])
    errors = (_residual(mlp, batch) / tolerance).abs().amax(1, keepdim=True)
    weights, decay = torch.ones_like(errors), len(batch) * _decay(errors, tolerance)
    for _ in range(_LEVELLINGS):
        weights = weights * (1 + (errors / errors.max()) ** 2)
        mlp = _project(mlp, replace(batch, basis=weights * batch.basis, target=weights * batch.target), decay)[0]
        errors = (_residual(mlp, batch) / tolerance).abs().amax(1, keepdim=True)
    return [layer.float() for layer in mlp]


def polish(mlp: Mlp, batch: Batch, tolerance: Tensor, rounds: int, rows: int) -> Mlp:
    """Each round fits the worst samples and a random draw of the rest, about `rows` residuals in all."""
    batch, mlp, width = batch.double(), [layer.double() for layer in mlp], mlp[-2].shape[1]
    count, damping = min(len(batch), rows // batch.target.shape[1]), _DAMPING
    best, least = mlp, torch.inf
    for turn in range(rounds + 1):
        errors = (_residual(mlp, batch) / tolerance).abs().amax(1)
        if (score := float(errors.square().mean().sqrt() + errors.max() / _WORST_DISCOUNT)) < least:
            best, least = mlp, score
        if turn == rounds:
            break
        part = batch[torch.multinomial(1 + errors / errors.mean(), count)]
        decay = count * _decay(errors, tolerance)
        if turn < rounds - 1:
            wider = add_units(mlp, part, max(2, width // 4))
            mlp = drop_units(_project(_normalise(wider), part, decay)[0], part, len(mlp) - 2, width)
        mlp, damping = _marquardt(mlp, part, decay, damping)
    return [layer.float() for layer in best]
