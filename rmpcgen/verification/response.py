"""Settling time, overshoot and offset of sampled responses. docs/commands.md defines them.

A response y is in physical units, indexed by sample, run and output. It begins when its setpoint does.
"""

from dataclasses import dataclass

import numpy as np

from rmpcgen.problem import Frame
from rmpcgen.problem.ports import row_names
from rmpcgen.problem.record import EXTENT
from rmpcgen.records import Array

BAND = 0.02  # of the largest distance from the final value
_RESOLUTION = 1e-4  # of an output's scale: no band is narrower, since the controller's arithmetic rounds
_FLOAT_STEPS = 4  # nor is a band narrower than this many steps of float32, at the size of the states
_DRIFT = 0.02  # of the band: the most that an output which has stopped moves from one eighth of the run to the next
_REPEATS = 0.1  # of its swing: an output rings if its peaks change by less from one quarter of the run to the next
_LEAST_STEP = 0.2  # of the largest step beside it: overshoot as a share of a smaller step would say nothing
_RUNAWAY = 10  # times the first distance from the setpoint, on top of all that can be certified


@dataclass(frozen=True)
class Outputs:
    """y = C x: the tracked outputs, or with no setpoints the states."""

    names: tuple[str, ...]
    C: Array
    operating: Array  # y at the operating point
    scale: Array

    def resolution(self, frame: Frame, z: Array) -> Array:
        largest = np.abs(frame.physical_z(z)[..., : frame.nx]).max(0).astype(np.float32)
        return np.asarray(_RESOLUTION * self.scale + _FLOAT_STEPS * np.spacing(largest) @ np.abs(self.C).T)

    def of(self, frame: Frame, z: Array) -> Array:
        return np.asarray(frame.physical_z(z)[..., : frame.nx] @ self.C.T)


def outputs(frame: Frame) -> Outputs:
    C = frame.tracking.C if frame.tracking else np.eye(frame.nx)
    return Outputs(row_names(C, frame.states), C, C @ frame.origin[: frame.nx], np.abs(C) @ frame.scale[: frame.nx])


def _last(y: Array, parts: int) -> Array:
    return y[-max(2, len(y) // parts) :]


def _band(y: Array, final: Array, resolution: Array) -> Array:
    return np.asarray(np.maximum(BAND * np.abs(y - final).max(0), resolution))


def _is_steady(y: Array, resolution: Array) -> Array:
    return np.asarray(np.ptp(_last(y, 4), axis=0) <= _band(y, y[-1], resolution) / 2)


def has_stopped(y: Array, resolution: Array) -> Array:
    """For each run and output: whether it is so still that a longer run would not change its figures."""
    before, after = np.array_split(_last(y, 4), 2)
    drift = np.abs(after.mean(0) - before.mean(0))
    return np.asarray(_is_steady(y, resolution) & (drift <= _DRIFT * _band(y, y[-1], resolution)))


def rings(y: Array) -> Array:
    """For each run and output: whether the last two quarters of the run swing between the same peaks."""
    before, after = np.array_split(_last(y, 2), 2)
    moved = np.maximum(np.abs(after.max(0) - before.max(0)), np.abs(after.min(0) - before.min(0)))
    return np.asarray(moved < _REPEATS * np.ptp(after, axis=0))


def has_run_away(y: Array, setpoint: Array, scale: Array) -> Array:
    """For each run."""
    distance = np.abs(y[[0, -1]] - setpoint) / scale
    return np.asarray(distance[1].max(1) > EXTENT + _RUNAWAY * distance[0].max(1))


@dataclass(frozen=True)
class Figures:
    """Each is indexed by run and output."""

    settling: Array  # in samples; inf where it has not settled
    overshoot: Array  # as a share of the step; NaN where there is no step
    offset: Array


def measure(y: Array, setpoint: Array, scale: Array, resolution: Array) -> Figures:
    """An output that is still moving at the end has no final value of its own, and the setpoint stands in for it."""
    end = _last(y, 10).mean(0)
    lost = has_run_away(y, setpoint, scale)[:, None]
    final = np.where(_is_steady(y, resolution) & ~lost, end, setpoint)
    outside = np.abs(y - final) > _band(y, final, resolution)
    settling = np.where(outside.any(0), len(y) - outside[::-1].argmax(0), 0)

    asked, step = np.abs(setpoint - y[0]) / scale, final - y[0]
    largest = np.maximum(asked.max(0), asked.max(1, keepdims=True))
    size = np.minimum(asked * scale, np.abs(step))
    is_step = (size >= _LEAST_STEP * largest * scale) & (size > resolution) & ~lost
    past = (np.sign(step) * (y - final)).max(0).clip(0)
    return Figures(
        np.where(_last(outside, 10).any(0), np.inf, settling),
        np.divide(past, np.abs(step), out=np.full(step.shape, np.nan), where=is_step),
        np.where(lost, np.inf, np.abs(end - setpoint)),
    )
