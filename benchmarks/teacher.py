"""CPU time for a label, beside cvxpy with Clarabel: scaled the same way, compiled once, and at a gap of 1e-10."""

import time

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.common import example, geometric_mean, table
from rmpcgen.dataset import uniform
from rmpcgen.problem.assemble import assemble
from rmpcgen.sdp import check, compile_reference
from rmpcgen.spec import load_spec
from rmpcgen.teacher import Status, label_batch, prepare
from rmpcgen.teacher.lmis import limited_program
from rmpcgen.teacher.workers import entries

EXAMPLES = (
    "paper_reactor",
    "antenna",
    "two_input_reactor",
    "servo_tracking",
    "cart_pole",
    "two_masses",
    "aircraft",
    "quadrotor",
)


def random_plant(n, m, vertices):
    rng = np.random.default_rng(n)
    A, B = rng.normal(size=(n, n)), rng.normal(size=(n, m))
    A = 1.02 * A / np.abs(np.linalg.eigvals(A)).max() + 0.1 / n**1.2 * rng.normal(size=(vertices, n, n))
    plant = {"time": "discrete", "A": A, "B": B * rng.uniform(0.9, 1.1, (vertices, 1, m))}
    limits = {"u_max": 0.7, "x_max": [3] + [np.inf] * (n - 1)}
    return {"name": "random", "plant": plant, "cost": {"Q": 1, "R": 1}, "limits": limits, "region": {"x_max": 1}}


def _cpu_seconds(call):
    start = time.process_time()
    result = call()
    return time.process_time() - start, result


def _compare(spec):
    """Both get uniform draws that are not shown to be infeasible. Ours is timed with its checks and retries."""
    problem = assemble(load_spec(spec).spec)
    teacher, size = prepare(problem), entries(problem)
    count = 8 * int(np.clip(1e5 // size, 2, 128))
    drawn = label_batch(teacher, uniform(problem, count, np.random.default_rng(0)))
    z = np.resize(drawn.z[drawn.status != Status.INFEASIBLE], (count, problem.n))
    z *= 1 - 1e-3 * np.random.default_rng(1).random(z.shape)  # no two on one ray
    ours, labels = _cpu_seconds(lambda: label_batch(teacher, z))
    w = z[: int(np.clip(4e4 // size, 2, 40))] @ teacher.coordinates.T.T
    length = np.linalg.norm(w, axis=1)
    program = limited_program(teacher.coordinates, w / length[:, None], length, np.ones(len(w)))
    solve = compile_reference(program)
    solve(program.C[:1])
    theirs, found = _cpu_seconds(lambda: solve(program.C))
    passed = check(program, found).gap <= 5e-5
    gamma = (found.y * program.c).sum(1) * teacher.coordinates.cost * length**2
    difference = np.abs(gamma / labels.gamma[: len(w)] - 1)[passed & labels.solved[: len(w)]].max(initial=0)
    shape = f"{problem.n}, {problem.m}, {len(problem.A)}"
    shortcut = f"{(labels.solved & ~labels.limited).mean():.0%}"
    shares = shortcut, f"{labels.solved.mean():.1%} / {passed.mean():.0%}"
    return shape, ours / count, theirs / len(w), shares, difference


def labels():
    specs = {name: example(name) for name in EXAMPLES}
    specs |= {f"random {n}": random_plant(n, m, vertices) for n, m, vertices in ((4, 2, 16), (8, 2, 8), (12, 3, 16))}
    rows, leads = [], []
    for name, spec in specs.items():
        with threadpool_limits(1):
            shape, ours, theirs, passed, difference = _compare(spec)
        leads.append(theirs / ours)
        rows.append(
            [
                name,
                shape,
                f"{1e3 * ours:.3g}",
                f"{1e3 * theirs:,.1f}",
                f"**{leads[-1]:.0f}x**",
                *passed,
                f"{difference:.0e}",
            ]
        )
    rows.append(["Geometric mean", "", "", "", f"**{geometric_mean(leads):.0f}x**", "", "", ""])
    header = ["Plant", "States, inputs, vertices", "rmpcgen, ms", "cvxpy, ms", "Lead", "No limit binds"]
    return table([*header, "Pass the check: ours / theirs", "Largest difference in gamma"], rows)
