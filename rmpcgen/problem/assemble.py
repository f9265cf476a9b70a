"""From a spec to the scaled, augmented, polytopic problem."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from rmpcgen.errors import InputError
from rmpcgen.problem.bank import sampled_bank
from rmpcgen.problem.enclosure import enclose
from rmpcgen.problem.family import Family, read_family
from rmpcgen.problem.limits import Span, deviations, move_and_state_limits, read_limits
from rmpcgen.problem.loads import estimated_loads
from rmpcgen.problem.matrices import augment, between_samples, plant_matrices
from rmpcgen.problem.modes import typical_move
from rmpcgen.problem.moving_limits import read_moving_limits
from rmpcgen.problem.operating_point import about_rest, read_operating_point
from rmpcgen.problem.outputs import read_outputs, state_error
from rmpcgen.problem.ports import signal_names
from rmpcgen.problem.record import EXTENT, Choices, Frame, Problem
from rmpcgen.problem.region import read_region, within_reach
from rmpcgen.problem.scheduling import about_moving_rest, for_the_guard, with_measured
from rmpcgen.problem.setpoints import as_chosen, read_tracking, setpoint_range, wanted_range, with_drift
from rmpcgen.records import Array
from rmpcgen.spec import Spec, arrays
from rmpcgen.spec.schema import MAX_DISTURBANCES

_CLOSER = 8  # a measured parameter has a wide range, beside which the usual remainder would outweigh its error
_FARTHEST_ORIGIN = 1e5  # in scales: float32 then resolves the region to under 1%


def _power_of_two(value: Array) -> Array:
    return np.asarray(np.exp2(np.ceil(np.log2(value))))


def _disturbance(spec: Spec, family: Family) -> tuple[Array, Array, Array]:
    """The columns that are added after sampling (none when they are part of the family), and the range of w."""
    n, given = family.n, spec.disturbance
    if given is None:
        return np.zeros((n, 0)), np.zeros(0), np.zeros(0)
    if (given.E is None) == (given.Ec is None):
        raise InputError("disturbance.E or disturbance.Ec must be given, and not both.")
    E = np.zeros((n, 0)) if given.E is None else arrays.numbers("disturbance.E", given.E)
    E = E.reshape(n, -1) if E.ndim < 2 and n in (1, E.size) else E
    if E.ndim != 2 or len(E) != n or E.shape[1] > MAX_DISTURBANCES:
        rule = f"one row for each state, {n} in all, and at most {MAX_DISTURBANCES} columns"
        raise InputError(f"disturbance.E is {arrays.size(E.shape)}: it needs {rule}.")
    count = E.shape[1] + family.corners.shape[2] - n - family.m - (spec.plant.c is not None)
    low, high = arrays.bounds("disturbance.w", given.w_min, given.w_max, np.zeros(count), "column of E")
    if not np.isfinite(high - low).all():
        raise InputError(f"disturbance.w_max is {given.w_max}: the disturbance needs a finite range.")
    return E, low, high


def _require_resolved(names: tuple[str, ...], n: int, origin: Array, scale: Array) -> None:
    for i, (name, centre, size) in enumerate(zip(names, origin, scale, strict=True)):
        if not 1e-15 < size < 1e15:
            raise InputError(f"{name} ranges over {size:.2g}, and the limit is from 1e-15 to 1e15: choose other units.")
        if abs(centre) > _FARTHEST_ORIGIN * size:
            key = f"operating_point.x[{i}]" if i < n else f"operating_point.u[{i - n}]"
            raise InputError(
                f"{key} is {centre:g}, but {name} ranges over only {size:.2g} about it, which float32 cannot resolve: "
                f"measure {name} from the operating point."
            )


def _frame(
    spec: Spec, names: tuple[str, ...], origin: Array, scale: Array, limits: dict[str, Span], weighs_change: bool
) -> Frame:
    n, u, du = len(limits["x"].rows), limits["u"], limits["du"]
    _require_resolved(names, n, origin, scale)
    return Frame(
        states=names[:n],
        inputs=names[n:],
        dt=spec.plant.dt,
        delay=spec.plant.delay,
        remembers=bool(spec.plant.delay == 1 or weighs_change or np.isfinite([du.low, du.high]).any()),
        origin=origin,
        scale=scale,
        u_min=u.low,
        u_max=u.high,
        du_min=du.low,
        du_max=du.high,
        tracking=None,
    )


def _with_finite_clip(frame: Frame, soft: bool) -> Frame:
    """An input with no hard limit, or a very far one, is still clipped: u must be finite."""
    u0, held = frame.origin[frame.nx :], np.zeros(frame.nu)
    if frame.tracking:
        held = np.abs(frame.tracking.rest_map[frame.nx :]) @ np.abs(setpoint_range(frame.tracking)).max(0)
    wide = EXTENT * frame.scale[frame.nx :] + held
    if soft:
        return replace(frame, u_min=u0 - wide, u_max=u0 + wide)
    return replace(frame, u_min=np.maximum(frame.u_min, u0 - wide), u_max=np.minimum(frame.u_max, u0 + wide))


def _weights(spec: Spec, n: int, m: int) -> tuple[Array, Array, Array]:
    given = spec.cost
    Q, R = arrays.weight("cost.Q", given.Q, n, "state"), arrays.weight("cost.R", given.R, m, "input")
    dR = arrays.weight("cost.dR", 0 if given.dR is None else given.dR, m, "input")
    if not Q.any():
        raise InputError(f"cost.Q is {given.Q}: it must not be zero.")
    if not arrays.is_definite(R + dR):
        raise InputError(f"cost.R is {given.R}: it must be positive definite, alone or added to cost.dR.")
    return Q, R, dR


def _scales(
    family: Family, names: tuple[str, ...], origin: Array, region: Span, inputs: Span, Q: Array, R: Array
) -> tuple[Array, Array, int]:
    """For the states and inputs. Also the typical move, and the samples in which the middle plant's LQR settles."""
    n, m = family.n, family.m
    x_scale = _power_of_two(np.maximum(region.high - origin[:n], origin[:n] - region.low))
    middle = family.sample(family.nominal()) / x_scale[:, None]
    move, settling = typical_move(
        middle[:, :n] * x_scale, middle[:, n : n + m], Q * np.outer(x_scale, x_scale), R, names[:n], names[n:]
    )
    u_scale = _power_of_two(np.minimum(move, np.maximum(inputs.high - origin[n:], origin[n:] - inputs.low)))
    return np.concatenate([x_scale, u_scale]), move, settling


