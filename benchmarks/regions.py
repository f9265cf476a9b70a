"""The certified region beside all that any controller could keep: the maximal robust control invariant set."""

import numpy as np
from scipy.optimize import linprog
from scipy.spatial import HalfspaceIntersection

import rmpcgen
from benchmarks.common import WORK, example, table
from rmpcgen.dataset import uniform
from rmpcgen.pipeline.opening import machine_for
from rmpcgen.runner.status import Answer
from rmpcgen.verification.loop import Compiled

_MOST_FACES, _TOLERANCE = 1200, 1e-4


def _pair(a):
    spec = example("uncertain_pair")
    spec["plant"]["parameters"]["a"] = [-a, a]
    return spec


SPECS = {
    **{f"uncertain_pair, a = ±{a}": _pair(a) for a in (0.15, 0.35, 0.45)},
    "two_input_reactor, four times its region": example("two_input_reactor", region={"x_max": [0.56, 8]}),
    "cart_pole, out to its limits": example("cart_pole", region={"x_max": [1, 2, 0.35, 3.2]}),
}


def _mix(excess, slopes):
    """Weights on the conditions  excess + slopes u <= 0  that cancel u, and leave the most. One row for each corner."""
    if slopes.shape[1] > 1:
        equal = np.vstack([slopes.T, np.ones(len(slopes))]), np.eye(slopes.shape[1] + 1)[-1]
        return np.array([linprog(-each, A_eq=equal[0], b_eq=equal[1]).x for each in excess])
    # With one input, bisect to the u at which the worst falling condition meets the worst rising one.
    b, low, high = slopes[:, 0], np.full(len(excess), -1e3), np.full(len(excess), 1e3)
    for _ in range(40):
        rising = b[(excess + np.outer(middle := (low + high) / 2, b)).argmax(1)] > 0
        low, high = np.where(rising, low, middle), np.where(rising, middle, high)
    down, up = ((excess + np.outer(u, b)).argmax(1) for u in (low, high))
    weights, share = np.zeros(excess.shape), b[up] / (b[up] - b[down])
    weights[range(len(excess)), down], weights[range(len(excess)), up] = share, 1 - share
    return weights


def largest_set(problem):
    """Rows H of H z <= 1, from outside: corners from which no move keeps the state inside are cut off, in rounds."""
    n, states, moves = problem.n, problem.states, problem.moves
    H = np.vstack(
        [states.rows / states.high[:, None], states.rows / states.low[:, None], np.eye(n) / 30, -np.eye(n) / 30]
    )
    inputs = 1e3 * np.vstack([moves.rows / moves.high[:, None], moves.rows / moves.low[:, None]])
    while True:
        found = HalfspaceIntersection(np.column_stack([H, -np.ones(len(H))]), np.zeros(n), qhull_options="QJ1e-10")
        H, corners = H[np.unique(np.concatenate(found.dual_facets))], found.intersections
        rows = np.vstack([*(H @ problem.AB), inputs])
        room = np.concatenate([np.ravel(1 - np.abs(H @ problem.D).sum(2)), np.full(len(inputs), 1e3)])
        batches = np.array_split(corners, 1 + len(corners) // 300)
        cuts = np.vstack(
            [_mix(each @ rows[:, :n].T - room, rows[:, n:]) @ np.column_stack([rows[:, :n], room]) for each in batches]
        )
        excess, new = (cuts[:, :n] * corners).sum(1) - cuts[:, n], []
        waiting = np.argsort(-excess)[: (excess > _TOLERANCE).sum()]
        if not len(waiting) or len(H) > _MOST_FACES:
            return H
        while len(waiting) and len(new) <= len(H) // 5:
            new.append(cuts[waiting[0], :n] / cuts[waiting[0], n])
            waiting = waiting[corners[waiting] @ new[-1] <= 1]
        H = np.vstack([H, new])


def regions():
    rows = []
    for i, (label, spec) in enumerate(SPECS.items()):
        folder = WORK / "regions" / str(i)
        found = rmpcgen.train(spec | {"network": {"hidden": []}}, folder).certificate
        machine = machine_for(folder)[1]
        z = uniform(machine.code.problem, 50_000, np.random.default_rng(0))
        kept = z[(z @ largest_set(machine.code.problem).T).max(1) <= 1]
        share = (Compiled(machine, kept)(kept)[1] <= Answer.FALLBACK).mean()
        final = ", ".join(f"{each:.2g}" for each in found.final_set)
        rows.append(
            [
                label,
                f"{len(kept) / len(z):.1%}",
                f"**{share:.1%}**",
                found.ellipsoids,
                found.faces,
                final,
            ]
        )
    return table(
        ["Plant", "Largest set, of the region", "Certified, of that", "Ellipsoids", "Faces", "Final set"],
        rows,
    )
