"""Each error term, by substitution: it is enough, and it is nearly reached."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
from support import problem_of

from rmpcgen.certificate import Ellipsoid, Polytope
from rmpcgen.certificate.margins import Margins
from rmpcgen.problem.interface import make_interface
from rmpcgen.problem.setpoints import setpoint_scale


def plant(seed, **sections):
    rng = np.random.default_rng(seed)
    A, B = 0.5 * rng.normal(size=(2, 2)) + 0.05 * rng.normal(size=(2, 2, 2)), rng.normal(size=(2, 1))
    spec = {
        "name": "a",
        "plant": {"time": "discrete", "coordinates": "deviations", "A": A, "B": B},
        "cost": {"Q": 1, "R": 1},
    }
    return problem_of(spec | {"limits": {"u_max": 1}, "region": {"x_max": 1}} | sections)


def only(term, seed):
    """A problem with one source of error."""
    problem = plant(seed)
    values = {
        "disturbance": {"D": np.full((2, 2, 1), 0.05) * [[1], [-2]], "w_min": -np.ones(1), "w_max": np.ones(1)},
        "sensor": {"sensor": np.array([0.03, 0.05])},
        "remainder": {"remainder": np.diag([0.05, 0, 0])[:2]},
        "remainder_floor": {"remainder_floor": np.array([0.05, 0])},
    }
    return replace(problem, **values[term])


def shape_of(kind, seed):
    rng, none = np.random.default_rng(seed), np.zeros((2, 0))
    if kind == "ellipsoid":
        return Ellipsoid(np.triu(0.3 * rng.normal(size=(2, 2))) + np.eye(2), np.array([0.5]), none)
    angles = np.arange(7) * 2 * np.pi / 7 + rng.normal()
    return Polytope(np.column_stack([np.cos(angles), np.sin(angles)]), rng.uniform(0.4, 0.5, 7), none)


def measures(shape, z):
    return shape.measures(z) if isinstance(shape, Ellipsoid) else z @ shape.rows.T


def edge(shape):
    angles = np.linspace(0, 2 * np.pi, 400)
    return shape.farthest(np.column_stack([np.cos(angles), np.sin(angles)]))


def corners(half_widths):
    return np.array(list(itertools.product([-1, 1], repeat=len(half_widths)))) * half_widths


def next_states(problem, z, u):
    """At every vertex, and every corner of the disturbance and of the remainder."""
    y, signs = np.hstack([z, u]), corners(np.ones(2))[:, None]
    unmodelled = signs * (np.abs(y) @ problem.remainder.T + problem.remainder_floor)
    loads = [[D @ w for w in corners(np.ones(D.shape[1]))] for D in problem.D]
    return np.concatenate(
        [y @ AB.T + load + unmodelled for AB, each in zip(problem.AB, loads, strict=True) for load in each]
    )


CASES = pytest.mark.parametrize(("kind", "seed"), list(itertools.product(["ellipsoid", "polytope"], range(3))))
TERMS = pytest.mark.parametrize("term", ["disturbance", "sensor", "remainder", "remainder_floor"])


@CASES
@TERMS
def test_the_image_under_the_gain(kind, seed, term):
    problem, shape, F = only(term, seed), shape_of(kind, seed), np.array([[0.3, -0.4]])
    margins, z = Margins(problem, make_interface(problem.frame)), edge(shape)
    low, high = problem.frame.scaled_limits()[0]
    true = np.max(
        [
            measures(shape, next_states(problem, z, ((z + e) @ F.T).clip(low, high))).max((0, 1))
            for e in corners(problem.sensor)
        ],
        0,
    )
    bound = margins.image(shape, F)
    assert (true <= bound).all()
    # On a polytope a face's bound is reached at a corner. An ellipsoid adds up terms that need not point the same way.
    assert (true / bound).max() > (0.95 if kind == "polytope" else 0.85)


@pytest.mark.parametrize("seed", range(3))
def test_the_branches_of_the_clip_bound_a_saturated_gain(seed):
    problem, shape, F = (
        plant(seed, limits={"u_min": -0.05, "u_max": 0.2}),
        shape_of("polytope", seed),
        np.array([[3.0, -4]]),
    )
    z = np.random.default_rng(0).uniform(-0.6, 0.6, (5000, 2))
    z = z[shape.levels(z) <= 1]
    true = measures(shape, next_states(problem, z, (z @ F.T).clip(*problem.frame.scaled_limits()[0]))).max((0, 1))
    assert (true <= Margins(problem, make_interface(problem.frame)).image(shape, F)).all()


@CASES
@TERMS
def test_the_margin_on_a_prediction(kind, seed, term):
    problem, shape, rng = only(term, seed), shape_of(kind, seed), np.random.default_rng(0)
    margins = Margins(problem, make_interface(problem.frame))
    threshold, spread = margins.next_thresholds(shape, problem.AB)
    y = rng.uniform(-1, 1, (3000, 3))
    predicted = measures(shape, y @ problem.AB.mT).max(0)
    true = np.max(
        [measures(shape, next_states(problem, y[:, :2] + e, y[:, 2:])).max(0) for e in corners(problem.sensor)], 0
    )
    used = (true - predicted) / (shape.bound - threshold + (np.abs(y) @ spread)[:, None])
    assert 0.95 < used.max() <= 1


@CASES
def test_epsilon_under_sensor_error(kind, seed):
    problem, shape = only("sensor", seed), shape_of(kind, seed)
    z = edge(shape)
    seen = np.max([np.abs(measures(shape, z + e) - measures(shape, z)).max(0) for e in corners(problem.sensor)], 0)
    used = seen / Margins(problem, make_interface(problem.frame)).epsilon(shape)
    assert 0.97 < used.max() <= 1


@pytest.mark.parametrize("origin", [0, 3.3, 1000.1])
def test_the_rounding_of_a_sample(origin):
    """The bound counts four roundings at their worst. Without setpoints there are at most three, rarely all at once."""
    problem = plant(0, operating_point={"x": origin}, region={"x_min": origin - 1, "x_max": origin + 1})
    z, scale = np.random.default_rng(0).uniform(-1, 1, (20_000, 2)), problem.frame.scale[:2]
    computed = ((origin + z * scale).astype("f4") - np.float32(origin)) / scale
    bounds = np.array([Margins(problem, make_interface(problem.frame)).sample_error(np.ones(2))])
    assert 0.1 < (np.abs(computed - z) / bounds).max() <= 1


@CASES
def test_the_rounding_of_a_test(kind, seed):
    problem, shape = plant(seed), shape_of(kind, seed)
    z = (edge(shape).repeat(50, axis=0) * np.random.default_rng(0).uniform(1, 2, (20_000, 1))).astype("f4")
    products = z @ shape.rows.astype("f4").T
    computed = np.sqrt((products**2).sum(1, keepdims=True).astype(float)) if kind == "ellipsoid" else products
    bound = Margins(problem, make_interface(problem.frame)).test_error(shape, 2 * shape.extent)
    assert 0.05 < (np.abs(computed - measures(shape, z.astype(float))) / bound).max() <= 1


@TERMS
@pytest.mark.parametrize("seed", range(3))
def test_the_margins_on_a_limit_and_on_the_expected_sample(seed, term):
    problem = replace(only(term, seed), states=plant(seed, limits={"u_max": 1, "x_max": [1, np.inf]}).states)
    margins, y = Margins(problem, make_interface(problem.frame)), np.random.default_rng(0).uniform(-1, 1, (3000, 3))
    true = np.concatenate([next_states(problem, y[:, :2] + e, y[:, 2:]) for e in corners(problem.sensor)])
    beyond = true.max(0) - (y @ problem.AB.mT).max(0)
    miss, spread = margins.miss(problem.AB)
    assert 0.95 < ((beyond + problem.sensor) / (miss + (np.abs(y) @ spread)[:, None])).max() <= 1
    limits = margins.plant.limits
    _, high, spread = margins.limit_thresholds(limits.rows)
    # Each row is the limit x1 <= 1 at one vertex, divided by its size.
    allowed = ((limits.high - high) + (np.abs(y) @ spread)[:, None]) / limits.high
    assert 0.9 < (beyond[:, 0] / allowed.max(1)).max() <= 1


@pytest.mark.parametrize("origin", [0, 1000.1])
def test_the_rounding_of_a_move(origin):
    """The bound also allows for a rate limit, whose previous input is rounded as much again."""
    problem = plant(0, operating_point={"u": origin}, limits={"u_min": origin - 1, "u_max": origin + 1})
    shape, F, scale = shape_of("polytope", 0), np.array([[0.3, -0.4]]), problem.frame.scale[2]
    z = (edge(shape).repeat(50, axis=0) * np.random.default_rng(0).uniform(0.5, 1, (20_000, 1))).astype("f4")
    applied = ((z @ F.astype("f4").T * np.float32(scale) + np.float32(origin)).astype(float) - origin) / scale
    bound = Margins(problem, make_interface(problem.frame))._moves(shape, F)[1]
    assert 0.04 < (np.abs(applied - z.astype(float) @ F.T) / bound).max() <= 1


def test_the_rounding_of_a_setpoint():
    region = {"x_min": [999.1, -1], "x_max": [1001.1, 1]}
    tracking = {"C": [1, 0], "r_min": 1000, "r_max": 1000.2}
    problem = plant(0, operating_point={"x": [1000.1, 0]}, region=region, tracking=tracking, limits={})
    r, io = np.linspace(1000, 1000.2, 5000), make_interface(problem.frame)
    applied = (r.astype("f4") - io.r0.astype("f4")).clip(io.v_low, io.v_high)
    error = np.abs(applied - (r - 1000.1)) / setpoint_scale(problem.frame.tracking)
    assert 0.5 < (error / Margins(problem, io).setpoint_error).max() <= 1
