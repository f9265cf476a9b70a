"""Search over the gain for the polytopes that add most to what is certified. The spec's LQR is often far off."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np

from rmpcgen.certificate.margins import Margins
from rmpcgen.certificate.polytopes import Work, core_within, decay, disturbed_reach, largest_polytope, small_core
from rmpcgen.certificate.record import InvariantSet
from rmpcgen.certificate.shapes import Polytope
from rmpcgen.certificate.targets import Targets
from rmpcgen.problem import Problem
from rmpcgen.problem.lqr import stabilising_gains, weighed_size
from rmpcgen.records import Array

WORD_PRICE = 5e-6  # the share of the region that one more constant, and its multiply-add, must earn
FEW_FACES = 64  # a polytope with no more is about as cheap to test as the ellipsoids that it covers
_MOST_DIMENSIONS, _MOST_BRANCHES = 5, 27  # one more dimension is tried where there is no ellipsoid
_BOX = 4.0  # times the region: a state may pass beyond the region on its way in
_BEYOND_WAYPOINTS = 1.5
# By dimension, to start from. Deeper cuts lose volume, and need fewer faces.
_DEPTHS = 0.004, 0.004, 0.05, 0.4, 0.4, 0.4
_COARSE = 0.5  # the depth for a polytope whose gain matters, and not its size
_TRIES = 250  # gains in one search
_STALE = 40  # tries with no gain, that end a search
_BLENDS = 0.6, 0.35, 0.2, 0.1, 0.05  # of the way to the steadiest gain, for the next link of a chain
_MOST_LINKS = 6
_SLOW, _SLOWEST = 10, 50  # times the first gains' time constant: past the one a gain pays, and past the other it is out
_SHALLOWER = 0.15, 0.02  # times the usual depth, where that leaves no polytope
_MOST_FILLED = 0.87  # past this, a polytope's core is too wide to lead on to another
_EFFORTS = 1, 0.03, 30, 1000  # times the weights on the input, for the first gains. Each one costs a polytope's work
# A random step from a gain: the range of its size in powers of ten, and the chances that it scales each entry, that it
# scales all together, and that it adds a sum of this relative size. Large steps explore, and small ones refine.
_STEP_SIZES, _P_EACH, _P_ALL, _P_SUM, _SUM_SIZE = (-1.7, -0.2), 0.7, 0.4, 0.4, 0.3
_ONWARD = 1.5  # times a step that gained, for the next one. More follows a ridge faster, and overshoots it sooner
# The chance that a step also varies the depth, the spread of its logarithm, and its range.
_P_DEPTH, _SPREAD, _DEPTH_ENDS = 0.4, 0.5, (1e-3, 0.8)
_STEADYING_TRIES, _STABILISING_TRIES = 80, 200  # random steps. More find a better gain, and take longer
_STEADIER = 0.99  # of the unsteadiness: a step must end under this to be kept
_GAIN_PRICE = 0.15  # the power of a gain's size in its unsteadiness. More favours a large set over a small core
_WIDEST_BOX = 100  # scaled: well inside EXTENT, which no certified state may pass
_MOST_USUAL_DECAY = 0.2  # in a sample: so that very quick first gains do not make every other one count as slow
# Prices: in shares of what a polytope holds, for each unit that it is overfilled; and of the region, for a gain that is
# too slow by a factor of e. Higher ones give up region for a quicker way to the final set.
_OVERFILL_PRICE, _SLOW_PRICE = 0.2, 0.03
_OWN_SIZE = 0.2  # the weight of all that a polytope holds, beside what it adds. More draws the search to large ones
_EMPTIER = 0.7, 0.8, 0.9, 0.96  # of how far a polytope is filled, for the next link. The first lead in by fewer links
# Each candidate must decay so many times faster than the last. So many are tried for a chain, and every other one of so
# many for a core of its own. More candidates fail less often, and take longer.
_FASTER, _LINK_TRIES, _CORE_TRIES = 1.06, 12, 9


def suits_polytopes(margins: Margins, needed: bool) -> bool:
    return margins.d <= _MOST_DIMENSIONS + needed and (1 + len(margins.lower)) ** margins.m <= _MOST_BRANCHES


def lqr_gains(problem: Problem) -> list[Array]:
    """From brisk to gentle, with the spec's weights and with even ones. So the weights never decide what exists."""
    efforts, n, m = _EFFORTS, problem.n, problem.m
    even = (np.diag([1] * n + [effort] * m) for effort in efforts)
    return stabilising_gains(problem.A.mean(0), problem.B.mean(0), [*map(problem.weights, efforts), *even])


