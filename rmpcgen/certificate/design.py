"""Choose the table: ellipsoids for any plant, and polytopes where they certify more or end in a smaller final set."""

import itertools
from dataclasses import dataclass

import numpy as np

from rmpcgen.certificate.chain import Chain, make_chain, preference
from rmpcgen.certificate.ellipsoids import (
    FIXED_ERROR,
    EllipsoidStart,
    design_ellipsoids,
    first_ellipsoids,
    is_disturbed,
    normalised,
    rough_ellipsoids,
)
from rmpcgen.certificate.fitting import SMALLEST_TERMINAL, fitted, offset_free_growth
from rmpcgen.certificate.gains import FEW_FACES, WORD_PRICE, PolytopeSearch, lqr_gains, suits_polytopes
from rmpcgen.certificate.margins import Margins
from rmpcgen.certificate.polytopes import Work, nest_for
from rmpcgen.certificate.record import InvariantSet, Table
from rmpcgen.certificate.shapes import Polytope, Shape
from rmpcgen.certificate.sparing import with_fewer_core_faces, with_fewer_faces
from rmpcgen.certificate.targets import Targets
from rmpcgen.problem import Problem
from rmpcgen.problem.interface import make_interface
from rmpcgen.problem.lqr import weighed_size
from rmpcgen.records import Array, Progress, silent
from rmpcgen.teacher import Labels, Teacher

_WORTHWHILE = 0.002  # of the region: the least that a polytope must add, beyond the price of its constants
_WIDE_FINAL_SET, _MOST_LINKS = 0.1, 8  # a scaled final set that calls for refining, and the ellipsoids in such a chain
_FEW_DIMENSIONS = 3  # up to which polytopes are quickly found, and hold nearly all that can be held
_MOST_POLYTOPES = 3  # of each tier
_WORK = 1e9, 6e10  # for the first gains, and for each whole region that is left to gain: about 2 s and 120 s
_AT_REST = 4  # a multiply-add in every step costs as much as so many constants
_SET_PRICE = 0.001  # of what is certified: the most that is given up for fewer ellipsoids
_OFFSET_PRICE = 1.0  # for a final set that keeps the state from some rest with no offset
_FINAL_SET_PRICE = 0.02  # of what is certified, for a final set smaller by a factor of e or by a tenth of the region
_TENTHS = 10  # tenths in a region, for that price. More weighs against wide final sets above all
_SMALL_FINAL_SET = 100  # times the smallest terminal set: nothing is given up to make a final set smaller than this
_UNSTEADY = 0.03  # a wider scaled final set calls for a steadier gain. Less spends that search on more plants
_LEAST_COVERED = 1e-3  # added to the covered share, so that the prices decide between tables that cover nearly nothing
_WORK_FALL, _FIRST_PARTS = 8, 8  # divide the work: for each further polytope, and for the first gains. More is quicker
_FIRST_TRIES = 8  # ellipsoids that are tried as a first certificate, before the slower kinds of search
# An ellipsoid stands out if, of so many points at this level, more than this share lie outside its rivals. A larger
# share drops more ellipsoids, and their cheap tests with them.
_EDGE_POINTS, _EDGE_LEVEL, _STANDING_OUT = 200, 0.99, 0.05


@dataclass(frozen=True)
class Start:
    """Some sets that make a certificate, however small."""

    ellipsoids: EllipsoidStart | None
    sets: list[InvariantSet]


