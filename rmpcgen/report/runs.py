"""Plots of closed-loop runs, with the setpoint and the limits."""

import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rmpcgen.problem import Problem
from rmpcgen.problem.describe import resolved_limits
from rmpcgen.records import Array
from rmpcgen.report.plots import BLUE, GREY, LIMIT, RED, state_pairs, subplots
from rmpcgen.report.wording import shown_name
from rmpcgen.verification.loop import Runs
from rmpcgen.verification.performance import LINEAR, OURS
from rmpcgen.verification.response import outputs
from rmpcgen.verification.schedule import Leg, middle_rest
from rmpcgen.verification.simulation import TEACHER

_STYLES: dict[str, dict[str, Any]] = {  # each is drawn over those before it
    TEACHER: {"color": "#f0bd78", "lw": 2.2},
    LINEAR: {"color": "#4fae6a", "lw": 1.3},
    OURS: {"color": BLUE, "lw": 0.8},
}
_SETPOINT: dict[str, Any] = {"color": "black", "ls": ":", "lw": 1.3}
_MARK: dict[str, Any] = {"color": "black", "ls": "", "marker": "+", "ms": 10}
_NEAR_LIMIT = 2  # times the span of the runs: a limit farther from them is named, and not drawn
_IN_VIEW = 5  # times the farthest start, setpoint or end of the region: an uncertified run leaves the plot there
_FLAT = 1e-4  # of a signal's scale: one that moves less is drawn on its whole scale, and not as magnified rounding
_MOST_EXTRA = 6  # panels for limited quantities that are no state or input


@dataclass(frozen=True)
class _Signal:
    """centre + row @ (z, u), in physical units."""

    name: str
    row: Array
    centre: float
    limits: list[float]

    def of(self, y: Array) -> Array:
        return np.asarray(self.centre + y @ self.row)


def _signal(problem: Problem, name: str, row: Array, centre: float) -> _Signal:
    own = [each for each in resolved_limits(problem) if np.allclose(each.row, row, atol=0)]
    return _Signal(name, row, centre, [end for each in own for end in (each.low, each.high) if np.isfinite(end)])


def _entries(problem: Problem) -> list[_Signal]:
    """Those of (z, u). A previous input has no limits of its own."""
    frame = problem.frame
    rows, centres = np.diag(frame.on_z_and_u(frame.scale)), frame.on_z_and_u(frame.origin)
    return [_signal(problem, *each) for each in zip((*frame.z_names, *frame.inputs), rows, centres, strict=True)]


def _drawn(runs: Mapping[str, Runs]) -> dict[str, Array]:
    """(z, u) at each sample. The last move is held."""
    held = {name: np.concatenate([runs[name].u, runs[name].u[-1:]]) for name in _STYLES if name in runs}
    return {name: np.concatenate([runs[name].z, u], axis=2) for name, u in held.items()}


def _in_view(problem: Problem, runs: Mapping[str, Runs], rests: Array) -> Array:
    """The rows of (z, u) that the axes must hold. A run that diverges would flatten all the others."""
    ends = np.vstack([runs[OURS].z[0], rests[:, : problem.n], problem.region_min, problem.region_max])
    kept, farthest = [], _IN_VIEW * np.abs(ends).max()
    for name, y in _drawn(runs).items():
        is_certified = np.vstack([~runs[name].uncertified(), ~runs[name].uncertified()[-1]])
        kept.append(y[is_certified | (np.abs(y[:, :, : problem.n]).max(2) <= farthest)])
    return np.vstack([*kept, rests])


def _scale_axis(axes: Axes, direction: str, signal: _Signal, view: Array) -> list[float]:
    """Fit the axis "x" or "y" to the runs and the limits near them, and draw those. Returns the other limits."""
    values, scale = signal.of(view), np.abs(signal.row).max()
    low, high = values.min(), values.max()
    if high - low < _FLAT * scale:
        low, high = low - scale / 2, high + scale / 2
    for reach in (_NEAR_LIMIT, 1):  # one limit may bring its opposite within reach
        near = [end for end in signal.limits if max(low - end, end - high) <= reach * (high - low)]
        low, high = min([low, *near]), max([high, *near])
    for end in near:
        (axes.axvline if direction == "x" else axes.axhline)(end, **LIMIT)
    margin = 0.05 * (high - low)
    axes.set(**{f"{direction}lim": (low - margin, high + margin), f"{direction}label": signal.name})
    return [end for end in signal.limits if end not in near]


