"""The trainable part of a network, and the fixed operations around it."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rmpcgen.network import Anchor, Dense, Gain, Network, Operation, Polar
from rmpcgen.network.pytorch import apply_gain, run
from rmpcgen.records import Array
from rmpcgen.teacher import Labels, Teacher

type Mlp = list[Tensor]
"""One matrix for each layer, with the bias as its last row."""

_KINK_POINTS = 4096  # samples that the first kinks are drawn through. More take longer to pass through the layers
_SMALL_BASIS = 0.5  # of the usual size: a state with less is weighted up to this. More favours accuracy near rest
# Floors on a move's scale, over the largest, and on a feature's spread. Lower ones magnify what hardly varies.
_LEAST_MOVE, _LEAST_SPREAD = 1e-3, 0.05
_KNEE = 0.15, 4  # the range of `Polar`'s knee, in usual lengths. Far outside it, r / (r + knee) hardly varies


@dataclass(frozen=True)
class Batch:
    """Standardised features, the basis that the MLP's output multiplies, and moves in units of their usual size.

    A plain network is emitted as u = f(z) - f(0), so that the loop can rest. For it, `origin` is one row with the
    features of z = 0. A gain is zero there by its form, and has none.
    """

    features: Tensor
    basis: Tensor
    target: Tensor
    origin: Tensor | None = None

    def __len__(self) -> int:
        return len(self.target)

    def __getitem__(self, rows: Tensor | slice) -> Batch:
        return replace(self, features=self.features[rows], basis=self.basis[rows], target=self.target[rows])

    def double(self) -> Batch:
        origin = None if self.origin is None else self.origin.double()
        return Batch(self.features.double(), self.basis.double(), self.target.double(), origin)


def activations(mlp: Mlp, features: Tensor, dropout: float = 0.0) -> list[Tensor]:
    """The input of each layer."""
    inputs = [features]
    for layer in mlp[:-1]:
        h = torch.addmm(layer[-1], inputs[-1], layer[:-1]).relu()
        inputs.append(torch.nn.functional.dropout(h, dropout) if dropout else h)
    return inputs


def predict(mlp: Mlp, features: Tensor, basis: Tensor, dropout: float = 0.0) -> Tensor:
    return apply_gain(torch.addmm(mlp[-1][-1], activations(mlp, features, dropout)[-1], mlp[-1][:-1]), basis)


def moves(mlp: Mlp, batch: Batch, dropout: float = 0.0) -> Tensor:
    """The moves as they are emitted, to be compared with `batch.target`.

    Were f fitted alone, its error at z = 0 would be added to every move once f(0) is taken off.
    """
    if batch.origin is None:
        return predict(mlp, batch.features, batch.basis, dropout)
    h = activations(mlp, torch.cat([batch.origin, batch.features]), dropout)[-1]
    return apply_gain((h[1:] - h[:1]) @ mlp[-1][:-1], batch.basis)


def with_ones(h: Tensor) -> Tensor:
    return torch.cat([h, torch.ones_like(h[:, :1])], 1)


def widths(mlp: Mlp) -> list[int]:
    return [layer.shape[1] for layer in mlp[:-1]]


def random_mlp(hidden: Sequence[int], batch: Batch, points: Tensor | None = None) -> Mlp:
    """Algorithm 1 starts from zero, where a ReLU network is dead. Here the weights are random, and each unit's kink
    goes through one of `points`, which are rows of features. By default they are the samples.
    """
    sizes, h, mlp = [batch.features.shape[1], *hidden], batch.features[:_KINK_POINTS] if points is None else points, []
    for before, after in itertools.pairwise(sizes):
        weight = torch.randn(before, after).to(h) * (2 / before) ** 0.5
        through = h[torch.randint(len(h), (after,))]
        mlp.append(torch.cat([weight, -(through * weight.T).sum(1)[None]]))
        h = (with_ones(h) @ mlp[-1]).relu()
    return [*mlp, h.new_zeros(sizes[-1] + 1, batch.target.shape[1] * batch.basis.shape[1])]


@dataclass(frozen=True)
class Encoding:
    """The operations before and after the MLP, and the scales that make its inputs and outputs of order one."""

    before: tuple[Operation, ...]
    after: Gain | Anchor
    mean: Tensor
    spread: Tensor
    basis_size: float
    move_size: Tensor

    def inputs(self, z: Tensor) -> tuple[Tensor, Tensor]:
        features, basis = run(self.before, z)
        return (features - self.mean.to(z)) / self.spread.to(z), basis / self.basis_size

    def batch(self, labels: Labels) -> Batch:
        z, u = (torch.tensor(array, device=self.mean.device) for array in (labels.z, labels.u))
        features, basis = self.inputs(z)
        # A gain must be as right near the origin as anywhere, so small states count as if they were larger.
        weight = (_SMALL_BASIS / (basis.norm(dim=1, keepdim=True) + 1e-30)).clamp(min=1)
        origin = self.inputs(0 * z[:1])[0].float() if isinstance(self.after, Anchor) else None
        return Batch(features.float(), (weight * basis).float(), (weight * u / self.move_size).float(), origin)

    def network(self, mlp: Mlp) -> Network:
        """Fold the scales into the first and last layer."""
        layers = [layer.detach().double().clone() for layer in mlp]
        layers[0][:-1] /= self.spread[:, None]
        layers[0][-1] -= self.mean @ layers[0][:-1]
        for polar in (each for each in self.before if isinstance(each, Polar)):
            # The squares of a direction sum to one. Their common weight is a bias, and as one it amplifies no rounding.
            squares = np.flatnonzero(np.equal(*polar.pairs))
            layers[0][-1] += (common := layers[0][squares].mean(0))
            layers[0][squares] -= common
        layers[-1] *= self.move_size.repeat_interleave(layers[-1].shape[1] // len(self.move_size)) / self.basis_size
        if isinstance(self.after, Anchor):
            zero = torch.zeros_like(self.mean)[None]
            layers[-1][-1] -= predict(layers, zero, zero[:, :1] + 1)[0]
        arrays = [layer.float().cpu().numpy() for layer in layers]
        dense = [Dense(array[:-1], array[-1], relu=array is not arrays[-1]) for array in arrays]
        return Network((*self.before, *dense, self.after))


def _encoding(before: tuple[Operation, ...], after: Gain | Anchor, labels: Labels, device: str) -> Encoding:
    features, basis = run(before, torch.tensor(labels.z, device=device))
    size = np.abs(labels.u).max(0)
    move_size = torch.tensor(np.maximum(size, _LEAST_MOVE * size.max() + 1e-12), device=device)
    spread = features.std(0).nan_to_num().clamp(min=_LEAST_SPREAD)
    return Encoding(before, after, features.mean(0), spread, float(basis.square().sum(1).mean().sqrt()), move_size)


def plain_encoding(labels: Labels, device: str) -> Encoding:
    """The paper's network: the state goes in and the move comes out."""
    return _encoding((), Anchor(labels.u.shape[1]), labels, device)


def polar_encoding(teacher: Teacher, labels: Labels, device: str, homogeneous: bool) -> Encoding:
    """The MLP reads the state's direction, where the teacher's ellipsoids are round, and gives a gain."""
    n, lengths = teacher.problem.n, np.linalg.norm(labels.z @ teacher.coordinates.T.T, axis=1)
    usual = np.sqrt(np.mean(lengths**2))
    shape: Array = np.array(
        [] if homogeneous else [np.clip(teacher.free_length / 2 / usual, *_KNEE), 2 * lengths.max() / usual]
    )
    whiten = Dense((teacher.coordinates.T.T / usual).astype(np.float32), np.zeros(0, np.float32), relu=False)
    return _encoding((whiten, Polar(n, shape.astype(np.float32))), Gain(labels.u.shape[1], n), labels, device)
