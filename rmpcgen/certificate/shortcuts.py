"""Constants with which the guard skips most of its comparisons. docs/shortcuts.md derives each one by name.

A shortcut only passes over comparisons whose outcome it implies. So it changes how long a step takes, and no answer.
"""

import itertools
from dataclasses import replace

import numpy as np

from rmpcgen.certificate.margins import SPARE, Margins
from rmpcgen.certificate.record import EmittedSet, Envelopes, FaceTree, PlainGuard, Shortcuts
from rmpcgen.certificate.shapes import Polytope, Shape
from rmpcgen.records import Array

_PAD = 1.01  # on every constant: it pays for the rounding of the shortcut's own sums
_THINNEST = 1e-3  # of a polytope's longest axis: the least width that its whitening tells apart
_LEAST_SIZE = 0.1  # of the size of a point on the edge. More lets faces of unequal room share a branch, and skips fewer
_WIDEST_BRANCH = 1.5  # a branch's reach over its face's room, at the top of the tree. Wider ones are seldom skipped
_NARROWING = 0.6  # of that, from one level of the tree to the next
_MOST_BLUR = 0.2  # for a polytope, over |y|: so that the blur cannot saturate in fixed point
_DIRECTIONS, _WHITENINGS = 50, 3  # for each state, and passes. More make a polytope rounder, so that more is skipped


def rounding(margins: Margins) -> float:
    """Relative, for any one sum of a shortcut."""
    return margins.dot_error(margins.d + margins.m + 4)


def _whitening(shape: Polytope) -> tuple[Array, Array]:
    """An upper triangular W under which the polytope is about round, and points of its edge."""
    n, W = shape.n, np.eye(shape.n)
    directions = np.random.default_rng(0).normal(size=(_DIRECTIONS * n, shape.rows.shape[1]))
    for _ in range(_WHITENINGS):
        edge = shape.farthest(np.hstack([directions[:, :n] @ W, directions[:, n:]]))[:, :n]
        spread = edge.T @ edge
        W = np.linalg.cholesky(np.linalg.inv(spread + _THINNEST**2 * np.trace(spread) * np.eye(n))).T
    # The size of any point whatever then stays under a quarter of its largest entry, and cannot saturate.
    return W / (4 * np.abs(W).sum()), edge


def rooms(each: EmittedSet, setpoints: Array, thresholds: list[Array]) -> Array:
    """How far each face is from these thresholds at z = 0, for each corner of the setpoints' box."""
    corners = np.array(list(itertools.product(*setpoints.T)))
    return np.hstack([one[:, None] - each.rows[:, each.exact.shape.n :] @ corners.T for one in thresholds])


def factors(each: EmittedSet, setpoints: Array, parents: Array, children: Array) -> list[Array]:
    """Positive numbers that scale a child's comparison to about its parent's. Any such number is sound."""
    room = rooms(each, setpoints, [each.keep])
    return [(room[parents] / room[children]).max(-1), room[parents].mean(-1) / room[children].mean(-1)]


def _reaches(margins: Margins, each: EmittedSet, tree: FaceTree, thresholds: list[Array]) -> Array:
    """For each pair of faces: the reach with which a pass of the first implies that of the second."""
    n, box, error, unit = margins.n, margins.plant.setpoints, rounding(margins), margins.unit
    H, inverse, room = each.rows[:, :n], np.linalg.inv(tree.whitening), rooms(each, box, thresholds)
    largest, faces = np.abs(inverse).max(), np.arange(len(H))  # no entry of z is over `largest` times its size
    turned = H @ inverse
    on_v = np.abs(each.rows[:, n:]) @ np.abs(box).max(0) + np.abs(thresholds).max(0)
    least = np.inf
    for factor in factors(each, box, faces[:, None], faces[None]):
        on_z = np.abs(factor[..., None] * turned - turned[:, None]).max(2) + error * largest * np.abs(H).sum(1)[:, None]
        at_rest = (room[:, None] - factor[..., None] * room).max(2) + (error * on_v + 4 * unit)[:, None]
        blurred = np.maximum(
            factor * tree.norm - (1 - error) * tree.norm[:, None], (factor - 1 + error) * tree.norm.min()
        )
        least = np.minimum(least, np.maximum(np.maximum(on_z, blurred), at_rest / (tree.least_size - n * unit)))
    return np.asarray(least * (_PAD + 4 * error * largest * np.abs(tree.whitening).sum()))


