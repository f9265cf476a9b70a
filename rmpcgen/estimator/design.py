"""Choose the observer's gain, the range, and whether the guard works on the estimate or in a tube about the model."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np
from scipy.linalg import block_diag, solve_discrete_are, solve_discrete_lyapunov

from rmpcgen.errors import CheckError
from rmpcgen.estimator.bound import ErrorBound, prediction_error
from rmpcgen.estimator.guarded import guarded_problem, rest_box, spec_box
from rmpcgen.estimator.loop import Wiring
from rmpcgen.estimator.response import Response, UnboundedError
from rmpcgen.estimator.terms import Terms, on_x_and_u
from rmpcgen.estimator.tube import TubeBound
from rmpcgen.intervals import exact
from rmpcgen.problem import Problem
from rmpcgen.problem.lqr import (
    decays,
    nominal_lqr,
    nominal_rate,
    resting_gain,
    some_vertices,
    stabilising_gains,
    weighed_size,
)
from rmpcgen.problem.observer import MOST_ERROR, Observer, ObserverChoices
from rmpcgen.problem.outputs import tracked_from_outputs
from rmpcgen.problem.setpoints import steady_pushes
from rmpcgen.records import Array

# For the guard, in times the farthest that LQR goes from the region and between setpoints. More brings a larger error.
_ROOMS = 4.0, 2.0, 1.3, 0.8, 0.4
_BEYOND_REACH = 1.2  # times what the inputs can reach: the most room that is of any use
_LEAST_SHARE = 0.05  # of the mismatch: a state or an input that adds less gets the widest room
_WIDENINGS = 6  # of a range, to hold the margins that it brings about
_PROCESS_NOISES = 10.0 ** np.arange(-6, 3)  # in a Kalman filter, over the square of the plants' distance from the model
_SPEEDS = 0, 2, 6, 16, 40  # the observer's error is made to die out at least so many times as fast as LQR's loop
_MOST_GAINS = 8  # of those, whose bounds are worked out
_TUBE_EFFORTS = 1, 0.3, 0.1, 0.02, 0.003, 5  # times the spec's weights on the input
_LEAST_DIRECTION = 0.003  # of the largest mismatch: a direction with less counts as stray
_LOADED_ROOM = 1.5  # times the rest under a constant load, that a tube must leave
_WIDE = 0.4  # a scaled final set that is wider calls for a tube
# Prices in the logarithm of the loop's cost: for a factor of e in the final set, in the room that LQR lacks, and in the
# samples until the estimate is good enough.
_FINAL_SET_PRICE, _ROOM_PRICE, _STARTING_PRICE = 0.15, 0.3, 0.06
# Runs of clipped LQR, from corners of the region and between ends of the setpoints' range, for so many time constants,
# with a count of samples in this range. More of them miss a far excursion less often, and take longer.
_CORNER_RUNS, _SETPOINT_RUNS, _RUN_TIME_CONSTANTS, _RUN_SAMPLES = 64, 32, 5, (30, 3000)
_DIVERGED = 10  # times its first distance: a run that ends farther away does not widen the range
_LEAST_ROOM = 1e-2  # scaled, and added to each, so that every entry gets some room
_SETPOINT_WEIGHT = 1e4  # over the region's variance. More reads a first sample as a rest, and less as an offset from it
_NOISE_FLOOR = 1e-6  # the share of process noise along the inputs, and then along every state, so that none has none
_ROUNDING_NOISE = 30  # units of fixed point, added to each sensor's error. More holds the gain of an exact sensor down
_QUICKEST_POLE = 0.3  # that is prescribed. Less ends a first error sooner, and passes more noise
# Noise and loads count for so many time constants, with a count of samples in this range. More weighs a start less.
_COST_TIME_CONSTANTS, _COST_SAMPLES = 10, (60, 3000)
_UNSTABLE_COST = 1e3  # the log cost of a loop that does not decay. It is finite, so the prices still rank such designs
# The decays that a bound may take: so many powers, from one to this, of the quickest that is of use or of this floor.
# A quick decay forgets sooner, and needs a larger envelope.
_DECAYS, _LEAST_POWER, _QUICKEST_DECAY = 14, 0.05, 2.0**-10
_NEGLIGIBLE_RESPONSE = 1e-3  # of a direction's largest: a state that it drives less has little say in its decay
_ERROR_FALL = 30  # the factor by which a first error is taken to have to fall. More favours a quick decay
# An impulse response is summed over so many time constants, with a count of samples in this range, in about so many
# strides. More strides are more exact, and take longer.
_SUM_TIME_CONSTANTS, _SUM_SAMPLES, _STRIDES = 6, (10, 1e7), 150
# A range is widened by so many times its last margins, until the new ones pass that by under this share of the room.
# More of either takes fewer widenings. The one costs a larger error, and the other some room.
_MARGIN_GROWTH, _ROOM_GIVEN = 1.1, 0.05
_SMALL_FINAL_SET = 1e-3  # scaled: little is given up to make a final set smaller than this
_MOST_DESIGNS = 5  # of the best, that are tried in turn for one whose bounds leave room in every limit
_TUBE_PRICE = 2  # a tube comes first only if its final set is so many times smaller. More favours the proposer's room
_NARROWER = 0.8  # of the best design's final set: one with less is offered too. More offers it more often


class TooCoarseError(CheckError):
    """No observer was found whose error leaves room in the limits."""


@dataclass(frozen=True)
class _Design:
    chosen: ObserverChoices
    loss: float
    final_size: float


def _excursions(plant: Problem) -> Array:
    """For each entry of (x, u): how far beyond the setpoints' rests clipped LQR goes, on the middle plant."""
    frame, n, nx, rng = plant.frame, plant.n, plant.frame.nx, np.random.default_rng(0)
    rests, K, (clip, rate) = rest_box(frame), nominal_lqr(plant)[1], frame.scaled_limits()
    z = np.where(rng.random((_CORNER_RUNS, n)) < 0.5, plant.region_min, plant.region_max) * (np.arange(n) < nx)
    goals = np.zeros((len(z), n + plant.m))
    if tracking := frame.tracking:
        ends = np.where(rng.random((2, _SETPOINT_RUNS, frame.nr)) < 0.5, tracking.r_min, tracking.r_max) - tracking.r0
        start, goal = ends @ frame.on_z_and_u(tracking.rest_map / frame.scale[:, None]).T
        z, goals = np.vstack([z, start[:, :n]]), np.vstack([goals, goal])
    first, farthest = np.abs(z - goals[:, :n]).max(1), np.zeros((len(z), nx + plant.m))
    for _ in range(int(np.clip(_RUN_TIME_CONSTANTS / (1 - nominal_rate(plant)), *_RUN_SAMPLES))):
        u = (goals[:, n:] + (z - goals[:, :n]) @ K.T).clip(*clip)
        u = u.clip(z[:, nx:] + rate[0], z[:, nx:] + rate[1]) if frame.remembers else u
        reached = np.hstack([z[:, :nx], u])
        farthest = np.maximum(farthest, np.maximum(reached - rests[1], rests[0] - reached))
        z = (np.hstack([z, u]) @ plant.middle.T).clip(-1e9, 1e9)
    returned = np.abs(z - goals[:, :n]).max(1) <= _DIVERGED * first + 1e-9
    region = np.append(np.maximum(plant.region_max, -plant.region_min)[:nx], np.zeros(plant.m))
    # An input must also have room to push against the worst load.
    loads = np.abs(np.linalg.pinv(plant.B.mean(0)) @ steady_pushes(plant)).sum(2).max(0)
    return np.asarray(
        np.max([region, farthest[returned].max(0, initial=0), np.pad(2 * loads, (nx, 0))], 0) + _LEAST_ROOM
    )


