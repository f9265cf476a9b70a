"""From a table to the guard's constants, in a given arithmetic."""

from dataclasses import replace

import numpy as np

from rmpcgen.certificate.bounds import SLACK, Bounds, bounds, conversion_error, dot_error, row_margin, slip
from rmpcgen.certificate.record import Guard, Steering, Table
from rmpcgen.errors import CheckError
from rmpcgen.problem import Problem
from rmpcgen.problem.interface import EPS, Arithmetic, Interface
from rmpcgen.problem.record import EXTENT
from rmpcgen.problem.setpoints import reach
from rmpcgen.records import Array

LARGEST_SIZE = 32.0  # under the fixed-point saturation of norms at 64
# How far a network may raise the state's value for a while. More lets it cut cost, and a bad one dawdle for longer.
SLACK_FOR = {"imitate": 1.5, "cost": 12.0}
_SHARE = 0.05  # of the slowest gain's contraction, that the budget demands of every move
_PACE = 0.25  # of the slowest decay that an ellipsoid's own gain gives a constant plant
_LARGEST_CORE = 0.97
_UP = 1 + 1e-6  # so that the checker's doubles may round another way, on another machine too


def squared(arithmetic: Arithmetic, value: Array) -> Array:
    """Squares, rounded down in the format that sums of squares have."""
    return (Arithmetic(2 * arithmetic.fraction) if arithmetic.fraction is not None else arithmetic).signal(value**2, -1)


def rounded(table: Table, arithmetic: Arithmetic) -> Table:
    L, F = arithmetic.coefficients(table.L), arithmetic.coefficients(table.F)
    return replace(table, L=L, F=F, size=arithmetic.signal(table.size, -1))


def within_limits(problem: Problem, table: Table, found: Bounds) -> Array:
    """Whether each ellipsoid's gain keeps the limits that its tier promises."""
    soft = np.concatenate([problem.moves.soft, problem.states.soft])
    excused = soft & (np.arange(len(table)) >= table.hard)[:, None]
    keeps = (excused | (np.hstack([found.move_load, found.state_load]) <= 1)).all(1)
    return np.asarray(keeps & (found.clip_load <= 1).all(1) & (found.extent <= EXTENT).all(1))


def cores(found: Bounds, rate: float | Array) -> Array:
    """Outside this radius, a gain contracts at least at the budget's rate. The blur lets noisy moves pass inside."""
    least = found.own_delta / np.maximum(rate - found.rho, 1e-300)
    return np.where(rate > found.rho, least + 3 * found.blur, np.inf)


def own_cores(found: Bounds) -> Array:
    """The cores that the ellipsoids have at worst, each when it is the slowest of its table."""
    return cores(found, 1 - _SHARE * (1 - found.rho))


def sound(problem: Problem, table: Table, found: Bounds) -> Array:
    fit = (found.rho < 1 - 1e-5) & (own_cores(found) < _LARGEST_CORE * table.size)
    return np.asarray(fit & within_limits(problem, table, found))


def limit_order(problem: Problem) -> Array:
    return np.argsort(problem.states.soft, kind="stable")


def state_bounds(problem: Problem, io: Interface, AB: Array, rows: Array, found: Bounds) -> tuple[Array, Array]:
    """The bounds on the computed rows that keep the true next state inside its limits, for any clipped move."""
    n, order, limits = problem.n, limit_order(problem), problem.states
    farthest = (io.u_high - io.u_low) / io.scale[n:]
    extent = SLACK * np.concatenate([found.extent[:, :n].max(0), farthest])
    exact = limits.rows[order]
    margin = row_margin(exact, slip(problem, io, AB), extent) + np.abs(rows - exact) @ (np.abs(AB).max(0) @ extent)
    margin += io.arithmetic.unit
    return np.maximum(limits.low[order] + margin, -EXTENT), np.minimum(limits.high[order] - margin, EXTENT)


def move_bounds(problem: Problem, io: Interface) -> tuple[Array, Array]:
    """Soft input limits, as bounds on the computed scaled u."""
    n, limits = problem.n, problem.moves
    offset, relative = conversion_error(problem, io)
    ends = np.outer([-EXTENT, EXTENT], np.ones(problem.m))
    for row, low, high in zip(
        *(part[limits.soft] for part in (limits.rows[:, n:], limits.low, limits.high)), strict=True
    ):
        j = row.argmax()
        ends[:, j] = np.clip(np.array([low, high]) / row[j], -EXTENT, EXTENT)
    ends = ends * (1 - 2 * relative - dot_error(io, 2)) + np.outer([1, -1], offset[n:])
    wanted = slice(None if limits.soft.any() else 0)
    return ends[0, wanted], ends[1, wanted]


