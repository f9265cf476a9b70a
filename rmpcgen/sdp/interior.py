"""A primal-dual interior-point method that advances WIDTH programs at once.

It follows the central path of the homogeneous self-dual embedding

    S = tau C + F(y),    F*(X) = tau c,    kappa = -<C, X> - c'y,    X S = mu I,    tau kappa = mu

with the HKM direction and Mehrotra's corrector. tau > 0 gives an optimum; kappa > 0 makes X a proof of infeasibility.
A lane that finishes takes the next program, so none idles.
"""

from typing import NamedTuple

import numpy as np

from rmpcgen.records import Array
from rmpcgen.sdp.dense import cholesky, combine, dot, invert, product, solve, subtract_symmetric
from rmpcgen.sdp.lanes import (
    WIDTH,
    Lanes,
    Row,
    any_positive,
    kernel,
    larger,
    magnitude,
    row,
    splat,
    where_positive,
)

MAX_ITERATIONS = 80
PATIENCE = 3  # iterations without progress after which a nearly solved program is given up


Workspace = tuple[Array, Array, Array, Array]


class Structure(NamedTuple):
    """What the programs of a batch share.

    F is given twice. As entries, for F(y) and F*(X). And as pairs: in each block, F_i is a short sum of
    weight (a_r a_s' + a_s a_r') over sparse vectors a, the atoms, which makes the Schur complement cheap.
    """

    c: Array
    sizes: Array
    offsets: Array
    entry_place: Array
    entry_variable: Array
    entry_value: Array
    block_atoms: Array  # block -> its first atom
    atom_start: Array  # atom -> its first nonzero
    atom_row: Array
    atom_value: Array
    block_pairs: Array  # block -> its first pair
    pair: Array  # rows of (variable, r, s), sorted by variable within a block
    pair_weight: Array


@kernel
def _add_F(s: Structure, out: Row, y: Row) -> None:
    for k in range(len(s.entry_value)):
        out[s.entry_place[k]] += s.entry_value[k] * y[s.entry_variable[k]]


@kernel
def _add_adjoint(s: Structure, out: Row, X: Row) -> None:
    for k in range(len(s.entry_value)):
        out[s.entry_variable[k]] += s.entry_value[k] * X[s.entry_place[k]]


@kernel
def _gram(s: Structure, b: int, out: Row, X: Row, column: Row) -> None:
    """out[r, q] = a_r' X a_q over the atoms of block b."""
    n, first = s.sizes[b], s.block_atoms[b]
    count = s.block_atoms[b + 1] - first
    for r in range(count):
        for i in range(n):
            column[i] = 0.0
        for k in range(s.atom_start[first + r], s.atom_start[first + r + 1]):
            combine(column, column, splat(s.atom_value[k]), X + s.atom_row[k] * n, n)
        for q in range(r + 1):
            total = splat(0.0)
            for k in range(s.atom_start[first + q], s.atom_start[first + q + 1]):
                total += s.atom_value[k] * column[s.atom_row[k]]
            out[r * count + q] = out[q * count + r] = total


@kernel
def _schur(s: Structure, M: Row, X: Row, Z: Row, U: Row, V: Row, column: Row) -> None:
    """The lower triangle of M[i, j] = <F_i, X F_j Z>."""
    p = len(s.c)
    for k in range(p * p):
        M[k] = 0.0
    for b in range(len(s.sizes)):
        _gram(s, b, U, X + s.offsets[b], column)
        _gram(s, b, V, Z + s.offsets[b], column)
        count, first, last = s.block_atoms[b + 1] - s.block_atoms[b], s.block_pairs[b], s.block_pairs[b + 1]
        end = first
        for k in range(first, last):
            i, r, q = s.pair[k, 0], s.pair[k, 1] * count, s.pair[k, 2] * count
            while end < last and s.pair[end, 0] <= i:
                end += 1
            Ur, Uq, Vr, Vq, Mi, weight = U + r, U + q, V + r, V + q, M + i * p, s.pair_weight[k]
            for h in range(first, end):
                e, f = s.pair[h, 1], s.pair[h, 2]
                both = (Uq[e] * Vr[f] + Uq[f] * Vr[e]) + (Ur[e] * Vq[f] + Ur[f] * Vq[e])
                Mi[s.pair[h, 0]] += weight * s.pair_weight[h] * both


@kernel
def _blockwise(s: Structure, out: Row, a: Row, b: Row) -> None:
    """out = a b' in every block."""
    for k in range(len(s.sizes)):
        product(out + s.offsets[k], a + s.offsets[k], b + s.offsets[k], s.sizes[k])