def _open_loop_reach(plant: Problem) -> Array:
    """For each entry of (x, u): about how far from the middle of the clip any input can drive a plant that is stable.

    A range need be no wider. It is infinite for the inputs, and for every state of a plant that is not stable.
    """
    frame, nx = plant.frame, plant.frame.nx
    inputs, found = frame.scaled_limits()[0], np.zeros(nx)
    for A, B in (np.hsplit(each, [nx]) for each in on_x_and_u(frame, plant.AB[some_vertices(plant)])):
        try:
            driven = Response(exact(A)).total(np.eye(nx), B) @ np.ptp(inputs, axis=0) / 2
        except UnboundedError:
            return np.full(nx + plant.m, np.inf)
        found = np.maximum(found, driven + np.abs(np.linalg.solve(np.eye(nx) - A, B @ inputs.mean(0))))
    return np.append(found, np.full(plant.m, np.inf))


def _about_rests(plant: Problem, half_widths: Array) -> Array:
    """The box that reaches so far beyond the setpoints' rests, or to the limits."""
    allowed, box = spec_box(plant), rest_box(plant.frame) + np.minimum(half_widths, MOST_ERROR / 3) * [[-1], [1]]
    if plant.frame.measured:
        box[:, plant.frame.nx :] = allowed[:, plant.frame.nx :]
    return np.array([np.maximum(box[0], allowed[0]), np.minimum(box[1], allowed[1])])


