"""The tables for measured parameters, and for the rest and the limits that they move."""

from dataclasses import dataclass

import numpy as np

from rmpcgen.emit.tables import CTable, Maker, floats, integers
from rmpcgen.network.integer import norm_bits
from rmpcgen.problem import Frame
from rmpcgen.problem.interface import EPS, Interface
from rmpcgen.records import Array

_FAR = 16  # scales from the middle of its range, where a reading is clamped. It is then known to be wild


@dataclass(frozen=True)
class ReadingConstants:
    """`centre`, `far` and `scale` are in working units, and the others scaled."""

    centre: Array
    far: Array
    scale: Array
    span: Array  # that the guard's q is held to
    widest_span: Array  # that holds the true one
    error: Array
    step: Array


def reading_constants(frame: Frame, io: Interface) -> ReadingConstants:
    assert frame.measured
    measured, number, last = frame.measured, io.arithmetic, slice(len(io.aim.scale) - frame.n_measured, None)
    error, scale = np.minimum(measured.error, _FAR / 2), io.aim.scale[last]
    return ReadingConstants(
        centre=io.aim.centre[last],
        far=_FAR * scale,
        scale=scale,
        span=io.aim.high[last] / scale,
        widest_span=number.signal(measured.readings.span, 1),
        error=number.signal(error + 2 * _FAR * EPS * (error > 1) + 4 * EPS, 1),
        step=number.signal(np.minimum(measured.step, 4), 1),
    )


def is_narrowed(io: Interface) -> bool:
    """Whether a proposer may aim at a setpoint that the applied one cannot reach."""
    count = len(io.r0)
    return not np.array_equal([io.v_low, io.v_high], [io.aim.low[:count], io.aim.high[:count]])


def moving_tables(frame: Frame, io: Interface) -> list[CTable]:
    if not (moving := io.moving):
        return []
    make, read, fixed = Maker(io.arithmetic), reading_constants(frame, io), io.arithmetic.fixed
    tables = [
        make.signal(
            "P_CENTRE", read.centre, "The middle of each measured parameter's range, and the farthest reading."
        ),
        make.signal("P_FAR", read.far),
        make.signal(
            "SPAN", read.span, "Scaled: half of that range, rounded either way, a reading's error, and the rate."
        ),
        make.signal("WIDEST_SPAN", read.widest_span),
        make.signal("P_ERROR", read.error),
        make.signal("MOST_STEP", read.step),
        make.factors(
            "MOVED", moving.rest.reshape(-1, len(moving.powers)), "Polynomials: for the rest, and any limits."
        ),
        make.factors("CLIP", moving.clip),
        make.signal(
            "TIGHTEST", moving.tightest[: frame.n_measured and None], "Those limits, with no reading to trust."
        ),
    ]
    if len(moving.norm):
        tables += [
            make.signal("MOVE_LOW", moving.room[0], "About any rest, a scaled move in this box is inside the limits."),
            make.signal("MOVE_HIGH", moving.room[1]),
        ]
    if is_narrowed(io):
        tables += [
            make.signal("AIM_LOW", io.aim.low[: frame.nr], "The setpoints that may be aimed at."),
            make.signal("AIM_HIGH", io.aim.high[: frame.nr]),
        ]
    tables.append(integers("NORM_BITS", "int16_t", norm_bits(moving), 16) if fixed else floats("P_SCALE", read.scale))
    return [each for each in tables if each.values.size]
