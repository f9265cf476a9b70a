"""How far the next measured state can lie from the guard's prediction. docs/method.md derives these bounds.

y is the guard's own (z, u). A bound has a part in proportion to |y|, and a constant part.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from rmpcgen.certificate.record import Table
from rmpcgen.problem import Problem
from rmpcgen.problem.interface import EPS, Interface
from rmpcgen.problem.record import EXTENT
from rmpcgen.problem.setpoints import reach
from rmpcgen.records import Array

SLACK = 1 + 1e-3  # on error terms: covers their products with each other, and the doubles that they are computed in
_GROUP = 10  # corners are enumerated over this many generators at once


def dot_error(interface: Interface, terms: int) -> float:
    """The relative error of a sum of products, in any order, fused or not. Integer sums are exact."""
    return 0.0 if interface.arithmetic.fixed else terms * EPS * (1 + 1e-5)


def equilibrium_range(problem: Problem) -> tuple[Array, Array]:
    """The least and greatest physical (z, u) that any applied setpoint stands for."""
    frame = problem.frame
    ends = np.tile(frame.origin, (2, 1))
    if frame.tracking:
        moved = np.array([frame.tracking.shift * end for end in reach(frame.tracking)])
        ends = ends + np.array([moved.min(0).sum(1), moved.max(0).sum(1)])
    return frame.on_z_and_u(ends[0]), frame.on_z_and_u(ends[1])


def conversion_error(problem: Problem, io: Interface) -> tuple[Array, float]:
    """|y - its true value| <= constant + relative |y|, from the floats that cross the interface and their centring."""
    frame = problem.frame
    origin, scale = frame.on_z_and_u(frame.origin), frame.on_z_and_u(frame.scale)
    relative = (frame.nr + 4 if frame.nr or origin.any() else 1) * EPS
    error = np.abs(io.origin * io.unit - origin) + relative * np.abs(origin)
    if frame.tracking:
        shift, farthest = frame.on_z_and_u(frame.tracking.shift), np.abs(reach(frame.tracking)).max(0)
        error += (np.abs(io.shift * io.unit[:, None] / io.r_unit - shift) + 2 * relative * np.abs(shift)) @ farthest
    return SLACK * (error / scale + 2 * io.arithmetic.unit), relative


@dataclass(frozen=True)
class Slip:
    """Entry by entry, the next z is  AB_g y + generators_g w + e,  with |w| <= 1 and |e| <= relative @ |y| + constant.

    `e` also pays for the rounding of the prediction and of the norms that are then taken. A gain of the table is
    applied with no prediction, and for it `own_relative` is enough. With sensor error, the next z is the true one, and
    the guard's z is off the true one by  seen w.
    """

    generators: Array
    seen: Array
    relative: Array
    own_relative: Array
    constant: Array


def slip(problem: Problem, io: Interface, AB: Array) -> Slip:
    n, size = problem.n, np.abs(problem.AB).max(0) + problem.remainder
    noisy = np.diag(problem.sensor)[:, problem.sensor > 0]
    generators = np.concatenate([problem.D, problem.A @ noisy], axis=2)
    offset, converted = conversion_error(problem, io)
    seen = np.diag(problem.sensor + offset[:n] + SLACK * converted * EXTENT)[:, : n if noisy.size else 0]
    own = 2 * converted + dot_error(io, n)  # this measurement, the next, and the next L z
    # Then the prediction, its own L z, two sums of squares, and the arithmetic of the comparison.
    rounding = own + dot_error(io, n + problem.m) + dot_error(io, n) + dot_error(io, 2 * n + 8)
    model = problem.remainder + np.abs(AB - problem.AB).max(0)
    constant = size @ offset + model[:, :n] @ problem.sensor + problem.noise + offset[:n]
    constant = constant + rounding * np.abs(generators).sum(2).max(0) + io.arithmetic.unit
    return Slip(generators, seen, SLACK * (model + rounding * size), SLACK * (model + own * size), SLACK * constant)


def _farthest_corner(generators: Array) -> float:
    """The greatest norm over the vertices' zonotopes; past `_GROUP` generators, a bound on it."""
    total = np.zeros(len(generators))
    for start in range(0, generators.shape[2], _GROUP):
        group = generators[:, :, start : start + _GROUP]
        signs = np.array([(1, *rest) for rest in itertools.product((1, -1), repeat=group.shape[2] - 1)])
        total += np.linalg.norm(group @ signs.T, axis=1).max(1)
    return float(total.max()) * (1 + 64 * EPS)


@dataclass(frozen=True)
class Bounds:
    """For each ellipsoid, with t the guard's computed |L z| and t+ its next value.

    With sensor error, t is any number with  true |L z| <= t + blur.  A measurement gives one, and so does the bound on
    t+ from the step before. So an error is charged where it moves the plant, and not anew for being there.
    """

    blur: Array
    delta: Array  # any move: t+ <= the computed max over g of |L AB_g y|, + delta + spread . |y|
    spread: Array
    rho: Array  # its own gain: t+ <= rho t + own_delta
    own_delta: Array
    extent: Array  # the most that each entry of y reaches inside it, under its own gain
    move_load: Array  # the share of each row of `problem.moves` that its gain uses
    state_load: Array
    clip_load: Array  # above one, the emitted clipping could change its move


