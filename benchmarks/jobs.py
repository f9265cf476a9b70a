"""The emitted C beside online MPC, on the jobs in jobs/.

NAME.toml is a job's spec. NAME.runs.toml has the MPC's `backoff` and `tuning`, the `band` within which an error counts
as settled, the `offset` that is allowed, and the runs. A run has its `steps`, the first state `x`, the previous input
`u`, rows `r` of a sample and the setpoints from then on, any `vertex`, and `parameters`: a value each, or
[sample, value] points to interpolate.
"""

import ctypes
import subprocess
import tomllib
from typing import NamedTuple

import numpy as np

from benchmarks.builds import built
from benchmarks.common import ROOT, geometric_mean, table
from benchmarks.job_plant import JobPlant, vector
from benchmarks.online_mpc import OnlineMpc

JOBS = "lopsided", "jerk", "point_mass", "servo", "nozzle", "stiff_motor", "buck"
JOBS += "furuta", "encoder_axis", "dead_time", "pmsm", "lane"
CHECKS_PER_SAMPLE = 4  # of a continuous plant's state limits
NOISE_SHARE = 0.999  # of its bound, so that a measurement rounded to float32 is still within it
RATE_SLACK = 1e-6  # relative to the input, which the C remembers in float32
TAIL = 10  # the offset is measured over the last of this many parts of a run


class Score(NamedTuple):
    cost: float
    settling: int
    offset: float
    broken: int


class EmittedC:
    """A build's controller, called through its header's functions."""

    def __init__(self, plant, folder):
        self.plant, library = plant, folder.resolve() / f"{plant.name}.so"
        source = f'#include "{plant.name}.c"\nconst int state_bytes = sizeof({plant.name}_state);\n'
        command = ["cc", "-O2", "-shared", "-fPIC", "-I", folder, "-x", "c", "-", "-o", library]
        subprocess.run(command, input=source, text=True, check=True)
        self.library = ctypes.CDLL(str(library))
        self.state = ctypes.create_string_buffer(ctypes.c_int.in_dll(self.library, "state_bytes").value)

    def start(self, u):
        self._call("init")
        self._call("set_input", u)

    def step(self, y, r, readings):
        if len(readings):
            self._call("set_measured", readings)
        if len(r):
            self._call("set_reference", r)
        return np.array(self._call("step", y, np.zeros(self.plant.m))[-1], float)

    def _call(self, function, *vectors):
        arrays = [(ctypes.c_float * len(each))(*each) for each in vectors]
        self.library[f"{self.plant.name}_{function}"](self.state, *arrays)
        return arrays


def _parameter_values(plant, run):
    values = np.empty((run["steps"], len(plant.ranges)))
    for column, name in enumerate(plant.ranges):
        given = run["parameters"][name]
        values[:, column] = np.interp(range(run["steps"]), *np.transpose(given)) if np.ndim(given) else given
    return values


def score(plant, controller, scenarios, index, watch=lambda x, r, u: None):
    """Does one run. Its index seeds the noise and the disturbance, so every controller meets the same."""
    run, rng = scenarios["run"][index], np.random.default_rng(index)
    values, checks = _parameter_values(plant, run), CHECKS_PER_SAMPLE if plant.family.dt else 1
    partial_models = [plant.models(values, (check + 1) / checks, run.get("vertex")) for check in range(checks)]
    setpoints = {sample: np.array(r, float) for sample, *r in run.get("r", [[0]])}
    x, previous, r = vector(run["x"], plant.n), vector(run.get("u", plant.u0), plant.m), setpoints[0]
    w_middle, w_radius = (plant.w.high + plant.w.low) / 2, (plant.w.high - plant.w.low) / 2
    cost, broken, errors, pending, outputs = 0.0, 0, [], [previous] * plant.delay, len(plant.sensed)
    controller.start(previous)
    for k, (*inside, model) in enumerate(zip(*partial_models, strict=True)):
        noise, w = np.split(rng.uniform(-NOISE_SHARE, NOISE_SHARE, outputs + len(w_middle)), [outputs])
        r = setpoints.get(k, r)
        misread = plant.reading_error * rng.uniform(-NOISE_SHARE, NOISE_SHARE, len(plant.measured))
        u = controller.step(plant.sensed @ x + plant.y_error * noise, r, values[k, plant.measured] + misread)
        watch(x, r, u)
        x_rest, u_rest = plant.rest(model, r)
        terms = (x - x_rest, plant.Q), (u - u_rest, plant.R), (u - previous, plant.dR)
        cost += sum(error @ weight @ error for error, weight in terms)
        errors.append(plant.C @ x - r if len(r) else x - x_rest)

        applied, *pending = *pending, u
        between = [each.next(x, applied) for each in inside]
        x = model.next(x, applied) + plant.E @ (w_middle + w_radius * w)
        broken += not (
            plant.u_limits.holds(u)
            and np.linalg.norm(u) <= plant.radius(values[k])
            and plant.du_limits.holds(u - previous, RATE_SLACK * np.abs(u).max())
            and plant.row_limits.holds([*between, x] @ plant.limit_rows.T)
        )
        previous = u
    settling = 1 + np.any(np.abs(errors) > scenarios["band"], axis=1).sum()
    return Score(cost, settling, np.abs(np.mean(errors[-(len(errors) // TAIL) :], axis=0)).max(), broken)


def compare(spec, scenarios, folder):
    """The scores of each run: those of the C in this folder, and those of the MPC."""
    plant = JobPlant(spec)
    controllers = EmittedC(plant, folder), OnlineMpc(plant, scenarios["backoff"], scenarios.get("tuning", 1))
    return [[score(plant, each, scenarios, index) for index in range(len(scenarios["run"]))] for each in controllers]


def read(name):
    return tomllib.loads((ROOT / "benchmarks" / "jobs" / f"{name}.toml").read_text())


def jobs():
    rows, figures = [], []
    for name in JOBS:
        spec, scenarios = read(name), read(f"{name}.runs")
        folder, seconds, report = built(f"job {name}", spec)
        ours, theirs = (Score(*np.transpose(scores)) for scores in compare(spec, scenarios, folder))
        cost, settling = geometric_mean(ours.cost / theirs.cost), geometric_mean(ours.settling / theirs.settling)
        figures.append((seconds, cost, settling))
        offset = f"{ours.offset.max() / scenarios['offset']:.1%}" if "offset" in scenarios else ""
        broken = f"{ours.broken.sum():.0f} / {theirs.broken.sum():.0f}"
        shipped = report["network"]["hidden"] or "linear"
        rows.append([name, f"{seconds:.0f}", shipped, f"**{cost:.3f}**", f"{settling:.2f}", offset, broken])
    seconds, cost, settling = map(geometric_mean, np.transpose(figures))
    rows.append(["Geometric mean", f"{seconds:.0f}", "", f"**{cost:.3f}**", f"{settling:.2f}", "", ""])
    header = ["Job", "Build, s", "Shipped", "Cost over MPC", "Settling over MPC", "Offset, of that allowed"]
    return table([*header, "Broken limits: ours / MPC"], rows)
