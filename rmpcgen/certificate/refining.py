"""Shape ellipsoids by the gradient of the very bounds that the proof uses.

The LMIs give errors and disturbances a fixed share of the contraction. Where those take most of a set, the exact share
matters. Nothing here is trusted: `fitted` and the checker decide what holds.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rmpcgen.certificate.margins import Margins
from rmpcgen.certificate.record import InvariantSet
from rmpcgen.certificate.shapes import GROUP, Ellipsoid, box_support, sign_patterns
from rmpcgen.certificate.targets import Targets
from rmpcgen.problem.lqr import state_weights
from rmpcgen.records import Array

_STEPS, _RATE = 500, 0.02
_PENALTY = 8.0  # for a condition that is missed by its whole size
_FILLED = 0.975  # of a set, that a core and twice a sample's error may take
_RESTARTS = 3  # of a descent, while it gains much
_SHARPNESS = 250  # of the smooth maximum over vertices and limits
_STARTS = 1500  # of the targets
_MUCH = 0.3  # of the logarithm of the final set: a descent that gains less is the last
_BETAS, _WARM_UP = (0.8, 0.99), 30  # Adam's memories, and steps until its full rate. More is steadier, and slower
_GAIN_STEP, _STEEPEST = 0.3, 10  # the gain's rate over the shape's, and the norm that a gradient is clipped to
# Of each limit: what a descent aims to stay under, and what the innermost set is then grown to. The rest is for the
# terms that are left out here. More gives larger sets, which fail the check more often.
_AIM, _USED = 0.99, 0.995
_SLOWEST, _SLOW = 0.9999, 30  # the slowest contraction that is free, and the price past it, in times `_PENALTY`
_LEAST_GAP = 1e-5  # under a contraction of one, so that the core stays finite where the set does not contract yet
_PAST_RESTS = 1.03  # times the rests with no offset, that a last set must hold. More widens the final set
_HELD = 0.1  # added to each target's weight, which is one if it is missed. More spreads a set over those held
_EDGE_SHARPNESS = 8  # of the loss at a set's edge. More counts only the targets outside, and is less smooth


def _tensor(array: Array) -> Tensor:
    return torch.tensor(np.asarray(array), dtype=torch.float64)


def _most(values: Tensor) -> Tensor:
    """A smooth maximum of positive values, which is never under the true one."""
    return (torch.logsumexp(_SHARPNESS * values.clamp(min=1e-9).log().flatten(), 0) / _SHARPNESS).exp()


def _of_zonotope(generators: Tensor) -> Tensor:
    """As `Ellipsoid.of_zonotope`, for generators that are already multiplied by L."""
    total = generators.new_zeros(generators.shape[:-2])
    for group in generators.split(GROUP, -1) if generators.shape[-1] else ():
        total = total + (group @ _tensor(sign_patterns(group.shape[-1]))).norm(dim=-2).amax(-1)
    return total


@dataclass(frozen=True)
class _Figures:
    """Of the ellipsoid |L z| <= 1 under a gain, as `Margins` has them but for the smallest terms."""

    L: Tensor
    inverse: Tensor
    contraction: Tensor
    core: Tensor  # its radius
    epsilon: Tensor
    offset_free: Tensor  # the radius at which the guard lets the state stay at each rest with no offset
    shares: Tensor  # of each limit, for a radius of one
    sensed: Tensor  # what the sensor's error adds to those

    def overuse(self, radius: Tensor | float) -> Tensor:
        return (_most(radius * self.shares + self.sensed) / _AIM).log().relu() + _SLOW * (
            self.contraction - _SLOWEST
        ).relu()

    @property
    def needed(self) -> Tensor:
        """The least radius of a last set."""
        return _most(torch.stack([self.core + 2 * self.epsilon, _PAST_RESTS * self.offset_free])) / _FILLED


class _Model:
    def __init__(self, margins: Margins) -> None:
        plant, n, d, limits = margins.plant, margins.n, margins.d, margins.plant.limits
        self.n, self.d, self.plant = n, d, plant
        self.A, self.B, self.sensor = map(_tensor, (plant.M[:, :, :n], plant.M[:, :, d:], margins.sensor))
        self.pushes = _tensor(plant.pushes[:, :, np.abs(plant.pushes).max((0, 1)) > 0])
        self.D, self.offset, self.rests = map(_tensor, (plant.D, margins.offset, margins.offset_free[:, :n]))
        self.remainder, self.remainder_floor = _tensor(plant.remainder), _tensor(plant.remainder_floor)
        # Each side of each limit and of the clip, as a row on y, with the room that it has at the worst setpoint.
        pushed = np.abs(limits.D).sum(1) + limits.remainder_floor
        rows, rooms = [limits.rows, -limits.rows], [limits.high - pushed, -limits.low - pushed]
        for sign, maps in ((-1, margins.lower), (1, margins.upper)):
            rows += [sign * np.hstack([-each[:, :d], np.eye(margins.m)]) for each in maps]
            rooms += [sign * each[:, d] for each in maps]
        stacked, room = np.vstack(rows), np.concatenate(rooms)
        room -= box_support(stacked[:, n:d], plant.setpoints)
        self.rows = _tensor((stacked / room[:, None])[np.isfinite(room)])

    def figures(self, L: Tensor, F: Tensor) -> _Figures:
        n, d, inverse = self.n, self.d, torch.linalg.inv(L)
        reach = torch.cat([inverse.norm(dim=1), inverse.new_zeros(d - n), (F @ inverse).norm(dim=1)])
        rho = (
            torch.linalg.matrix_norm(L @ (self.A + self.B @ F) @ inverse, 2) + (L.abs() @ self.remainder @ reach).norm()
        )
        small = L.abs() @ (self.remainder_floor + self.remainder[:, n:d].sum(1))
        rounded = (L @ self.B @ F).abs() @ self.offset[:n] + 2 * (L @ self.B).abs() @ self.offset[d:]
        pushed = _of_zonotope(L @ torch.cat([self.B @ F @ self.sensor, self.pushes], 2)) + (small + rounded).norm(dim=1)
        through_gain, offset_free = self.rows[:, d:] @ F, inverse.new_zeros(())
        shares, sensed = (
            ((self.rows[:, :n] + through_gain) @ inverse).norm(dim=1),
            (through_gain @ self.sensor).abs().sum(1),
        )
        if len(self.rests):
            taken = _of_zonotope(L @ torch.cat([self.D, self.A @ self.sensor], 2)).amax() + small.norm()
            offset_free = (self.rests @ L.T).norm(dim=1).amax() + taken
        epsilon = _of_zonotope(L @ self.sensor) + (L.abs() @ self.offset[:n]).norm()
        return _Figures(
            L,
            inverse,
            rho.amax(),
            _most(pushed / (1 - rho).clamp(min=_LEAST_GAP)),
            epsilon,
            offset_free,
            shares,
            sensed,
        )


def _descend(model: _Model, start: InvariantSet, loss: Callable[[_Figures], Tensor]) -> InvariantSet:
    """L and F change in the start's own coordinates, where it is a ball. So one rate suits all their entries."""
    L0, F0 = _tensor(start.shape.rows / start.shape.bound), _tensor(start.F)
    sizes = (F0 @ torch.linalg.inv(L0)).norm(dim=1, keepdim=True)
    changes = [torch.zeros_like(each, requires_grad=True) for each in (L0, F0)]
    optimiser, best = torch.optim.Adam(changes, _RATE, _BETAS), (np.inf, L0, F0)
    for step in range(_STEPS):
        optimiser.param_groups[0]["lr"] = _RATE * (1 - step / _STEPS) ** 2 * min(1, (step + 1) / _WARM_UP)
        L, F = torch.linalg.matrix_exp(changes[0]) @ L0, F0 + _GAIN_STEP * sizes * changes[1] @ L0
        total = loss(model.figures(L, F))
        best = min(best, (float(total.detach()), L.detach(), F.detach()), key=lambda each: each[0])
        optimiser.zero_grad()
        total.backward()
        torch.nn.utils.clip_grad_norm_(changes, _STEEPEST)
        optimiser.step()
    shape = Ellipsoid(np.linalg.qr(best[1].numpy()).R, np.ones(1), start.shape.setpoints)
    return InvariantSet(shape, best[2].numpy(), shape)


