"""Choose few ellipsoids that cover the teacher's feasible region, with cost bounds near the teacher's."""

from dataclasses import dataclass, replace

import numpy as np

from rmpcgen.certificate.candidates import Request, solve_candidates
from rmpcgen.certificate.choice import Pool, choose
from rmpcgen.certificate.fitting import fitted
from rmpcgen.certificate.margins import Margins
from rmpcgen.certificate.record import InvariantSet, Table
from rmpcgen.errors import CheckError
from rmpcgen.problem import Problem
from rmpcgen.problem.lqr import factor, nominal_rate
from rmpcgen.records import Array, Progress, silent
from rmpcgen.teacher import Labels, prepare
from rmpcgen.teacher.coordinates import Coordinates
from rmpcgen.teacher.workers import entries

_ROUNDS = 8
_BATCH = 8
_STALLED = 1e-3  # of the states
_SHARES = 0.5, 0.9
FIXED_ERROR = 2e-6  # about what fixed point adds to each entry of a sample
_LARGEST_RADIUS = 30.0  # the radii share one factor, which brings the largest to this
# The ladder of contractions in a sample. A fast one gives a small core, and a slow one a large set. The fastest is so
# many times LQR's. The slowest is so many times less, within this range, and always this many times less.
_FASTER, _FASTEST, _SLOWER, _SLOWEST, _LEAST_SLOWER = 1000, 0.5, 300, (4e-5, 3e-4), 10
_DISTURBED_RUNGS, _RUNGS = 9, 5  # of that ladder. Each one adds candidates, and a batch of programs to every request
_FIXED_CORE = 10  # times a sample's error in fixed point: a guess at what that adds to a core. More favours fixed point
_NEIGHBOURS = [1, 1, 0.5, 0.25, 0.1, 0.1, 0.03, 0.01]  # shares of the states to aim at. Less gives thinner ellipsoids
_PAST_STATE, _PAST_BETA = 1.01, 1.1  # times a state, to hold it well inside, and its beta, to leave room for margins
_LARGEST_PROBE, _LEAST_PROBE = 2, 0.01  # times the spread of the feasible states: the range of the first ellipsoids
# Feasible states to cover, and copies that are drawn in toward rest by up to so many factors of e. More states judge a
# table more surely, and take longer. More copies favour a low cost near rest over a wide cover.
_STATES, _INNER_STATES, _INWARD = 6000, 1500, 4
_PAST_LIMITS = 0.1  # the weight of a state past a hard limit. More spends ellipsoids on such states
_LARGE_PROGRAM, _BRIEF_ROUNDS = 20_000, 2  # programs with so many entries are slow, and get only so many rounds
_FEW_STATES, _MOST_FOR_FEW, _MOST_ELLIPSOIDS = 4, 16, 32  # a larger table covers more, and takes more cycles to test
_CEILINGS = 40  # on the final set, that the last choice may try. More can end in a smaller one, and take longer


@dataclass(frozen=True)
class EllipsoidStart:
    """Some sound ellipsoids, the coordinates that gave them, and the share of their contraction that errors needed."""

    coordinates: Coordinates
    pool: Pool
    share: float


def is_disturbed(problem: Problem) -> bool:
    return bool(np.abs(problem.D).max(initial=0) > 1e-9 or problem.sensor.any())


def _rates(problem: Problem) -> list[float]:
    """A ladder of rates below the nominal LQR's. A disturbance may call for faster ones too."""
    natural, disturbed = 1 - nominal_rate(problem), is_disturbed(problem)
    fastest = min(_FASTEST, _FASTER * natural) if disturbed else natural / 2
    slowest = min(np.clip(natural / _SLOWER, *_SLOWEST), natural / _LEAST_SLOWER)
    return list(1 - np.geomspace(max(fastest, 2 * slowest), slowest, _DISTURBED_RUNGS if disturbed else _RUNGS))


def _rescaled(each: InvariantSet, factor: float) -> InvariantSet:
    """The same set, with its measure multiplied."""
    shape, core = (replace(one, rows=one.rows * factor, bound=one.bound * factor) for one in (each.shape, each.core))
    return replace(each, shape=shape, core=core)


def normalised(sets: list[InvariantSet]) -> list[InvariantSet]:
    return [_rescaled(each, _LARGEST_RADIUS / max(one.shape.bound[0] for one in sets)) for each in sets]


def _sound_candidates(coordinates: Coordinates, margins: Margins, requests: list[Request], share: float) -> Pool:
    sets, cores = [], []
    for request in requests:
        for rho in _rates(coordinates.problem):
            for each in solve_candidates(coordinates, request, rho, share, margins.plant.setpoints):
                factor = _LARGEST_RADIUS / each.shape.bound[0]
                each = _rescaled(each, factor)
                # The program's ellipsoid is for samples. The true state may lie beyond it by the sensor's error.
                wider = each.shape.within(each.shape.bound + each.shape.of_zonotope(margins.sensor))
                if not (found := fitted(margins, replace(each, shape=wider))):
                    continue
                core = found.core.bound[0] + 2 * (wider.bound[0] - each.shape.bound[0])
                if core < found.shape.bound[0]:
                    sets.append(_rescaled(found, 1 / factor))
                    cores.append(np.array([core, core + _FIXED_CORE * FIXED_ERROR * np.abs(wider.rows).sum()]) / factor)
    return Pool([], np.zeros((0, 2))) + Pool(sets, np.reshape(cores, (-1, 2)))


