"""Calls that lie close to the guard's thresholds, on both sides. Ordinary closed loops miss most of them."""

import numpy as np

from rmpcgen.problem.setpoints import setpoint_scale
from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine, Op, make_calls
from rmpcgen.store.record import Code
from rmpcgen.verification.loop import know_state, sampled
from rmpcgen.verification.states import WILD

SAMPLES = 4  # in each run
WORK = 3 * SAMPLES  # the guard's calls for one run


def _near_one(rng: np.random.Generator, count: int) -> Array:
    """Factors on either side of one, from 0.1% away to a factor of three."""
    return np.asarray(3.0 ** (rng.choice([-1, 1], count) * 10 ** rng.uniform(-3, 0, count)))


def _states(code: Code, count: int, rng: np.random.Generator) -> Array:
    """Near the edge of a set, or at any distance. Some lie toward a limit, or toward the set's end along a state."""
    problem, sets = code.problem, code.guard.table.sets
    aims = np.vstack([code.guard.limit_rows[:, : problem.n], np.eye(problem.n)])
    chosen, z = rng.integers(len(sets), size=count), np.zeros((count, problem.n))
    for k, shape in enumerate(each.shape for each in sets):
        some = (chosen == k).sum()
        aimed = aims[rng.integers(len(aims), size=some)] * rng.choice([-1, 1], (some, 1))
        aimed += rng.normal(size=aimed.shape) * 10 ** rng.uniform(-2, 1, (some, 1))
        ends = shape.farthest(shape.at_origin(aimed))[:, : problem.n]
        mixed = ends + (np.roll(ends, 1, axis=0) - ends) * rng.random((some, 1)) ** 3 * 0.49
        z[chosen == k] = mixed / (shape.levels(shape.at_origin(mixed))[:, None] + 1e-30)
    return np.asarray(
        z * np.where(rng.random(count) < 0.8, _near_one(rng, count), 10 ** rng.uniform(-4, 4, count))[:, None]
    )


def _edge_moves(machine: Machine, x: Array, state: Array, rng: np.random.Generator) -> Array:
    """From the guard's own move, in a random direction, to about where it stops accepting."""
    frame, count = machine.code.problem.frame, len(x)
    fallback = machine.call(Op.GUARD, x, state, np.full((count, frame.nu), np.nan))["u"]
    way = rng.normal(size=fallback.shape)
    way *= frame.scale[frame.nx :] / np.linalg.norm(way, axis=1, keepdims=True) * 10 ** rng.uniform(-3, 1, (count, 1))
    corrected = machine.call(Op.GUARD, x, state, fallback + way)["u"]
    return np.asarray(
        fallback + np.where(rng.random((count, 1)) < 0.7, corrected - fallback, way) * _near_one(rng, count)[:, None]
    )


def _spoiled(values: Array, rng: np.random.Generator) -> Array:
    """With a wild entry in a few rows."""
    wild = rng.choice([*WILD, 1e25], values.shape)
    return np.where(rng.random(values.shape) < 0.03 / values.shape[1], wild, values)


def _observed(code: Code, state: Array, z: Array, sample: int, rng: np.random.Generator) -> Array:
    """A sample of these states. An observer is mostly told them, and its bound and any tube's model are jostled."""
    problem, count = code.problem, len(z)
    if not problem.estimator:
        return sampled(problem, z)
    observer, unit = problem.estimator.observer, code.guard.interface.arithmetic.unit if code.fixed else 1

    def jostled(most: Array) -> Array:
        return np.asarray(most * _near_one(rng, count)[:, None] * (rng.random((count, len(most))) < 0.1 / len(most)))

    told, is_told = state.copy(), rng.random(count) < (0.6 if sample else 0.95)
    know_state(code, told, z)
    told["bound"] = jostled(observer.most_bound) / unit
    if observer.tube:
        gap = jostled(observer.tube.most_gap[: problem.frame.nx]) * rng.choice([-1, 1], (count, 1))
        told["nominal"] = told["estimate"] + gap / unit
    state[is_told] = told[is_told]
    return sampled(problem, z)


def provoking_calls(machine: Machine, count: int, rng: np.random.Generator) -> Array:
    """Short runs, in which each state is the last one kicked, or nearly what the plant makes of it."""
    code, problem, frame, log = machine.code, machine.code.problem, machine.code.problem.frame, []
    state, z, rest = machine.fresh_states(count), _states(code, count, rng), np.zeros((count, frame.nz + frame.nu))

    def call(share: float, op: Op, x: Array | None = None, u: Array | None = None) -> None:
        chosen = rng.random(count) < share
        log.append(make_calls(code, op, x, state, u)[chosen])
        state[chosen] = machine.run(log[-1])["state"]

    if tracking := frame.tracking:
        span = tracking.r_max - tracking.r_min
        r = tracking.r_min + span * rng.uniform(-0.2, 1.2, (count, frame.nr)).clip(0, 1)
        rest = (r - tracking.r0) @ frame.on_z_and_u(tracking.rest_map).T
        call(0.9, Op.SET_REFERENCE, r)
    if measured := frame.measured:
        readings, span = measured.readings, measured.readings.span
        q = span * rng.uniform(-1.3, 1.3, (count, len(span))).clip(-1, 1)
        v = (r - tracking.r0) / setpoint_scale(tracking) if tracking else np.zeros((count, 0))
        rest = rest + frame.on_z_and_u((measured.fitted.moved(q, v) * frame.scale).T).T
    for sample in range(SAMPLES):
        for share in (0.97, 0.1) if frame.n_measured else ():
            assert measured
            off = (
                (measured.error + measured.step)
                * rng.normal(size=q.shape)
                * rng.choice([0, 0.3, 0.3, 3, 1e4], (count, 1), p=[0.3, 0.3, 0.3, 0.08, 0.02])
            )
            call(share, Op.SET_MEASURED, _spoiled(readings.centre + (q + off) * readings.scale, rng))
        given = frame.physical_z(z) + rest[:, : frame.nz]
        previous = given[:, frame.nx :] if frame.remembers else frame.physical_u(rng.normal(size=(count, frame.nu)))
        call(0.8 if frame.remembers and not sample else 0.1, Op.SET_INPUT, u=_spoiled(previous, rng))
        if tracking:
            other = r + span * rng.normal(size=r.shape) * 10 ** rng.uniform(-4, 0.5, (count, 1)) * (
                rng.random((count, 1)) < 0.9
            )
            call(0.15, Op.SET_REFERENCE, _spoiled(other, rng))
        # A run of a few samples would never bring the load to its largest, nor the clock to zero.
        if frame.loads and sample == 1:
            io = code.guard.interface
            most = io.aim.high[frame.load_entries] / (io.arithmetic.unit if code.fixed else 1)
            state["load"] = rng.choice([0, 0, -1, 1], state["load"].shape) * most
        state["clock"] = np.where((state["clock"] > 1) & (rng.random(count) < 0.2), 1, state["clock"])
        x = _spoiled(_observed(code, state, frame.scaled_z(given), sample, rng), rng)
        call(1, Op.GUARD, x, _spoiled(_edge_moves(machine, x, state, rng), rng))
        u = machine.run(log[-1])["u"] - frame.origin[frame.nx :] - rest[:, frame.nz :]
        following = problem.successors(z, u / frame.scale[frame.nx :])[
            np.arange(count), rng.integers(len(problem.A), size=count)
        ]
        kick = np.where(rng.random(count) < 0.5, _near_one(rng, count), 10 ** rng.uniform(-1, 1, count))[:, None]
        z = np.where(rng.random((count, 1)) < 0.5, following, z * kick)
    return np.concatenate(log)