def _mismatch(plant: Problem, box: Array) -> Array:
    """Columns: how far each entry of (x, u), and each load, takes each vertex from the model."""
    terms = Terms(plant, np.zeros((plant.frame.nx, 0)))
    columns = np.concatenate([terms.difference.mid * np.append(np.abs(box).max(0), 1), terms.varying.mid], 2)
    return np.asarray(np.hstack(list(columns)) / np.sqrt(len(columns)))


def _first_gain(plant: Problem) -> Array:
    """Least squares for a state in the region about any rest. It takes a sample at its word."""
    assert plant.outputs
    frame, C = plant.frame, plant.outputs.C
    spread = np.diag(np.maximum(plant.region_max, -plant.region_min)[: frame.nx] ** 2)
    if tracking := frame.tracking:
        rests = (tracking.rest_map * (tracking.r_max - tracking.r_min) / frame.scale[:, None])[: frame.nx]
        spread = spread + _SETPOINT_WEIGHT * rests @ rests.T
    return np.asarray(spread @ C.T @ np.linalg.pinv(C @ spread @ C.T, hermitian=True))


def _kalman_gains(terms: Terms, mismatch: Array) -> Iterator[Array]:
    """Dividing A by a rate puts each pole of the filter inside that rate."""
    plant, C, nx = terms.plant, terms.outputs.C, len(terms.A)
    spread = mismatch @ mismatch.T + _NOISE_FLOOR * terms.B @ terms.B.T
    spread += _NOISE_FLOOR * np.trace(spread) * np.eye(nx)
    noise = np.diag((terms.outputs.error + _ROUNDING_NOISE * terms.formats.unit) ** 2)
    size = np.trace(noise)
    for rate in dict.fromkeys(max(nominal_rate(plant) ** speed, _QUICKEST_POLE) for speed in _SPEEDS):
        for share in _PROCESS_NOISES:
            with suppress(np.linalg.LinAlgError, ValueError):
                P = solve_discrete_are(terms.A.T / rate, C.T, share * spread / size, noise / size)
                yield P @ C.T @ np.linalg.inv(C @ P @ C.T + noise / size)


