"""Setpoints: the equilibrium that each one stands for, and the room that an integrator needs."""

from dataclasses import replace

import numpy as np

from rmpcgen.errors import InputError
from rmpcgen.problem.family import Family
from rmpcgen.problem.lqr import lqr
from rmpcgen.problem.record import Choices, Tracking
from rmpcgen.records import Array
from rmpcgen.spec import arrays, schema

SAME_REST = 1e-8  # of the largest entry: equilibria that were solved on two machines agree to this


def read_tracking(given: schema.Tracking, family: Family, origin: Array, scale: Array) -> Tracking:
    """Solve the nominal plant's equilibrium for each output. Spare inputs stay near the operating point."""
    n, m = family.n, family.m
    C = arrays.rows("tracking.C", given.C, n)
    r0 = C @ origin[:n]
    r_min, r_max = arrays.bounds("tracking.r", given.r_min, given.r_max, r0, "row of tracking.C")
    if not np.isfinite(r_max - r_min).all():
        raise InputError(f"tracking.r_max is {given.r_max}: setpoints need a finite range.")
    rest = family.nominal()[:, : n + m] - (0 if family.dt else np.eye(n, n + m))
    system = np.vstack([rest, np.pad(C, ((0, 0), (0, m)))]) * scale
    norms = np.linalg.norm(system, axis=1, keepdims=True) + 1e-300
    wanted = np.eye(len(system))[:, n:] / norms
    shift = np.linalg.lstsq(system / norms, wanted, rcond=1e-12)[0]
    if np.abs(system / norms @ shift - wanted).max() > 1e-8 * np.abs(wanted).max():
        raise InputError(
            f"tracking.C is {given.C}, but no constant input holds those outputs at a chosen value: "
            f"track at most {m} outputs, and none that is zero at every rest, such as a rate."
        )
    shift[np.abs(shift) < 1e-13 * np.abs(shift).max(0)] = 0
    return Tracking(C, r0, r_min, r_max, shift * scale[:, None], np.zeros(len(C)), 0.0)


def as_chosen(tracking: Tracking, choices: Choices, scale: Array) -> Tracking:
    """With an earlier assembly's equilibria, which may differ from these by rounding alone, and its integrator."""
    shift, headroom, gain = choices.shift, choices.headroom, choices.integral_gain
    if shift is None or headroom is None or gain is None or headroom.shape != tracking.r0.shape or (headroom < 0).any():
        raise ValueError("the spec has setpoints, and their equilibria or the integrator's headroom are missing")
    earlier, now = shift / scale[:, None], tracking.shift / scale[:, None]
    if earlier.shape != now.shape or not (np.abs(earlier - now) <= SAME_REST * np.abs(now).max(0)).all():
        raise ValueError("the setpoints' equilibria are not those of the spec")
    return replace(tracking, shift=shift, headroom=headroom, integral_gain=gain)


def with_drift(family: Family, tracking: Tracking) -> Family:
    """Add one input column for each setpoint: how fast each plant leaves the nominal equilibrium."""
    n = family.n
    drift = family.corners[:, :, : n + family.m] @ tracking.shift - (0 if family.dt else tracking.shift[:n])
    return replace(family, corners=np.concatenate([family.corners, drift], axis=2))


def reach(tracking: Tracking) -> tuple[Array, Array]:
    """The range of the applied setpoint, less r0. It starts at the operating point, so it includes that."""
    low, high = tracking.r_min - tracking.headroom, tracking.r_max + tracking.headroom
    return np.minimum(low - tracking.r0, 0), np.maximum(high - tracking.r0, 0)


def setpoint_scale(tracking: Tracking) -> Array:
    """The power of two that brings the applied setpoint within one."""
    farthest = np.abs(reach(tracking)).max(0)
    return np.asarray(np.exp2(np.ceil(np.log2(farthest + (farthest == 0)))))


def with_integrator(tracking: Tracking, A: Array, B: Array, loads: Array, Q: Array, R: Array, scale: Array) -> Tracking:
    """Headroom of three times the worst static offset under LQR, and a gain well below that loop's speed."""
    K = lqr(A.mean(0), B.mean(0), Q, R)[1]
    closed, nx = A + B @ K, tracking.C.shape[1]
    settled = np.linalg.pinv(np.eye(len(Q)) - closed) @ loads
    offset = np.abs(tracking.C * scale[:nx] @ settled[:, :nx]).sum(2).max(0)
    headroom = np.maximum(3 * offset, 1e-3 * (tracking.r_max - tracking.r_min))
    radius = np.abs(np.linalg.eigvals(closed)).max(1)
    slowest = radius.max() if radius.max() < 1 else np.abs(np.linalg.eigvals(closed.mean(0))).max()
    return replace(tracking, headroom=headroom, integral_gain=float(1 - slowest) / 4)


def within_rooms(tracking: Tracking, rows: Array, rooms: Array) -> Tracking:
    """Cut the headroom to a third of the room that limits on these rows leave, or to 0.8 of it where it needs that."""
    most = (rooms / (np.abs(rows @ tracking.shift) @ tracking.headroom + 1e-100)).min(initial=np.inf)
    return replace(tracking, headroom=tracking.headroom * np.clip(most / 3, min(0.45, 0.8 * most), 1))