def _requests(coordinates: Coordinates, z: Array, beta: Array, rng: np.random.Generator) -> list[Request]:
    """Ellipsoids for some of these states: through each, and as wide as can be about its neighbours."""
    w = z @ coordinates.T.T
    d = w / np.linalg.norm(w, axis=1, keepdims=True)
    picked = rng.choice(len(z), _BATCH, replace=len(z) < _BATCH)
    shares = np.resize(_NEIGHBOURS, _BATCH)
    moments, widenings = [], []
    for i, share in zip(picked, shares, strict=True):
        near = np.argsort(-np.abs(d @ d[i]))[: max(1, int(share * len(z)))]
        rows = factor(z[near].T @ z[near] / len(near))
        moments.append(np.pad(rows.T, ((0, 0), (0, z.shape[1] - len(rows)))))
        widenings.append(beta[near].max())
    shapes = np.array(moments)
    through = Request(_PAST_STATE * z[picked, :, None], np.where(beta[picked] > 1, _PAST_BETA * beta[picked], 1))
    round_ = Request(
        shapes * rng.uniform(1, 2, (_BATCH, 1, 1)),
        np.where(np.array(widenings) > 1, _PAST_BETA * np.array(widenings), 1),
    )
    return [through, round_, replace(round_, widest=True, beta=np.where(np.arange(_BATCH) == 0, 1, round_.beta))]


def _probe(coordinates: Coordinates, z: Array) -> list[Request]:
    """Hard ellipsoids at a ladder of sizes. Where these fail, no others are tried."""
    rows = factor(z.T @ z / len(z))
    H = rows.T * np.geomspace(_LARGEST_PROBE, _LEAST_PROBE, _BATCH)[:, None, None]
    return [Request(H, np.ones(_BATCH)), Request(H, np.ones(_BATCH), widest=True)]


def _first(coordinates: Coordinates, margins: Margins, z: Array) -> EllipsoidStart | None:
    for share in _SHARES if is_disturbed(coordinates.problem) else _SHARES[:1]:
        if (pool := _sound_candidates(coordinates, margins, _probe(coordinates, z), share)).sets:
            return EllipsoidStart(coordinates, pool, share)
    return None


def rough_ellipsoids(coordinates: Coordinates, margins: Margins, z: Array) -> list[InvariantSet]:
    """Some that contract with no disturbance and no error, to be refined. They need not be sound."""
    problem, request = coordinates.problem, _probe(coordinates, z)[1]
    calm = replace(coordinates, problem=replace(problem, D=0 * problem.D, sensor=0 * problem.sensor))
    return [
        each for rho in _rates(problem) for each in solve_candidates(calm, request, rho, 1, margins.plant.setpoints)
    ]


def first_ellipsoids(coordinates: Coordinates, margins: Margins, z: Array) -> EllipsoidStart | None:
    """With the spec's weights, and else with even ones: weights may shape a certificate, but do not decide on it."""
    if found := _first(coordinates, margins, z):
        return found
    try:
        return _first(
            prepare(replace(coordinates.problem, Q=np.eye(margins.n), R=np.eye(margins.m))).coordinates, margins, z
        )
    except CheckError:
        return None


def design_ellipsoids(
    start: EllipsoidStart, margins: Margins, feasible: Labels, seed: int, is_brief: bool, progress: Progress = silent
) -> list[InvariantSet]:
    """The search `is_brief` where polytopes will do most of the covering."""
    coordinates, problem, rng = start.coordinates, start.coordinates.problem, np.random.default_rng([seed, 2])
    labels, pool = feasible[rng.permutation(np.flatnonzero(feasible.z.any(1)))[:_STATES]], start.pool

    # States on the way in matter for the cost. Those past a hard limit need not be covered.
    inner = labels.z[:_INNER_STATES] * np.exp(rng.uniform(-_INWARD, 0, (min(_INNER_STATES, len(labels)), 1)))
    z, beta = np.vstack([labels.z, inner]), np.concatenate([labels.beta, np.ones(len(inner))])
    weights = np.where(problem.within_limits(z), 1, _PAST_LIMITS) / len(z)
    rounds = _ROUNDS if entries(problem) < _LARGE_PROGRAM and not is_brief else _BRIEF_ROUNDS
    most = _MOST_FOR_FEW if problem.n <= _FEW_STATES else _MOST_ELLIPSOIDS
    left: list[float] = []  # before each round, the weight of the states that no ellipsoid holds
    for turn in range(rounds):
        progress("Choosing the guard's table", turn, rounds)
        any_tier = turn % 2 == 0
        table = Table(tuple(each for each in choose(pool, z, weights, most, thresholds=1) if any_tier or not each.soft))
        missed = (table.levels(z) > 1).all(1) & problem.within_limits(z) & ((beta == 1) | any_tier)
        left.append(float(weights @ missed))
        # Each tier has its turn every other round. Once neither has gained in its last one, more will not either.
        if turn > 1 and (max(left[-2:]) == 0 or (turn > 4 and (np.subtract(left[-4:-2], left[-2:]) < _STALLED).all())):
            break
        wanted = missed if turn > 1 and missed.any() else np.ones(len(z), bool)
        requests = _requests(coordinates, z[wanted], beta[wanted], rng)
        pool += _sound_candidates(coordinates, margins, requests, max(start.share, _SHARES[turn % 3 == 2]))
    chosen = choose(pool, z, weights, most, thresholds=_CEILINGS)
    progress("Choosing the guard's table", rounds, rounds)
    return normalised(chosen)