def _legend(figure: Figure, runs: Mapping[str, Runs], legs: Sequence[Leg], aim: dict[str, Any], *more: Line2D) -> None:
    names = [name for name in reversed(_STYLES) if name in runs]
    lines = [Line2D([], [], color=_STYLES[name]["color"], label=shown_name(name, names)) for name in names]
    label = "operating point" if legs[-1].setpoint is None else "setpoint"
    lines += [Line2D([], [], label=label, **aim), Line2D([], [], label="limit", **LIMIT), *more]
    figure.legend(
        handles=lines, loc="outside lower center", ncols=len(lines) if len(figure.axes) > 1 else 3, frameon=False
    )


def phase_plot(problem: Problem, runs: Mapping[str, Runs], legs: Sequence[Leg]) -> bytes:
    """With one state, the move is drawn against it."""
    image, entries, drawn = io.BytesIO(), _entries(problem), _drawn(runs)
    pairs = state_pairs(problem) if problem.frame.nx > 1 else [(0, problem.n)]
    rests = np.array([middle_rest(problem, leg.setpoint) for leg in legs])
    view, starts, is_lost = _in_view(problem, runs, rests), drawn[OURS][0], runs[OURS].uncertified()[0]
    lost: dict[str, Any] = {"color": RED, "ls": "", "marker": "x"}
    with subplots(len(pairs), image) as (figure, panels):
        _legend(figure, runs, legs, _MARK, *[Line2D([], [], label="not certified", **lost)] * int(is_lost.any()))
        for axes, (i, j) in zip(panels, pairs, strict=True):
            across, up = entries[i], entries[j]
            for name, y in drawn.items():
                path = y[:-1] if j == problem.n else y  # no move was made at the last state
                axes.plot(across.of(path), up.of(path), **_STYLES[name])
            axes.plot(across.of(starts), up.of(starts), ".", color=BLUE)
            axes.plot(across.of(starts[is_lost]), up.of(starts[is_lost]), **lost)
            axes.plot(across.of(rests), up.of(rests), **_MARK)
            _scale_axis(axes, "x", across, view)
            _scale_axis(axes, "y", up, view)
    return image.getvalue()


def _signals(problem: Problem) -> list[_Signal]:
    """The outputs, and then the other states, the inputs and the other limited quantities."""
    frame, entries, signals = problem.frame, _entries(problem), outputs(problem.frame)
    rows = np.pad(signals.C * frame.scale[: frame.nx], ((0, 0), (0, problem.n + problem.m - frame.nx)))
    found = [_signal(problem, *each) for each in zip(signals.names, rows, signals.operating, strict=True)]
    limited = [_signal(problem, each.name, each.row, each.centre) for each in resolved_limits(problem)]
    for group, most in (([*entries[: frame.nx], *entries[problem.n :]], None), (limited, _MOST_EXTRA)):
        found += [new for new in group if not any(np.allclose(new.row, old.row, atol=0) for old in found)][:most]
    return found


def trajectory_plot(problem: Problem, runs: Mapping[str, Runs], legs: Sequence[Leg]) -> bytes:
    frame, image, signals, drawn = problem.frame, io.BytesIO(), _signals(problem), _drawn(runs)
    rests = np.array([middle_rest(problem, leg.setpoint) for leg in legs])
    view, dt = _in_view(problem, runs, rests), frame.dt or 1
    changes = dt * np.cumsum([0, *(leg.steps for leg in legs)])
    with subplots(len(signals), image, 2.3) as (figure, panels):
        _legend(figure, runs, legs, _SETPOINT)
        for i, (axes, signal) in enumerate(zip(panels, signals, strict=True)):
            joining = "steps-post" if signal.row[problem.n :].any() else "default"
            for name, y in drawn.items():
                axes.plot(dt * np.arange(len(y)), signal.of(y), drawstyle=joining, **_STYLES[name])
            if i < len(outputs(frame).names):
                axes.stairs(signal.of(rests), changes, baseline=None, zorder=3, **_SETPOINT)
            if far := _scale_axis(axes, "y", signal, view):
                named = " and ".join(f"{end:.7g}" for end in far)
                axes.set_title(f"limit off the scale: {named}", loc="right", fontsize=8, color=GREY)
            axes.set_xlabel("time (s)" if frame.dt else "sample")
    return image.getvalue()
