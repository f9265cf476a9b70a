"""The network on integers. The emitted fixed-point code equals this model bit for bit."""

import math
from dataclasses import dataclass

import numpy as np

from rmpcgen.network.operations import Network
from rmpcgen.problem.interface import SIGNAL_BITS, Interface, Moving
from rmpcgen.records import Array

BASIS_BITS = 20  # fraction bits of the whitened state and of the gain's basis
OUTPUT_BITS = 27  # the last layer stays under this, so that up to 32 products with the basis fit in 64 bits
FEATURE_BITS = {16: 14, 32: 24}  # for each word size


@dataclass(frozen=True)
class IntegerLayer:
    """(h @ weight + bias) >> shift. A hidden layer is then clamped to [0, top]; the last has no `top`."""

    weight: Array
    bias: Array
    shift: int
    top: int | None

    def __call__(self, h: Array) -> Array:
        out = (h @ self.weight + self.bias) >> self.shift
        return np.asarray(out if self.top is None else out.clip(0, self.top))


@dataclass(frozen=True)
class Front:
    """From z to the first layer's words and the gain's basis. It starts with w = (matrix @ z) >> shift."""

    word: int
    matrix: Array
    shift: int
    polar: bool
    shape: Array  # as in `Polar`, with BASIS_BITS fraction bits
    gated: int = 0  # as in `Window`, where there is one

    @property
    def bits(self) -> int:
        return FEATURE_BITS[self.word]

    @property
    def top(self) -> int:
        """No feature is larger. A polar one stays near 2^bits, and a plain one is clamped."""
        return int(2**self.bits * (1.01 if self.polar else 1))

    @property
    def mantissa_bits(self) -> int:
        """w is scaled to this many bits, at which its squared length fits the unsigned sum."""
        return min(self.bits + 1, self.word - math.ceil(math.log2(len(self.matrix) + 1) / 2))

    @property
    def length_shift(self) -> int:
        return max(0, int(self.shape[1]).bit_length() - self.bits)

    def __call__(self, z: Array) -> tuple[Array, Array]:
        w, bits = narrow(z @ self.matrix.T, self.shift), self.bits
        if self.gated:
            largest = np.abs(w[:, : self.gated]).max(1, keepdims=True).clip(self.top // 2, self.top)
            return w.clip(-self.top, self.top), _scaled(2 * largest - self.top, np.array(bits - BASIS_BITS))
        if not self.polar:
            return w.clip(-self.top, self.top), z.any(1, keepdims=True) * 2**BASIS_BITS
        excess = _bit_length(np.abs(w).max(1, keepdims=True)) - self.mantissa_bits
        q = _scaled(w, excess)
        length = np.array([[math.isqrt(square)] for square in (q * q).sum(1).tolist()], np.int64).reshape(-1, 1)
        d = (q * (2 ** (2 * bits + 2) // np.maximum(length, 1)) + 2 ** (bits + 1)) >> (bits + 2)
        i, j = np.triu_indices(w.shape[1])
        products = (d[:, i] * d[:, j] + 2 ** (bits - 1)) >> bits
        if not len(self.shape):
            return products, w
        r = np.minimum(_scaled(length, -excess), 2**SIGNAL_BITS - 1)
        size = _bit_length(r + self.shape[0])
        inverse = 2 ** (2 * bits + 2) // _scaled(r + self.shape[0], size - bits - 2)
        extra = (r * inverse) >> size, np.minimum(r, self.shape[1]) >> self.length_shift
        return np.hstack([products, *extra]), (w * inverse) >> (size + bits - BASIS_BITS)


@dataclass(frozen=True)
class IntegerNetwork:
    front: Front
    layers: tuple[IntegerLayer, ...]
    shift: int  # after the product of the last layer and the basis

    def __call__(self, z: Array) -> Array:
        h, basis = self.front(z)
        for layer in self.layers:
            h = layer(h)
        return narrow((h.reshape(len(z), -1, basis.shape[1]) * basis[:, None]).sum(2), self.shift)

    def overflows(self) -> bool:
        """Range analysis, in exact integers, for any z whatever. It bounds every partial sum too."""
        word, top = self.front.word, self.front.top
        fits = np.abs(self.front.matrix).sum(1).max() <= 2**31 and 0 <= self.shift <= 62
        for layer in self.layers:
            weight, bias = (np.abs(each).astype(object) for each in (layer.weight, layer.bias))
            bound = (weight.sum(0) * top + bias).max()
            fits &= weight.max() < 2 ** (word - 1) and top < 2 ** (word - 1) and bound < 2 ** (2 * word - 1)
            top = (bound >> layer.shift) + 1 if layer.top is None else layer.top
        return not (fits and top <= 2**OUTPUT_BITS)


def _bit_length(value: Array) -> Array:
    return np.asarray(np.frexp(value)[1], np.int64)


def _scaled(value: Array, shift: Array) -> Array:
    return np.asarray((value << np.maximum(-shift, 0)) >> np.maximum(shift, 0))


def narrow(total: Array, shift: int) -> Array:
    """Round a 64-bit sum to a signal."""
    return np.asarray(((total + (1 << shift >> 1)) >> shift).clip(-(2**SIGNAL_BITS), 2**SIGNAL_BITS))


def whole(value: Array, fraction: int) -> Array:
    return np.asarray(np.rint(np.ldexp(value, fraction)), np.int64)


def quantum(io: Interface) -> tuple[Array, Array]:
    """The physical size of one count, for the inputs of NAME_net_q and for the move."""
    return np.concatenate([io.unit[: io.nz], io.aim.unit]) * io.arithmetic.unit, io.unit[io.nz :] * io.arithmetic.unit


def counts(value: Array, step: Array) -> Array:
    """What the float wrappers make of a float32: the nearest count, inside the range of a signal."""
    with np.errstate(over="ignore"):
        scaled = (np.asarray(value, np.float32) / step.astype(np.float32)).clip(-(2**SIGNAL_BITS), 2**SIGNAL_BITS)
    return np.asarray((scaled + np.copysign(np.float32(0.5), scaled)).astype(np.int64))


def norm_bits(moving: Moving) -> Array:
    """By how many bits each input is shifted, to be in the radius's units."""
    return np.asarray(np.rint(-np.log2(moving.norm)), np.int64)


def _confined(u: Array, clip: Array, moving: Moving) -> Array:
    m = u.shape[1]
    u = u.clip(clip[:, :m], clip[:, m : 2 * m]) if moving.has_box else u
    if not len(moving.norm):
        return u
    squared, radius = (((np.abs(u) >> norm_bits(moving)) + 1) ** 2).sum(1, keepdims=True), clip[:, -1:]
    length = np.array([[math.isqrt(each) + 1] for each in squared[:, 0].tolist()], np.int64).reshape(-1, 1)
    return np.where(squared > radius**2, np.sign(u) * (np.abs(u) * radius // length), u)


def integer_law(
    network: Network, integer: IntegerNetwork | None, io: Interface, given: Array, is_tightest: Array | None = None
) -> Array:
    """NAME_net_q. In a row that `is_tightest`, the limits are those of a step that has no reading to trust."""
    number, nz = io.arithmetic, io.nz
    assert number.fraction is not None

    def signal(value: Array) -> Array:
        return whole(value / number.unit, 0)

    def product(factors: Array, values: Array) -> Array:
        return narrow(values @ whole(factors, number.shift(factors)).T, number.shift(factors))

    measured = given[:, :nz].clip(signal(io.z_low), signal(io.z_high))
    v = (given[:, nz:] - signal(io.aim.centre)).clip(signal(io.aim.low), signal(io.aim.high))
    rest = product(io.aim.rest_map, v)
    if moving := io.moving:
        q, terms, nr = v[:, v.shape[1] - moving.powers.shape[1] :], [np.full(len(v), 1 << number.fraction)], len(io.r0)
        for earlier, j in moving.factors:
            terms.append(narrow(terms[earlier] * q[:, j], number.fraction))
        moved = product(moving.rest.reshape(-1, len(terms)), np.column_stack(terms)).reshape(len(v), -1, nr + 1)
        slopes = narrow((moved[:, :, :nr] * v[:, None, :nr]).sum(2), number.fraction)
        rest, clip = narrow(rest + slopes + moved[:, :, nr], 0), product(moving.clip, np.column_stack(terms))
    rest = signal(io.origin) + rest
    z, u = measured - rest[:, :nz], rest[:, nz:]
    if integer:
        u = u + integer(np.hstack([z, v])[:, : network.inputs])
    if linear := network.linear:
        u = u + product(number.coefficients(linear.gain), z).clip(-signal(linear.bound), signal(linear.bound))
    u = signal(io.clip(u * number.unit, measured[:, nz - len(io.du_low) :] * number.unit))
    if not moving:
        return u
    return _confined(
        u, clip if is_tightest is None else np.where(is_tightest[:, None], signal(moving.tightest), clip), moving
    )
