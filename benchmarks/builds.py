"""Whole builds through the command line, from an empty label cache, and what they give."""

import json
import os
import subprocess
import sys
import tempfile
import time

import numpy as np
import tomli_w

import rmpcgen
from benchmarks.common import WORK, example, geometric_mean, table
from rmpcgen.dataset import uniform
from rmpcgen.pipeline.opening import machine_for

PLANTS = "antenna", "two_input_reactor", "servo_tracking", "cart_pole", "two_masses", "aircraft"
BUILT = {}


def _seconds(*arguments, cache):
    start = time.perf_counter()
    command = [sys.executable, "-m", "rmpcgen", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, env=os.environ | {"RMPCGEN_CACHE": str(cache)})
    return time.perf_counter() - start


def build(label, spec, cache=None):
    folder = WORK / "builds" / label.replace(" ", "-")
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "plant.toml").write_text(tomli_w.dumps(spec))
    with tempfile.TemporaryDirectory() as empty:
        seconds = _seconds("build", folder / "plant.toml", "--out", folder, cache=cache or empty)
    return folder, seconds, json.loads((folder / "report.json").read_text())


def built(label, spec):
    """`build`, but only once in a run of the benchmarks."""
    if label not in BUILT:
        BUILT[label] = build(label, spec)
    return BUILT[label]


def paper():
    # On this region u reaches 60, as it does in Table 1, whose worst error is this eta.
    table_1 = {"region": {"x_max": [1.25, 12.5]}, "accuracy": {"eta": 6.9e-4, "mu": 1.0}}
    specs = {
        "`paper_reactor`": example("paper_reactor"),
        "Table 1's region, η = 6.9e-4, μ = 1": example("paper_reactor", **table_1),
        '`recipe = "paper"`': example("paper_reactor", network={"recipe": "paper"}),
        "`paper_recipe`": example("paper_recipe"),
    }
    rows = []
    for i, (label, spec) in enumerate(specs.items()):
        folder, seconds, report = build(f"paper {i}", spec)
        controller, machine = machine_for(folder)
        x = controller.problem.frame.physical_z(uniform(controller.problem, 20_000, np.random.default_rng(99)))
        u = rmpcgen.label(spec, x).u
        error = np.abs(machine.net(x) - u)
        cells = f"{np.abs(u).max():.0f}", f"{error.max():.1e}", f"{error.mean():.1e}", f"{(error <= 7.1e-3).mean():.4f}"
        rows.append([label, f"{seconds:.0f}", f"{report['network']['parameters']:,}", *cells])
    header = ["Spec", "Build, s", "Parameters", "Largest u", "Worst error", "Mean error", "Share within 7.1e-3"]
    return table(header, rows)


def defaults():
    rows = []
    for name in PLANTS:
        folder, seconds, report = built(name, example(name))
        chip, own = rmpcgen.export(folder, folder / "m4f", "cortex-m4f").footprint, report["costs"][0]
        within = f"{report['accuracy']['mu']:.1%}" if report["accuracy"] else "on cost"
        shares = within, f"{report['certificate']['region_share']:.1%}", f"{own['overridden']:.1%}"
        shipped = report["network"]["hidden"] or "linear"
        counts = (f"{each:,.0f}" for each in (chip.net.mean, chip.step.mean - chip.net.mean, chip.flash))
        rows.append([name, f"{seconds:.0f}", shipped, *shares, f"{own['mean_ratio']:.3f}", *counts])
    header = ["Plant", "Build, s", "Hidden", "Within eta", "Certified", "Overridden", "Cost over LMI"]
    return table([*header, "M4F: network", "M4F: guard", "M4F: flash"], rows)


def cost():
    rows, ratios = [], []
    for name in PLANTS:
        spec = example(name, network={"objective": "cost"})
        spec.pop("tracking", None)
        report = build(f"cost {name}", spec, WORK / "cache")[2]
        scores = {each["controller"]: each for each in report["costs"]}
        own, lqr = scores["guarded network"], scores["clipped LQR"]
        linear = scores.get("linear law", own)
        ratios.append(own["mean_ratio"])
        clipped = f"{lqr['mean_ratio']:.3g}" + (
            f", {lqr['broken_runs']} runs break a limit" if lqr["broken_runs"] else ""
        )
        others = f"{own['worst_ratio']:.2f}", f"{own['overridden']:.1%}", f"{linear['mean_ratio']:.2f}"
        rows.append([name, report["network"]["hidden"] or "linear", f"**{ratios[-1]:.2f}**", *others, clipped])
    rows.append(["Geometric mean", "", f"**{geometric_mean(ratios):.2f}**", "", "", "", ""])
    return table(["Plant", "Hidden", "Mean", "Worst", "Overridden", "Linear law", "Clipped LQR"], rows)


def without_network():
    rows = []
    for name in ("antenna", "cart_pole", "quadrotor"):
        folder, seconds, _ = build(f"linear {name}", example(name, network={"hidden": []}, accuracy={}))
        rows.append([name, len(rmpcgen.load(folder).ports.states), f"{seconds:.0f}"])
    return table(["Plant", "States", "Build, s"], rows)


def commands():
    rows = []
    for name in ("antenna", "quadrotor"):
        folder = built(name, example(name))[0]
        controller, states = machine_for(folder)[0], folder / "states.csv"
        np.savetxt(states, controller.problem.frame.physical_z(controller.fresh.z[:200]), delimiter=",")
        calls = [["--help"], ["check", folder / "plant.toml"]]
        calls += [["label", folder / "plant.toml", "--states", states, "--out", folder / "labels.csv"]]
        calls += [
            ["verify", folder],
            ["crosscheck", folder],
            ["simulate", folder],
            ["export", folder, "--out", folder / "host"],
        ]
        with tempfile.TemporaryDirectory() as empty:
            rows.append([name, *(f"{_seconds(*call, cache=empty):.1f}" for call in calls)])
    return table(["Plant", *(f"`{call[0]}`" for call in calls)], rows)
