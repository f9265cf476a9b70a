"""From a spec to the scaled, augmented, polytopic problem."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from rmpcgen.errors import InputError
from rmpcgen.problem.between import enclose_between
from rmpcgen.problem.enclosure import enclose
from rmpcgen.problem.family import Family, read_family
from rmpcgen.problem.limits import Span, deviations, read_limits, read_region, scaled_limits
from rmpcgen.problem.modes import typical_move
from rmpcgen.problem.operating_point import read_operating_point
from rmpcgen.problem.record import EXTENT, Between, Choices, Frame, Limits, Problem, Tracking
from rmpcgen.problem.setpoints import as_chosen, reach, read_tracking, with_drift, with_integrator, within_rooms
from rmpcgen.records import Array
from rmpcgen.spec import Spec, arrays
from rmpcgen.spec.schema import MAX_DISTURBANCES

_FARTHEST_ORIGIN = 1e5  # in scales: float32 then resolves the region to under 1%


def _power_of_two(value: Array) -> Array:
    return np.asarray(np.exp2(np.ceil(np.log2(value))))


def _names(key: str, given: list[str] | None, letter: str, count: int) -> tuple[str, ...]:
    if given is not None and len(given) != count:
        raise InputError(f"{key} has {len(given)} names, but the matrices call for {count}.")
    return tuple(given or (f"{letter}{i + 1}" for i in range(count)))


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
    count = E.shape[1] + family.corners.shape[2] - n - family.m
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


def _frame(spec: Spec, names: tuple[str, ...], origin: Array, scale: Array, limits: dict[str, Span]) -> Frame:
    n, u, du = len(limits["x"].rows), limits["u"], limits["du"]
    _require_resolved(names, n, origin, scale)
    return Frame(
        states=names[:n],
        inputs=names[n:],
        dt=spec.plant.dt,
        delay=spec.plant.delay,
        remembers=bool(spec.plant.delay or np.isfinite([du.low, du.high]).any()),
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
        held = np.abs(frame.tracking.shift[frame.nx :]) @ np.abs(reach(frame.tracking)).max(0)
    wide = EXTENT * frame.scale[frame.nx :] + held
    if soft:
        return replace(frame, u_min=u0 - wide, u_max=u0 + wide)
    return replace(frame, u_min=np.maximum(frame.u_min, u0 - wide), u_max=np.minimum(frame.u_max, u0 + wide))


def _augment(frame: Frame, AB: Array, memory: float) -> Array:
    """[A, B] on z. `memory` is 1 for the plant, which stores the move, and 0 for its remainder."""
    n, m = frame.nx, frame.nu
    if not frame.remembers:
        return AB
    result = np.zeros((*AB.shape[:-2], n + m, n + 2 * m))
    start = n if frame.delay else n + m
    result[..., :n, :n], result[..., :n, start : start + m] = AB[..., :n], AB[..., n:]
    result[..., n:, n + m :] = memory * np.eye(m)
    return result


def _scaled_limits(spec: Spec, frame: Frame, limits: dict[str, Span]) -> tuple[Limits, Limits]:
    n, m, nz, soft = frame.nx, frame.nu, frame.nz, spec.limits.soft
    u = np.eye(nz + m)[nz:] * frame.scale[n:, None]
    moves = [(list(frame.inputs), u, *deviations(limits["u"], frame), "u" in soft)]
    if frame.remembers:
        rates = [f"rate of {name}" for name in frame.inputs]
        moves.append((rates, u - np.roll(u, -m, axis=1), frame.du_min, frame.du_max, False))
    names = {"x": list(frame.states), "psi": [f"Psi[{i}]" for i in range(len(limits["psi"].rows))]}
    states = [
        (names[key], (limits[key].rows * frame.scale)[:, :nz], *deviations(limits[key], frame), key in soft)
        for key in names
    ]
    return scaled_limits(moves), scaled_limits(states)


def _between(family: Family, frame: Frame, states: Limits, factors: Array, choices: Choices | None) -> Between | None:
    """`factors` has one entry for each column of the problem's D. The family lacks the first ones, of disturbance.E."""
    n, m, hard = frame.nx, frame.nu, np.flatnonzero(~states.soft)
    if family.dt is None or not len(hard):
        return None
    chosen, remainders = zip(
        *enclose_between(family, states.rows[hard, :n], choices.between if choices else None), strict=True
    )
    counts, added = [len(each) for each in chosen], len(factors) - (family.corners.shape[2] - n - m)
    rows, remainder = np.vstack(chosen), np.repeat(remainders, counts, axis=0)
    place = _augment(frame, np.eye(n + m)[:, None].repeat(n, axis=1), 0)[:, 0]  # where each column goes in (z, u)
    D = np.pad(rows[:, n + m :], ((0, 0), (added, 0))) * factors
    noise = remainder[:, n + m :] @ factors[added:]
    return Between(
        hard.repeat(counts), rows[:, : n + m] @ place, D, remainder[:, : n + m] @ place, noise, added > 0, chosen
    )