def _perturbed(F: Array, rng: np.random.Generator) -> Array:
    """Mostly by factors, since entries differ widely in size. A small sum lets one change its sign."""
    size = 10 ** rng.uniform(*_STEP_SIZES)
    factors = np.exp(
        size * (rng.normal(size=F.shape) * (rng.random(F.shape) < _P_EACH) + rng.normal() * (rng.random() < _P_ALL))
    )
    return np.asarray(
        F * factors + _SUM_SIZE * size * (rng.random() < _P_SUM) * np.abs(F).mean() * rng.normal(size=F.shape)
    )


def _unsteadiness(margins: Margins, F: Array) -> float:
    """How far the disturbance moves the state. A gain that saturates within the region pays, since its set shrinks."""
    if decay(margins, F) <= 0:
        return np.inf
    reach = disturbed_reach(margins, F)
    return float(weighed_size(margins.problem, reach) * (1 + np.abs(F).sum()) ** _GAIN_PRICE)


def _steadied(margins: Margins, F: Array, rng: np.random.Generator) -> list[Array]:
    """Steadier and steadier gains."""
    gains, least = [F], _unsteadiness(margins, F)
    for _ in range(_STEADYING_TRIES):
        if (found := _unsteadiness(margins, other := _perturbed(gains[-1], rng))) < _STEADIER * least:
            gains, least = [*gains, other], found
    return gains


def _stabilised(margins: Margins, F: Array, rng: np.random.Generator) -> Array:
    """A gain nearby under which every constant plant decays, if one is found."""
    best = decay(margins, F)
    for _ in range(_STABILISING_TRIES if best <= 0 else 0):
        if (found := decay(margins, other := _perturbed(F, rng))) > best:
            F, best = other, found
    return F


@dataclass(frozen=True)
class _Found:
    F: Array
    depth: float
    shape: Polytope
    holds: Array
    decay: float
    filled: float  # the share of the polytope that the worst disturbance fills


