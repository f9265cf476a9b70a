"""From a spec to the scaled, augmented, polytopic problem."""

from dataclasses import replace

import numpy as np
from scipy.linalg import block_diag

from rmpcgen.errors import CheckError, InputError
from rmpcgen.problem.enclosure import enclose
from rmpcgen.problem.family import Family, read_family
from rmpcgen.problem.limits import Span, deviations, read_limits, read_region, scaled_limits
from rmpcgen.problem.lqr import lqr, unobserved
from rmpcgen.problem.record import EXTENT, Frame, Limits, Problem, Tracking
from rmpcgen.problem.setpoints import reach, read_tracking, with_drift, with_integrator, within_rooms
from rmpcgen.records import Array
from rmpcgen.spec import Spec, arrays
from rmpcgen.spec.schema import MAX_DISTURBANCES


def _power_of_two(value: Array) -> Array:
    return np.asarray(np.exp2(np.ceil(np.log2(value))))


def _names(key: str, given: list[str] | None, letter: str, count: int) -> tuple[str, ...]:
    if given is not None and len(given) != count:
        raise InputError(f"{key} has {len(given)} names, but the matrices call for {count}.")
    return tuple(given or (f"{letter}{i + 1}" for i in range(count)))


def _typical_move(family: Family, x_scale: Array, Q: Array, R: Array) -> Array:
    """The size of input that the region calls for: LQR's move, or the one that crosses the region in a step."""
    n, m = family.n, family.m
    nominal = family.sample(family.nominal())
    A, B = nominal[:, :n] * x_scale / x_scale[:, None], nominal[:, n : n + m] / x_scale[:, None]
    Q = Q * np.outer(x_scale, x_scale)
    if not B.any(0).all():
        raise CheckError(f"Column {B.any(0).argmin()} of plant.B is zero on average: no gain suits every plant.")
    crossing = 1 / np.abs(B).max(0)
    B, R = B * crossing, R * np.outer(crossing, crossing)
    try:
        lqr(A, B, np.eye(n), np.eye(m))
    except np.linalg.LinAlgError as error:
        raise CheckError(
            "The plant is not stabilisable: plant.B cannot move a mode of plant.A that does not decay by itself. "
            "Check both matrices, and plant.time."
        ) from error
    hidden = unobserved(A[None], Q)
    try:
        if np.abs(np.linalg.eigvals(hidden.T @ A @ hidden)).max(initial=0) > 1 - 1e-9:
            raise np.linalg.LinAlgError("undetectable")
        K = lqr(A, B, Q, R)[1]
    except np.linalg.LinAlgError as error:
        raise InputError("cost.Q puts no weight on a mode that does not decay by itself: weigh more states.") from error
    return np.asarray(crossing * np.maximum(1, np.abs(K).sum(1)))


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


def _frame(spec: Spec, origin: Array, x_scale: Array, move: Array, limits: dict[str, Span]) -> Frame:
    n, u, du = len(x_scale), limits["u"], limits["du"]
    u0 = origin[n:]
    u_scale = _power_of_two(np.minimum(move, np.maximum(u.high - u0, u0 - u.low)))
    scale = np.concatenate([x_scale, u_scale])
    if not (1e-15 < scale.min() <= scale.max() < 1e15) or np.abs(origin / scale).max() > 1e5:
        raise InputError(
            f"The states and inputs range over {scale} about operating_point = {origin}, "
            "which float32 cannot resolve: choose other units, or measure from the operating point."
        )
    return Frame(
        states=_names("plant.states", spec.plant.states, "x", n),
        inputs=_names("plant.inputs", spec.plant.inputs, "u", len(u0)),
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


def assemble(spec: Spec, share: float = 1.0) -> Problem:
    """`share` is how much of the plant's uncertainty to keep."""
    family = read_family(spec) if share == 1 else read_family(spec).narrowed(share)
    n, m, point = family.n, family.m, spec.operating_point
    x0 = arrays.vector("operating_point.x", 0 if point.x is None else point.x, n, "state")
    u0 = arrays.vector("operating_point.u", 0 if point.u is None else point.u, m, "input")
    origin = np.concatenate([x0, u0])
    Q = arrays.weight("cost.Q", spec.cost.Q, n, "state", definite=False)
    R = arrays.weight("cost.R", spec.cost.R, m, "input", definite=True)
    limits = read_limits(spec, origin, n)
    region = read_region(spec, origin, limits["x"])
    E, w_min, w_max = _disturbance(spec, family)
    sensor = arrays.vector("sensor.x_error", spec.sensor.x_error, n, "state")
    if (sensor < 0).any():
        raise InputError(f"sensor.x_error is {spec.sensor.x_error}: a bound on an error cannot be negative.")

    x_scale = _power_of_two(np.maximum(region.high - x0, x0 - region.low))
    move = _typical_move(family, x_scale, Q, R)
    frame = _frame(spec, origin, x_scale, move, limits)
    nz, scale = frame.nz, frame.scale
    Q = block_diag(Q * np.outer(x_scale, x_scale), np.zeros((nz - n, nz - n)))
    R = R * np.outer(scale[n:], scale[n:])

    w_size = np.maximum(-w_min, w_max)
    columns = [scale, w_size[E.shape[1] :]]
    tracking = read_tracking(spec.tracking, family, origin, scale) if spec.tracking else None
    if tracking:
        family = with_drift(family, tracking)
        # The drift is enclosed for setpoints of this size, which is never zero, and scaled to their reach below.
        columns.append(np.abs(reach(tracking)).max(0))
        columns[-1] += (columns[-1] == 0) * (np.abs(tracking.C) @ x_scale)
    enclosure = enclose(family.scaled(x_scale, np.concatenate(columns)))
    AB = _augment(frame, enclosure.vertices[:, :, : n + m], 1)
    A, B = AB[:, :, :nz], AB[:, :, nz:]
    added = np.broadcast_to(E * w_size[: E.shape[1]] / x_scale[:, None], (len(A), *E.shape))
    D = np.pad(np.concatenate([added, enclosure.vertices[:, :, n + m :]], axis=2), ((0, 0), (0, nz - n), (0, 0)))
    noise = np.pad(enclosure.remainder[:, n + m :], ((0, nz - n), (0, 0)))

    def factors(reached: Tracking) -> Array:
        return np.concatenate([np.ones(len(w_max)), np.abs(reach(reached)).max(0) / columns[-1]])

    if spec.tracking and tracking:
        if spec.tracking.integral:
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
        region_min=(np.concatenate([region.low - x0, -previous]) / scale)[:nz],
        region_max=(np.concatenate([region.high - x0, previous]) / scale)[:nz],
        enclosure=enclosure.method,
    )