def assemble(spec: Spec, choices: Choices | None = None, at: Mapping[str, float] | None = None) -> Problem:
    """With `choices`, those of an earlier assembly are kept. All that the proof rests on is still derived anew.

    `at` fixes ranged parameters at these values. The origin and the setpoints' rests stay those of the whole family.
    """
    family = read_family(spec)
    n, m = family.n, family.m
    names = signal_names("plant.states", spec.plant.states, "x", n) + signal_names(
        "plant.inputs", spec.plant.inputs, "u", m
    )
    stated = read_operating_point(spec, family, names[:n])
    E, w_min, w_max = _disturbance(spec, family)
    family, origin = about_rest(spec, family, stated)
    if has_constant := E.shape[1] + family.corners.shape[2] - n - m > len(w_max):
        w_min, w_max = np.append(w_min, 1), np.append(w_max, 1)
    x0 = origin[:n]
    Q, R, dR = _weights(spec, n, m)
    moving = read_moving_limits(spec, m)
    limits = read_limits(spec, stated, origin, n, moving.outermost if moving else None)
    moving = None if not moving or moving.is_plain else moving
    region = read_region(spec, stated, origin, limits["x"])
    sensor = state_error(spec.sensor, n)

    middle = family.sample(family.nominal())[:, : n + m]
    scale, move, settling = _scales(family, names, origin, region, limits["u"], Q, R + dR)
    if region is limits["x"]:
        spans = [limits[key] for key in ("x", "psi", "u")]
        region = within_reach(region, spans, origin, middle * scale / scale[:n, None], scale, settling)
        scale, move, _ = _scales(family, names, origin, region, limits["u"], Q, R + dR)
    scale = choices.scale if choices else scale
    x_scale, frame = scale[:n], _frame(spec, names, origin, scale, limits, bool(dR.any()))
    nz = frame.nz

    tracking = read_tracking(spec.tracking, family, stated, scale) if spec.tracking else None
    if tracking and choices:
        tracking = as_chosen(tracking, choices, scale)
    frame = _with_finite_clip(replace(frame, tracking=tracking), "u" in spec.limits.soft)
    outputs = read_outputs(spec.sensor, frame, middle[:, :n] * x_scale / x_scale[:, None])
    if moving:
        frame = with_measured(
            family, frame, moving, has_constant, choices.polynomials if choices else None, not outputs
        )

    w_size = np.maximum(-w_min, w_max)
    columns, factors = [scale, w_size[E.shape[1] :]], np.ones(len(w_max))
    if tracking := frame.tracking:
        family = with_drift(family, tracking)
        farthest = np.abs(wanted_range(replace(tracking, headroom=0 * tracking.r0))).max(0)
        # The drift is enclosed for setpoints of this size, which is never zero, and then scaled to their reach.
        columns.append(farthest + (farthest == 0) * (np.abs(tracking.C) @ x_scale))
        factors = np.concatenate([factors, np.abs(setpoint_range(tracking)).max(0) / columns[-1]])
    E = E * w_size[: E.shape[1]] / x_scale[:, None]
    stale = max(1, frame.delay) if outputs else 0
    guarded = about_moving_rest(family, frame, has_constant, stale) if moving else family.fixed(at or {})
    misread = np.ones(guarded.corners.shape[2] - family.corners.shape[2])
    guarded = guarded.scaled(x_scale, np.concatenate([scale, misread, *columns[1:]]))
    enclosure = enclose(guarded, choices.vertices if choices else None, _CLOSER if spec.measured else 1)
    true_factors, factors = factors, np.insert(factors, E.shape[1], misread)
    A, B, D = plant_matrices(frame, enclosure.vertices, E, factors)
    floor = np.pad(enclosure.remainder[:, n + m :], ((0, nz - n), (0, 0))) * factors[E.shape[1] :]
    w_min, w_max = (each / (w_size + (w_size == 0)) for each in (w_min, w_max))

    moves, states = move_and_state_limits(spec, frame, limits)
    inputs = np.array(deviations(limits["u"], frame))
    previous = np.minimum(np.abs(frame.measured.room * scale[n:] if frame.measured else inputs).min(0), move)
    problem = Problem(
        frame=frame,
        A=A,
        B=B,
        middle=augment(frame, middle * scale / x_scale[:, None], 1),
        D=D,
        w_min=np.insert(w_min, E.shape[1], -misread),
        w_max=np.insert(w_max, E.shape[1], misread),
        remainder=augment(frame, enclosure.remainder[:, : n + m], 0),
        remainder_floor=floor.sum(1),
        sensor=np.zeros(nz) if outputs else np.pad(sensor / x_scale, (0, nz - n)),
        Q=np.pad(Q * np.outer(x_scale, x_scale), (0, nz - n)),
        R=R * np.outer(scale[n:], scale[n:]),
        dR=dR * np.outer(scale[n:], scale[n:]),
        coordinates=spec.plant.coordinates or "deviations",
        has_constant=has_constant,
        moves=moves,
        states=states,
        between=None,
        region_min=(np.concatenate([region.low - x0, -previous]) / scale)[:nz],
        region_max=(np.concatenate([region.high - x0, previous]) / scale)[:nz],
        enclosure=enclosure.method,
        vertices=enclosure.vertices if enclosure.chosen else None,
        outputs=outputs,
    )
    if moving:
        true = family.fixed(at or {}).scaled(x_scale, np.concatenate(columns))
        plants, groups = sampled_bank(true, moving.readings, at or {})
        A, B, D = plant_matrices(frame, plants, E, true_factors)
        bank = replace(problem, A=A, B=B, D=D, w_min=w_min, w_max=w_max, groups=groups)
        problem = for_the_guard(spec, replace(problem, bank=bank), limits)
        factors = np.concatenate([np.ones(problem.D.shape[2] - len(factors)), factors])
    problem = replace(problem, between=between_samples(guarded, frame, problem.states, factors, choices))
    if tracking and spec.tracking and spec.tracking.integral:
        loads = estimated_loads(problem, choices.load_gain if choices else None)
        frame = replace(frame, tracking=replace(tracking, loads=loads))
    return replace(problem, frame=frame, bank=problem.bank and replace(problem.bank, frame=frame))