class PolytopeSearch:
    """Every polytope that was found stays a candidate."""

    def __init__(self, problem: Problem, margins: Margins, targets: Targets, soft: bool, work: Work, seed: int) -> None:
        self.margins, self.targets, self.soft, self.work = margins, targets, soft, work
        self.rng, self.found = np.random.default_rng([seed, 4]), list[_Found]()
        self.gains, self.depth, self.usual_decay = list[Array](), _DEPTHS[margins.d - 1], 0.0
        travel = np.abs(margins.plant.rest[: problem.n]) @ np.ptp(margins.plant.setpoints, axis=0)
        passed = _BEYOND_WAYPOINTS * np.abs(targets.waypoints[:, : problem.n]).max(0, initial=0)
        self.box = np.minimum(
            np.maximum(_BOX * np.maximum(problem.region_max, -problem.region_min), passed) + travel, _WIDEST_BOX
        )

    def attempt(self, F: Array, depth: float, work: Work | None = None) -> _Found | None:
        F, work = F.astype(np.float32).astype(float), work or self.work
        if work.left < 0 or (rate := decay(self.margins, F)) <= self.usual_decay / _SLOWEST:
            return None
        if not (shape := largest_polytope(self.margins, F, self.box, self.soft, depth, work)):
            return None
        filled = float((disturbed_reach(self.margins, F) / shape.extent[: self.margins.n]).max())
        self.found.append(_Found(F, depth, shape, self.targets.held(shape), rate, filled))
        return self.found[-1]

    def start(self, gains: Iterable[Array]) -> None:
        self.gains = [_stabilised(self.margins, F, self.rng) for F in gains]
        self.usual_decay = float(np.clip(np.median([decay(self.margins, F) for F in self.gains]), 0, _MOST_USUAL_DECAY))
        failed = [F for F in self.gains if not self.attempt(F, self.depth)]
        # Some setpoint's rest is often near a limit, where little room is left to contract in.
        for F in failed if self.margins.d > self.margins.n else ():
            self._deepest(F, [share * self.depth for share in _SHALLOWER], self.work.left / 4)

    def _deepest(self, F: Array, depths: list[float], work: float) -> _Found | None:
        return next(filter(None, (self.attempt(F, depth, Work(work)) for depth in depths)), None)

    def _worth(self, found: _Found, covered: Array) -> float:
        overfilled = _OVERFILL_PRICE * max(0, found.filled - _MOST_FILLED) * found.holds.mean()
        slow = _SLOW_PRICE * np.log(max(1, self.usual_decay / (_SLOW * found.decay)))
        return float((found.holds & ~covered).mean() - WORD_PRICE * found.shape.words - overfilled - slow)

    def _best(self, covered: Array) -> _Found:
        """Its own size counts a little, which guides the search where nothing is gained yet."""
        return max(self.found, key=lambda each: self._worth(each, covered) + _OWN_SIZE * each.holds.mean())

    def improve(self, covered: Array, work_for_all: float) -> None:
        """A random local search. A step that gains is taken again, which follows a ridge.

        It may take `work_for_all` where all is left to gain, and far less where little is.
        """
        if not self.found:
            return
        self.work = Work(work_for_all * float(1 - (self._best(covered).holds | covered).mean()) ** 2)
        stale, step = 0, None
        for _ in range(_TRIES):
            best = self._best(covered)
            if self.work.left <= 0 or stale > _STALE:
                return
            F = _perturbed(best.F, self.rng) if step is None else best.F + _ONWARD * step
            varies = len(best.shape.rows) > FEW_FACES and self.rng.random() < _P_DEPTH
            self.attempt(F, float(np.clip(best.depth * np.exp(_SPREAD * self.rng.normal() * varies), *_DEPTH_ENDS)))
            stale, step = (stale + 1, None) if self._best(covered) is best else (0, F - best.F)

    def _with_core(self, found: _Found) -> InvariantSet | None:
        core = small_core(self.margins, found.F, found.shape)
        return InvariantSet(found.shape, found.F, core, self.soft) if core else None

    def steadiest(self, work: float) -> InvariantSet | None:
        """A polytope whose gain holds the state close to rest."""
        first = min([each.F for each in self.found] or self.gains, key=partial(_unsteadiness, self.margins))
        gains = _steadied(self.margins, first, self.rng)[::-1]
        depths = [_COARSE, self.depth, *(share * self.depth for share in _SHALLOWER)]
        # A failure can take long, so each attempt gets its own share of the work.
        attempts = (self._deepest(F, depths, work / 4) for F in (*gains[: -1 : 1 + len(gains) // 4], first))
        return next(filter(None, (self._with_core(each) for each in attempts if each)), None)

    def _emptier(self, found: _Found) -> list[_Found]:
        """The largest polytopes that the disturbance fills less, by less and less."""
        groups = ([each for each in self.found if each.filled < share * found.filled] for share in _EMPTIER)
        return [max(group, key=lambda each: each.holds.mean()) for group in groups if group]

    def _links(self, found: _Found, steadiest: InvariantSet, work: Work) -> list[InvariantSet]:
        """The gain of a wide polytope may leave a core as wide. Blends with the steadiest gain then lead further in."""
        links: list[InvariantSet] = []
        assert isinstance(steadiest.shape, Polytope)
        for _ in range(_MOST_LINKS):
            if core := core_within(self.margins, found.F, steadiest.shape, found.depth):
                return [*links, InvariantSet(found.shape, found.F, core, self.soft)]
            blends = (self.attempt(found.F + share * (steadiest.F - found.F), found.depth, work) for share in _BLENDS)
            for holder in filter(None, itertools.chain(blends, self._emptier(found))):
                if core := core_within(self.margins, found.F, holder.shape, found.depth):
                    break
            else:
                return []
            links, found = [*links, InvariantSet(found.shape, found.F, core, self.soft)], holder
        return []

    def worthiest(self, covered: Array, least: float, steadiest: InvariantSet | None, work: Work) -> list[InvariantSet]:
        """The polytope that adds most, if that is worth at least so much, with those that lead on to the steadiest.

        Of the candidates, only those count whose gain decays faster than that of every worthier one.
        """
        ranked: list[_Found] = []
        for each in sorted(self.found, key=lambda each: -self._worth(each, covered)):
            if self._worth(each, covered) >= least and (not ranked or each.decay > _FASTER * ranked[-1].decay):
                ranked.append(each)
        for each in ranked[:_LINK_TRIES] if steadiest else ():
            if steadiest and (links := self._links(each, steadiest, work)):
                return links
        return next(([found] for each in ranked[:_CORE_TRIES:2] if (found := self._with_core(each))), [])
