"""Setpoints: the middle plant's equilibrium at each one, and every other plant's."""

from dataclasses import replace

import numpy as np

from rmpcgen.errors import InputError
from rmpcgen.problem.family import Family
from rmpcgen.problem.record import Choices, Problem, Tracking
from rmpcgen.records import Array
from rmpcgen.spec import arrays, schema

SAME_REST = 1e-8  # of the largest entry: equilibria that were solved on two machines agree to this
_CORNERS = 64  # that are drawn from the box of setpoints and disturbances


def rest_changes(rates: Array, C: Array, scale: Array, wanted: Array) -> tuple[Array, bool]:
    """The least scaled change of (x, u) that changes the plant's rates and the outputs C x by each column of `wanted`.

    Also whether those changes can be met.
    """
    system = np.vstack([rates, np.pad(C, ((0, 0), (0, rates.shape[1] - C.shape[1])))]) * scale
    norms = np.linalg.norm(system, axis=1, keepdims=True) + 1e-300
    system, wanted = system / norms, wanted / norms
    change = np.linalg.lstsq(system, wanted, rcond=1e-12)[0]
    is_met = bool(np.abs(system @ change - wanted).max() <= 1e-8 * np.abs(wanted).max())
    change[np.abs(change) < 1e-13 * np.abs(change).max(0)] = 0
    return change * scale[:, None], is_met


def read_tracking(given: schema.Tracking, family: Family, stated: Array, scale: Array) -> Tracking:
    """Solve the middle plant's equilibrium for each output. Spare inputs stay near the operating point."""
    n = family.n
    C = arrays.rows("tracking.C", given.C, n)
    r0 = C @ stated[:n]
    r_min, r_max = arrays.bounds("tracking.r", given.r_min, given.r_max, r0, "row of tracking.C")
    if not np.isfinite(r_max - r_min).all():
        raise InputError(f"tracking.r_max is {given.r_max}: setpoints need a finite range.")
    rest_map, is_met = rest_changes(family.rates(family.nominal()), C, scale, np.eye(n + len(C))[:, n:])
    if not is_met:
        raise InputError(
            f"tracking.C is {given.C}, but no constant input holds those outputs at a chosen value: "
            f"track at most {family.m} outputs, and none that is zero at every rest, such as a rate."
        )
    return Tracking(C, r0, r_min, r_max, rest_map, np.zeros(len(C)))


def as_chosen(tracking: Tracking, choices: Choices, scale: Array) -> Tracking:
    """With an earlier assembly's equilibria, which may differ from these by rounding alone."""
    if choices.rest_map is None:
        raise ValueError("the spec has setpoints, and their equilibria are missing")
    earlier, now = choices.rest_map / scale[:, None], tracking.rest_map / scale[:, None]
    if earlier.shape != now.shape or not (np.abs(earlier - now) <= SAME_REST * np.abs(now).max(0)).all():
        raise ValueError("the setpoints' equilibria are not those of the spec")
    headroom = tracking.headroom if choices.headroom is None else choices.headroom.reshape(tracking.r0.shape)
    return replace(tracking, rest_map=choices.rest_map, headroom=headroom)


def with_drift(family: Family, tracking: Tracking) -> Family:
    """Add one input column for each setpoint: how fast each plant leaves the nominal equilibrium."""
    drift = family.rates(family.corners) @ tracking.rest_map
    return replace(family, corners=np.concatenate([family.corners, drift], axis=2))


def setpoint_range(tracking: Tracking) -> tuple[Array, Array]:
    """The range of the applied setpoint, less r0."""
    return wanted_range(tracking) if tracking.held is None else (tracking.held[0], tracking.held[1])


def wanted_range(tracking: Tracking) -> tuple[Array, Array]:
    """The range of the setpoint that is aimed at, less r0. It starts at the operating point, so it includes that."""
    low, high = tracking.r_min - tracking.headroom, tracking.r_max + tracking.headroom
    return np.minimum(low - tracking.r0, 0), np.maximum(high - tracking.r0, 0)


def held_range(tracking: Tracking) -> Array:
    """The least and the greatest setpoint of the spec that is proved to be reached."""
    ends = np.array([tracking.r_min, tracking.r_max])
    return ends if tracking.held is None else ends.clip(*(tracking.r0 + tracking.held))


def setpoint_scale(tracking: Tracking) -> Array:
    """The power of two that brings the applied setpoint within one."""
    farthest = np.abs(wanted_range(tracking)).max(0)
    return np.asarray(np.exp2(np.ceil(np.log2(farthest + (farthest == 0)))))


def steady_pushes(problem: Problem) -> Array:
    """For each vertex, columns whose sums with weights from -1 to 1 hold every constant push off a setpoint's rest."""
    low, high = problem.w_min, problem.w_max
    if tracking := problem.frame.tracking:
        ends = np.array(setpoint_range(tracking))
        low, high = np.hstack([[low, high], ends / np.maximum(np.abs(ends).max(0), 1e-300)])
    return np.concatenate([problem.D * (high - low) / 2, problem.D @ (high + low)[:, None] / 2], axis=2)


def rest_maps(problem: Problem, AB: Array) -> Array:
    """For each of these plants: from a constant push on z+ to the (z, u) that holds the tracked outputs at zero."""
    frame, n = problem.frame, problem.n
    assert frame.tracking
    C, wanted = frame.tracking.C * frame.scale[: frame.nx], -np.eye(n + frame.nr, n)
    return np.array([rest_changes(each - np.eye(*each.shape), C, np.ones(n + problem.m), wanted)[0] for each in AB])


def rest_corners(problem: Problem) -> tuple[Array, Array]:
    """Setpoints v, less r0 and in physical units, with constant disturbances w: a row for each corner of their box."""
    assert problem.frame.tracking
    low, high = np.hstack([[problem.w_min, problem.w_max], setpoint_range(problem.frame.tracking)])
    corners = np.unique(np.where(np.random.default_rng(0).random((_CORNERS, len(low))) < 0.5, low, high), axis=0)
    return corners[:, len(problem.w_max) :], corners[:, : len(problem.w_max)]


def true_rests(problem: Problem) -> Array:
    """For each vertex and each of `rest_corners`: the (z, u), about that setpoint's rest, that leaves no offset."""
    assert problem.frame.tracking
    v, w = rest_corners(problem)
    farthest = np.maximum(np.abs(setpoint_range(problem.frame.tracking)).max(0), 1e-300)
    return np.asarray((rest_maps(problem, problem.AB) @ problem.D @ np.hstack([w, v / farthest]).T).mT)