def _log_cost(wiring: Wiring, first_gain: Array, K: Array) -> float:
    """Of the linear loop, for a start in the region, sensor noise, and constant loads. The dead time is left out."""
    plant, nx, total = wiring.plant, wiring.plant.frame.nx, 0.0
    assert plant.outputs
    samples = np.clip(_COST_TIME_CONSTANTS / (1 - nominal_rate(plant)), *_COST_SAMPLES)
    start = np.eye(plant.n, nx) * np.maximum(plant.region_max, -plant.region_min)[:nx] / 2
    guess = first_gain @ wiring.C @ start[:nx]
    starts = np.vstack([start, guess, *([np.eye(plant.n, nx) @ guess] * (wiring.tube_gain is not None))])
    for g in some_vertices(plant):
        following, y = wiring.loop(K, g, 0)
        size, stage = len(following), y.T @ plant.weights() @ y
        closed, noisy = following[:, :size], following[:, size:]
        if not decays(closed):
            return np.inf
        to_go = solve_discrete_lyapunov(closed.T, stage[:size, :size], method="bilinear")
        noise = np.diag(noisy.T @ to_go @ noisy + stage[size:, size:]) @ plant.outputs.error**2 / 3
        rests = np.linalg.solve(np.eye(size) - closed, np.eye(size, plant.n) @ steady_pushes(plant)[g])
        loaded = np.trace(
            rests.T @ to_go @ rests if plant.frame.loads else samples * rests.T @ stage[:size, :size] @ rests
        )
        total += np.trace(starts.T @ to_go @ starts) + samples * noise + loaded
    return float(np.log(total))


def _decay(bound: ErrorBound) -> Array:
    """For a direction of mismatch, the one that bounds its steady error best. For a state, that which ends soonest."""
    response, count = bound.response, len(bound.terms.mismatch.mid)
    rates = np.maximum(response.quickest_decay, _QUICKEST_DECAY) ** np.linspace(1, _LEAST_POWER, _DECAYS)
    envelopes = np.array([response.envelope(bound.columns, np.full(count + len(bound.gain), rate)) for rate in rates])
    total = response.total(np.eye(len(bound.gain)), bound.columns)
    steady = (envelopes / (total + _NEGLIGIBLE_RESPONSE * total.max(0) + 1e-30)).mean(1) / (1 - rates[:, None])
    lasting = np.log(_ERROR_FALL * (envelopes + 1e-9).sum(1) / (envelopes[-1] + 1e-9).sum(0)) / -np.log(rates[:, None])
    return np.asarray(rates[np.concatenate([steady[:, :count], lasting[:, count:]], 1).argmin(0)])