def _steering(problem: Problem, io: Interface, table: Table, core: Array, pace: Array) -> Steering | None:
    frame, tracking, number = problem.frame, problem.frame.tracking, io.arithmetic
    if tracking is None:
        return None
    n, hard = problem.n, slice(table.hard)
    # An ellipsoid lets v lead the state by some distance, and closes that at its own pace. Those that are wider than
    # the quickest would only leave the state under a sluggish gain, so they give no more room than their cores.
    lead = (table.size / np.linalg.norm(table.L @ (io.shift[:n] / io.scale[:n, None]), 2, axis=(1, 2)))[hard]
    brisk = lead <= lead[np.argmax(lead * (1 - pace[hard]))]
    room = np.maximum(0.9 * table.size, (table.size + core) / 2)[hard]
    room = np.where(brisk, room, np.minimum(room, 1.05 * core[hard]))
    widest = table.L[np.argmax(n * np.log(table.size[hard]) - np.linalg.slogdet(table.L[hard])[1])] / io.scale[:n]
    slack = 4 * EPS * (np.abs(tracking.r0) + np.abs(reach(tracking)).max(0))
    return Steering(
        room_squared=squared(number, room),
        r_low=number.signal((tracking.r_min - tracking.r0 - slack) / io.r_unit, -1),
        r_high=number.signal((tracking.r_max - tracking.r0 + slack) / io.r_unit, 1),
        nearest=number.coefficients(np.linalg.pinv(widest @ io.shift[:n]) @ widest),
        output=number.coefficients(
            np.pad(tracking.C, ((0, 0), (0, n - frame.nx))) * frame.scale[:n] / io.r_unit[:, None]
        ),
        headroom=number.signal(tracking.headroom / io.r_unit),
        integral_gain=number.coefficients(np.array([tracking.integral_gain])),
    )


def _paces(problem: Problem, table: Table, rate: float) -> Array:
    """Under the slow proved rate a network could all but stall. These are brisker, and any below it is sound."""
    radius = np.abs(np.linalg.eigvals(problem.A + problem.B @ table.F[:, None])).max((1, 2))
    return np.asarray(np.minimum(1 - _PACE * (1 - radius), rate))


def _widened(problem: Problem, table: Table, core: Array, blur: Array) -> Array:
    """Each core, grown to fill the box about the hard ones. Else a sluggish gain's wide core would trap the state."""
    reaches = table.reaches()[:, : problem.frame.nx]
    box = ((core + blur)[:, None] * reaches)[: table.hard].max(0)
    return np.asarray(np.maximum(core, np.minimum((box / reaches).min(1) - blur, _LARGEST_CORE * table.size)))


def surviving(problem: Problem, table: Table, io: Interface) -> Array:
    """Whether each ellipsoid is sound once its constants are rounded to this arithmetic."""
    table = rounded(table, io.arithmetic)
    return sound(problem, table, bounds(problem, io, table, io.arithmetic.coefficients(problem.AB)))


def make_guard(problem: Problem, table: Table, io: Interface, slack: float) -> Guard:
    """An ellipsoid that does not survive this arithmetic's rounding is left out."""
    number = io.arithmetic
    AB, table = (
        number.coefficients(problem.AB),
        rounded(table, number).take(np.flatnonzero(surviving(problem, table, io))),
    )
    if not table.hard:
        raise CheckError(
            "No ellipsoid contracts by more than fixed point rounds. In floats some do: use --arithmetic float."
        )
    found = bounds(problem, io, table, AB)
    rate = number.coefficients(np.array([1 - _SHARE * (1 - found.rho.max())]), 1)
    least = cores(found, rate[0]) * (_UP + 4 * EPS) + number.unit
    core = number.signal(_widened(problem, table, least, found.blur), 1)
    pace = number.coefficients(_paces(problem, table, rate[0])[:, None], -1)[:, 0]
    rows = number.coefficients(problem.states.rows[limit_order(problem)])
    (row_low, row_high), (move_low, move_high) = state_bounds(problem, io, AB, rows, found), move_bounds(problem, io)
    return Guard(
        interface=io,
        table=table,
        size_squared=squared(number, table.size),
        core=core,
        core_squared=squared(number, core),
        blur=number.signal(2 * _UP * found.blur[found.blur > 0], 1),
        delta=number.signal(found.delta * _UP, 1),
        spread=number.coefficients(found.spread.max(0) * _UP, 1),
        rate=rate,
        pace=pace,
        slack=number.coefficients(np.array([slack])),
        AB=AB,
        rows=rows,
        row_low=number.signal(row_low + 1e-9, 1),
        row_high=number.signal(row_high - 1e-9, -1),
        hard_rows=int((~problem.states.soft).sum()),
        move_low=number.signal(move_low + 1e-9, 1),
        move_high=number.signal(move_high - 1e-9, -1),
        steering=_steering(problem, io, table, least, pace),
    )
