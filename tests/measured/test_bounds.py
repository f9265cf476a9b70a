"""Each bound in docs/measured.md against brute force, on plants that are written out here anew."""

from functools import cache

import numpy as np
import pytest
from support import problem_of

import rmpcgen
from rmpcgen.problem.setpoints import setpoint_scale

DRAWS = 20_000
seeds = pytest.mark.parametrize("seed", [0, 3])


class Case:
    """x+ = A(a) x + B u + c(a), where the input limits move with b. Odd seeds have a circle, and even ones a box."""

    def __init__(self, seed):
        rng = np.random.default_rng(seed)
        self.k, self.unit = np.round(rng.uniform(0.5, 1, 5), 3), round(10 ** rng.uniform(-1, 2), 2)
        self.low, self.high = np.array([1, 3 * self.unit]), np.array([rng.uniform(1.5, 3), 5 * self.unit])
        self.error, self.rate = rng.uniform(0.002, 0.01, (2, 2)) * (self.high - self.low)
        self.delay, self.is_round, k, unit = seed // 2, seed % 2, self.k, self.unit
        most = f"sqrt(b * {unit})"
        spec = {
            "name": "a",
            "plant": {
                "time": "discrete",
                "delay": self.delay,
                "A": [[f"{k[0]} / (1 + a)", f"0.1 * {k[1]} * a"], [0, k[2] / 2]],
                "B": np.eye(2) / unit,
                "c": [f"0.2 * {k[3]} * a", f"-0.3 * {k[4]} / a"],
                "parameters": dict(zip("ab", np.array([self.low, self.high]).T.tolist(), strict=True)),
            },
            "measured": {name: {"error": self.error[j], "rate": self.rate[j]} for j, name in enumerate("ab")},
            "cost": {"Q": 1, "R": 1 / unit**2},
            "limits": {"u_norm": most} if self.is_round else {"u_min": [-2 * unit, "-b/2"], "u_max": most},
            "region": {"x_max": 1},
            "tracking": {"C": np.eye(2), "r_max": [1, 3]},
        }
        self.frame, self.rng = problem_of(spec).frame, rng
        self.measured = self.frame.measured

    def draws(self, low, high):
        """Two in five are at an end."""
        return low + (high - low) * self.rng.uniform(-1 / 3, 4 / 3, (DRAWS, len(low))).clip(0, 1)

    def near(self, p, distance):
        return (p + self.draws(-distance, distance)).clip(self.low, self.high)

    def scaled(self, p):
        return (p - self.measured.readings.centre) / self.measured.readings.scale

    def fitted_rest(self, p, v):
        tracking = self.frame.tracking
        moved = self.measured.fitted.moved(self.scaled(p), v / setpoint_scale(tracking))
        return self.frame.origin + v @ tracking.rest_map.T + moved * self.frame.scale

    def exact_rest(self, p, v):
        k, a, (x1, x2) = self.k, p[:, 0], (self.frame.tracking.r0 + v).T
        u1, u2 = x1 - k[0] / (1 + a) * x1 - 0.1 * k[1] * a * x2 - 0.2 * k[3] * a, x2 - k[2] / 2 * x2 + 0.3 * k[4] / a
        return np.column_stack([x1, x2, self.unit * u1, self.unit * u2])

    def used(self, p, u):
        """The share of the true limits."""
        most = np.sqrt(p[:, 1:] * self.unit)
        if self.is_round:
            return np.hypot(*u.T) / most[:, 0]
        return np.maximum(u / most, u / np.column_stack([np.full(len(p), -2 * self.unit), -p[:, 1] / 2])).max(1)

    def clip(self, p):
        """For each reading: the scaled radius, or the least inputs and the greatest."""
        return self.measured.fitted.terms(self.scaled(p)) @ self.measured.clip.T

    def edge(self, clip):
        """Moves that are as far out as this clip allows."""
        way = self.rng.normal(size=(DRAWS, 2))
        if self.is_round:
            return way / np.hypot(*way.T)[:, None] * clip * self.measured.radius_scale
        return np.where(way > 0, clip[..., 2:], clip[..., :2]) * self.frame.scale[2:]


case_of = cache(Case)


@seeds
@pytest.mark.parametrize(("bound", "distance"), [("rest_error", "error"), ("rest_step", "rate")])
def test_the_rest_moves_no_farther_than_its_bound_with_a_reading(seed, bound, distance):
    case = case_of(seed)
    p, v = case.draws(case.low, case.high), case.draws(*case.measured.fitted.held)
    moved = np.abs(case.fitted_rest(case.near(p, getattr(case, distance)), v) - case.fitted_rest(p, v)).max(0)
    allowed = getattr(case.measured, bound) * case.frame.scale
    assert (moved <= allowed).all()
    assert (moved[2:] > 0.2 * allowed[2:]).all()


@seeds
def test_an_exact_rest_lies_within_the_misfit(seed):
    case = case_of(seed)
    p, v = case.draws(case.low, case.high), case.draws(*case.measured.fitted.held)
    off = np.abs(case.fitted_rest(p, v) - case.exact_rest(p, v)).max(0) / case.frame.scale
    assert (off <= case.measured.misfit + 1e-12).all()
    assert 0 < off[2:].min() < case.measured.misfit.max() < 0.01


