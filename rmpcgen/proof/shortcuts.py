"""That each shortcut of docs/shortcuts.md implies the comparisons that it skips, in interval arithmetic."""

from collections.abc import Iterator

import numpy as np

from rmpcgen.certificate.record import EmittedSet, FaceTree, Guard, Shortcuts
from rmpcgen.certificate.shortcuts import factors
from rmpcgen.intervals import Interval, exact, joined
from rmpcgen.problem.record import EXTENT
from rmpcgen.proof.conditions import Conditions
from rmpcgen.records import Array


def _is_order(order: Array, count: int) -> bool:
    return np.array_equal(np.sort(order), np.arange(count))


def _is_well_formed(guard: Guard, cuts: Shortcuts, check: Conditions) -> bool:
    """Each table has its size, holds each face or row once, and is exact in the emitted format."""
    number, n, width, limits = guard.interface.arithmetic, check.n, check.d + check.m, cuts.limits
    groups, trees = len(limits.first) - 1, [each for each in cuts.trees if each]
    shapes = [(cuts.mean, (n, width)), (cuts.mean_bias, (n,)), (cuts.blur, (len(guard.sets), width))]
    shapes += [(cuts.least_blur, (len(guard.sets),)), (limits.factor, guard.limit_low.shape)]
    shapes += [(limits.middle, (groups, width)), (limits.width, (groups, width))]
    shapes += [(limits.low, (groups,)), (limits.high, (groups,))]
    holds = _is_order(limits.order, len(guard.limit_rows)) and _is_order(
        limits.order[: guard.hard_limits], guard.hard_limits
    )
    holds &= limits.first[0] == 0 and limits.first[-1] == len(limits.order) and guard.hard_limits in limits.first
    holds &= bool((np.diff(limits.first) > 0).all() and (limits.factor > 0).all())
    for tree, each in zip(cuts.trees, guard.sets, strict=True):
        holds &= bool(tree) == (each.exact.shape.kind == "polytope")
        if tree:
            faces = len(each.enter)
            shapes += [(one, (faces,)) for one in (tree.norm, tree.below, tree.reach)]
            shapes += [(tree.whitening, (n, n)), (tree.least_size, (1,))]
            holds &= _is_order(tree.order, faces) and not np.tril(tree.whitening, -1).any()
            holds &= bool(((tree.below >= 0) & (tree.below < faces - np.arange(faces))).all())
            # So that a face which vouches for others is passed itself. With (h), the blur is then positive too.
            holds &= bool((tree.reach >= 0).all() and (tree.norm > 0).all() and (tree.least_size >= 0).all())
    tables = [cuts.mean, cuts.blur, limits.middle, limits.width]
    if trees:
        tables += [np.array([each.whitening for each in trees])]
        tables += [np.concatenate([getattr(each, key) for each in trees])[:, None] for key in ("norm", "reach")]
    signals = [cuts.mean_bias, cuts.least_blur, limits.low, limits.high, *(each.least_size for each in trees)]
    holds &= all(map(number.holds, tables)) and all(np.array_equal(each, number.signal(each)) for each in signals)
    return bool(holds) and all(array.shape == shape for array, shape in shapes)


def _cannot_saturate(guard: Guard, cuts: Shortcuts) -> bool:
    """Each entry of y is under twice the saturation. A saturated mean is in no set, like a saturated prediction."""
    most, limits = guard.interface.arithmetic.largest, cuts.limits
    holds = (np.abs(cuts.mean_bias) <= np.abs(guard.bias).max(0)).all() and (cuts.least_blur < most / 4).all()
    holds &= (np.abs([limits.low, limits.high]) <= EXTENT).all()
    for tree, blur in zip(cuts.trees, cuts.blur, strict=True):
        holds &= not tree or (np.abs(tree.whitening).sum() < 0.3 and blur.sum() < 0.3 and tree.least_size[0] < most / 4)
    return bool(holds)