def assemble(spec: Spec, choices: Choices | None = None) -> Problem:
    """With `choices`, those of an earlier assembly are kept. All that the proof rests on is still derived anew."""
    family = read_family(spec)
    n, m = family.n, family.m
    names = _names("plant.states", spec.plant.states, "x", n) + _names("plant.inputs", spec.plant.inputs, "u", m)
    origin = read_operating_point(spec, family, names[:n])
    x0, u0 = origin[:n], origin[n:]
    Q = arrays.weight("cost.Q", spec.cost.Q, n, "state", definite=False)
    R = arrays.weight("cost.R", spec.cost.R, m, "input", definite=True)
    limits = read_limits(spec, origin, n)
    region = read_region(spec, origin, limits["x"])
    E, w_min, w_max = _disturbance(spec, family)
    sensor = arrays.vector("sensor.x_error", spec.sensor.x_error, n, "state")
    if (sensor < 0).any():
        raise InputError(f"sensor.x_error is {spec.sensor.x_error}: a bound on an error cannot be negative.")

    x_scale = choices.scale[:n] if choices else _power_of_two(np.maximum(region.high - x0, x0 - region.low))
    Q = Q * np.outer(x_scale, x_scale)
    middle = family.sample(family.nominal()) / x_scale[:, None]
    move = typical_move(middle[:, :n] * x_scale, middle[:, n : n + m], Q, R, names[:n], names[n:])
    u_scale = _power_of_two(np.minimum(move, np.maximum(limits["u"].high - u0, u0 - limits["u"].low)))
    scale = choices.scale if choices else np.concatenate([x_scale, u_scale])
    frame = _frame(spec, names, origin, scale, limits)
    nz = frame.nz
    Q = block_diag(Q, np.zeros((nz - n, nz - n)))
    R = R * np.outer(scale[n:], scale[n:])

    w_size = np.maximum(-w_min, w_max)
    columns = [scale, w_size[E.shape[1] :]]
    tracking = read_tracking(spec.tracking, family, origin, scale) if spec.tracking else None
    if tracking:
        tracking = as_chosen(tracking, choices, scale) if choices else tracking
        family = with_drift(family, tracking)
        # The drift is enclosed for setpoints of this size, which is never zero, and scaled to their reach below.
        columns.append(np.abs([tracking.r_min - tracking.r0, tracking.r_max - tracking.r0]).max(0))
        columns[-1] += (columns[-1] == 0) * (np.abs(tracking.C) @ x_scale)
    family = family.scaled(x_scale, np.concatenate(columns))
    enclosure = enclose(family, choices.vertices if choices else None)
    AB = _augment(frame, enclosure.vertices[:, :, : n + m], 1)
    A, B = AB[:, :, :nz], AB[:, :, nz:]
    added = np.broadcast_to(E * w_size[: E.shape[1]] / x_scale[:, None], (len(A), *E.shape))
    D = np.pad(np.concatenate([added, enclosure.vertices[:, :, n + m :]], axis=2), ((0, 0), (0, nz - n), (0, 0)))
    noise = np.pad(enclosure.remainder[:, n + m :], ((0, nz - n), (0, 0)))

    def factors(reached: Tracking) -> Array:
        return np.concatenate([np.ones(len(w_max)), np.abs(reach(reached)).max(0) / columns[-1]])

    if spec.tracking and tracking:
        if spec.tracking.integral and not choices:
            spans = [limits[key] for key in ("u", "x", "psi")]
            rooms = np.abs(np.hstack([deviations(span, replace(frame, tracking=tracking)) for span in spans])).min(0)
            tracking = with_integrator(tracking, A, B, D * factors(tracking), Q, R, scale)
            tracking = within_rooms(tracking, np.vstack([span.rows for span in spans]), rooms)
        D, noise = D * factors(tracking), noise * factors(tracking)[E.shape[1] :]
    frame = _with_finite_clip(replace(frame, tracking=tracking), "u" in spec.limits.soft)

    remainder = _augment(frame, enclosure.remainder[:, : n + m], 0)
    sensor = np.pad(sensor / x_scale, (0, nz - n))
    moves, states = _scaled_limits(spec, frame, limits)
    inputs = np.array(deviations(limits["u"], frame))
    previous = np.minimum(np.abs(inputs).min(0), move)
    return Problem(
        frame=frame,
        A=A,
        B=B,
        D=D,
        w_min=w_min / (w_size + (w_size == 0)),
        w_max=w_max / (w_size + (w_size == 0)),
        remainder=remainder,
        noise=noise.sum(1),
        sensor=sensor,
        Q=Q,
        R=R,
        moves=moves,
        states=states,
        between=_between(family, frame, states, factors(tracking) if tracking else np.ones(len(w_max)), choices),
        region_min=(np.concatenate([region.low - x0, -previous]) / scale)[:nz],
        region_max=(np.concatenate([region.high - x0, previous]) / scale)[:nz],
        enclosure=enclosure.method,
        vertices=enclosure.vertices if enclosure.chosen else None,
    )