@kernel
def _subtract_product(s: Structure, out: Row, start: Row, a: Row, b: Row, scratch: Row) -> None:
    """out = start - sym(a b') in every block."""
    for k in range(len(s.sizes)):
        at = s.offsets[k]
        product(scratch, a + at, b + at, s.sizes[k])
        subtract_symmetric(out + at, start + at, scratch, s.sizes[k])


@kernel
def _longest_step(s: Structure, X: Row, dX: Row, step: Lanes, scratch: Row) -> Lanes:
    """Shorten the step, first finely and then coarsely, until X + step dX has a Cholesky factor."""
    for b in range(len(s.sizes)):
        n, at = s.sizes[b], s.offsets[b]
        for _ in range(24):
            for i in range(n):
                combine(scratch + i * n, X + (at + i * n), step, dX + (at + i * n), i + 1)
            broken = cholesky(scratch, n, 0.0) * (step - 1e-3)
            if not any_positive(larger(0.0, broken)):
                break
            step = where_positive(broken, larger(step - 0.03 - 0.4 * (1.1 - step), 0.7 * step), step)
    return step


@kernel
def _iterate(s: Structure, work: Array, vectors: Array, M: Row, scratch: Array, scalars: Row) -> None:
    """One predictor-corrector step. `_measure` has left P = tau C + F(y), Rp = P - S and rd = F*(X) - tau c.

    With dtau = t tau and dy = d + t y, the system involves P in place of C, which avoids a cancellation near the end.
    """
    X, S, P, Rp, Z, H = row(work[1]), row(work[2]), row(work[3]), row(work[4]), row(work[5]), row(work[6])
    K, G, dX, dS = row(work[7]), row(work[8]), row(work[9]), row(work[10])
    y, rd, d, d2, g = row(vectors[0]), row(vectors[1]), row(vectors[2]), row(vectors[3]), row(vectors[4])
    T, p, total = row(scratch[0]), len(s.c), s.offsets[-1]
    tau, kappa = scalars[0], scalars[1]
    mu = (dot(X, S, total) + tau * kappa) / (s.sizes.sum() + 1)

    for b in range(len(s.sizes)):
        n, at = s.sizes[b], s.offsets[b]
        for k in range(n * n):
            T[k], H[at + k] = S[at + k], 0.0
        cholesky(T, n, 0.0)
        invert(Z + at, T, n)
    _schur(s, M, X, Z, row(scratch[1]), row(scratch[2]), T)
    cholesky(M, p, 1e-16)
    _blockwise(s, G, Z, Rp)
    _subtract_product(s, H, H, X, G, T)  # H = -sym(X Rp Z)
    combine(K, X, splat(-1.0), H, total)  # sym(X P Z)
    for i in range(p):
        g[i] = 0.0
    _add_adjoint(s, g, K)
    for i in range(p):
        d2[i], g[i] = tau * s.c[i] + g[i], tau * s.c[i] - g[i]
    solve(M, d2, p)
    denominator = dot(P, K, total) + dot(g, d2, p) + tau * kappa
    gap = dot(P, X, total) + tau * kappa

    sigma = second_order = step = t = dkappa = splat(0.0)
    for corrector in range(2):
        eta = 1.0 - sigma
        for k in range(total):
            K[k] = sigma * mu * Z[k] - X[k]
        if corrector:
            _subtract_product(s, K, K, dX, G, T)
        combine(dX, K, eta, H, total)
        for i in range(p):
            d[i] = eta * rd[i]
        _add_adjoint(s, d, dX)
        solve(M, d, p)
        centring = sigma * mu - tau * kappa - second_order
        t = (dot(P, dX, total) + dot(g, d, p) + centring + eta * gap) / denominator
        dkappa = centring / tau - kappa * t
        combine(d, d, 0.0 - t, d2, p)
        for k in range(total):
            dS[k] = t * P[k] + eta * Rp[k]
        _add_F(s, dS, d)
        _blockwise(s, G, Z, dS)
        _subtract_product(s, dX, K, X, G, T)

        step = 1.0 / larger(larger(0.0 - t, 0.0 - dkappa / kappa), 1.0 / (1.1 if corrector else 0.99))
        step = _longest_step(s, X, dX, _longest_step(s, S, dS, step, T), T)
        sigma = larger((1.0 - step) * (1.0 - step), 0.02)
        second_order = t * tau * dkappa

    step = 0.9 * step
    combine(X, X, step, dX, total)
    combine(S, S, step, dS, total)
    for i in range(p):
        y[i] += step * (d[i] + t * y[i])
    scalars[0], scalars[1] = tau + step * t * tau, kappa + step * dkappa


