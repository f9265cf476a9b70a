"""What the proof pays for measured parameters: their error, their rate, and the room that moving limits leave.

docs/measured.md derives each bound by name. A polynomial's bounds come from its coefficients, or from a grid and the
most that it can change between nodes.
"""

import itertools
from dataclasses import replace

import numpy as np

from rmpcgen.errors import InputError
from rmpcgen.problem.enclosure import grid
from rmpcgen.problem.family import Family
from rmpcgen.problem.feedforward import RestEquations, as_expressions, fit_polynomials, middle_plants, q_grid
from rmpcgen.problem.interface import EPS, exact_in_both, fixed_point, rest_travel
from rmpcgen.problem.limits import Span, move_and_state_limits
from rmpcgen.problem.measured import Measured, Polynomials, Readings
from rmpcgen.problem.moving_limits import MovingLimits, bounds_over
from rmpcgen.problem.record import Frame, Problem
from rmpcgen.problem.setpoints import setpoint_scale, wanted_range
from rmpcgen.records import Array
from rmpcgen.spec import Spec

_NODES = 20_000
_SPARE = 1 + 1e-3  # for the doubles in which these bounds are computed, and for products of errors
_CIRCLE_ROUNDING = 32 * EPS  # covers the squares, the root and the scaling in floats, and the rounding to a float
_LEAST_ROOM = 0.1  # of an input's limit: setpoints whose rest leaves less at some parameter values are not held there


def _slopes(table: Array, fitted: Polynomials, readings: Readings) -> Array:
    """For each polynomial and each q: the most that it changes, for a unit of that q, in the range or just past it."""
    span, powers = _SPARE * readings.span, fitted.powers
    return np.asarray(np.abs(table) @ (powers * np.prod(span**powers, axis=1)[:, None] / span))


def _range(table: Array, fitted: Polynomials, readings: Readings) -> Array:
    """The least value of each polynomial, and the greatest."""
    q = q_grid(readings, _NODES)
    values, cells = table @ fitted.terms(q).T, [len(np.unique(each)) - 1 for each in q.T]
    slack = _SPARE * _slopes(table, fitted, readings) @ (readings.span / cells)
    return np.array([values.min(-1) - slack, values.max(-1) + slack])


def _setpoint_corners(frame: Frame, held: Array) -> Array:
    """The corners of the scaled v, each with a last entry of one."""
    scaled = held / setpoint_scale(frame.tracking) if frame.tracking else held
    return np.array([(*each, 1.0) for each in itertools.product(*((1 + 1e-5) * scaled.T))])


def _rest_range(frame: Frame, rows: Array) -> Array:
    """The least and the greatest that the polynomials add to these rows on the scaled (x, u), at any held setpoint."""
    assert frame.measured
    fitted = frame.measured.fitted
    table = np.einsum("ri,ict,kc->krt", rows, fitted.rest, _setpoint_corners(frame, fitted.held))
    low, high = _range(table, fitted, frame.measured.readings)
    return np.array([low.min(0), high.max(0)])


def _misfit(equations: RestEquations, fitted: Polynomials, readings: Readings) -> Array:
    """The polynomials' rest leaves a residual r in the equations M (x, u) = 0, so an exact rest lies within |M⁺ r|.

    In a cell of the grid, M and r differ from a node's by at most dM and dr. The distance d then obeys
    d <= |M⁺| (|r| + dr + dM d).
    """
    frame, middle, n = equations.frame, equations.middle, equations.frame.nx
    rest = as_expressions(fitted.rest, fitted.powers, readings) * frame.scale[:, None] + equations.linear
    rates, tracked = middle.rates(middle.corners[0]), np.pad(equations.tracked, ((0, 0), (0, frame.nu)))
    residual = np.vstack([rates @ rest, tracked @ (rest - equations.linear)])
    residual[:n, -1] += middle.corners[0, :, -1] if equations.has_constant else 0
    both = Family(np.hstack([np.vstack([rates, tracked]), residual])[None], 0, middle.ranges, None)
    points, bend = grid(both, 3000, 0) if middle.ranges else (np.zeros((1, 0)), 0)
    cells = [len(np.unique(each)) for each in points.T]
    if min(cells, default=9) < 9:  # M may change much along a parameter in which it does not bend
        lines = [
            np.linspace(ends[0], ends[1], max(count, int(3000 ** (1 / len(cells)))))
            for ends, count in zip(both.box, cells, strict=True)
        ]
        points, cells = np.array(list(itertools.product(*lines))), [len(each) for each in lines]
    nodes = both.unsampled(points)[:, 0]
    shaped = nodes.reshape(*cells, *nodes.shape[1:])
    steps = [np.abs(np.diff(shaped, axis=k)).reshape(-1, *nodes.shape[1:]).max(0) for k in range(len(cells))]
    change, width = sum(steps, 0 * nodes[0]) + bend, len(frame.scale)
    norms = np.linalg.norm(nodes[:, :, :width] * equations.sizes, axis=2, keepdims=True) + 1e-300
    inverse = np.linalg.pinv(nodes[:, :, :width] * equations.sizes / norms, rcond=1e-12) / norms.mT
    inverse = np.abs(inverse) * equations.sizes[:, None]
    loop = inverse @ change[:, :width]
    if np.abs(np.linalg.eigvals(loop)).max() > 0.9:
        raise InputError(
            "The middle plant's rest changes too sharply with the measured parameters: narrow their ranges."
        )
    distance = np.linalg.solve(np.eye(width) - loop, inverse @ (np.abs(nodes[:, :, width:]) + change[:, width:]))
    return np.asarray(_SPARE * distance.sum(2).max(0) / frame.scale)


