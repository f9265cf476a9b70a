"""Choose the integers that stand for a trained network."""

import math
from dataclasses import dataclass

import numpy as np

from rmpcgen.errors import CheckError
from rmpcgen.network.integer import BASIS_BITS, FEATURE_BITS, OUTPUT_BITS, Front, IntegerLayer, IntegerNetwork, whole
from rmpcgen.network.operations import Dense, Network
from rmpcgen.problem.interface import Arithmetic
from rmpcgen.records import Array

_HEADROOM = 1.3  # over the largest activation seen, before a unit saturates
_ACTIVATION_BITS = {16: (15, 14, 13, 12), 32: (26,)}


@dataclass(frozen=True)
class QuantisationTarget:
    """Integers are fine enough if, on a `share` of the states z, their move is within `allowed` of u. All is scaled."""

    z: Array
    u: Array
    allowed: Array
    share: float

    def miss(self, moves: Array) -> float:
        return float(np.quantile(np.abs((moves - self.u) / self.allowed).max(1), self.share))


def _front(network: Network, number: Arithmetic, word: int, z: Array) -> tuple[Front, Array]:
    """The front, and the counts in one unit of each of its features."""
    polar, bits = network.polar, FEATURE_BITS[word]
    if polar:
        matrix, shape = network.layers[0].weight.T * 2.0**BASIS_BITS, whole(polar.shape, BASIS_BITS).clip(256, 2**29)
        scale = np.full(polar.width, 2.0**bits)
    elif window := network.window:
        scale = np.full(window.width, 2.0**bits)
        matrix, shape = network.layers[0].weight.T * 2.0**bits, np.zeros(0, np.int64)
    else:
        scale = 2.0**bits / (_HEADROOM * np.abs(z).max(0) + 1e-3)
        matrix, shape = np.diag(scale), np.zeros(0, np.int64)
    shift, gated = number.shift(matrix * number.unit), network.window.gated if network.window else 0
    front = Front(word, whole(matrix * number.unit, shift), shift, bool(polar), shape, gated)
    if len(shape):
        scale[-1] = 2.0 ** (BASIS_BITS - front.length_shift)
    return front, scale


def _layer(dense: Dense, h: Array, scale: Array, top: int, word: int, bits: int) -> tuple[IntegerLayer, Array]:
    """A ReLU commutes with a positive factor, so each hidden unit gets the one that fills its integers best."""
    weight, bias = dense.weight / scale[:, None], dense.bias.astype(float)
    bound = np.abs(weight).sum(0) * top + np.abs(bias) + 1e-30
    most = np.minimum((2 ** (word - 1) - 1) / (np.abs(weight).max(0) + 1e-30), 0.97 * 2 ** (2 * word - 1) / bound)
    if dense.relu:
        wanted = (2**bits - 1) / (_HEADROOM * np.maximum((h @ weight + bias).max(0), 1e-3 * bound))
        shift = int(np.clip(np.round(np.median(np.log2(most / wanted))), 0, 2 * word - 8))
        factor = np.minimum(most, wanted * 2.0**shift)
    else:
        factor = np.full(len(bias), 2.0 ** min(math.floor(math.log2(most.min())), 2 * word + 4))
        shift = max(0, math.ceil(math.log2(1.05 * (factor * bound).max())) - OUTPUT_BITS)
    rounded = whole(weight * factor, 0)
    # The bias takes up what rounding the weights changes on average, and makes the shift round to nearest.
    bias = bias * factor + h.mean(0) @ (weight * factor - rounded) + 2.0**shift / 2
    return IntegerLayer(rounded, whole(bias, 0), shift, 2**bits - 1 if dense.relu else None), factor / 2.0**shift


def _quantised(network: Network, number: Arithmetic, z: Array, word: int, bits: int) -> IntegerNetwork:
    front, scale = _front(network, number, word, z)
    h, top, layers = front(whole(z / number.unit, 0))[0], front.top, []
    for dense in network.mlp:
        layer, scale = _layer(dense, h, scale, top, word, bits)
        h, top = layer(h), 2**bits - 1
        layers.append(layer)
    return IntegerNetwork(front, tuple(layers), round(math.log2(scale[0] * number.unit)) + BASIS_BITS)


def quantise(network: Network, number: Arithmetic, z: Array, quantisation: QuantisationTarget) -> IntegerNetwork:
    """16-bit words where they are fine enough, else 32-bit ones. Activations get their ranges from the states z."""

    def error(candidate: IntegerNetwork) -> float:
        return quantisation.miss(candidate(whole(quantisation.z / number.unit, 0)) * number.unit)

    for word, choices in _ACTIVATION_BITS.items():
        candidates = [_quantised(network, number, z, word, bits) for bits in choices]
        best = min((each for each in candidates if not each.overflows()), key=error, default=None)
        if best and (word == 32 or error(best) <= 1):
            return best
    raise CheckError("The network's weights are too large for fixed point: train with another seed, or use floats.")