def _branches(distance: Array, faces: Array, widest: float) -> list[tuple[int, Array]]:
    """Each face with those below it, parents first. The face with most others within reach is taken first."""
    found, near, left = [], distance[np.ix_(faces, faces)] <= widest, np.ones(len(faces), bool)
    np.fill_diagonal(near, True)
    counts = near.sum(1)
    while left.any():
        first = int(np.where(left, counts, 0).argmax())
        taken = near[first] & left
        parent, below = faces[first], faces[taken & (faces != faces[first])]
        found.append((int(parent), below))
        if len(below):
            found += _branches(distance, below, _NARROWING * distance[parent, below].max())
        left, counts = left & ~taken, counts - near[:, taken].sum(1)
    return found


def _strays(
    margins: Margins, guard: PlainGuard, mean: Array, mean_bias: Array, each: EmittedSet
) -> tuple[Array, Array]:
    """For each measure, how far a vertex's comparison lies beyond the computed mean's: over |y|, and constant."""
    n, error = margins.n, rounding(margins)
    shape: Shape = each.exact.shape
    shape = replace(shape, rows=each.rows) if isinstance(shape, Polytope) else shape
    weights = np.abs(shape.rows[:, :n])
    apart = np.concatenate([guard.M - mean, (guard.bias - mean_bias)[:, :, None]], axis=2)
    strays = shape.of_zonotope(apart.mT[..., None]).max(0)
    strays += shape.of_errors(2 * error * np.abs(np.column_stack([mean, mean_bias])).T @ weights.T)
    if isinstance(shape, Polytope):
        strays[n : margins.d] += error * np.abs(shape.rows[:, n:]).T
    constant = strays[-1] + shape.of_errors(margins.unit * weights.sum(1)) + error * np.abs(each.next)
    return _PAD * (strays[:-1].T + each.spread), _PAD * (constant + 4 * margins.unit)


def _bare_trees(margins: Margins, sets: list[EmittedSet], strays: list[Array]) -> list[tuple[FaceTree, float]]:
    """With no branches yet. Each comes with the size of a point on its polytope's edge."""
    if not sets:
        return []
    number, whitenings, edges = margins.io.arithmetic, [], []
    for each, on_y in zip(sets, strays, strict=True):
        assert isinstance(each.exact.shape, Polytope)
        W, edge = _whitening(each.exact.shape)
        norm = np.linalg.norm(each.rows[:, : margins.n] @ np.linalg.inv(W), axis=1, keepdims=True)
        whitenings.append(W * min(1, _MOST_BLUR / (on_y / norm).max(0).sum()))
        edges.append(edge)
    whitenings = list(number.coefficients(np.array(whitenings)))
    norms = [
        np.linalg.norm(each.rows[:, : margins.n] @ np.linalg.inv(W), axis=1, keepdims=True)
        for each, W in zip(sets, whitenings, strict=True)
    ]
    held, trees = number.for_factors(np.vstack(norms)), []
    for W, norm, edge in zip(whitenings, norms, edges, strict=True):
        size, faces = float(np.abs(edge @ W.T).sum(1).mean()), np.arange(len(norm))
        least = number.signal(np.array([_LEAST_SIZE * size + 8 * margins.n * margins.unit]), 1)
        trees.append((FaceTree(W, least, held.signal(norm[:, 0], 1), faces, 0 * faces, 0.0 * faces), size))
    return trees