def _room(frame: Frame, measured: Measured, held: Array) -> Array:
    """Under the computed rest's input and over it, for every reading and every setpoint in `held`."""
    fitted, readings, nx, m = measured.fitted, measured.readings, frame.nx, frame.nu
    scale, corners = frame.scale[nx:], _setpoint_corners(frame, held)
    rests = np.einsum("ict,kc->kit", fitted.rest[nx:], corners)
    linear = frame.tracking.rest_map[nx:] * setpoint_scale(frame.tracking) if frame.tracking else np.zeros((m, 0))
    rests[:, :, 0] += corners @ np.column_stack([linear, frame.origin[nx:]]).T / scale
    low, high = _range(rests, fitted, readings)
    room = np.array([low.min(0) - frame.u_min / scale, frame.u_max / scale - high.max(0)])
    if measured.has_box:
        gaps = [
            _range(sign * (each - rests), fitted, readings)[0].min(0)
            for sign, each in zip((-1, 1), np.split(measured.clip[: 2 * m], 2), strict=True)
        ]
        room = np.minimum(room, gaps)
    if measured.has_circle:
        # The largest t with  | |rest| + t | <= radius,  in physical units, with the slack of the grid's cells.
        q = q_grid(readings, _NODES)
        half_cells = readings.span / [len(np.unique(each)) - 1 for each in q.T]
        terms, radius = fitted.terms(q).T, measured.clip[-1]
        sizes = (np.abs(rests @ terms) + (_slopes(rests, fitted, readings) @ half_cells)[:, :, None]) * scale[:, None]
        radii = (radius @ terms - _slopes(radius, fitted, readings) @ half_cells).clip(0) * measured.radius_scale
        mean, squares = sizes.mean(1), (radii**2 * (1 - 4 * _CIRCLE_ROUNDING) - (sizes**2).sum(1)) / m
        room = np.minimum(room, (np.sqrt(np.maximum(mean**2 + squares, 0)) - mean).min() / scale)
    rounding = 2 * measured.rest_rounding[nx:] + 8 * EPS * (np.abs(frame.origin) + rest_travel(frame))[nx:] / scale
    return np.asarray(
        (room / _SPARE - rounding - 16 * fixed_point(frame).unit * measured.radius_scale / scale) * [[-1], [1]]
    )


def _held(frame: Frame, measured: Measured) -> Array:
    """The spec's setpoints, drawn in toward the first one until every rest leaves the fallback room."""
    wanted = measured.fitted.held

    def room(held: Array) -> Array:
        return np.asarray(_room(frame, measured, held) * [[-1], [1]])

    if (first := room(0 * wanted)).min() <= 0:
        name = frame.inputs[int(first.min(0).argmin())]
        raise InputError(
            f"At some values of the measured parameters, no {name} inside its limits holds the operating point: "
            "narrow their ranges, or move operating_point."
        )
    least = np.minimum(_LEAST_ROOM * (frame.u_max - frame.u_min) / 2 / frame.scale[frame.nx :], first / 2)
    held, step = 0 * wanted, 1.0
    if (room(wanted) >= least).all():
        return wanted
    while (step := step / 2) > 0.01:
        for index in np.ndindex(held.shape):
            wider = held.copy()
            wider[index] += step * wanted[index]
            held = wider if (room(wider) >= least).all() else held
    return held


