"""Stage 1 of Algorithm 1: the ridge penalty by ten-fold cross-validation, and the last layer in closed form."""

import torch
from torch import Tensor

from rmpcgen.training.model import Batch, Mlp, activations, with_ones

FOLDS = 10
_PENALTIES = torch.logspace(-4, 5, 10, dtype=torch.float64)
_MOST_SAMPLES, _MOST_UNKNOWNS = 20_000, 2500


def last_layer_inputs(mlp: Mlp, batch: Batch) -> Tensor:
    """The a of Eq. 27. For a gain, it holds each product of an activation and a basis entry.

    For a plain network it holds a(z) - a(0), in which the bias cancels.
    """
    a = with_ones(activations(mlp, batch.features)[-1])
    if batch.origin is not None:
        a = a - with_ones(activations(mlp, batch.origin)[-1])
    return (a[:, :, None] * batch.basis[:, None]).flatten(1).double()


def with_last_layer(mlp: Mlp, theta: Tensor, batch: Batch) -> Mlp:
    return [*mlp[:-1], theta.reshape(len(mlp[-1]), batch.basis.shape[1], -1).mT.flatten(1).to(mlp[-1])]


def fit_last_layer(mlp: Mlp, batch: Batch) -> tuple[Mlp, float]:
    """Eq. 27, theta = (a'a + lambda I)^-1 a'y, with the lambda of Eq. 26 that predicts the held-out folds best.

    A very wide layer is left to the descent.
    """
    if len(mlp[-1]) * batch.basis.shape[1] > _MOST_UNKNOWNS:
        return mlp, 0.0
    batch = batch[torch.randperm(len(batch))[:_MOST_SAMPLES]]
    grams, moments = [], []
    for fold in range(FOLDS):
        part = batch[fold::FOLDS]
        a = last_layer_inputs(mlp, part)
        grams.append(a.T @ a)
        moments.append(a.T @ part.target.double())
    gram, moment = torch.stack(grams).sum(0), torch.stack(moments).sum(0)
    penalties = _PENALTIES.to(gram.device)
    losses = torch.zeros_like(penalties)
    for held_gram, held_moment in zip(grams, moments, strict=True):
        values, vectors = torch.linalg.eigh(gram - held_gram)
        theta = vectors @ (vectors.T @ (moment - held_moment) / (values[:, None] + penalties[:, None, None]))
        losses += (theta * (held_gram @ theta - 2 * held_moment)).sum((1, 2))
    penalty = float(penalties[losses.argmin()])
    theta = torch.linalg.solve(gram + penalty * torch.eye(len(gram), device=gram.device), moment)
    return with_last_layer(mlp, theta, batch), penalty
