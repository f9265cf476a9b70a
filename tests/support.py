"""Specs and small helpers for the tests."""

import json
import os
import re
import shutil
import subprocess
import tomllib
from functools import cache
from pathlib import Path

import numpy as np
import pytest

from rmpcgen.certificate.design import design_tables
from rmpcgen.certificate.guard import make_guard
from rmpcgen.emit.symbols import prefixed, public_symbols
from rmpcgen.pipeline.delivery import choose_delivery, compiled, make_code
from rmpcgen.pipeline.trial import run_trial
from rmpcgen.problem.assemble import assemble
from rmpcgen.problem.interface import make_interface
from rmpcgen.spec import load_spec
from rmpcgen.store.loading import load
from rmpcgen.teacher import Workers

ROOT = Path(__file__).parent.parent
QUICK = {"samples": 600, "effort": 0.2}
# Within one sample this spring swings through a fifth of its period.
SPRING = {
    "name": "spring",
    "plant": {"time": "continuous", "dt": 0.25, "A": [[[0, 1], [-k, -0.1]] for k in (22, 28)], "B": [[[0], [25]]] * 2},
    "cost": {"Q": [1, 0.01], "R": 0.1},
    "limits": {"u_max": 3, "x_max": [1, np.inf]},
    "region": {"x_max": [1, 10]},
    "network": {"hidden": []},
    "training": {"samples": 100},
}


def example(name, /, **sections):
    """An example's spec, with these keys merged into its sections."""
    spec = tomllib.loads((ROOT / "examples" / f"{name}.toml").read_text())
    return spec | {key: spec.get(key, {}) | new if isinstance(new, dict) else new for key, new in sections.items()}


def quick(name, /, hidden=(8, 8), **sections):
    return example(name, **{"training": QUICK, "network": {"hidden": list(hidden)}} | sections)


ENCODER = quick("encoder", (), training={"samples": 100, "effort": 0.1})
# It turns one way only. At full speed, the lowest bus voltage is little more than the back-EMF.
DRIVE = quick(
    "motor_drive",
    (),
    plant={
        "delay": 0,
        "parameters": {"R": [0.38, 0.42], "L": 2e-4, "speed": [0, 1000], "bus": [12, 26], "flux": 0.0063},
    },
    tracking={"r_min": [-0.5, -6]},
    training={"samples": 100, "effort": 0.02},
)


def problem_of(spec):
    return assemble(load_spec(spec).spec)


def random_spec(seed):
    """A stabilisable plant in odd units. Over eight seeds it has every feature, in several combinations."""
    rng = np.random.default_rng(seed)
    n, m, vertices = 2 + (seed % 4 == 1), 1 + (seed % 4 == 3), 2 + seed % 2
    A, B = rng.normal(size=(n, n)), rng.normal(size=(n, m))
    A *= 1.03 / np.abs(np.linalg.eigvals(A)).max()
    x, u = 10 ** rng.uniform(-2, 2, n), 10 ** rng.uniform(-2, 2, m)
    x0, u0 = x * rng.normal(size=n) * (seed % 2), u * rng.normal(size=m) * (seed % 2)
    spec = {
        "name": f"random{seed}",
        "plant": {
            "time": "continuous" if seed >= 4 else "discrete",
            "dt": 0.4,
            "coordinates": "deviations",
            "delay": int(seed % 3 == 1),
            "A": (A + 0.01 * rng.normal(size=(vertices, n, n))) * x[:, None] / x,
            "B": B * rng.uniform(0.95, 1.05, (vertices, 1, m)) * x[:, None] / u,
        },
        "cost": {"Q": 1 / x**2, "R": 1 / u**2},
        "operating_point": {"x": x0, "u": u0},
        "limits": {"u_min": u0 - u, "u_max": u0 + 1.5 * u, "x_min": x0 - 1.5 * x, "x_max": x0 + 0.9 * x},
        "region": {"x_min": x0 - x, "x_max": x0 + x},
        "network": {"hidden": [6], "objective": "cost" if seed in (0, 5, 6, 7) else "imitate"},
        "training": {"samples": 200, "effort": 0.02},
    }
    if seed % 3 == 2:
        spec["limits"] |= {"du_max": 0.7 * u}
    if seed in (2, 7):
        spec["limits"] |= {"soft": "x"}
    if seed == 4:
        spec["limits"] |= {"Psi": [1 / x], "psi_max": 1.2, "soft": "u"}
    if seed % 4 >= 2:
        spec |= {"disturbance": {"Ec" if seed >= 4 else "E": 0.004 * x, "w_max": 1}, "sensor": {"x_error": 0.001 * x}}
    if seed in (0, 3, 6):
        spec["tracking"] = {
            "C": np.eye(m, n),
            "r_min": (x0 - 0.03 * x)[:m],
            "r_max": (x0 + 0.03 * x)[:m],
            "integral": seed == 6,
        }
    return spec


def designed(spec, which=0):
    """The best table, or for -1 its ellipsoids alone."""
    problem = problem_of(spec)
    trial = run_trial(problem, Workers())
    return problem, design_tables(trial.teacher, trial.labels[trial.labels.solved], trial.candidates, 0, False)[which]


def certified(spec, fixed=False):
    problem, table = designed(spec)
    return problem, make_guard(problem, table, make_interface(problem.frame, fixed))


@cache
def compiled_from(folder, arithmetic="float", cflags=None):
    """The host's C for a stored controller, without the checks of an export."""
    delivery = choose_delivery("host", arithmetic, cflags=cflags)
    with compiled(make_code(load(folder).controller, delivery), delivery.target) as (machine, _):
        return machine


def needs(*programs):
    missing = [program for program in programs if not shutil.which(program)]
    if missing and not os.environ.get("RMPCGEN_TEST_ALL_TARGETS"):
        pytest.skip(f"{missing[0]} is not installed")


def sh(*command, **options):
    done = subprocess.run([str(part) for part in command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def edit(path, old, new):
    text, count = re.subn(old, new, path.read_text(), count=1)
    assert count
    path.write_text(text)


def edit_c(path, old, new):
    """`edit` for NAME.c, in the templates' own names: its private symbols lose their prefix meanwhile."""
    name, header = path.stem, path.with_suffix(".h").read_text()
    public = public_symbols(header, name)
    private = re.compile(rf"\b(?:{name}|{name.upper()})_(\w+)")
    path.write_text(private.sub(lambda found: found[0] if found[0] in public else found[1], path.read_text()))
    edit(path, old, new)
    path.write_text(prefixed(path.read_text(), header, name))


def edit_stored(folder, change):
    data = json.loads((folder / "controller.json").read_text())
    change(data)
    (folder / "controller.json").write_text(json.dumps(data))


def with_crlf(folder):
    """As git checks a folder out on Windows."""
    for path in folder.rglob("*"):
        if path.is_file() and path.suffix not in (".onnx", ".fmu"):
            path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    return folder


def results(verdicts):
    return {verdict.name: verdict.result for verdict in verdicts}


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}
