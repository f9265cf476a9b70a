"""Calls that lie close to the guard's thresholds, on both sides. Ordinary closed loops miss most of them."""

import numpy as np

from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine, Op, make_calls
from rmpcgen.store.record import Code
from rmpcgen.verification.states import WILD

_BISECTIONS = 12  # of a move's length, from 1e-5 to 1e3 typical moves: they place the edge to 0.5%
SAMPLES = 3  # in each run
WORK = SAMPLES * (_BISECTIONS + 2)  # the guard's calls for one run


def _near_one(rng: np.random.Generator, count: int) -> Array:
    """Factors on either side of one, from 0.1% away to a factor of three."""
    return np.asarray(3.0 ** (rng.choice([-1, 1], count) * 10 ** rng.uniform(-3, 0, count)))


def _states(code: Code, count: int, rng: np.random.Generator) -> Array:
    """Near the edge or the core of an ellipsoid, or at any distance. Half lie where it comes nearest to some limit."""
    problem, guard = code.problem, code.guard
    k = rng.integers(len(guard.table), size=count)
    inverse, closed = np.linalg.inv(guard.table.L)[k], problem.A.mean(0)
    rows = np.vstack([problem.states.rows, problem.states.rows @ closed, np.eye(problem.n)])
    aimed = (rows[rng.integers(len(rows), size=count), None] @ inverse)[:, 0] * rng.choice([-1, 1], (count, 1))
    aimed /= np.linalg.norm(aimed, axis=1, keepdims=True) + 1e-300
    direction = aimed + rng.normal(size=aimed.shape) * 10 ** rng.uniform(-2, 1, (count, 1))
    direction /= np.linalg.norm(direction, axis=1, keepdims=True)
    size = guard.table.size[k]
    radii = size * _near_one(rng, count), guard.core[k] * _near_one(rng, count), size * 10 ** rng.uniform(-6, 4, count)
    radius = np.choose(rng.choice(3, count, p=[0.6, 0.2, 0.2]), radii)
    return np.asarray((inverse @ direction[:, :, None])[:, :, 0] * radius[:, None])


def _edge_moves(machine: Machine, x: Array, state: Array, rng: np.random.Generator) -> Array:
    """From the guard's own move, in a random direction, to about where it stops accepting."""
    frame, count = machine.code.problem.frame, len(x)
    fallback = machine.call(Op.GUARD, x, state, np.full((count, frame.nu), np.nan))["u"]
    way = rng.normal(size=fallback.shape)
    way *= frame.scale[frame.nx :] / np.linalg.norm(way, axis=1, keepdims=True)
    kept, refused = np.full((count, 1), -5.0), np.full((count, 1), 3.0)
    for _ in range(_BISECTIONS):
        middle = (kept + refused) / 2
        passes = (machine.call(Op.GUARD, x, state, fallback + way * 10**middle)["u"] != fallback).any(1, keepdims=True)
        kept, refused = np.where(passes, middle, kept), np.where(passes, refused, middle)
    length = np.where(rng.random((count, 1)) < 0.8, kept, rng.uniform(-5, 1, (count, 1)))
    return np.asarray(fallback + way * 10**length * _near_one(rng, count)[:, None])


def _spoiled(values: Array, rng: np.random.Generator) -> Array:
    """With a wild entry in a few rows."""
    wild = rng.choice([*WILD, 1e25], values.shape)
    return np.where(rng.random(values.shape) < 0.03 / values.shape[1], wild, values)


def provoking_calls(machine: Machine, count: int, rng: np.random.Generator) -> Array:
    """Short runs through the public interface. A kick before each sample leaves the guard's memory of any size."""
    code, frame, log = machine.code, machine.code.problem.frame, []
    state, z, rest = machine.fresh_states(count), _states(code, count, rng), np.zeros((count, frame.nz))

    def call(share: float, op: Op, x: Array | None = None, u: Array | None = None) -> None:
        chosen = rng.random(count) < share
        log.append(make_calls(code, op, x, state, u)[chosen])
        state[chosen] = machine.run(log[-1])["state"]

    if tracking := frame.tracking:
        span = tracking.r_max - tracking.r_min
        r = tracking.r_min + span * rng.uniform(-0.2, 1.2, (count, frame.nr)).clip(0, 1)
        rest = (r - tracking.r0) @ tracking.shift[: frame.nz].T
        call(1, Op.SET_REFERENCE, r)
    for sample in range(SAMPLES):
        kick = np.where(rng.random(count) < 0.5, _near_one(rng, count), 10 ** rng.uniform(-1.3, 0.3, count))
        given = frame.physical_z(z * (kick[:, None] if sample != 1 else 1)) + rest
        previous = given[:, frame.nx :] if frame.remembers else np.zeros((count, frame.nu))
        call(0.6 if frame.remembers else 0.05, Op.SET_INPUT, u=_spoiled(previous, rng))
        if tracking:
            call(
                0.15,
                Op.SET_REFERENCE,
                _spoiled(r + span * rng.normal(size=r.shape) * 10 ** rng.uniform(-4, 0, (count, 1)), rng),
            )
        x = _spoiled(given[:, : frame.nx], rng)
        call(0.8, Op.GUARD, x, _spoiled(_edge_moves(machine, x, state, rng), rng))
    return np.concatenate(log)