def innermost(margins: Margins, starts: list[InvariantSet]) -> InvariantSet:
    """From the best of these, an ellipsoid with as small a final set as can be, and as large as the limits allow."""
    model, weights = _Model(margins), _tensor(state_weights(margins.problem))

    def figures(each: InvariantSet) -> _Figures:
        return model.figures(_tensor(each.shape.rows / each.shape.bound), _tensor(each.F))

    def loss(found: _Figures) -> Tensor:
        final = _most(torch.stack([found.core, found.offset_free, 2 * found.epsilon]))
        return torch.dot(weights, (final * found.inverse.norm(dim=1)).log()) + _PENALTY * found.overuse(found.needed)

    best = min(starts, key=lambda each: float(loss(figures(each))))
    for _ in range(_RESTARTS):
        before, best = float(loss(figures(best))), _descend(model, best, loss)
        if float(loss(figures(best))) > before - _MUCH:
            break
    found = figures(best)
    radius = float(((_USED - found.sensed) / found.shares).min().clamp(1e-9, float(4 * found.needed)))
    shape = best.shape.within(np.full(1, radius))
    return InvariantSet(shape, best.F, shape)


def around(margins: Margins, inner: InvariantSet, targets: Targets, missed: Array) -> InvariantSet:
    """An ellipsoid whose core lies in `inner`, and that comes near the targets, above all those `missed`."""
    model, n = _Model(margins), margins.n
    L = _tensor(inner.shape.rows / inner.shape.bound)
    room = _FILLED - 2 * model.figures(L, _tensor(inner.F)).epsilon
    points, ways, rows = targets.segments()
    some = np.random.default_rng(0).choice(len(rows), _STARTS, p=(missed + _HELD) / (missed + _HELD).sum())
    starts, along = _tensor(points[rows[some], :n]), _tensor(ways[rows[some], :n])

    def loss(found: _Figures) -> Tensor:
        start, way = starts @ found.L.T, along @ found.L.T
        share = (-(start * way).sum(1) / (way.square().sum(1) + 1e-30)).clamp(0, 1).detach()
        levels = ((start + share[:, None] * way).square().sum(1) + 1e-6).log() / 2
        held = torch.linalg.matrix_norm(L @ found.inverse, 2) * found.core / room
        beyond = torch.stack([held, (found.core + 2 * found.epsilon) / _FILLED]).log().relu().sum()
        return torch.nn.functional.softplus(levels, _EDGE_SHARPNESS).mean() + _PENALTY * (beyond + found.overuse(1))

    return _descend(model, inner, loss)