class _Selection:
    """With `travels`, the proposer will go its own way to each setpoint, and sets are judged on that too."""

    def __init__(self, problem: Problem, seed: int, travels: bool = False) -> None:
        self.problem, self.seed, io = problem, seed, make_interface(problem.frame)
        self.margins, self.padded = Margins(problem, io), Margins(problem, io, padding=FIXED_ERROR)
        self.targets = Targets(problem, self.margins.plant, seed, travels)
        self._held: dict[int, tuple[Shape, Array]] = {}

    def sound(self, sets: list[InvariantSet]) -> list[InvariantSet]:
        """Scaling an ellipsoid's rows changes how they round, which a few do not survive."""
        return list(filter(None, (fitted(self.margins, each) for each in sets)))

    def covered(self, sets: list[InvariantSet]) -> Array:
        for shape in (each.shape for each in sets if id(each.shape) not in self._held):
            self._held[id(shape)] = shape, self.targets.held(shape)
        return np.asarray(
            np.any([np.zeros(len(self.targets), bool), *(self._held[id(each.shape)][1] for each in sets)], 0)
        )

    def _final_size(self, chain: Chain) -> float:
        """The scaled size of the final set. It is infinite where there is no certificate."""
        sizes = [weighed_size(self.problem, each.shape.extent) for each in chain.sets[: chain.terminal]]
        return float(max(max(sizes, default=np.inf), _SMALL_FINAL_SET * SMALLEST_TERMINAL))

    def _leaves_offset(self, chain: Chain) -> bool:
        return all(offset_free_growth(self.margins, each.shape) > 1 for each in chain.sets[: chain.terminal])

    def final_size(self, sets: list[InvariantSet]) -> float:
        return self._final_size(make_chain(self.margins, sets))

    def search(self, gains: list[Array], soft: bool, work: float) -> PolytopeSearch:
        search = PolytopeSearch(self.problem, self.padded, self.targets, soft, Work(work), self.seed)
        search.start(gains)
        return search

    def polytopes(self, sets: list[InvariantSet], soft: bool) -> list[InvariantSet]:
        """More sets for this tier. A hard one earns its place also where only soft ones hold the state."""
        rivals, added = [each for each in sets if soft or not each.soft], list[InvariantSet]()
        left = 1 - self.covered(rivals).mean()
        chain = make_chain(self.margins, sets)
        steadier = not soft and is_disturbed(self.problem)
        steadier &= self._final_size(chain) > _UNSTEADY or self._leaves_offset(chain)
        if left < 2 * _WORTHWHILE and not steadier:
            return []
        widest = sorted(rivals, key=lambda each: -self.covered([each]).mean())[:4]
        gains = [*(each.F for each in widest), *lqr_gains(self.problem)]
        search = self.search(gains, soft, _WORK[0] + _WORK[1] * left**2 / _FIRST_PARTS)
        steadiest = search.steadiest(_WORK[0]) if steadier else None
        if steadiest:
            added = self.nests(steadiest)
            rivals = self._ending_first([*rivals, *added, steadiest])
        for turn in range(_MOST_POLYTOPES):
            covered = self.covered(rivals + added)
            search.improve(covered, _WORK[1] / _WORK_FALL**turn)
            if not (found := search.worthiest(covered, _WORTHWHILE, steadiest, Work(4 * _WORK[0]))):
                break
            added += found
        return added + ([steadiest] if steadiest else [])

    def _ending_first(self, sets: list[InvariantSet]) -> list[InvariantSet]:
        """Those that lead to the first terminal set. The others would widen the final set, so they are no rivals."""
        chain, leading = make_chain(self.margins, sets), {0}
        for k, successor in enumerate(chain.successors):
            leading |= {k} if successor in leading else set()
        return [each for k, each in enumerate(chain.sets) if k in leading]

    def nests(self, steadiest: InvariantSet) -> list[InvariantSet]:
        nest = nest_for(self.padded, steadiest)
        return [nest] if nest else []

    def _loss(self, sets: list[InvariantSet]) -> float:
        tiers = (self.covered(sets), self.covered([each for each in sets if not each.soft]))
        chain = make_chain(self.margins, sets)
        size, terminal = self._final_size(chain), [each.shape for each in chain.sets[: chain.terminal]]
        leaves_offset = self._leaves_offset(chain)
        # At rest, each step tests a terminal set at every vertex, and for the sample.
        at_rest = (len(self.problem.A) + 3) * sum(each.words for each in terminal)
        words = sum(each.shape.words for each in sets) + _AT_REST * at_rest
        prices = _FINAL_SET_PRICE * (np.log(size) + _TENTHS * size) + WORD_PRICE * words + _OFFSET_PRICE * leaves_offset
        return float(prices - np.log(np.mean(tiers) + _LEAST_COVERED))

    def _stands_out(self, each: InvariantSet, rivals: list[InvariantSet]) -> bool:
        """Whether some of an ellipsoid's edge lies outside the rivals, so that the guard would ever choose it."""
        directions = np.random.default_rng(0).normal(size=(_EDGE_POINTS, self.margins.d))
        edge = each.shape.farthest(directions) * _EDGE_LEVEL
        return not rivals or bool((Table(tuple(rivals)).levels(edge) > 1).all(1).mean() > _STANDING_OUT)

    def _ending_closer(self, sets: list[InvariantSet]) -> list[InvariantSet]:
        """Leave out the owner of the widest terminal set, again and again, and keep the best table on the way."""
        tables = [sets]
        while (chain := make_chain(self.margins, tables[-1])).terminal > 1:
            widest = max(chain.sets[: chain.terminal], key=lambda each: weighed_size(self.problem, each.shape.extent))
            tables.append([each for each in tables[-1] if each.F is not widest.F])
        return min(tables, key=self._loss)

    def refined(self, sets: list[InvariantSet], progress: Progress) -> list[InvariantSet]:
        """A chain of ellipsoids in their place, if these are ellipsoids with a wide final set and that does better."""
        chain = make_chain(self.margins, sets)
        first = chain.sets[0]
        if self.problem.vouches_after_kicks or self.problem.soft or first.shape.kind != "ellipsoid":
            return sets
        if self._final_size(chain) < _WIDE_FINAL_SET:
            return sets
        from rmpcgen.certificate.refining import around, innermost  # PyTorch takes seconds to load

        tables, links = [sets], [innermost(self.padded, [each for each in sets if each.shape.kind == "ellipsoid"])]
        for turn in range(_MOST_LINKS):
            progress("Choosing the guard's table: refining", turn, _MOST_LINKS)
            if not np.isfinite(self.final_size(table := self.sound(normalised(links)))):
                break
            tables.append(table)
            if turn and self._loss(table) > self._loss(tables[-2]) - _WORTHWHILE:
                break
            links.append(around(self.padded, links[-1], self.targets, ~self.covered(table)))
        progress("Choosing the guard's table: refining", _MOST_LINKS, _MOST_LINKS)
        return min(tables, key=self._loss)

    def pruned(self, sets: list[InvariantSet]) -> list[InvariantSet]:
        """Leave out each set that widens the final set by more than it covers, or that earns nothing.

        An ellipsoid that later sets cover still earns its place by its cheaper test.
        """
        sets = self._ending_closer(sets)
        if not any(isinstance(each.shape, Polytope) for each in sets):
            return sets
        smallest, loss = min(sets, key=lambda each: each.shape.extent.max()), self._loss(sets)
        for each in sorted(sets, key=lambda each: -each.core.extent[: self.problem.n].max()):
            others = [one for one in sets if one is not each]
            if not others:
                break
            cheap = [one for one in others if isinstance(one.shape, Polytope) and len(one.shape.rows) <= FEW_FACES]
            preferred = [one for one in others if preference(one) < preference(each)]
            rivals = preferred if each is smallest else preferred + cheap
            idle = isinstance(each.shape, Polytope) or not self._stands_out(each, rivals)
            if (without := self._loss(others)) < loss + (_WORTHWHILE / 4 if idle else -_WORTHWHILE):
                sets, loss = others, without
        return sets

    def thinned(self, sets: list[InvariantSet]) -> list[InvariantSet]:
        """Leave out each ellipsoid that only gives the fallback a better gain. Every step would pay for testing it."""
        loss, smallest = self._loss(sets), min(sets, key=preference)
        for each in sorted(sets, key=preference):
            others = [one for one in sets if one is not each]
            if each is smallest or isinstance(each.shape, Polytope):
                continue
            if (without := self._loss(others)) < loss + _SET_PRICE:
                sets, loss = others, min(loss, without)
        return sets

    def spared(self, sets: list[InvariantSet]) -> list[InvariantSet]:
        """With fewer faces in each polytope, and in each core that gives a terminal set, if the table gains."""
        chain = make_chain(self.margins, sets)
        terminal_gains = [each.F for each in chain.sets[: chain.terminal]]
        for k, spare in itertools.product(range(len(sets)), (with_fewer_faces, with_fewer_core_faces)):
            if spare is with_fewer_faces or any(F is sets[k].F for F in terminal_gains):
                sets = min(sets, [*sets[:k], spare(self.padded, sets[k]), *sets[k + 1 :]], key=self._loss)
        return sets


