"""The network in PyTorch: the reference for every emitted form, with a bound on what float32 may change."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from rmpcgen.network.operations import TINY, Anchor, Dense, Gain, Network, Operation, Polar, Window
from rmpcgen.problem.interface import EPS, Interface
from rmpcgen.records import Array

_ROWS = 4096  # of a batch, to bound memory


@dataclass
class Trace:
    """What a pass met: each rounded result with a bound on its rounding error, and which units were active."""

    rounded: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    active: list[Tensor] = field(default_factory=list)

    def note(self, value: Tensor, magnitude: Tensor, roundings: int) -> Tensor:
        self.rounded.append((value, roundings * EPS * magnitude.detach() + 1e-37))
        return value


def _like(array: Array, other: Tensor) -> Tensor:
    return torch.tensor(array, dtype=other.dtype, device=other.device)


def _dense(layer: Dense, h: Tensor, trace: Trace | None) -> Tensor:
    weight, bias = _like(layer.weight, h), _like(layer.bias if layer.bias.size else np.zeros(1), h)
    out = h @ weight + bias
    if trace:
        trace.note(out, h.abs() @ weight.abs() + bias.abs(), len(weight) + 1)
        trace.active += [out > 0] if layer.relu else []
    return out.relu() if layer.relu else out


def _polar(polar: Polar, w: Tensor, trace: Trace | None) -> tuple[Tensor, Tensor]:
    length = (w.square().sum(1, keepdim=True) + TINY).sqrt()
    if trace:
        trace.note(length, length, polar.n + 6)  # the C takes three Newton steps in place of a square root
    d, (i, j), basis = w / length, polar.pairs, w
    features = d[:, i] * d[:, j]
    if len(polar.shape):
        share = length / (length + float(polar.shape[0]))
        features, basis = torch.cat([features, share, length.clamp(max=float(polar.shape[1]))], 1), d * share
    return (trace.note(features, features.abs(), 8), basis) if trace else (features, basis)


def apply_window(window: Window, h: Tensor) -> tuple[Tensor, Tensor]:
    features = h.clamp(-1, 1)
    return features, (2 * features[:, : window.gated].abs().amax(1, keepdim=True) - 1).relu()


def apply_gain(h: Tensor, basis: Tensor) -> Tensor:
    return (h.view(len(h), -1, basis.shape[1]) * basis[:, None]).sum(2)


def run(operations: tuple[Operation, ...], z: Tensor, trace: Trace | None = None) -> tuple[Tensor, Tensor]:
    """The last result and the basis."""
    h, basis = z, torch.ones_like(z[:, :1])
    for operation in operations:
        match operation:
            case Dense():
                h = _dense(operation, h, trace)
            case Polar():
                h, basis = _polar(operation, h, trace)
            case Window():
                h, basis = apply_window(operation, h)
            case Gain():
                h, size = apply_gain(h, basis), apply_gain(h.abs(), basis.abs())
                h = trace.note(h, size, operation.n + 8) if trace else h
            case Anchor():
                h = h * z.ne(0).any(1, keepdim=True)
    return h, basis


def scaled_move(network: Network, given: Tensor, nz: int, trace: Trace | None = None) -> Tensor:
    """From the scaled z and aim."""
    z = given[:, :nz]
    move = run(network.operations, given[:, : network.inputs], trace)[0] if network.operations else 0 * z[:, :1]
    if linear := network.linear:
        bound = _like(linear.bound, z)
        part = _dense(Dense(linear.gain.T, np.zeros(0), False), z, trace).clamp(-bound, bound)
        move = trace.note(move + part, move.abs() + part.abs(), 1) if trace else move + part
    return move


def confined(u: Tensor, clip: Tensor, has_box: bool, has_circle: bool) -> Tensor:
    """`clip` has any least inputs and greatest inputs, and then any radius."""
    m = u.shape[-1]
    u = u.clamp(clip[..., :m], clip[..., m : 2 * m]) if has_box else u
    return u * clip[..., -1:] / u.norm(dim=-1, keepdim=True).maximum(clip[..., -1:]) if has_circle else u


class Law(torch.nn.Module):
    """NAME_net: from physical inputs to the clipped physical move, in the precision of its argument."""

    def __init__(self, network: Network, interface: Interface) -> None:
        super().__init__()
        self.network, self.interface = network, interface

    def _moving(self, aim: Tensor, trace: Trace | None) -> tuple[Tensor, Tensor, Tensor]:
        """What the readings add to the rest, the magnitudes in that sum, and the limits that they move."""
        io, moving = self.interface, self.interface.moving
        assert moving
        first = aim.shape[1] - moving.powers.shape[1]
        q = aim[:, first:] / _like(io.aim.scale[first:], aim)
        terms = [torch.ones_like(aim[:, :0].sum(1))]
        for earlier, j in moving.factors:
            terms.append(terms[earlier] * q[:, j])
        stacked, rest = torch.stack(terms, 1), _like(moving.rest, aim)
        v = torch.cat([aim[:, : len(io.r0)], stacked[:, :1]], 1)
        moved, size = (
            torch.einsum("ict,nc,nt->ni", *each) for each in ((rest, v, stacked), (rest.abs(), v.abs(), stacked.abs()))
        )
        return trace.note(moved, size, len(terms) + 8) if trace else moved, size, stacked @ _like(moving.clip, aim).T

    def forward(self, given: Tensor, trace: Trace | None = None, is_tightest: Tensor | None = None) -> Tensor:
        """In a row that `is_tightest`, the limits are those of a step that has no reading to trust."""
        io, nz = self.interface, self.interface.nz
        origin, scale, rest_map = (_like(array, given) for array in (io.origin, io.scale, io.aim.rest_map))
        measured = given[:, :nz].clamp(_like(io.z_low, given), _like(io.z_high, given))
        v = (given[:, nz:] - _like(io.aim.centre, given)).clamp(_like(io.aim.low, given), _like(io.aim.high, given))
        held, size = v @ rest_map.T, v.abs() @ rest_map.abs().T
        if io.moving:
            moved, more, clip = self._moving(v, trace)
            held, size = held + moved, size + more
        z = (measured - origin[:nz] - held[:, :nz]) / scale[:nz]
        if trace:
            trace.note(z, z.abs() + size[:, :nz] / scale[:nz], v.shape[1] + 3)
        move = scaled_move(self.network, torch.cat([z, v / _like(io.aim.scale, given)], 1), nz, trace)
        u = origin[nz:] + held[:, nz:] + move * scale[nz:]
        if trace:
            trace.note(u, u.abs() + origin[nz:].abs() + size[:, nz:], v.shape[1] + 3)
        if len(io.du_low):
            previous = measured[:, nz - len(io.du_low) :]
            u = u.clamp(previous + _like(io.du_low, given), previous + _like(io.du_high, given))
        u = u.clamp(_like(io.u_low, given), _like(io.u_high, given))
        if not io.moving:
            return u
        clip = clip if is_tightest is None else torch.where(is_tightest[:, None], _like(io.moving.tightest, u), clip)
        return confined(u, clip, io.moving.has_box, bool(len(io.moving.norm)))


def evaluate(
    network: Network, interface: Interface, given: Array, is_tightest: Array | None = None
) -> tuple[Array, Array]:
    """The move in doubles, and how far a float32 evaluation in any order may lie from it.

    To first order, that is each rounding error times the sensitivity of the unclipped move to it. Twice that leaves
    room for the second order, and for a unit that rounding switches on or off.
    """
    moves, tolerances = [], []
    flags = torch.tensor(np.zeros(len(given), bool) if is_tightest is None else is_tightest).split(_ROWS)
    for part, flag in zip(torch.tensor(given, dtype=torch.float64).split(_ROWS), flags, strict=True):
        trace = Trace()
        u = Law(network, interface)(part.requires_grad_(), trace, flag).detach()
        values, errors = zip(*trace.rounded, strict=True)
        columns = []
        for column in values[-1].unbind(1):
            slopes = torch.autograd.grad(column.sum(), values, retain_graph=True)
            columns.append((torch.cat(slopes, 1).abs() * torch.cat(errors, 1)).sum(1))
        moves.append(u.numpy())
        tolerances.append((2 * torch.stack(columns, 1) + 2 * EPS * u.abs()).numpy())
    tolerance, moving = np.concatenate(tolerances), interface.moving
    if moving and len(moving.norm):  # the circle passes each input's error on to the others
        tolerance = np.tile(tolerance.sum(1, keepdims=True), len(moving.norm))
    if moving and moving.clip.size:
        tolerance += 2 * (len(moving.powers) + 12) * EPS * np.abs(moving.clip).sum(1).max()
    return np.concatenate(moves), tolerance


def activation_patterns(network: Network, z: Array) -> Array:
    """For each state, which hidden units are active, packed into bytes."""
    patterns = []
    for part in torch.tensor(np.pad(z, ((0, 0), (0, max(0, network.inputs - z.shape[1]))))).split(_ROWS):
        trace = Trace()
        run(network.operations, part, trace)
        patterns.append(np.packbits(torch.cat([part[:, :0] > 0, *trace.active], 1).numpy(), axis=1))
    return np.concatenate(patterns)
