"""The figures' style, and the law and the region, which are drawn from calls of the compiled code."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, Rectangle
from matplotlib.ticker import FuncFormatter

from rmpcgen.goal import Goal
from rmpcgen.problem import Problem
from rmpcgen.problem.describe import resolved_limits
from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine
from rmpcgen.runner.status import Answer
from rmpcgen.verification.loop import Compiled
from rmpcgen.verification.region import Certified

BLUE, RED, GREY = "#1f5fa8", "#c0392b", "#777777"
_ZONES = {"certified": "#cfe6d2", "soft limits may give way": "#f6e7b8", "not certified": "#ffffff"}
_STYLE: Any = {
    "text.parse_math": False,
    "axes.formatter.useoffset": False,
    "axes.formatter.limits": (-3, 7),
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
}
LIMIT: dict[str, Any] = {"color": RED, "ls": "--", "lw": 1}
_GRID = 120
_MARGIN = 1.3  # the region's plot reaches this far past what it shows
_FARTHEST_EDGE = 5  # times the region: a certified edge beyond this would leave the region a speck


@contextmanager
def subplots(count: int, image: io.BytesIO, height: float = 3.4) -> Iterator[tuple[Figure, list[Axes]]]:
    columns = 2 if count == 4 else min(count, 3)
    rows = math.ceil(count / columns)
    with matplotlib.rc_context(_STYLE):
        figure = Figure((6.5 if count == 1 else 10, height * rows + 0.3), layout="constrained")
        yield figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]
        for axes in figure.axes[:count]:
            if axes.get_xscale() == "linear":
                axes.locator_params("x", nbins=5)  # ticks about a far operating point are long
        figure.savefig(image, format="png", dpi=110, metadata={"Software": None})


def state_pairs(problem: Problem) -> list[tuple[int, int]]:
    return [(i, i + 1) if i + 1 < problem.n else (0, i) for i in range(0, problem.n, 2)][:6]


def _plane(problem: Problem, axes: Axes, pair: tuple[int, int], low: Array, high: Array) -> tuple[Array, Array, Array]:
    """A grid over two states, with the others at the operating point: scaled, and as physical coordinates."""
    frame, (i, j) = problem.frame, pair
    z = np.zeros((_GRID, _GRID, problem.n))
    line = np.linspace(low, high, _GRID)
    z[:, :, j], z[:, :, i] = line[:, None, j], line[None, :, i]
    axes.set_xlabel(frame.z_names[i])
    axes.set_ylabel(frame.z_names[j] if i != j else "")
    return z.reshape(-1, problem.n), frame.physical_z(line)[:, i], frame.physical_z(line)[:, j]


def _region_view(problem: Problem, certified: Certified) -> list[Array]:
    """Two corners that hold the region, and the certified edge along each state unless that is far beyond it."""
    size, corners = np.maximum(-problem.region_min, problem.region_max), []
    for end, extent in ((problem.region_min, certified.extent_min), (problem.region_max, certified.extent_max)):
        edge = problem.frame.scaled_z(np.asarray(extent))
        is_shown = (np.abs(end) < np.abs(edge)) & (np.abs(edge) < _FARTHEST_EDGE * size)
        corners.append(_MARGIN * np.where(is_shown, edge, end))
    return corners


def _draw_limits(problem: Problem, axes: Axes, pair: tuple[int, int], xs: Array, ys: Array) -> None:
    """Those on the states that lie in this plane, with the other states at the operating point."""
    frame, (i, j) = problem.frame, pair
    across, up = np.meshgrid((xs - frame.origin[i]) / frame.scale[i], (ys - frame.origin[j]) / frame.scale[j])
    for limit in resolved_limits(problem)[len(problem.moves.names) :]:
        value = limit.centre + limit.row[i] * across + (i != j) * limit.row[j] * up
        if ends := [end for end in (limit.low, limit.high) if value.min() < end < value.max()]:
            axes.contour(xs, ys, value, ends, colors=LIMIT["color"], linestyles=LIMIT["ls"], linewidths=LIMIT["lw"])


def region_plot(machine: Machine, certified: Certified) -> bytes:
    problem, table, image = machine.code.problem, machine.code.guard.table, io.BytesIO()
    low, high = (problem.frame.physical_z(end) for end in (problem.region_min, problem.region_max))
    view = _region_view(problem, certified)
    with subplots(len(state_pairs(problem)), image, 3.4 if problem.n > 1 else 1.6) as (figure, panels):
        for axes, (i, j) in zip(panels, state_pairs(problem), strict=True):
            z, xs, ys = _plane(problem, axes, (i, j), *view)
            zone = (
                Compiled(machine, z, knows_start=True)(z)[1].clip(Answer.FALLBACK, Answer.OUTSIDE).reshape(_GRID, _GRID)
            )
            axes.pcolormesh(xs, ys, zone, cmap=ListedColormap(list(_ZONES.values())), vmin=0.5, vmax=3.5)
            for level in table.levels(z).T.reshape(-1, _GRID, _GRID):
                if level.min() < 1 < level.max():
                    axes.contour(xs, ys, level, [1], colors=GREY, linewidths=0.5)
            axes.add_patch(
                Rectangle((low[i], low[j]), high[i] - low[i], high[j] - low[j], fill=False, color=BLUE, ls="--")
            )
            _draw_limits(problem.plant, axes, (i, j), xs, ys)
            axes.get_yaxis().set_visible(i != j)
        handles = [Patch(facecolor=colour, edgecolor=GREY, label=label) for label, colour in _ZONES.items()]
        lines = [
            Line2D([], [], color=GREY, lw=0.5, label="invariant sets"),
            Line2D([], [], color=BLUE, ls="--", label="region"),
            *[Line2D([], [], label="limit", **LIMIT)] * bool(problem.states.names),
        ]
        figure.legend(
            handles=[*handles[:: 1 if table.sets[-1].soft else 2], *lines],
            loc="outside lower center",
            ncols=6 if len(panels) > 1 else 3,
            frameon=False,
        )
    return image.getvalue()


def law_plot(machine: Machine, goal: Goal | None, errors: Array) -> bytes:
    problem, image = machine.code.problem, io.BytesIO()
    frame, shown = problem.frame, min(problem.m, 2)
    with subplots(shown + bool(goal), image) as (figure, panels):
        for j, axes in enumerate(panels[:shown]):
            z, xs, ys = _plane(problem, axes, state_pairs(problem)[0], problem.region_min, problem.region_max)
            u = machine.net(frame.net_input(z))[:, j].reshape(_GRID, _GRID)
            if problem.n == 1:
                axes.plot(xs, u[0], color=BLUE)
                axes.set_ylabel(frame.inputs[j])
            else:
                figure.colorbar(axes.contourf(xs, ys, u, 21, cmap="RdBu_r"), label=frame.inputs[j])
        if goal:
            shares = np.sort(goal.over_eta(errors)).clip(1e-6)
            panels[-1].plot(shares, np.arange(1, len(shares) + 1) / len(shares), color=BLUE)
            panels[-1].plot([1, 1, 2 * max(1, shares[-1])], [0, goal.mu, goal.mu], color=RED, ls="--", label="η and μ")
            panels[-1].set(
                xscale="log", xlabel="error / η", ylabel="share of private states", xlim=shares[len(shares) // 50] / 2
            )
            panels[-1].xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
            panels[-1].xaxis.set_minor_formatter(FuncFormatter(lambda value, _: ""))
            panels[-1].legend(frameon=False, loc="upper left")
    return image.getvalue()
