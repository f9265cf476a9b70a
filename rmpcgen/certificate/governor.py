"""How the applied setpoint moves, and how long a proposer may take. Of this, only `step` is in the proof."""

import numpy as np

from rmpcgen.certificate.chain import Chain
from rmpcgen.certificate.fitting import setpoint_slopes, setpoint_step
from rmpcgen.certificate.margins import Margins
from rmpcgen.certificate.polytopes import decay
from rmpcgen.certificate.record import EmittedSet, Governor, InvariantSet
from rmpcgen.certificate.shapes import Ellipsoid, Shape, box_support
from rmpcgen.problem import Problem
from rmpcgen.problem.interface import EPS
from rmpcgen.problem.lqr import nominal_lqr, nominal_rate
from rmpcgen.problem.setpoints import setpoint_range, setpoint_scale
from rmpcgen.records import Array

_ROOM = 0.9  # of a set, that the governor fills. The rest lets a proposal differ from the set's own gain
_FLAT = 1e-3  # a face whose slope in v is under this is left out when v slides
_SETTLING = 10  # time constants, in which a linear loop comes from the region's edge to a terminal set
_GENEROSITY = 2
_SPARE_SAMPLES = 50  # added to the patience. More frees a proposer in a quick loop, and delays the fallback
# The way to the goal may be halved until it is so many times shorter than v's lead, with a count in this range. More
# halvings let v creep on where there is little room, and lengthen the bisection in each step.
_FINER, _HALVINGS = 16, (7, 30)


def _centre_room(shape: Shape, bound: Array) -> Array:
    """How far each measure is from its bound at rest, at the worst setpoint."""
    return bound if isinstance(shape, Ellipsoid) else bound - box_support(shape.rows[:, shape.n :], shape.setpoints)


def _lead(margins: Margins, shape: Shape) -> float:
    """The share of its range by which v can jump from a state at rest."""
    across = margins.plant.rest[: margins.n] @ np.diag(np.ptp(shape.setpoints, axis=0))
    starts = np.hstack([np.vstack([across.T, -across.T]), np.tile(shape.setpoints.mean(0), (2 * across.shape[1], 1))])
    return float(min(1.0, 1 / (shape.levels(starts).max() + 1e-300)))


def _saturation(margins: Margins, shape: Shape, F: Array) -> float:
    """How many times its limit a gain asks of an input, within a set."""
    d, gain = margins.d, np.pad(F, ((0, 0), (0, margins.d - margins.n)))
    wanted = np.maximum(shape.support(gain), shape.support(-gain))
    return float((wanted / np.minimum(-margins.lower[0, :, d], margins.upper[0, :, d])).max())


def _time_constant(margins: Margins, each: InvariantSet) -> float:
    """In samples. A clipped gain is slower by about as much as its move is cut."""
    return max(1, _saturation(margins, each.shape, each.F) / 3) / max(decay(margins, each.F), 1e-9)


def _speeds(margins: Margins, chain: Chain) -> tuple[Array, Array]:
    """For each set: how far it lets v lead the state, and the share of v's range that it then covers in a sample."""
    leads = np.array([0 if each.soft else _lead(margins, each.shape) for each in chain.sets])
    return leads, leads / np.array([_time_constant(margins, each) for each in chain.sets])


def patience(problem: Problem, margins: Margins, chain: Chain) -> int:
    """Twice what a good controller may need: across the setpoints, in from afar at full input, and on to rest."""
    K, nominal = nominal_lqr(problem)[1], 1 / (1 - nominal_rate(problem))
    # A robust loop is slower than the middle plant's LQR, and a good one quicker than the first set's own gain.
    time_constant = max(nominal, np.sqrt(nominal * _time_constant(margins, chain.sets[0])))
    saturated = nominal * max(_saturation(margins, each.shape, K) for each in chain.sets) / 4
    travel = 1 / _speeds(margins, chain)[1].max() if margins.d > margins.n else 0
    return int(min(_GENEROSITY * (travel + saturated + _SETTLING * time_constant) + _SPARE_SAMPLES, 2**31 - 1))


def _slide(margins: Margins, shape: Shape) -> Array:
    slopes = setpoint_slopes(margins, shape)
    if isinstance(shape, Ellipsoid):
        return np.asarray(-np.linalg.pinv(slopes) @ shape.rows)
    return np.asarray(np.where(np.abs(slopes) > _FLAT, 1 / (slopes + (slopes == 0)), 0))


def make_governor(problem: Problem, margins: Margins, chain: Chain, emitted: list[EmittedSet]) -> Governor | None:
    tracking, io = problem.frame.tracking, margins.io
    if tracking is None:
        return None
    number, working = io.arithmetic, setpoint_scale(tracking) / io.r_unit
    # A set that is wider than the quickest would only leave the state under a sluggish gain, so it gives no room.
    leads, speeds = _speeds(margins, chain)
    rooms = [
        each.enter - (1 - _ROOM) * np.abs(_centre_room(each.exact.shape, each.enter))
        if lead <= leads[speeds.argmax()]
        else -each.keep
        for each, lead in zip(emitted, leads, strict=True)
    ]
    slides = [
        _slide(margins, each.shape) * (working[:, None] if isinstance(each.shape, Ellipsoid) else working)
        for each in chain.sets
    ]
    formats = {
        kind: number.for_factors(
            np.vstack([one for one, each in zip(slides, chain.sets, strict=True) if each.shape.kind == kind])
        )
        for kind in {each.shape.kind for each in chain.sets}
    }
    last = [each for k, each in enumerate(chain.sets) if chain.successors[k] == k]
    step = min(setpoint_step(margins, each.core, each.shape) for each in last)
    rounding = 4 * EPS * (np.abs(tracking.r0) + np.abs(setpoint_range(tracking)).max(0))
    return Governor(
        step=number.signal(min(step, 1) * working, -1),
        halvings=int(np.clip(np.ceil(np.log2(_FINER / leads[speeds.argmax()])), *_HALVINGS)),
        room=tuple(number.signal(each, -1) for each in rooms),
        slide=tuple(formats[each.shape.kind].signal(one) for one, each in zip(slides, chain.sets, strict=True)),
        r_low=number.signal((tracking.r_min - tracking.r0 - rounding) / io.r_unit, -1),
        r_high=number.signal((tracking.r_max - tracking.r0 + rounding) / io.r_unit, 1),
    )
