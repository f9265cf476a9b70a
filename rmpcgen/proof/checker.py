"""Check a guard's constants against the problem: that the C holds them exactly, and that they meet each condition."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import QhullError

from rmpcgen.certificate import Guard
from rmpcgen.intervals import exact
from rmpcgen.problem import Problem
from rmpcgen.problem.interface import Moving, make_interface
from rmpcgen.problem.record import EXTENT
from rmpcgen.problem.setpoints import setpoint_scale
from rmpcgen.proof.conditions import FLOAT_ROUNDING, Conditions
from rmpcgen.proof.shortcuts import shortcut_findings
from rmpcgen.proof.support import Body

Finding = tuple[str, bool]


def _has_its_sizes(guard: Guard, check: Conditions) -> bool:
    plant, n, m, width = check.plant, check.n, check.m, check.d + check.m
    shapes = [(guard.M, plant.M.shape), (guard.limit_rows, plant.limits.rows.shape), (guard.far, (1,))]
    shapes += [(guard.bias, plant.bias.shape)]
    shapes += [(each, plant.limits.low.shape) for each in (guard.limit_low, guard.limit_high)]
    shapes += [(each, (width,)) for each in (guard.limit_spread, guard.miss_spread)]
    io, nr = guard.interface, check.d - n
    shapes += [(each, (nr,)) for each in (io.r0, io.r_unit, io.v_low, io.v_high)] + [(io.rest_map, (n + m, nr))]
    shapes += [(each, (n + m,)) for each in (io.unit, io.scale, io.origin)] + [(io.z_low, (n,)), (io.z_high, (n,))]
    shapes += [
        (io.u_low, (m,)),
        (io.u_high, (m,)),
        (io.du_low, io.du_high.shape),
        (io.du_high, (len(io.du_high) and m,)),
    ]
    if governor := guard.governor:
        shapes += [(each, (nr,)) for each in (governor.step, governor.r_low, governor.r_high)]
        for slide, each in zip(governor.slide, guard.sets, strict=True):
            shapes.append((slide, (nr, n) if each.exact.shape.kind == "ellipsoid" else (len(each.enter), nr)))
    for each in guard.sets:
        shapes += [
            (each.rows, each.exact.shape.rows.shape),
            (each.F, (m, n)),
            (each.exact.F, (m, n)),
            (each.spread, (width,)),
        ]
        shapes += [(thresholds, each.exact.shape.bound.shape) for thresholds in (each.enter, each.keep, each.next)]
        for shape in (each.exact.shape, each.exact.core):
            is_ellipsoid = shape.kind == "ellipsoid"
            shapes += [(shape.rows, (n, n) if is_ellipsoid else (len(shape.bound), check.d))]
            shapes += [(shape.bound, (1,) if is_ellipsoid else (max(2, len(shape.bound)),))]
    return all(array.shape == shape for array, shape in shapes)


def _is_exact(guard: Guard) -> bool:
    io, number, sets = guard.interface, guard.interface.arithmetic, guard.sets
    by_kind = {
        kind: [each.rows for each in sets if each.exact.shape.kind == kind] for kind in ("ellipsoid", "polytope")
    }
    factors = [np.vstack(rows) for rows in by_kind.values() if rows]
    factors += [np.array([each.F for each in sets]), np.array([each.spread for each in sets]), io.rest_map]
    factors += [guard.M, guard.miss_spread, guard.limit_rows, guard.limit_spread]
    signals = [value for each in sets for value in (each.enter, each.keep, each.next)]
    signals += [
        guard.miss,
        guard.limit_low,
        guard.limit_high,
        guard.far,
        guard.bias,
        io.origin,
        io.r0,
        io.v_low,
        io.v_high,
    ]
    signals += [io.z_low, io.z_high, io.u_low, io.u_high, io.du_low, io.du_high]
    if governor := guard.governor:
        signals += [governor.step, governor.r_low, governor.r_high, *governor.room]
    triangular = not any(np.tril(L, -1).any() for L in by_kind["ellipsoid"])
    return (
        triangular
        and all(map(number.holds, factors))
        and all(np.array_equal(each, number.signal(each)) for each in signals)
    )


def _is_same(emitted: Moving | None, derived: Moving | None) -> bool:
    return bool(emitted and derived) and all(
        map(np.array_equal, vars(emitted).values(), vars(derived).values(), strict=True)
    )


def _interface(problem: Problem, guard: Guard, check: Conditions) -> Iterator[Finding]:
    frame, io, n = problem.frame, guard.interface, check.n
    unit, number, scale = io.unit[n:], io.arithmetic, frame.on_z_and_u(frame.scale)
    yield (
        "the scales are those of the spec",
        np.array_equal(io.scale * io.unit, scale) and np.array_equal(io.unit, scale if number.fixed else 0 * scale + 1),
    )
    as_floats = (np.array([io.u_low, io.u_high]) * unit).astype(np.float32)
    yield (
        "u is clipped inside its limits",
        bool(((frame.u_min <= as_floats) & (as_floats <= frame.u_max)).all() and (io.u_low < io.u_high).all()),
    )
    if np.isfinite([frame.du_min, frame.du_max]).any():
        # previous + du is rounded. In a fixed-point export, so is each u on its way to or from a float.
        rounding = 3 * FLOAT_ROUNDING * np.abs(as_floats).max(0) + number.fixed * number.unit * unit
        inside = (exact(io.du_high * unit) + rounding).at_most(frame.du_max) and (
            rounding - exact(io.du_low * unit)
        ).at_most(-frame.du_min)
        yield (
            "its change is clipped inside the rate limits",
            inside and bool((io.du_low < 0).all() and (io.du_high > 0).all()),
        )
    if problem.estimator:
        own = make_interface(problem.plant.frame, number.fixed)
        lows, highs = (
            ((own.u_low, io.u_low), (own.du_low, io.du_low)),
            ((io.u_high, own.u_high), (io.du_high, own.du_high)),
        )
        yield "the guard's clip lies inside the spec's", all((less <= more).all() for less, more in (*lows, *highs))
    held = exact(np.abs(io.rest_map)) @ np.maximum(-io.v_low, io.v_high)
    if frame.measured:
        held += frame.on_z_and_u(frame.measured.travel) * io.scale
        derived = make_interface(frame, number.fixed).moving
        yield "the moving rest and limits are those of the spec", _is_same(io.moving, derived)
    beyond, origin = (held + (EXTENT + 1) * io.scale)[:n], io.origin[:n]
    yield (
        "samples are clamped only beyond every set",
        (beyond + origin).at_most(io.z_high) and (beyond - origin).at_most(-io.z_low),
    )
    ends = np.abs([np.concatenate([io.z_low, io.u_low]), np.concatenate([io.z_high, io.u_high])])
    yield "no signal can overflow", (held + ends.max(0)).at_most(number.largest if number.fixed else 1e30)
    rests = (
        exact(np.maximum(io.rest_map * io.v_low, io.rest_map * io.v_high)),
        exact(np.minimum(io.rest_map * io.v_low, io.rest_map * io.v_high)),
    )
    yield (
        "each setpoint's input lies inside the clip",
        (rests[0].sum() + io.origin)[n:].at_most(io.u_high)
        and exact(io.u_low).at_most((rests[1].sum() + io.origin)[n:]),
    )
    # Each entry of y is under twice the saturation, so these margins are under half of it.
    margins = np.array([guard.miss_spread.sum(), guard.limit_spread.sum()])
    yield "no margin can overflow a sum", bool((margins < 0.25).all() and (guard.miss < EXTENT / 4).all())
    room = min(number.largest - EXTENT - 1, EXTENT / 4) if number.fixed else number.largest
    yield "no bias brings a saturated prediction back into a set", bool((np.abs(guard.bias) < room).all())
    added = np.concatenate([guard.miss, *(each.next for each in guard.sets), guard.limit_low, guard.limit_high])
    yield (
        "no threshold can overflow with its margin",
        bool((np.abs(added) < (number.largest if number.fixed else 1e30)).all()),
    )


def _governor(problem: Problem, guard: Guard, check: Conditions) -> Iterator[Finding]:
    governor, tracking, io = guard.governor, problem.frame.tracking, guard.interface
    if not (governor and tracking):
        return
    yield (
        "v is in the spec's units",
        np.array_equal(io.r_unit, setpoint_scale(tracking) if io.arithmetic.fixed else np.ones(len(io.r0))),
    )
    ends, error = np.array([io.v_low, io.v_high]) * check.v_unit, check.setpoint_error.upper
    yield (
        "v keeps to its range",
        bool((check.plant.setpoints[0] <= ends[0]).all() and (ends[1] <= check.plant.setpoints[1]).all()),
    )
    wanted = (np.array([tracking.r_min, tracking.r_max]) - tracking.r0) / io.r_unit * check.v_unit
    low, high = (
        np.maximum(io.v_low, governor.r_low) * check.v_unit,
        np.minimum(io.v_high, governor.r_high) * check.v_unit,
    )
    rounding = 2 * FLOAT_ROUNDING + check.unit
    held = wanted if tracking.held is None else wanted.clip(*(tracking.held / io.r_unit * check.v_unit))
    covered = (low <= held[0] + rounding) & (held[1] - rounding <= high)
    beyond = (np.array([governor.r_low, governor.r_high]) * check.v_unit - wanted) * [[-1], [1]]
    yield "every setpoint of the spec can be applied", bool(covered.all() and (beyond <= 8 * error).all())
    yield (
        "rounding cannot undo the governor's step",
        bool((governor.step * check.v_unit >= 2 * max(check.rounding, check.unit)).all()),
    )
    rooms = zip(governor.room, guard.sets, strict=True)
    yield (
        "v moves only into a set",
        all(room.shape == each.enter.shape and (room <= each.enter).all() for room, each in rooms),
    )
    yield (
        "the governor computes only finite values",
        0 <= governor.halvings <= 30 and all((np.abs(each) < 1e18).all() for each in governor.slide),
    )


def _findings(problem: Problem, guard: Guard) -> Iterator[Finding]:
    check, sets = Conditions(problem, guard), guard.sets
    sized = (
        _has_its_sizes(guard, check)
        and len(guard.miss) == problem.frame.nx
        and bool(guard.governor) == bool(problem.frame.nr)
    )
    yield "every table has its full size", sized
    yield "the guard is given the state that it is proved for", not problem.outputs
    if not sized:
        return
    yield "every constant is exact in the emitted format", _is_exact(guard)
    yield from _interface(problem, guard, check)
    yield from _governor(problem, guard, check)
    ordered = 0 < guard.terminal <= guard.hard and not any(each.exact.soft for each in sets[: guard.hard])
    yield (
        "terminal sets come first, and soft ones last",
        ordered and 0 <= guard.widest < len(sets) and 0 <= guard.widest_hard < guard.hard,
    )
    yield "the clock runs out", 0 < guard.patience < 2**31
    yield "(e) the limits are tightened enough", check.limits_hold()
    yield "(f) a plant within the spec never restarts the clock", check.miss_holds()
    bodies = [Body(each.exact.shape, check.plant.setpoints) for each in sets]
    settled = np.max([each.extent[: problem.frame.nx] for each in bodies[: guard.terminal]], initial=0)
    yield "a settled state has regained its setpoint", bool(1.5 * settled < guard.far[0])
    for k, (body, each) in enumerate(zip(bodies, sets, strict=True)):
        core, j = Body(each.exact.core, check.plant.setpoints), each.successor
        is_last = 0 <= j < guard.hard and sets[j].successor == j
        ends = is_last and (j == k or k < guard.terminal)
        step = guard.governor.step if guard.governor and ends else np.zeros(problem.frame.nr)
        yield f"(a) the thresholds of set {k} allow for the errors of a sample", check.thresholds_hold(body, each)
        yield f"(b) set {k} contracts under its gain", check.is_invariant(body, each)
        # An ellipsoid's bound holds for the unclipped gain, so its core may only be a smaller ellipsoid.
        tested = each.keep if problem.vouches_after_kicks else body.bound
        unclipped = not core.is_ellipsoid or (body.is_ellipsoid and body.measures_over(core).at_most(tested))
        yield f"(b) the core of set {k} is invariant", unclipped and check.is_invariant(core, each)
        yield f"(c) the gain of set {k} keeps the limits", check.gain_keeps_limits(body, each)
        leads_on = ends or (k >= guard.terminal and 0 <= j < k)
        yield (
            f"(d) the core of set {k} is known to lie in set {j}",
            leads_on and check.hands_over(core, bodies[j], sets[j], step),
        )
        yield f"(e) the margin on a move into set {k} covers every error", check.next_holds(body, each)
    yield from shortcut_findings(guard, check)


def violations(problem: Problem, guard: Guard) -> list[str]:
    """The conditions of the proof that do not hold. None means that the promises are proved."""
    try:
        with np.errstate(all="ignore"):
            return [name for name, held in _findings(problem, guard) if not held]
    except (ValueError, IndexError, QhullError) as error:  # LinAlgError is a ValueError
        return [f"the sets are well formed ({str(error).splitlines()[0]})"]
