"""States to try the controller at."""

import numpy as np

from rmpcgen.certificate import Table
from rmpcgen.dataset import uniform
from rmpcgen.problem import Problem
from rmpcgen.problem.interface import EPS
from rmpcgen.records import Array
from rmpcgen.store.record import Code

WILD = np.nan, np.inf, -np.inf, 3e38, -1e25, 1e-42, 0.0


def on_edge(problem: Problem, table: Table, z: Array) -> Array:
    """Each state, moved along its ray to the certified region's edge, or until its previous input is at a limit."""
    most, frame = 1 / table.levels(z).min(1), problem.frame
    if frame.remembers:
        load = (z[:, None, frame.nx :] / frame.scaled_limits()[0]).max((1, 2))
        most = np.minimum(most, 1 / (load + 1e-300))
    edge = z * most[:, None]
    # A float holds a state coarsely where the operating point is far from zero.
    rounding = (
        4 * EPS * np.abs(frame.origin / frame.scale)[: problem.n] @ np.abs(table.levels(np.eye(problem.n))).min(1)
    )
    return np.asarray(edge * (1 - 1e-4 - min(rounding, 0.5)))


def certified_states(problem: Problem, table: Table, count: int, rng: np.random.Generator) -> Array:
    """Uniform draws from the part of the region that is certified, filled up with others that are pulled into it."""
    z = uniform(problem, 4 * count, rng)
    inside = table.covers(problem, z)
    pulled = on_edge(problem, table, z[~inside]) * rng.uniform(0.5, 1, ((~inside).sum(), 1))
    return np.vstack([z[inside], pulled])[:count]


def probes(code: Code, count: int, rng: np.random.Generator) -> dict[str, Array]:
    """Inputs of NAME_net, by kind. Another version's takes no load."""
    problem, table = code.problem, code.guard.table
    frame, z = problem.frame, uniform(problem, count, rng)
    few, ends = z[: count // 3], rng.integers(3, size=(count // 6, problem.n))
    faces = np.choose(ends, [problem.region_min, problem.region_max, z[: len(ends)]])
    scaled = {
        "random": z,
        "boundary": np.vstack([faces, on_edge(problem, table, few[: count // 6])]),
        "saturating": few * 10 ** rng.uniform(0.3, 4, (len(few), 1)),
        "tiny": np.vstack([0 * z[:1], few * 10 ** -(44 * rng.random((len(few), 1)) ** 3)]),
    }
    given = {kind: frame.net_input(each) for kind, each in scaled.items()}
    if tracking := frame.tracking:
        for each in given.values():
            v = rng.uniform(tracking.r_min, tracking.r_max, (len(each[1::2]), frame.nr)) - tracking.r0
            each[1::2, : frame.nz + frame.nr] += np.hstack([v @ tracking.rest_map[: frame.nz].T, v])
            if frame.loads and not code.foreign:
                shares = rng.uniform(-1.1, 1.1, (len(each[::3]), frame.nx)) ** 5
                each[::3, frame.nz :][:, frame.load_entries] = shares * frame.loads.most
    if frame.n_measured and (measured := frame.measured):
        for each in given.values():
            q = measured.readings.span * rng.uniform(-1.2, 1.2, (len(each[2::3]), frame.n_measured))
            each[2::3, : frame.nz] += (measured.fitted.moved(q, np.zeros((len(q), frame.nr))) * frame.scale)[
                :, : frame.nz
            ]
            each[2::3, -frame.n_measured :] += q * measured.readings.scale
    width, taken = frame.net_inputs, frame.nz + frame.nr if code.foreign else None
    spoiled = (np.where(np.eye(width)[:taken], value, given["random"][0]) for value in (np.nan, np.inf, -np.inf))
    given["NaN and infinite"] = np.vstack(list(spoiled))
    return {kind: each.astype(np.float32).astype(float) for kind, each in given.items()}