def row_margin(rows: Array, found: Slip, extent: Array) -> Array:
    """How far each row of the true next state can lie from its prediction, for |y| <= extent."""
    pushed = np.abs(rows @ found.generators).sum(2).max(0)
    return np.asarray(pushed + (extent @ found.relative.T + found.constant) @ np.abs(rows).T)


def _clip_rows(problem: Problem, io: Interface) -> Array:
    """Rows on y such that |row| <= 1 leaves a move untouched by the emitted limits."""
    n, eye = problem.n, np.eye(problem.n + problem.m)
    low, high = (end[n:] / io.unit[n:] for end in equilibrium_range(problem))
    rooms, rows = [np.minimum(io.u_high - high, low - io.u_low)], [eye[n:]]
    if len(io.du_low):
        rounding = 2 * EPS * np.maximum(-io.u_low, io.u_high)
        rooms.append(np.minimum(io.du_high, -io.du_low) - rounding)
        rows.append(eye[n:] - eye[n - problem.m : n])
    return np.vstack(
        [row * (io.scale[n:] / np.maximum(room, 1e-30))[:, None] for row, room in zip(rows, rooms, strict=True)]
    )


def bounds(problem: Problem, io: Interface, table: Table, AB: Array) -> Bounds:
    n, unit, found = problem.n, io.arithmetic.unit, slip(problem, io, AB)
    offset, converted = conversion_error(problem, io)
    columns, inverse = np.linalg.norm(table.L, axis=1), np.linalg.inv(table.L)
    floor = 4 * (np.sqrt(n) + 1) * unit  # the absolute error of two norms and the budget
    rest, spread = columns @ found.constant + floor, columns @ found.relative

    # |L z| <= stretch t + floor. Under the gain, y = lifted @ L z + an error of at most gain_error |L z| + offset.
    lifted = np.concatenate([inverse, table.F @ inverse], axis=1)
    reaches = np.linalg.norm(lifted, axis=2)
    stretch = 1 / np.maximum(1e-9, 1 - SLACK * dot_error(io, n) * (columns * reaches[:, :n]).sum(1))
    stretch *= 1 + dot_error(io, n)
    gain_error = np.zeros_like(reaches)
    gain_error[:, n:] = (dot_error(io, n) + 2 * converted) * np.einsum("kij,kj->ki", np.abs(table.F), reaches[:, :n])
    through_B = columns @ np.abs(AB).max(0) * (np.arange(n + problem.m) >= n)
    contraction = np.array(
        [np.linalg.norm(L @ AB @ each, 2, axis=(1, 2)).max() for L, each in zip(table.L, lifted, strict=True)]
    )
    rho = contraction + SLACK * ((columns @ found.own_relative * reaches).sum(1) + (through_B * gain_error).sum(1))
    rho = rho * stretch * (1 + dot_error(io, n + 4) + 1e-12)

    pushed = own_pushed = np.array([_farthest_corner(L @ found.generators) for L in table.L])
    blur, farthest = np.zeros(len(table)), table.size
    if found.seen.size:
        # The remembered bound passes through a square and a root, which are both rounded down.
        lost = 2.0**-14 if io.arithmetic.fixed else 4e-6
        rho, rest = rho * (1 + lost), rest + floor
        blur = np.array([_farthest_corner(L[None] @ found.seen) for L in table.L])
        blur = SLACK * (blur + 3 * (stretch - 1 + lost) * table.size) + floor
        farthest = (table.size + 2 * SLACK * blur) * (1 + lost) + floor
        own = (L @ np.dstack([problem.D, AB[:, :, n:] @ F @ found.seen]) for L, F in zip(table.L, table.F, strict=True))
        own_pushed = np.array([_farthest_corner(each) for each in own]) + (2 * rho - contraction - 1) * blur
    delta = np.maximum(pushed - blur, 0) + rest
    own_delta = np.maximum(own_pushed, 0) + rest + SLACK * 2 * (through_B + spread) @ offset + floor

    radius = (stretch * farthest + floor)[:, None]
    wobble = SLACK * ((gain_error + converted * reaches) * radius + 2 * offset)
    extent = reaches * radius + wobble

    def load(rows: Array) -> Array:
        return np.asarray(np.linalg.norm(rows @ lifted, axis=2) * radius + wobble @ np.abs(rows).T)

    state_load = np.max([load(problem.states.rows @ vertex) for vertex in AB], axis=0)
    state_load += row_margin(problem.states.rows, found, extent)
    move_load, clip_load = load(problem.moves.rows), load(_clip_rows(problem, io))
    return Bounds(blur, delta, spread, rho, own_delta, extent, move_load, state_load, clip_load)