@seeds
def test_the_clip_keeps_the_true_limits_when_the_move_arrives_and_wastes_little(seed):
    case = case_of(seed)
    p = case.draws(case.low, case.high)
    used = case.used(case.near(p, case.delay * case.rate), case.edge(case.clip(case.near(p, case.error))))
    assert 0.97 < used.min() < 0.999 < used.max() <= 1


@seeds
def test_the_tightest_limits_suit_every_value(seed):
    case = case_of(seed)
    used = case.used(case.draws(case.low, case.high), case.edge(case.measured.tightest))
    assert 0.97 < used.max() <= 1


@seeds
def test_no_move_in_the_room_is_clipped_about_any_held_rest(seed):
    case = case_of(seed)
    p, scale = case.draws(case.low, case.high), case.frame.scale[2:]
    u = case.fitted_rest(p, case.draws(*case.measured.fitted.held))[:, 2:] + case.draws(*case.measured.room) * scale
    if case.is_round:
        used = np.hypot(*u.T) / case.clip(p)[:, 0] / case.measured.radius_scale
    else:
        used = np.tile(u / scale, 2) / case.clip(p)
    assert 0.97 < used.max() <= 1


def scalar(limits, measured=("b",), **parameters):
    return {
        "name": "a",
        "plant": {
            "time": "discrete",
            "A": 0.5,
            "B": 1,
            "c": "load",
            "parameters": {"b": [1, 2], "load": 0} | parameters,
        },
        "measured": measured
        if isinstance(measured, dict)
        else {name: {"error": 0.01, "rate": 0.01} for name in measured},
        "cost": {"Q": 1, "R": 1},
        "limits": limits,
        "region": {"x_max": 1},
    }


def uncontrolled_load():
    """No input reaches the first state, whose rest is 1.2 at b = 2."""
    spec = scalar({"u_max": 1, "x_max": 1})
    spec["plant"] |= {"A": [[0.5, 0], [0, 0.5]], "B": [0, 1], "c": ["1.2 * (b - 1.5)", 0]}
    return spec


@pytest.mark.parametrize(
    ("limits", "load", "words"),
    [
        ({"u_max": "b"}, 0, "-(b) <= u <= b"),
        ({"u_min": 0, "u_max": "b"}, -0.5, "0 <= u <= b"),
        ({"u_min": "-b", "u_max": 0}, 0.5, "-b <= u <= 0"),
    ],
)
def test_a_limit_that_moves_is_stated_as_it_was_written(limits, load, words):
    spec = scalar(limits, load=load) | {"operating_point": {"u": -load}}
    spec["plant"]["coordinates"] = "absolute"
    assert [each.replace("0.0", "0") for each in problem_of(spec).frame.measured.limits] == [words]


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (scalar({"u_max": 1}, ["speed"]), r"measured\.speed must be a range.*choose from b"),
        (scalar({"u_max": 1}, ["load"]), r"measured\.load must be a range"),
        (scalar({"u_max": 1}, {"b": {"error": 0.1}}), r"measured\.b\.rate"),
        (scalar({"u_max": 1}, {"b": {"error": -0.1, "rate": 1}}), r"measured\.b\.error"),
        (scalar({"u_max": 1}, b=[9000, 9001]), "range of b is too narrow"),
        (scalar({"u_max": "b"}, ()), r"limits\.u_max depends on b, which is not measured"),
        (scalar({"u_max": "volts"}), r"limits\.u_max.*volts"),
        (scalar({"u_max": ["b", "b"]}), r"limits\.u_max .* 1 in all"),
        (scalar({"u_min": "b - 1", "u_max": "b"}), r"limits\.u_min\[0\] and u_max\[0\]"),
        (scalar({"u_norm": "b - 1.5"}), r"limits\.u_norm .* above zero"),
        (scalar({"u_norm": np.inf}), r"limits\.u_norm"),
        (scalar({"u_norm": 3, "u_min": 0.1, "u_max": 2}), r"limits\.u_norm goes only with"),
        (scalar({"u_norm": 1, "du_max": 0.1}), r"limits\.du_min and du_max cannot go with"),
        (scalar({"u_max": "b", "du_max": 0.1}), r"limits\.du_min and du_max cannot go with"),
        (scalar({"u_max": 1, "soft": "u"}), r'limits\.soft has "u"'),
        (scalar({"u_max": "b"}, {"b": {"error": 1.5, "rate": 0}}), "error and the rate .* leave nothing"),
        (scalar({"u_max": 1}, ["load"], load=[-2, 2]), "no u1 inside its limits holds the operating point"),
        (uncontrolled_load(), r"the equilibrium is on or past .*x_max\[0\]"),
    ],
)
def test_each_refusal_names_its_cause(spec, words):
    with pytest.raises(rmpcgen.InputError, match=words):
        problem_of(spec)