@kernel
def _measure(s: Structure, work: Array, vectors: Array, scalars: Row) -> None:
    """Form the residuals, and keep the iterate that is so far nearest to an optimum or to a proof of infeasibility."""
    C, X, S, P, Rp, best_X = row(work[0]), row(work[1]), row(work[2]), row(work[3]), row(work[4]), row(work[11])
    y, rd, best_y = row(vectors[0]), row(vectors[1]), row(vectors[5])
    p, total, tau = len(s.c), s.offsets[-1], scalars[0]
    for k in range(total):
        P[k] = tau * C[k]
    _add_F(s, P, y)
    combine(Rp, P, splat(-1.0), S, total)
    for i in range(p):
        rd[i] = 0.0
    _add_adjoint(s, rd, X)
    objective = dual_error = ray_error = primal_error = splat(0.0)
    for i in range(p):
        ray_error += magnitude(rd[i])
        rd[i] -= tau * s.c[i]
        dual_error += magnitude(rd[i]) * (magnitude(y[i]) + tau)
        objective += s.c[i] * y[i]
    for b in range(len(s.sizes)):
        for k in range(s.offsets[b], s.offsets[b + 1], s.sizes[b] + 1):
            primal_error = larger(primal_error, magnitude(Rp[k]) / (S[k] + tau))
    gap = larger(dot(X, S, total), 0.01 * dual_error) / (tau * magnitude(objective))
    bound = 0.0 - dot(C, X, total)
    error = larger(gap, primal_error)
    ray_error = where_positive(bound, ray_error / bound, np.inf)
    error = where_positive(error - ray_error, ray_error, error)
    gain = scalars[2] - error
    scalars[2] = where_positive(gain, error, scalars[2])
    scalars[3] = where_positive(gain, 0.0, scalars[3] + 1.0)
    scale = 1.0 / tau
    for k in range(total):
        best_X[k] = where_positive(gain, X[k] * scale, best_X[k])
    for i in range(p):
        best_y[i] = where_positive(gain, y[i] * scale, best_y[i])


@kernel
def _start(s: Structure, lane: int, C: Array, work: Array, vectors: Array, scalars: Array) -> None:
    for k in range(len(C)):
        work[0, k, lane], work[1, k, lane], work[2, k, lane] = C[k], 0.0, 0.0
    for b in range(len(s.sizes)):
        n, at = s.sizes[b], s.offsets[b]
        size = max(1.0, C[at]) if n == 1 else 1.0  # a slack that will stay large starts large
        for k in range(at, at + n * n, n + 1):
            work[1, k, lane], work[2, k, lane] = 1.0 / size, size
    for i in range(len(s.c)):
        vectors[0, i, lane] = 0.0
    scalars[0, lane], scalars[1, lane], scalars[2, lane], scalars[3, lane], scalars[4, lane] = 1.0, 1.0, np.inf, 0, 0


@kernel
def run(
    s: Structure, C: Array, tolerance: float, space: Workspace, places: Array, y: Array, X: Array, iterations: int
) -> bool:
    """Solve the program of each row of C into the same rows of y and X. Returns whether so many iterations did that.

    The next call goes on from there. `places` starts as zeros. It holds each lane's row, the next row that waits, and
    how many are finished.
    """
    work, vectors, M, scratch = space
    scalars = scratch[3]  # tau, kappa, the least error, iterations since then, iterations in all
    job, counts = places[:WIDTH], places[WIDTH:]
    if not counts[0]:
        for lane in range(WIDTH):
            job[lane] = lane
            _start(s, lane, C[lane % len(C)], work, vectors, scalars)
        counts[0] = WIDTH
    for _ in range(iterations):
        _measure(s, work, vectors, row(scalars))
        restarted = False
        for lane in range(WIDTH):
            error, idle, count = scalars[2, lane], scalars[3, lane], scalars[4, lane]
            if error < tolerance or idle >= PATIENCE * (1 if error < 1e-4 else 4) or count >= MAX_ITERATIONS:
                if job[lane] < len(C):
                    for i in range(y.shape[1]):
                        y[job[lane], i] = vectors[5, i, lane]
                    for k in range(X.shape[1]):
                        X[job[lane], k] = work[11, k, lane]
                    counts[1] += 1
                job[lane], counts[0], restarted = counts[0], counts[0] + 1, True
                _start(s, lane, C[job[lane] % len(C)], work, vectors, scalars)
            scalars[4, lane] += 1
        if counts[1] == len(C):
            return True
        if restarted:  # measuring twice must not count against the lanes that go on
            for lane in range(WIDTH):
                scalars[3, lane] -= 1
            _measure(s, work, vectors, row(scalars))
        _iterate(s, work, vectors, row(M), scratch, row(scalars))
    return False
