"""The network's size, the linear regions that it is seen to have, and those that its widths allow (Eq. 32)."""

import math
from dataclasses import dataclass

import numpy as np

from rmpcgen.emit.layers import mlp_layers
from rmpcgen.network.pytorch import activation_patterns
from rmpcgen.records import Array
from rmpcgen.store.record import Code


@dataclass(frozen=True)
class Complexity:
    """Where the network gives a gain, the move is not piecewise affine, and the regions are those of its ReLU MLP."""

    hidden: list[int]
    parameters: int
    macs: int
    bytes: int
    word: str
    gives_gain: bool
    region_bound: int
    regions_visited: int
    states: int


def region_bound(inputs: int, hidden: list[int]) -> int:
    """Eq. 32: a lower bound on the most linear regions that a ReLU network of these widths can have.

    Some weights give at least so many. The trained ones may give fewer or more. The binomials are on the last hidden
    layer, and a narrower layer before it stands in for the input.
    """
    if not hidden:
        return 1
    n = min([inputs, *hidden[:-1]])
    return int(
        math.prod((width // n) ** n for width in hidden[:-1]) * sum(math.comb(hidden[-1], j) for j in range(n + 1))
    )


def measure_complexity(code: Code, z: Array) -> Complexity:
    network = code.network
    return Complexity(
        hidden=network.hidden,
        parameters=network.parameters,
        macs=network.macs,
        bytes=sum(table.values.nbytes for table in mlp_layers(network, code.integer, code.kernel)[1]),
        word=f"int{code.integer.front.word}" if code.integer else "float32",
        gives_gain=bool(network.polar),
        region_bound=region_bound(network.polar.width if network.polar else code.problem.n, network.hidden),
        regions_visited=len({pattern.tobytes() for pattern in np.asarray(activation_patterns(network, z))}),
        states=len(z),
    )