class _Shortcuts:
    def __init__(self, guard: Guard, cuts: Shortcuts, check: Conditions) -> None:
        self.guard, self.cuts, self.n, self.unit = guard, cuts, check.n, check.unit
        self.setpoints, self.error = check.plant.setpoints, (check.d + check.m + 4) * check.rounding

    def envelopes_hold(self) -> bool:
        """(g)"""
        guard, limits = self.guard, self.cuts.limits
        rows, of = limits.order, np.repeat(np.arange(len(limits.low)), np.diff(limits.first))
        factor, middle = exact(limits.factor[rows]), exact(limits.middle[of])
        apart = abs(factor[:, None] * guard.limit_rows[rows] - middle) + factor[:, None] * guard.limit_spread
        holds = (apart + self.error * abs(middle)).at_most((1 - self.error) * exact(limits.width[of]))
        for rough, own in ((limits.high[of], guard.limit_high[rows]), (-limits.low[of], -guard.limit_low[rows])):
            holds &= (self.error * exact(np.abs(rough)) + rough + 2 * self.unit).at_most(factor * own)
        return holds

    def blur_holds(self, k: int, each: EmittedSet) -> bool:
        """(h). Columns are the entries of y, and then the constant one."""
        guard, cuts, n, tree = self.guard, self.cuts, self.n, self.cuts.trees[k]
        mean, rows = joined(cuts.mean, cuts.mean_bias[:, None]), exact(each.rows if tree else each.exact.shape.rows)
        apart = abs(rows[:, :n] @ (joined(guard.M, guard.bias[:, :, None]) - mean))
        # The mean is rounded when it is computed, and a face rounds its product with it.
        rounded = abs(rows[:, :n]) @ (2 * self.error * abs(mean) + self.unit * np.eye(mean.mid.shape[1])[-1])
        if tree:
            on_v = joined(np.zeros((len(each.next), n)), abs(rows[:, n:]), np.zeros((len(each.next), len(each.F))))
            strays = apart.max(0) + rounded + self.error * joined(on_v, np.abs(each.next)[:, None])
        else:
            strays = (apart.T.norm().max(0) + rounded.T.norm())[None]
        given = joined(cuts.blur[k], exact(cuts.least_blur[k : k + 1]) - self.unit) * (1 - 2 * self.error)
        needed: Interval = strays + np.append(each.spread, 2 * self.unit)
        return needed.at_most(given * (tree.norm[:, None] if tree else 1))

    def tree_holds(self, tree: FaceTree, each: EmittedSet) -> bool:
        """(i), for each face and each one below it."""
        n, places = self.n, np.repeat(np.arange(len(tree.below)), tree.below)
        steps = np.arange(len(places)) - np.repeat(np.cumsum(tree.below) - tree.below, tree.below)
        parents, children = tree.order[places], tree.order[places + 1 + steps]
        # With X W = I - R, z is X W z + R z. So no entry of z is over `largest` times the sum of |W z|.
        W, X = exact(tree.whitening), np.linalg.inv(tree.whitening)
        defect = abs(np.eye(n) - X @ W).sum().max(0)
        largest = np.abs(X).max() * (1 + 2 * defect)
        # The computed size is at least this share of the true one, less n units.
        share = 1 - 2 * self.error - self.error * largest * abs(W).sum().sum()
        reach, own, rows = share * exact(tree.reach[places]), exact(each.rows[parents]), exact(each.rows[children])
        is_implied = np.zeros(len(places), bool)
        for factor in factors(each, self.setpoints, parents, children):
            apart = rows * factor[:, None] - own
            weights = exact(apart.mid[:, :n] @ X)
            missed = abs(apart[:, :n] - weights @ W).sum() + self.error * abs(own[:, :n]).sum()
            needs = [abs(weights).max(1) + largest * missed - reach]
            needs += [exact(tree.norm[children]) * factor - (1 - self.error) * exact(tree.norm[parents]) - reach]
            needs += [(exact(factor) - 1 + self.error) * tree.norm.min() - reach]
            on_v = self._over_setpoints(apart[:, n:]) + self.error * (abs(own[:, n:]) @ np.abs(self.setpoints).max(0))
            for limit in map(exact, (each.enter, each.keep, each.next)):
                at_rest = on_v + limit[parents] - limit[children] * factor + self.error * abs(limit[parents])
                needs += [at_rest + 3 * self.unit - reach * (exact(tree.least_size) - n * self.unit)]
            is_implied |= (factor > 0) & np.all([need.upper <= 0 for need in needs], 0)
        return bool(is_implied.all()) and defect.at_most(0.5) and exact(0.5).at_most(share)

    def _over_setpoints(self, rows: Interval) -> Interval:
        return exact(np.maximum(*((rows * end).upper for end in self.setpoints))).sum()


def shortcut_findings(guard: Guard, check: Conditions) -> Iterator[tuple[str, bool]]:
    cuts = guard.shortcuts
    yield "the shortcuts' tables are well formed", (is_formed := _is_well_formed(guard, cuts, check))
    if not is_formed:
        return
    yield "no shortcut can saturate", _cannot_saturate(guard, cuts)
    shortcuts = _Shortcuts(guard, cuts, check)
    yield "(g) each limit's envelope holds its rows", shortcuts.envelopes_hold()
    for k, (each, tree) in enumerate(zip(guard.sets, cuts.trees, strict=True)):
        yield f"(h) the blur of set {k} holds every vertex", shortcuts.blur_holds(k, each)
        if tree:
            yield f"(i) each face of set {k} implies those that it skips", shortcuts.tree_holds(tree, each)