def find_start(teacher: Teacher, z: Array) -> Start | None:
    """A quick search about these feasible states. None where it finds no certificate."""
    problem, selection = teacher.problem, _Selection(teacher.problem, 0)
    if ellipsoids := first_ellipsoids(teacher.coordinates, selection.margins, z):
        pool = ellipsoids.pool
        for k in np.argsort(pool.cores[:, 0] / pool.radii)[:_FIRST_TRIES]:
            if np.isfinite(selection.final_size(sets := selection.sound(normalised([pool.sets[k]])))):
                return Start(ellipsoids, sets)
    if suits_polytopes(selection.margins, needed=True):
        search = selection.search(lqr_gains(problem), False, _WORK[0])
        if (found := search.steadiest(_WORK[0])) and np.isfinite(selection.final_size([found])):
            return Start(None, [found, *selection.nests(found)])
    if not problem.vouches_after_kicks and (rough := rough_ellipsoids(teacher.coordinates, selection.margins, z)):
        from rmpcgen.certificate.refining import innermost  # PyTorch takes seconds to load

        sets = selection.sound(normalised([innermost(selection.padded, rough)]))
        return Start(None, sets) if np.isfinite(selection.final_size(sets)) else None
    return None


def _with_polytopes(selection: _Selection, sets: list[InvariantSet]) -> list[InvariantSet]:
    if suits_polytopes(selection.margins, needed=all(isinstance(each.shape, Polytope) for each in sets)):
        sets = sets + selection.polytopes(sets, soft=False)
        if selection.problem.soft:
            sets = sets + selection.polytopes(sets, soft=True)
    return sets


