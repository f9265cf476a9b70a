"""Resolve the spec's limits and region in physical units, and turn limits into scaled rows."""

from dataclasses import dataclass

import numpy as np

from rmpcgen.errors import InputError
from rmpcgen.problem.record import Frame, Limits
from rmpcgen.problem.setpoints import setpoint_range
from rmpcgen.records import Array
from rmpcgen.spec import Spec, arrays
from rmpcgen.spec.schema import MAX_LIMITS


@dataclass(frozen=True)
class Span:
    """low <= rows @ (x, u) <= high, in absolute physical units."""

    key: str
    rows: Array
    low: Array
    high: Array


def read_span(key: str, low: object, high: object, rows: Array, stated: Array, origin: Array, each: str) -> Span:
    """`stated` is the spec's operating point, and `origin` the rest that it stands for."""
    centre = rows @ origin
    bottom, top = arrays.bounds(key, low, high, rows @ stated, each)
    for i in np.flatnonzero((centre <= bottom) | (centre >= top)):
        side, value = ("min", bottom[i]) if centre[i] <= bottom[i] else ("max", top[i])
        raise InputError(
            f"{key}_{side}[{i}] is {value:g}, but the equilibrium is at {centre[i]:g}: it must lie strictly inside, "
            "or no move can correct an error on that side. Widen it, or move operating_point."
        )
    return Span(key, rows, bottom, top)


def read_limits(spec: Spec, stated: Array, origin: Array, n: int, outermost: Array | None) -> dict[str, Span]:
    """`outermost` stands for the input limits, where those move or are round."""
    given, unit, m = spec.limits, np.eye(len(origin)), len(origin) - n
    u_min, u_max = (given.u_min, given.u_max) if outermost is None else outermost.tolist()
    is_mirrored = outermost is not None and given.u_min is None and given.u_max is not None
    if is_mirrored and (stated[n:] != 0)[np.resize(np.array(given.u_max, object) != np.inf, m)].any():
        raise InputError("limits.u_min is missing, and operating_point.u is not zero: give both u_min and u_max.")
    bounded = given.psi_max is not None or given.psi_min is not None
    if (given.Psi is not None) != bounded:
        raise InputError(f"limits.{'Psi' if bounded else 'psi_max'} is missing: limits.Psi and its bounds go together.")
    Psi = arrays.rows("limits.Psi", given.Psi, n) if bounded else np.zeros((0, n))
    if len(Psi) > MAX_LIMITS:
        raise InputError(f"limits.Psi has {len(Psi)} rows: the limit is {MAX_LIMITS}. Keep those that can bind.")
    return {
        "x": read_span("limits.x", given.x_min, given.x_max, unit[:n], stated, origin, "state"),
        "psi": read_span(
            "limits.psi", given.psi_min, given.psi_max, Psi @ unit[:n], stated, origin, "row of limits.Psi"
        ),
        "u": read_span("limits.u", u_min, u_max, unit[n:], stated, origin, "input"),
        "du": read_span("limits.du", given.du_min, given.du_max, np.zeros((m, n + m)), stated, origin, "input"),
    }


def deviations(span: Span, frame: Frame) -> tuple[Array, Array]:
    """The room below and above the equilibrium that is left at every setpoint."""
    low, high = span.low - span.rows @ frame.origin, span.high - span.rows @ frame.origin
    if tracking := frame.tracking:
        moved = np.array([span.rows @ tracking.rest_map * end for end in setpoint_range(tracking)])
        low, high = low - moved.min(0).sum(1), high - moved.max(0).sum(1)
        for i in np.flatnonzero((low >= 0) | (high <= 0)):
            raise InputError(
                f"The setpoints up to tracking.r_min = {tracking.r_min} and tracking.r_max = {tracking.r_max} "
                f"put the equilibrium on or past {span.key}_{'min' if low[i] >= 0 else 'max'}[{i}]: narrow their range."
            )
    return low, high


def scaled_limits(parts: list[tuple[list[str], Array, Array, Array, bool]]) -> Limits:
    """Stack (names, rows, low, high, soft), drop the rows with no limit, and put each nearer side at distance one."""
    names = [name for part in parts for name in part[0]]
    rows, low, high = (np.concatenate([part[i] for part in parts]) for i in (1, 2, 3))
    soft = np.array([part[4] for part in parts for _ in part[0]], bool)
    unit = np.minimum(-low, high)
    for i in np.flatnonzero(~(unit > 0)):  # dividing by that would turn the limit inside out
        raise InputError(f"The limit on {names[i]} leaves no room on one side of the equilibrium: widen it.")
    keep = np.isfinite(unit)
    kept = tuple(name for name, wanted in zip(names, keep, strict=True) if wanted)
    unit = unit[keep]
    return Limits(kept, rows[keep] / unit[:, None], low[keep] / unit, high[keep] / unit, soft[keep], unit)


def move_and_state_limits(
    spec: Spec, frame: Frame, limits: dict[str, Span], room: Array | None = None
) -> tuple[Limits, Limits]:
    """`room` stands for the input limits, about any rest."""
    n, m, nz, soft = frame.nx, frame.nu, frame.nz, spec.limits.soft
    u = np.eye(nz + m)[nz:] * frame.scale[n:, None]
    low, high = deviations(limits["u"], frame) if room is None else room
    moves = [(list(frame.inputs), u, low, high, "u" in soft)]
    if frame.remembers:
        rates = [f"rate of {name}" for name in frame.inputs]
        moves.append((rates, u - np.roll(u, -m, axis=1), frame.du_min, frame.du_max, False))
    names = {"x": list(frame.states), "psi": [f"Psi[{i}]" for i in range(len(limits["psi"].rows))]}
    states = [
        (names[key], (limits[key].rows * frame.scale)[:, :nz], *deviations(limits[key], frame), key in soft)
        for key in names
    ]
    return scaled_limits(moves), scaled_limits(states)