def _clip(frame: Frame, measured: Measured, limits: MovingLimits, reading_error: Array) -> tuple[Array, Array]:
    """`Measured.clip` and `tightest`. A move that is delayed meets the limits of a later sample."""
    fitted, readings, m, unit = measured.fitted, measured.readings, frame.nu, fixed_point(frame).unit
    table = np.vstack([fitted.box, fitted.radius])
    true = np.append((limits.box / frame.scale[frame.nx :]).ravel(), limits.radius / measured.radius_scale)
    inward = np.where(np.arange(len(table)) < m * measured.has_box, -1, 1)
    limited = ~np.isin(true, [-np.inf, np.inf])
    past = np.zeros(len(table))
    if limited.any():
        beyond = inward[limited] * (as_expressions(table, fitted.powers, readings)[limited] - true[limited])
        past[limited] = np.maximum(bounds_over(beyond, limits.ranges)[1], 0)
    stale = reading_error + frame.delay * readings.rate / readings.scale
    past += _SPARE * _slopes(table, fitted, readings) @ stale
    size = np.abs(table).sum(1)
    # The coefficients are rounded, and so are their sum and the clip itself.
    past += (_rounding(table, fitted) + 2 + 2 * m) * unit + 2.0**-28 * table.shape[1] * size.max(initial=0)
    past += ((2 * table.shape[1] + 8) * EPS + _CIRCLE_ROUNDING) * size
    clip = table - np.outer(inward * past, np.arange(table.shape[1]) == 0)
    ends = _range(inward[:, None] * clip, fitted, readings)[0]
    tightest = inward * (ends - 2 * EPS * size - 2 * unit)
    if (measured.has_box and (tightest[:m] >= tightest[m : 2 * m]).any()) or (
        measured.has_circle and tightest[-1] <= 0
    ):
        raise InputError("The error and the rate of the measured parameters leave nothing of an input's limits.")
    if measured.has_box and measured.has_circle and (inward * tightest < 0).any():
        raise InputError(
            "limits.u_norm goes only with a u_min and u_max that allow an input of zero, with room for error."
        )
    return exact_in_both(clip), tightest


def _rounding(table: Array, fitted: Polynomials) -> Array:
    """In fixed point: the units by which each computed polynomial can be off. A term loses one in each product."""
    return np.asarray(np.abs(table) @ fitted.powers.sum(1) + 1)


def with_measured(
    family: Family,
    frame: Frame,
    limits: MovingLimits,
    has_constant: bool,
    chosen: Polynomials | None,
    with_slopes: bool,
) -> Frame:
    """`family` is in physical units, about the operating point. With `chosen`, nothing is fitted."""
    readings, radius_scale = limits.readings, 4 * float(frame.scale[frame.nx :].max())
    in_plant = np.isin(readings.names, [symbol.name for symbol in family.ranges])
    equations = RestEquations(middle_plants(family, readings), frame, has_constant, in_plant)
    fitted = chosen or fit_polynomials(equations, limits, radius_scale, with_slopes)
    shapes = fitted.rest.shape[:2], len(fitted.box), len(fitted.radius), fitted.held.shape, fitted.powers.shape[1]
    wanted = (len(frame.scale), frame.nr + 1), limits.box.size, len(limits.radius), (2, frame.nr), len(readings.names)
    flat = fitted.rest.reshape(-1, len(fitted.powers))
    ends = wanted_range(frame.tracking) if frame.tracking else np.zeros((2, 0))
    is_allowed = shapes == wanted and np.array_equal(fitted.held, fitted.held.clip(*ends))
    is_allowed &= not fitted.powers[0].any() and (with_slopes or not fitted.rest[:, :-1].any())
    if not (is_allowed and np.array_equal(flat, exact_in_both(flat))):
        raise ValueError("the polynomials in the measured parameters do not go with the spec")

    most = np.abs(_range(fitted.rest, fitted, readings)).max(0)
    # The number format follows from the travel, and the other bounds from that format. They are filled in below.
    later = dict.fromkeys(("clip", "tightest", "room", "error", "step", "misfit"), np.zeros(0))
    later |= dict.fromkeys(("rest_rounding", "rest_step", "rest_error"), np.zeros(0))
    measured = Measured(
        readings, fitted, radius_scale, travel=most.sum(1), slopes=most[:, :-1], limits=limits.in_words, **later
    )
    frame = replace(frame, measured=measured)
    unit, slopes = fixed_point(frame).unit, _slopes(fitted.rest, fitted, readings).sum(1)
    error = readings.error / readings.scale + 4 * EPS * (np.abs(readings.centre / readings.scale) + 1) + 3 * unit
    # Each polynomial is a sum of products, and so is the rest that they give. It is then taken off a sample.
    rounding = (len(fitted.powers) + fitted.powers.sum(1).max() + frame.nr + 2) * EPS * np.abs(fitted.rest).sum((1, 2))
    rounding += (_rounding(fitted.rest, fitted).sum(1) + 1) * unit
    rounding += 3 * EPS * (np.abs(frame.origin) + rest_travel(frame)) / frame.scale
    # q keeps up with the true parameter in spite of its own rounding, which can also make its step that much longer.
    step = readings.rate / readings.scale + 4 * EPS + 2 * unit
    measured = replace(
        measured,
        error=error,
        step=step,
        rest_rounding=_SPARE * rounding * fitted.rest.any((1, 2)),
        rest_step=_SPARE * slopes @ (step + 4 * EPS + 2 * unit),
        rest_error=_SPARE * slopes @ error,
        misfit=_misfit(equations, fitted, readings),
    )
    clip, tightest = _clip(frame, measured, limits, error)
    measured = replace(measured, clip=clip, tightest=tightest)
    if not chosen:
        measured = replace(measured, fitted=replace(fitted, held=_held(frame, measured)))
    held = measured.fitted.held
    measured = replace(measured, room=_room(frame, measured, held))
    if not (measured.room * [[-1], [1]] > 0).all():
        raise ValueError("a setpoint that is to be held leaves no room in the input limits")
    tracking = replace(frame.tracking, held=held) if frame.tracking else None
    return replace(frame, measured=measured, tracking=tracking)


