"""The network as one list of operations. PyTorch, ONNX, the C and the operation counts all follow from it.

The list maps the scaled distance z from the rest that is aimed at to the scaled move. A first layer with more rows
than z also reads the aim itself. Constants are float32.
"""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field

from rmpcgen.records import Array

TINY = 2.0**-100  # added to a squared length, so that the origin has a direction


@dataclass(frozen=True)
class Dense:
    """h = h @ weight + bias, and a ReLU on hidden layers. A layer with no bias only changes coordinates."""

    weight: Array
    bias: Array
    relu: bool
    kind: Literal["dense"] = "dense"

    @property
    def width(self) -> int:
        return int(self.weight.shape[1])

    @property
    def macs(self) -> int:
        return self.weight.size


@dataclass(frozen=True)
class Polar:
    """Split w into a direction d and a length r, and keep a basis for `Gain`.

    The features are the products d_i d_j for i <= j. They are even, so the law is odd with no seam. With no `knee`
    the basis is w, and the law is homogeneous. Otherwise s = r / (r + knee) and min(r, longest) follow the products,
    and the basis is s d: linear near the origin and level far from it, like a saturating law.
    """

    n: int
    shape: Array  # empty, or (knee, longest)
    kind: Literal["polar"] = "polar"

    @property
    def pairs(self) -> tuple[Array, Array]:
        i, j = np.triu_indices(self.n)
        return i, j

    @property
    def width(self) -> int:
        return self.n * (self.n + 1) // 2 + len(self.shape)

    @property
    def macs(self) -> int:
        return 2 * self.n + self.width + (self.n if len(self.shape) else 0)


@dataclass(frozen=True)
class Window:
    """Clamp each feature to [-1, 1], and keep a basis of one entry for `Gain`.

    That entry rises from zero to one as the largest of the first `gated` features goes from a half to one. So near rest
    the layers add nothing to the linear law, and need not be computed.
    """

    width: int
    gated: int
    kind: Literal["window"] = "window"
    macs = 1


@dataclass(frozen=True)
class Gain:
    """Read h as a matrix with `width` rows, and multiply the basis by it. So the move is zero at the origin."""

    width: int
    n: int
    kind: Literal["gain"] = "gain"

    @property
    def macs(self) -> int:
        return self.width * self.n


@dataclass(frozen=True)
class Anchor:
    """Zero where z is. A plain network's last bias brings it within rounding of that; this makes it exact."""

    width: int
    kind: Literal["anchor"] = "anchor"
    macs = 0


type Operation = Annotated[Dense | Polar | Window | Gain | Anchor, Field(discriminator="kind")]


@dataclass(frozen=True)
class Linear:
    """The move gain @ z, held within -bound and bound."""

    gain: Array
    bound: Array


@dataclass(frozen=True)
class Network:
    """The proposer: the sum of any linear law and any operations. With neither, it leaves every move to the guard."""

    operations: tuple[Operation, ...] = ()
    linear: Linear | None = None
    aims_at_goal: bool = False  # at the wanted setpoint, and not at the applied one, which the sets keep near the state

    @property
    def proposes(self) -> bool:
        return bool(self.operations or self.linear)

    @property
    def inputs(self) -> int:
        return len(self.layers[0].weight) if self.operations else 0

    @property
    def window(self) -> Window | None:
        return next((operation for operation in self.operations if isinstance(operation, Window)), None)

    @property
    def layers(self) -> list[Dense]:
        return [operation for operation in self.operations if isinstance(operation, Dense)]

    @property
    def mlp(self) -> list[Dense]:
        """The trained layers."""
        return [layer for layer in self.layers if layer.bias.size]

    @property
    def polar(self) -> Polar | None:
        return next((operation for operation in self.operations if isinstance(operation, Polar)), None)

    @property
    def hidden(self) -> list[int]:
        return [layer.width for layer in self.layers if layer.relu]

    @property
    def parameters(self) -> int:
        return sum(layer.weight.size + layer.bias.size for layer in self.layers)

    @property
    def macs(self) -> int:
        return sum(operation.macs for operation in self.operations) + (self.linear.gain.size if self.linear else 0)