def _trees(margins: Margins, guard: PlainGuard, strays: list[Array]) -> list[FaceTree | None]:
    polytopes = [k for k, each in enumerate(guard.sets) if isinstance(each.exact.shape, Polytope)]
    bare, trees = _bare_trees(margins, [guard.sets[k] for k in polytopes], [strays[k] for k in polytopes]), {}
    for k, (tree, size) in zip(polytopes, bare, strict=True):
        each, given = guard.sets[k], guard.governor.room[k : k + 1] if guard.governor else ()
        thresholds = [each.enter, each.keep, each.next, *(room for room in given if (room != -each.keep).any())]
        reaches = _reaches(margins, each, tree, thresholds)
        room = rooms(each, margins.plant.setpoints, [each.keep]).mean(1, keepdims=True)
        branches = _branches(reaches * size / room, tree.order, _WIDEST_BRANCH)
        order, below = np.array([(face, len(below)) for face, below in branches]).T
        reach = np.array([reaches[face, below].max(initial=0) for face, below in branches])
        trees[k] = replace(tree, order=order, below=below, reach=reach)
    held = margins.io.arithmetic.for_factors(np.concatenate([[0], *(each.reach for each in trees.values())])[:, None])
    return [
        replace(trees[k], reach=held.signal(trees[k].reach, 1)) if k in trees else None for k in range(len(guard.sets))
    ]


def _envelopes(margins: Margins, guard: PlainGuard) -> Envelopes:
    limits, number, error = margins.plant.limits, margins.io.arithmetic, rounding(margins)
    # Hard rows come first, and each limit is hard or soft. So hard limits come first too.
    groups = [np.flatnonzero(limits.limit == each) for each in dict.fromkeys(limits.limit.tolist())]
    factor = np.zeros(len(limits.limit))
    for rows in groups:
        factor[rows] = limits.scale[rows] / limits.scale[rows].max()
    scaled, shape = guard.limit_rows * factor[:, None], (-1, guard.M.shape[2])
    middle = number.coefficients(np.reshape([(scaled[e].max(0) + scaled[e].min(0)) / 2 for e in groups], shape))
    apart = np.reshape([np.abs(scaled[e] - row).max(0) for e, row in zip(groups, middle, strict=True)], shape)
    low = np.array([(guard.limit_low * factor)[rows].max() for rows in groups])
    high = np.array([(guard.limit_high * factor)[rows].min() for rows in groups])
    return Envelopes(
        order=np.concatenate([np.zeros(0, int), *groups]),
        first=np.cumsum([0, *map(len, groups)]),
        factor=factor,
        middle=middle,
        width=number.coefficients(_PAD * (apart + guard.limit_spread + error * np.abs(middle)), 1),
        low=number.signal(low + SPARE * error * np.abs(low) + 3 * margins.unit, 1),
        high=number.signal(high - SPARE * error * np.abs(high) - 3 * margins.unit, -1),
    )


def make_shortcuts(margins: Margins, guard: PlainGuard) -> Shortcuts:
    number = margins.io.arithmetic
    mean, mean_bias = number.coefficients(guard.M.mean(0)), number.signal(guard.bias.mean(0))
    on_y, constant = zip(*(_strays(margins, guard, mean, mean_bias, each) for each in guard.sets), strict=True)
    trees = _trees(margins, guard, list(on_y))
    norms = [tree.norm if tree else np.ones(1) for tree in trees]
    blur = np.array([(each / norm[:, None]).max(0) for each, norm in zip(on_y, norms, strict=True)])
    least = np.array([(each / norm).max() for each, norm in zip(constant, norms, strict=True)]) + 2 * margins.unit
    blurs = number.coefficients(blur, 1), number.signal(least, 1)
    return Shortcuts(mean, mean_bias, *blurs, tuple(trees), _envelopes(margins, guard))
