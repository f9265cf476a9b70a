"""Choose the table: few ellipsoids that cover the feasible region, with cost bounds near the teacher's."""

from dataclasses import dataclass, replace

import numpy as np

from rmpcgen.certificate.bounds import bounds
from rmpcgen.certificate.candidates import Request, merge, solve_candidates
from rmpcgen.certificate.choice import Pool, choose
from rmpcgen.certificate.guard import LARGEST_SIZE, own_cores, rounded, sound
from rmpcgen.certificate.record import Table
from rmpcgen.problem import Problem
from rmpcgen.problem.interface import FLOAT, make_interface
from rmpcgen.problem.lqr import factor, nominal_rate
from rmpcgen.records import Array, Progress, silent
from rmpcgen.teacher import Labels, Teacher
from rmpcgen.teacher.coordinates import Coordinates
from rmpcgen.teacher.workers import entries

_ROUNDS = 8
_BATCH = 8
_SHARES = 0.5, 0.9
_FIXED_ERROR = 2e-6  # about what fixed point adds to each entry of the next state


@dataclass(frozen=True)
class Start:
    """Some sound ellipsoids, and the share of their contraction that the disturbance needed."""

    pool: Pool
    share: float


def _disturbed(problem: Problem) -> bool:
    return bool(np.abs(problem.D).max(initial=0) > 1e-9 or problem.sensor.any())


def _rates(problem: Problem) -> list[float]:
    """A ladder of rates below the nominal LQR's. A disturbance may call for faster ones too."""
    natural = 1 - nominal_rate(problem)
    fastest, slowest = 0.5 if _disturbed(problem) else natural / 2, np.clip(natural / 300, 4e-5, 3e-4)
    steps = 9 if _disturbed(problem) else 5
    return list(1 - np.geomspace(max(fastest, 2 * slowest), slowest, steps))


def _sound_candidates(at: Coordinates, requests: list[Request], share: float) -> Pool:
    """The candidates that pass the checker's own tests."""
    problem = at.problem
    parts = [solve_candidates(at, request, rho, share) for request in requests for rho in _rates(problem)]
    table = merge(*parts)
    if not len(table):
        return Pool(table, np.zeros((0, 2)))
    # The checker's absolute errors are relative to the final sizes, which are only known after the choice.
    unit = table.size / LARGEST_SIZE
    sized = rounded(replace(table, L=table.L / unit[:, None, None], size=table.size / unit), FLOAT)
    found = bounds(problem, make_interface(problem.frame), sized, FLOAT.coefficients(problem.AB))
    keep = np.flatnonzero(sound(problem, sized, found))
    rounding = _FIXED_ERROR * np.linalg.norm(sized.L, axis=1).sum(1) / np.maximum(1 - found.rho, 1e-9)
    cores = np.column_stack([own_cores(found), own_cores(found) + rounding]) * unit[:, None]
    return Pool(table.take(keep), cores[keep])


def _requests(at: Coordinates, z: Array, beta: Array, rng: np.random.Generator) -> list[Request]:
    """Ellipsoids for some of these states: through each, and as wide as can be about its neighbours."""
    w = z @ at.T.T
    d = w / np.linalg.norm(w, axis=1, keepdims=True)
    picked = rng.choice(len(z), _BATCH, replace=len(z) < _BATCH)
    shares = np.resize([1, 1, 0.5, 0.25, 0.1, 0.1, 0.03, 0.01], _BATCH)
    moments, widenings = [], []
    for i, share in zip(picked, shares, strict=True):
        near = np.argsort(-np.abs(d @ d[i]))[: max(1, int(share * len(z)))]
        rows = factor(z[near].T @ z[near] / len(near))
        moments.append(np.pad(rows.T, ((0, 0), (0, z.shape[1] - len(rows)))))
        widenings.append(beta[near].max())
    shapes = np.array(moments)
    through = Request(1.01 * z[picked, :, None], np.where(beta[picked] > 1, 1.1 * beta[picked], 1))
    round_ = Request(
        shapes * rng.uniform(1, 2, (_BATCH, 1, 1)), np.where(np.array(widenings) > 1, 1.1 * np.array(widenings), 1)
    )
    return [through, round_, replace(round_, widest=True, beta=np.where(np.arange(_BATCH) == 0, 1, round_.beta))]


def _probe(at: Coordinates, z: Array) -> list[Request]:
    """Hard ellipsoids at a ladder of sizes. Where these fail, no others are tried."""
    rows = factor(z.T @ z / len(z))
    H = rows.T * np.geomspace(2, 0.01, _BATCH)[:, None, None]
    return [Request(H, np.ones(_BATCH)), Request(H, np.ones(_BATCH), widest=True)]


def first_candidates(at: Coordinates, z: Array) -> Start | None:
    """None where no certificate is found."""
    probe = _probe(at, z)
    for share in _SHARES if _disturbed(at.problem) else _SHARES[:1]:
        if (pool := _sound_candidates(at, probe, share)).table.hard:
            return Start(pool, share)
    return None


def design_table(teacher: Teacher, feasible: Labels, known: Start, seed: int, progress: Progress = silent) -> Table:
    """`known` is what `check` found. It stands in where these states lead to nothing, so that both agree."""
    at, problem, rng = teacher.at, teacher.problem, np.random.default_rng([seed, 2])
    labels = feasible[rng.permutation(np.flatnonzero(feasible.z.any(1)))[:6000]]
    progress("Choosing the guard's table", 0, 1)
    start = first_candidates(at, labels.z) or known
    pool, share = start.pool, start.share

    # States on the way in matter for the cost. Those past a hard limit need not be covered.
    inner = labels.z[:1500] * np.exp(rng.uniform(-4, 0, (min(1500, len(labels)), 1)))
    z, beta = np.vstack([labels.z, inner]), np.concatenate([labels.beta, np.ones(len(inner))])
    weights = np.where(problem.within_limits(z), 1, 0.1) / len(z)
    rounds = _ROUNDS if entries(problem) < 20_000 else 2
    most = 16 if problem.n <= 4 else 32
    for turn in range(rounds):
        progress("Choosing the guard's table", turn, rounds)
        table, any_tier = choose(pool, z, weights, most, thresholds=1), turn % 2 == 0
        missed = ~table.holds(z)[:, : None if any_tier else table.hard].any(1)
        missed &= problem.within_limits(z) & ((beta == 1) | any_tier)
        wanted = missed if turn > 1 and missed.any() else np.ones(len(z), bool)
        pool += _sound_candidates(at, _requests(at, z[wanted], beta[wanted], rng), max(share, _SHARES[turn % 3 == 2]))
    table = choose(pool, z, weights, most, thresholds=40)
    progress("Choosing the guard's table", rounds, rounds)
    unit = table.size.max() / (0.99 * LARGEST_SIZE)
    return replace(table, L=table.L / unit, size=table.size / unit)
