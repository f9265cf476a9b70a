"""Remove whole units, so that the emitted code shrinks."""

from collections.abc import Sequence

import torch

from rmpcgen.training.model import Batch, Mlp, activations, with_ones

_SAMPLES = 10_000  # a larger batch is thinned to about so many. More choose the units more surely, and take longer


def drop_units(mlp: Mlp, batch: Batch, index: int, keep: int) -> Mlp:
    """Shrink one hidden layer. In turn, the unit that the others best stand in for goes, and they take its part."""
    h = with_ones(activations(mlp, batch.features)[index + 1]).double()
    gram = h.T @ h / len(h)
    inverse = torch.linalg.inv(gram + 1e-12 * gram.trace() * torch.eye(len(gram), device=h.device))
    incoming, outgoing = mlp[index], mlp[index + 1].double()
    while incoming.shape[1] > keep:
        unit = int((outgoing.square().sum(1) / inverse.diagonal())[:-1].argmin())
        rest = torch.arange(len(inverse), device=h.device) != unit
        share = inverse[:, [unit]] / inverse[unit, unit]
        outgoing, inverse = (outgoing - share * outgoing[unit])[rest], (inverse - share * inverse[unit])[rest][:, rest]
        incoming = incoming[:, rest[:-1]]
    return [*mlp[:index], incoming, outgoing.to(incoming), *mlp[index + 2 :]]


def prune(mlp: Mlp, batch: Batch, hidden: Sequence[int]) -> Mlp:
    batch = batch[:: max(1, len(batch) // _SAMPLES)]
    for index, keep in enumerate(hidden):
        mlp = drop_units(mlp, batch, index, keep)
    return mlp