def _driven(plant: Problem, F: Array, error: Array) -> Array:
    """Roughly, how far loads and an error of the estimate, taken as hostile, drive each entry of (z, u)."""
    closed = plant.middle @ np.vstack([np.eye(plant.n), F])
    pushes = np.hstack([np.abs(steady_pushes(plant)).max(0), plant.middle[:, plant.n :] @ F * error])
    steps = int(np.clip(_SUM_TIME_CONSTANTS / (1 - np.abs(np.linalg.eigvals(closed)).max()), *_SUM_SAMPLES))
    stride, total = 1 + steps // _STRIDES, np.zeros(plant.n)
    advance = np.linalg.matrix_power(closed, stride)
    for _ in range(steps // stride):
        total, pushes = total + stride * np.abs(pushes).sum(1), advance @ pushes
    return total


class _Search:
    def __init__(self, plant: Problem) -> None:
        assert plant.outputs
        self.plant, self.K, self.excursions = plant, resting_gain(plant), _excursions(plant)
        self.widest = _BEYOND_REACH * np.maximum(_open_loop_reach(plant), self.excursions)
        self.first_gain, box = _first_gain(plant), _about_rests(plant, np.minimum(2 * self.excursions, self.widest))
        mismatch = _mismatch(plant, box)
        directions, sizes, _ = np.linalg.svd(mismatch, full_matrices=False)
        self.terms = Terms(plant, directions[:, : max(1, (sizes > _LEAST_DIRECTION * sizes[0]).sum())])
        shares = self.terms.mismatch.upper.sum(0) * np.append(np.abs(box).max(0), 1)
        self.matters = shares[:-1] > _LEAST_SHARE * shares.sum()
        nx, (A, B) = plant.frame.nx, np.hsplit(plant.middle, [plant.n])
        even = block_diag(np.eye(plant.n, nx) @ np.eye(nx, plant.n), np.eye(plant.m))
        self.gains = stabilising_gains(A, B, [*map(plant.weights, _TUBE_EFFORTS), even])
        if plant.outputs.is_state:
            self.first_gain = np.eye(nx)
        gains = [np.eye(nx)] if plant.outputs.is_state else list(_kalman_gains(self.terms, mismatch))
        self.observers = list(self._observers(gains))

    def _spread_out(self, gains: list[Array]) -> list[Array]:
        """Among gains of about one size, that whose loop costs least and whose error dies soonest."""
        best: dict[int, tuple[float, int]] = {}
        sizes = np.log([np.abs(each).sum() for each in gains])
        for k, gain in enumerate(gains):
            rate = np.abs(np.linalg.eigvals(self.terms.A - gain @ self.terms.C @ self.terms.A)).max()
            if rate < 1 - 1e-7:
                cost = min(_log_cost(Wiring(self.plant, gain, None), self.first_gain, self.K), _UNSTABLE_COST)
                rung = int((_MOST_GAINS - 0.01) * (sizes[k] - sizes.min()) / (np.ptp(sizes) + 1e-9))
                best[rung] = min(best.get(rung, (np.inf, k)), (cost - 2 * _STARTING_PRICE * np.log(1 - rate), k))
        return [gains[k] for _, k in best.values()]

    def _observers(self, gains: list[Array]) -> Iterator[tuple[ErrorBound, Array]]:
        for gain in self._spread_out(gains) if gains else []:
            with suppress(UnboundedError):
                bound = ErrorBound(self.terms, gain)
                yield bound, _decay(bound)

    def _fitted(
        self, bound: ErrorBound, decay: Array, tube_gain: Array | None, margins: Callable[[Observer], Array]
    ) -> Iterator[tuple[Observer, Array]]:
        """For each room that the guard might get: an observer whose range holds that and its `margins`, and those."""
        tried: list[Array] = []
        for growth in _ROOMS:
            room, taken = np.where(self.matters, growth, _ROOMS[0]) * self.excursions, 0 * self.excursions
            room = np.minimum(room, self.widest)
            with suppress(UnboundedError):
                for _ in range(_WIDENINGS):
                    box = _about_rests(self.plant, room + _MARGIN_GROWTH * taken)
                    chosen = ObserverChoices(bound.gain, self.first_gain, self.terms.directions, decay, box, tube_gain)
                    earlier, taken = taken, margins(observer := bound.observer(chosen))
                    if (taken <= _MARGIN_GROWTH * earlier + _ROOM_GIVEN * room).all():
                        break
                if not any(np.array_equal(box, each) for each in tried):
                    tried.append(box)
                    yield observer, taken

    def _room(self, observer: Observer, taken: Array) -> Array:
        """Below and above the setpoints' rests."""
        return np.asarray((observer.chosen.range - rest_box(self.plant.frame)) * [[-1], [1]] - taken)

    def _design(self, observer: Observer, cost: float, taken: Array, final: Array) -> _Design:
        """`final` is the final set, for each entry of z."""
        wanted = np.minimum(np.abs(spec_box(self.plant) - rest_box(self.plant.frame)), 2 * self.excursions)
        wanted = np.minimum(wanted, self.widest)
        lacking = np.log(np.maximum(wanted / self._room(observer, taken), 1))
        size = weighed_size(self.plant, final)
        prices = (
            _FINAL_SET_PRICE * (np.log(size + _SMALL_FINAL_SET) + min(size, 1) / _WIDE * 2)
            + _ROOM_PRICE * (lacking + lacking**2).sum() / 2
        )
        return _Design(observer.chosen, cost + prices + _STARTING_PRICE * np.log(3 + observer.starting_samples), size)

    def on_the_estimate(self) -> Iterator[_Design]:
        plant, nx = self.plant, self.plant.frame.nx

        def margins(observer: Observer) -> Array:
            return np.pad(prediction_error(self.terms, observer.chosen.range, observer.most_error), (0, plant.m))

        for bound, decay in self.observers:
            cost = min(_log_cost(Wiring(plant, bound.gain, None), self.first_gain, self.K), _UNSTABLE_COST)
            for observer, taken in self._fitted(bound, decay, None, margins):
                if self._room(observer, 2 * taken).min() > 0:
                    error = np.pad(taken[:nx], (0, plant.n - nx))
                    driven = min((_driven(plant, F, error) for F in self.gains), key=partial(weighed_size, plant))
                    yield self._design(observer, cost, taken, driven + 2 * error)

    def in_a_tube(self) -> Iterator[_Design]:
        """A run starts with the model at the estimate. So the model's room must hold the rests under a load."""
        plant, frame, closing = self.plant, self.plant.frame, np.vstack([np.eye(self.plant.n), self.K])
        rests = closing @ np.linalg.solve(np.eye(plant.n) - plant.middle @ closing, steady_pushes(plant))
        loaded = np.delete(np.abs(rests).sum(2).max(0), slice(frame.nx, frame.nz))

        def margins(tube: TubeBound, observer: Observer) -> Array:
            return np.delete(tube.half_widths(observer.chosen.range, observer.most_error), slice(frame.nx, frame.nz))

        for (bound, decay), gain in product(self.observers, self.gains):
            cost = _log_cost(Wiring(plant, bound.gain, gain), self.first_gain, nominal_lqr(plant)[1])
            with suppress(UnboundedError):
                tube = TubeBound(bound, gain)
                for observer, taken in self._fitted(bound, decay, gain, partial(margins, tube)):
                    if np.isfinite(cost) and (self._room(observer, taken) > _LOADED_ROOM * loaded).all():
                        final = tube.final_half_widths(observer.chosen.range, observer.most_error, rest_box(frame))
                        yield self._design(observer, cost, taken, final)


def _best(plant: Problem, designs: Iterable[_Design]) -> tuple[Problem, float] | None:
    for design in sorted(designs, key=lambda each: each.loss)[:_MOST_DESIGNS]:
        with suppress(UnboundedError):
            return guarded_problem(plant, design.chosen, None), design.final_size
    return None


def guarded_problems(plant: Problem) -> Iterator[Problem]:
    """The problems that a guard might serve for this plant, with the likeliest first. There is at least one."""
    if not plant.outputs:
        yield plant
        return
    if plant.frame.loads:
        tracked_from_outputs(plant.frame, plant.outputs)
    search = _Search(plant)
    plain = _best(plant, designs := list(search.on_the_estimate()))
    if is_first := bool(plain and plain[1] < _WIDE):
        assert plain
        yield plain[0]
    # A tube costs the proposer room. It comes first only where it makes the final set much smaller.
    tube = None if plant.frame.measured else _best(plant, search.in_a_tube())
    others = [
        (each[1] * price, each[0]) for each, price in ((None if is_first else plain, 1), (tube, _TUBE_PRICE)) if each
    ]
    if not others and not is_first:
        cause = (
            "this dead time" if plant.outputs.is_state else "these sensors" + " and dead time" * bool(plant.frame.lag)
        )
        raise TooCoarseError(f"With {cause}, the state is not known well enough to keep the limits.")
    yield from (problem for _, problem in sorted(others, key=lambda each: each[0]))
    # A narrower range has a smaller error, so it may have a certificate where the best one has none.
    narrowest = _best(plant, sorted(designs, key=lambda each: each.final_size)[:1])
    if plain and narrowest and narrowest[1] < _NARROWER * plain[1]:
        yield narrowest[0]