def with_polytopes(problem: Problem, table: Table, seed: int) -> Table:
    """The table's sets, and any polytopes that add to them."""
    return Table(tuple(_with_polytopes(_Selection(problem, seed), list(table.sets))))


def design_tables(
    teacher: Teacher, feasible: Labels, start: Start, seed: int, travels: bool, progress: Progress = silent
) -> list[Table]:
    """The best table, and then any smaller one. With `travels`, the proposer goes its own way to each setpoint."""
    selection, stage = _Selection(teacher.problem, seed, travels), "Choosing the guard's table"
    margins, first = selection.margins, start.ellipsoids
    is_brief = travels and margins.d <= _FEW_DIMENSIONS and suits_polytopes(margins, needed=False)
    sets = selection.sound(design_ellipsoids(first, margins, feasible, seed, is_brief, progress) if first else [])
    if not np.isfinite(selection.final_size(sets)):
        sets = sets + start.sets
    progress(f"{stage}: polytopes", 0, 1)
    best = selection.pruned(_with_polytopes(selection, sets))
    progress(f"{stage}: polytopes", 1, 1)
    best = selection.refined(best, progress)
    has_more = any(isinstance(each.shape, Polytope) and all(each is not one for one in sets) for each in best)
    tables = [best, selection.pruned(sets)] if has_more else [best]
    return [Table(tuple(selection.spared(selection.thinned(each) if travels else each))) for each in tables]
