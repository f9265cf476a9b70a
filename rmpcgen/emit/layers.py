"""Lay the network's weights out in the order in which a target's kernel reads them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rmpcgen.emit.tables import CTable, floats, integers
from rmpcgen.network import Dense, Network
from rmpcgen.network.integer import IntegerLayer, IntegerNetwork
from rmpcgen.records import Array
from rmpcgen.target import Kernel

_LANES, _WAYS = 8, 4  # the vector kernel needs a multiple of so many outputs, and of so many inputs
_REGISTERS = 30  # of an ARM FPU's 32, that sums and weights may take
_UNROLLED = 160  # weights of a block, up to which its loop is unrolled: about 12 bytes of code for each
_LISTED = 3000  # weights of a layer, from which skipping inputs saves more than listing them costs
_WIDEST_PAIRED = 10  # sums, which leave no register for the inputs' address. That pays only where it saves padding
_INTEGER_SUMS = {16: 8, 32: 4}  # for each word size, that fit in an ARM core's registers


@dataclass(frozen=True)
class Layer:
    """`blocks` groups of `block` outputs, padded with zeros. A group's weights lie input by input."""

    index: int
    inputs: int
    width: int
    block: int
    blocks: int
    after_relu: bool
    relu: bool
    vector: bool
    paired: bool  # the weights of two neighbouring inputs lie side by side
    bursts: tuple[int, ...]  # how many weights each load fetches; empty where the compiler does the loading
    shift: int
    top: int | None

    @property
    def padded(self) -> int:
        return self.block * self.blocks

    @property
    def is_long(self) -> bool:
        """Whether a loop of bursts is too long to be unrolled whole."""
        return bool(self.bursts) and self.inputs * self.block > _UNROLLED

    @property
    def lists_inputs(self) -> bool:
        """Whether a vector layer first lists the inputs that the ReLU left above zero."""
        return self.after_relu and self.inputs * self.padded >= _LISTED

    @property
    def rows(self) -> int:
        multiple = _WAYS if self.vector and self.after_relu else 2 if self.paired else 1
        return math.ceil(self.inputs / multiple) * multiple

    def arrange(self, weight: Array, bias: Array) -> tuple[Array, Array]:
        weight = np.pad(weight, ((0, self.rows - self.inputs), (0, self.padded - self.width)))
        blocked = weight.reshape(self.rows, self.blocks, self.block).swapaxes(0, 1)
        if self.paired:
            blocked = (
                blocked.reshape(self.blocks, -1, 2, self.block).swapaxes(2, 3).reshape(self.blocks, -1, 2 * self.block)
            )
        return blocked, np.pad(bias, (0, self.padded - self.width))


def _plan(index: int, given: Dense | IntegerLayer, last: bool, kernel: Kernel, word: int | None) -> Layer:
    inputs, width = given.weight.shape
    is_float = isinstance(given, Dense)
    vector = kernel.style == "vector" and is_float
    narrow = vector and last and width <= 4
    paired, most = kernel.pairs and word == 16, _INTEGER_SUMS[word] if word and kernel.pairs else kernel.block
    multiple = _LANES if vector and not narrow else 2 if paired else 1
    blocks = width if narrow else math.ceil(width / most)
    block = math.ceil(width / blocks / multiple) * multiple
    if paired and math.ceil(width / _WIDEST_PAIRED) * _WIDEST_PAIRED < blocks * block:
        blocks, block = math.ceil(width / _WIDEST_PAIRED), _WIDEST_PAIRED
    loads = math.ceil(block / max(2, min(12, _REGISTERS - block))) if kernel.bursts and is_float and block > 1 else 0
    bursts = tuple((block + i) // loads for i in range(loads))
    shift, top = (0, None) if isinstance(given, Dense) else (given.shift, given.top)
    return Layer(index, inputs, width, block, blocks, index > 0, not last, vector, paired, bursts, shift, top)


def mlp_layers(network: Network, integer: IntegerNetwork | None, kernel: Kernel) -> tuple[list[Layer], list[CTable]]:
    """The ReLU MLP, and the tables of the whole network."""
    mlp: Sequence[Dense | IntegerLayer] = integer.layers if integer else network.mlp
    layers = [
        _plan(i, each, i == len(mlp) - 1, kernel, integer.front.word if integer else None) for i, each in enumerate(mlp)
    ]
    tables = []
    if integer:
        front = integer.front
        tables += [integers("FRONT", "real", front.matrix, 32, "The network.", front.shift)]
        tables += [integers("SHAPE", "real", front.shape, 32)]
    elif polar := network.polar:
        tables += [floats("FRONT", network.layers[0].weight.T, "The network."), floats("SHAPE", polar.shape)]
    elif network.window:
        tables += [floats("FRONT", network.layers[0].weight.T, "The network.")]
    for layer, given in zip(layers, mlp, strict=True):
        weight, bias = layer.arrange(given.weight, given.bias)
        names, note = (f"WEIGHTS_{layer.index}", f"BIASES_{layer.index}"), f"{layer.inputs} x {layer.width}"
        if integer:
            word = integer.front.word
            tables += [integers(names[0], "word", weight, word, note), integers(names[1], "sum", bias, 2 * word)]
        else:
            tables += [floats(names[0], weight, note), floats(names[1], bias)]
    return layers, [each for each in tables if each.values.size]