def about_moving_rest(family: Family, frame: Frame, has_constant: bool, stale: int) -> Family:
    """The family ends in its constant column, if it has one, and then its drifts. Each is now taken at the moving rest.

    That rest is at the guard's q, and not at the true one. So a disturbance follows A and B for each entry of
    `rest_error`. An estimator takes an input from the rest of a sample up to `stale` others away, which adds to that.
    """
    assert frame.measured
    fitted, tracking = frame.measured.fitted, frame.tracking
    rest = as_expressions(fitted.rest, fitted.powers, frame.measured.readings) * frame.scale[:, None]
    rates, corners, first = (
        family.rates(family.corners) @ rest,
        family.corners.copy(),
        family.corners.shape[2] - frame.nr,
    )
    if tracking:
        corners[:, :, first:] += rates[:, :, :-1] / setpoint_scale(tracking)
    if has_constant:
        corners[:, :, first - 1] += rates[:, :, -1]
    elif fitted.rest[:, -1].any():
        raise ValueError("the polynomials move a rest that every plant shares")
    width = len(frame.scale)
    error = (
        frame.measured.rest_error + stale * frame.measured.rest_step * (np.arange(width) >= frame.nx)
    ) * frame.scale
    misread = (family.rates(corners) * error)[:, :, error > 0]
    return replace(family, corners=np.concatenate([corners[:, :, :width], misread, corners[:, :, width:]], axis=2))


def for_the_guard(spec: Spec, problem: Problem, limits: dict[str, Span]) -> Problem:
    """z is taken from a rest that measured parameters move. That takes room in each limit, and is a disturbance."""
    frame, measured = problem.frame, problem.frame.measured
    assert measured
    tightened = dict(limits)
    for key, span in ((key, limits[key]) for key in ("x", "psi")):
        low, high = _rest_range(frame, span.rows * frame.scale)
        tightened[key] = replace(span, low=span.low - low, high=span.high - high)
        centre = span.rows @ frame.origin
        for i in np.flatnonzero((centre + low <= span.low) | (centre + high >= span.high)):
            raise InputError(
                f"At some values of the measured parameters the equilibrium is on or past {span.key}_min[{i}] or "
                f"{span.key}_max[{i}]: it ranges from {centre[i] + low[i]:.4g} to {centre[i] + high[i]:.4g}. "
                "Widen that limit, or narrow their ranges."
            )
    step = frame.on_z_and_u(measured.rest_step)[: frame.nz]
    columns = np.diag(step)[:, step > 0]
    ones = np.ones(columns.shape[1])
    moves, states = move_and_state_limits(spec, frame, tightened, measured.room * frame.scale[frame.nx :])
    return replace(
        problem,
        D=np.concatenate([np.broadcast_to(columns, (len(problem.D), *columns.shape)), problem.D], axis=2),
        w_min=np.append(-ones, problem.w_min),
        w_max=np.append(ones, problem.w_max),
        moves=moves,
        states=states,
        vouches_after_kicks=False,
    )
