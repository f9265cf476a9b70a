import itertools

import control
import numpy as np
import pytest
from scipy.optimize import linprog
from support import ROOT, example, problem_of

from rmpcgen import InputError
from rmpcgen.problem.family import read_family
from rmpcgen.spec import load_spec

HEATER = ROOT / "examples" / "heater.toml"
RANGES = {"K": [54, 66], "tau": [140, 180]}


def spec_of(num, den, plant=(), **sections):
    plant = {"time": "continuous", "dt": 0.1, "num": num, "den": den} | dict(plant)
    keys = {"name": "a", "cost": {"Q": 1, "R": 1}, "limits": {"u_max": 1}, "region": {"x_max": 1}}
    return keys | sections | {"plant": plant}


def corner_plants(spec):
    """[A, B, Ec, c] for each vertex at each corner of the ranges."""
    family = read_family(spec)
    return family.unsampled(np.array(list(itertools.product(*family.box)))).reshape(-1, *family.corners.shape[1:])


def random_vertices(seed, count):
    """Odd seeds are discrete. One pole in three is unstable, and the numerators differ in degree."""
    rng, n, is_discrete = np.random.default_rng(seed), 1 + seed // 2 % 5, seed % 2
    poles = rng.uniform(-3, 0.5, n) + 0j
    if n > 2:
        poles[:2] = poles[0] + np.array([2j, -2j])
    num, den, zeros = [], [], rng.uniform(-4, 4, n - 1)
    for _ in range(count):
        moved, lead = poles * rng.uniform(0.9, 1.1), rng.uniform(0.1, 10) * rng.choice([-1, 1])
        den.append(lead * np.poly(np.exp(0.2 * moved) if is_discrete else moved).real)
        num.append(lead * rng.uniform(1, 2) * np.atleast_1d(np.poly(zeros[: rng.integers(n)])))
    return num, den, {"time": "discrete" if is_discrete else "continuous"}


@pytest.mark.parametrize("seed", range(10))
def test_each_vertex_responds_as_python_control_says(seed):
    num, den, time = random_vertices(seed, 3)
    spec = load_spec(spec_of(num, den, time)).spec
    family, dt = read_family(spec), 0.1 * (seed % 2)
    n, frequencies, times = family.n, np.logspace(-2, 1.4, 20), np.arange(30) * 0.1
    assert (np.eye(1, n).tolist() if n > 1 else None) == spec.sensor.C
    for plant, top, bottom in zip(corner_plants(spec), num, den, strict=True):
        wanted, found = control.tf(top, bottom, dt), control.ss(plant[:, :n], plant[:, n:], np.eye(1, n), 0, dt)
        points = np.exp(1j * frequencies * dt) if dt else 1j * frequencies
        np.testing.assert_allclose(found(points), wanted(points), rtol=1e-8)
        sampled = family.sample(plant)
        found = control.step_response(control.ss(sampled[:, :n], sampled[:, n:], np.eye(1, n), 0, 0.1), times).outputs
        np.testing.assert_allclose(found, control.step_response(wanted, times).outputs, rtol=1e-8, atol=1e-10)


@pytest.mark.parametrize("fast", [0.5, 1e-4])
def test_expressions_give_the_transfer_function_at_any_parameters(fast):
    parameters = {"lambda": [1, 2], "T": [fast, 1.2 * fast], "g": "exp(lambda/9)", "unused": [0, 1]}
    den = ["T", "1 + 3*T", "3 + 3*T", "3 + T*lambda", "lambda"]
    family = read_family(load_spec(spec_of(["g - 2", "2^g"], den, {"parameters": parameters})).spec)
    for p, T in np.random.default_rng(0).uniform(*family.box.T, (5, 2)):
        plant, g, s = family.unsampled(np.array([[p, T]]))[0, 0], np.exp(p / 9), 1j * np.logspace(-2, 1, 9)
        wanted = control.tf([g - 2, 2**g], [T, 1 + 3 * T, 3 + 3 * T, 3 + T * p, p])
        np.testing.assert_allclose(control.ss(plant[:, :4], plant[:, 4:], np.eye(1, 4), 0)(s), wanted(s), rtol=1e-6)


@pytest.mark.parametrize("coordinates", ["absolute", "deviations"])
def test_first_order_is_the_plain_spec(coordinates):
    plant = {"coordinates": coordinates, "parameters": RANGES | {"room": [18, 24]}, "states": "T"}
    sections = {
        "operating_point": {"x": 45, "u": 0.4},
        "limits": {"u_min": -1, "u_max": 2, "x_min": 0, "x_max": 80},
        "region": {},
        "sensor": {"y_error": 0.3},
        "disturbance": {"w_max": 0.01},
        "tracking": {"r_min": 30, "r_max": 60},
    }
    short = spec_of("K", ["tau", 1], plant | {"c": "room"}, **sections)
    sections |= {"sensor": {"x_error": 0.3}, "disturbance": {"Ec": "K/tau", "w_max": 0.01}}
    sections["tracking"] = sections["tracking"] | {"C": 1}
    full = spec_of(None, None, plant | {"A": "-1/tau", "B": "K/tau", "c": "room/tau"}, **sections)
    assert load_spec(short).spec.sensor == load_spec(full).spec.sensor
    np.testing.assert_allclose(corner_plants(load_spec(short).spec), corner_plants(load_spec(full).spec), rtol=1e-14)
    found, wanted = problem_of(short), problem_of(full)
    for name in ("middle", "sensor", "region_min", "region_max", "Q"):
        np.testing.assert_allclose(getattr(found, name), getattr(wanted, name), rtol=1e-12)
    np.testing.assert_allclose(found.frame.origin, wanted.frame.origin, rtol=1e-12)


@pytest.mark.parametrize("tracking", [None, {"r_min": 40, "r_max": 50}])
@pytest.mark.parametrize("coordinates", ["absolute", "deviations"])
@pytest.mark.parametrize(("time", "den"), [("continuous", [6, 11, 6, 2]), ("discrete", [10, -14, 7, -1])])
def test_the_operating_point_the_constant_and_the_load_mean_what_the_manual_says(time, den, coordinates, tracking):
    """At rest, 2 y = K (u + w) + c: in absolute values or in deviations."""
    plant = {"time": time, "coordinates": coordinates, "c": 6, "parameters": {"K": [108, 132]}}
    spec = spec_of(
        [5, "K - 5" if time == "discrete" else "K"],
        den,
        plant,
        operating_point={"x": 45, "u": 0.4},
        limits={"u_min": 0, "u_max": 1},
        region={"x_min": 20, "x_max": 70},
        disturbance={"w_max": 0.02},
        tracking=tracking,
    )
    y0, u0 = (45, 0.4) if coordinates == "deviations" else (0, 0)
    np.testing.assert_allclose(problem_of(spec).frame.origin, [45, 0, 0, u0 + (2 * (45 - y0) - 6) / 120], atol=1e-11)
    lowered = load_spec(spec).spec
    point = np.append(lowered.operating_point.x, lowered.operating_point.u) * (coordinates == "deviations")
    for K, each in zip((108, 132), corner_plants(lowered), strict=True):
        rates = read_family(lowered).rates(each)
        rest = point[:3] - np.linalg.solve(rates[:, :3], each[:, 3:] @ [0.7 - point[3], 0.02, 1])
        assert rest[0] == pytest.approx(y0 + (K * (0.7 - u0 + 0.02) + 6) / 2)


def test_the_zero_of_the_units_changes_nothing():
    def heater(zero):
        plant = {"coordinates": "absolute", "c": 21 + zero, "delay": 0}
        ends = {"x_min": 15 + zero, "x_max": 80 + zero}
        shifted = {"operating_point": {"x": 45 + zero}, "tracking": {"r_min": 30 + zero, "r_max": 60 + zero}}
        return problem_of(example("heater", plant=plant, limits=ends, region=ends, **shifted))

    celsius, kelvin = heater(0), heater(273)
    np.testing.assert_allclose(kelvin.region_max, celsius.region_max)
    np.testing.assert_allclose(np.abs(kelvin.D).max(0), np.abs(celsius.D).max(0), rtol=1e-6)
    assert kelvin.remainder_floor.max() < 2 * celsius.remainder_floor.max()


@pytest.mark.parametrize(("den", "time"), [(["tau", 1, 0], "continuous"), ([1, "-1 - tau/200", "tau/200"], "discrete")])
def test_an_integrator_under_a_constant_load_rests_at_the_operating_point(den, time):
    spec = spec_of("K", den, {"time": time, "c": 6, "parameters": RANGES})
    np.testing.assert_allclose(problem_of(spec).frame.origin, [0, 0, -0.1], atol=1e-9)


def test_a_time_constant_that_changes_does_not_move_a_plant_at_rest():
    plant = {"parameters": {"K": [9, 11], "tau": [0.08, 0.12]}}
    assert np.abs(problem_of(spec_of("K", ["tau", 1, 0], plant, tracking={"r_max": 3})).D).max() < 1e-12


def farthest_states(sampled, output, inputs, samples):
    """By linear programs: the ends of each hidden state, after so many samples in range from any start at all."""
    n, width = sampled.shape
    steps = np.kron(np.eye(samples, samples + 1), sampled) - np.kron(np.eye(samples, samples + 1, 1), np.eye(n, width))
    bounds = [output, *[(None, None)] * (n - 1), inputs] * (samples + 1)
    ends = []
    for i, sign in itertools.product(range(1, n), (1, -1)):
        wanted = sign * (np.arange(len(bounds)) == samples * width + i)
        solved = linprog(wanted, A_eq=steps, b_eq=np.zeros(len(steps)), bounds=bounds)
        assert solved.success
        ends.append(sign * solved.fun)
    return np.reshape(ends, (n - 1, 2))


@pytest.mark.parametrize("seed", range(2, 8))
def test_the_region_holds_all_that_a_plant_reaches_in_range_and_little_more(seed):
    sections = {"limits": {"u_min": -0.5, "u_max": 2}, "region": {"x_min": -3, "x_max": 1}}
    spec = load_spec(spec_of(*random_vertices(seed, 2), **sections)).spec
    family, half_width = read_family(spec), np.array(spec.region.x_max[1:])
    ends = [farthest_states(family.sample(each), (-3, 1), (-0.5, 2), 150) for each in corner_plants(spec)]
    share = np.abs(ends).max((0, 2)) / half_width
    assert (share < 1).all()
    assert (share > 1 / 3).all()


def test_a_double_integrator_may_start_as_fast_as_it_can_cross_the_region():
    spec = load_spec(spec_of(1, [1, 0, 0], {"dt": 0.01}, limits={"u_max": 9}, region={"x_max": 4})).spec
    assert 1 < spec.region.x_max[1] / np.sqrt(2 * 9 * 8) < 1.5


@pytest.mark.parametrize("num", [["K"], ["-30*K", "K"]])
def test_the_region_about_each_setpoint_holds_every_rest(num):
    given = example("heater", plant={"num": num, "delay": 0}, region={"x_min": 40, "x_max": 48})
    spec, frame = load_spec(given).spec, problem_of(given).frame
    for plant, r, y, w in itertools.product(corner_plants(spec), (30, 45, 62), (-5, 3), (-0.03, 0.03)):
        hidden, u = np.linalg.solve(plant[:, 1:3], -plant[:, [0, 3]] @ [r - 45 + y, w])
        if 0 <= 0.4 + u <= 1:
            assert spec.region.x_min[1] < hidden - frame.tracking.rest_map[1, 0] * (r - 45) < spec.region.x_max[1]


@pytest.mark.parametrize(("seconds", "gain"), [(1e-5, 1e6), (1e3, 1e-6)])
def test_the_region_follows_the_units(seconds, gain):
    def region(T, k):
        spec = spec_of([k * T, 2 * k], [T**3, 2 * T**2, 3 * T, 1], {"dt": 0.05 * T}, region={"x_max": k})
        return np.array(load_spec(spec).spec.region.x_max) * T ** np.arange(3) / k

    np.testing.assert_allclose(region(seconds, gain), region(1, 1), rtol=0.1)


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"plant": {"num": [1, 2, 3]}}, "plant.num has degree 2, and plant.den has degree 2.*strictly proper"),
        ({"plant": {"num": 1, "den": [0, 5]}}, "strictly proper"),
        ({"plant": {"num": [0, 0]}}, "plant.num is all zero"),
        ({"plant": {"den": [0, 0]}}, "plant.den is all zero"),
        ({"plant": {"den": None}}, "plant.den is missing"),
        ({"plant": {"num": None}}, "plant.num is missing"),
        ({"plant": {"dt": None}}, "plant.dt is missing"),
        ({"plant": {"num": []}}, r"plant.num is \[\]"),
        ({"plant": {"num": [[[1]], [[2]]]}}, r"plant.num\[0\] is .*one input and one output"),
        ({"plant": {"den": [[1, 2], 3]}}, r"plant.den\[1\] is 3"),
        ({"plant": {"den": "slow*s + 1"}}, "plant.den.*list the coefficients"),
        ({"plant": {"den": [1, "slwo", 1]}}, r"plant.den\[1\].*Did you mean slow"),
        ({"plant": {"den": [1, "sqrt(fast - 20)", 1]}}, r"plant.den\[1\].*not finite"),
        *[
            ({"plant": {"den": [lead, 1, 1]}}, r"plant.den\[0\] is .*can be zero")
            for lead in ("fast - 19.5", "fast - 19", "(fast - 19.3)^2", "21 - fast")
        ],
        ({"plant": {"den": [[1, 2, 1], [0, 1, 1]]}}, r"plant.den\[1\] has order 1, but plant.den\[0\] has order 2"),
        ({"plant": {"num": [[1], [2]], "den": [[1, 2, 1]] * 3}}, "plant.num has 2 vertices.* has 3"),
        ({"plant": {"num": [["K"]] * 33}}, "33 vertices and 3 ranges"),
        ({"plant": {"den": [1] * 26}}, "plant.den has order 25"),
        ({"plant": {"num": [1, -1], "den": [1, 1, -2]}}, "both zero at s = 1"),
        ({"plant": {"num": [1, 0], "den": [1, 0, 0]}}, "both zero at s = 0"),
        ({"plant": {"num": [1, -1], "den": [1, -3, 3, -1]}}, "both zero at s = 1"),
        ({"plant": {"time": "discrete", "num": [1, -1], "den": [1, -1.9, 0.9]}}, "both zero at z = 1"),
        ({"plant": {"num": [1, 0]}}, "plant.num is zero at s = 0"),
        ({"plant": {"A": 1}}, "plant.A cannot go with a transfer function"),
        ({"plant": {"B": 1}}, "plant.B cannot go with a transfer function"),
        ({"plant": {"file": "m.mat"}}, "plant.file stands beside plant.num"),
        ({"plant": {"c": [0, 1]}}, "plant.c has 2 vertices"),
        ({"plant": {"c": [[0, 1]]}}, r"plant.c is \[\[0, 1\]\]"),
        ({"plant": {"coordinates": None}}, r'(?s)plant.coordinates is missing.*"deviations".*"absolute"'),
        ({"plant": {"states": ["a", "b"]}}, "plant.states has 2 names"),
        ({"limits": {"Psi": [1], "psi_max": 1}}, "limits.Psi cannot go"),
        ({"limits": {"u_max": np.inf}}, "limits.u_min and limits.u_max are 0 and inf"),
        ({"limits": {"x_min": None}}, "limits.x_min is missing"),
        ({"limits": {"x_max": [80, 1]}}, r"limits.x_max is \[80, 1\].*1 in all"),
        ({"region": {"x_min": None, "x_max": None}}, "region.x_min and region.x_max need finite"),
        ({"region": {"x_max": [70, 1]}}, r"region.x_max is \[70, 1\]"),
        ({"operating_point": {"x": [45, 0]}}, r"operating_point.x is \[45, 0\]"),
        ({"cost": {"Q": [1, 0]}}, r"cost.Q is \[1, 0\]"),
        ({"cost": {"Q": 0}}, "cost.Q is 0"),
        ({"sensor": {"C": [1, 0]}}, "sensor.C cannot go"),
        ({"sensor": {"x_error": 1}}, "sensor.x_error stands beside sensor.y_error"),
        ({"sensor": {"y_error": -1}}, "sensor.y_error is -1"),
        ({"disturbance": {"Ec": [0, 1]}}, "disturbance.Ec cannot go.*adds to the input"),
        ({"disturbance": {"w_max": [1, 1]}}, r"disturbance.w_max is \[1, 1\]"),
        ({"tracking": {"C": [1, 0]}}, r"tracking.C is \[1, 0\]"),
        ({"tracking": {"C": 0}}, "tracking.C is 0"),
    ],
)
def test_bad_input_names_its_key(sections, message):
    with pytest.raises(InputError, match=message):
        load_spec(example("heater", **sections))


def test_matrices_still_need_tracking_c():
    with pytest.raises(InputError, match=r"tracking.C is missing"):
        load_spec(example("nozzle", tracking={"C": None}))


@pytest.mark.parametrize(("num", "den"), [([1, 2], [1, 1, -2]), ([1, 1], [1, 2, 1]), ([1, 2, 1], [1, 2, 1, 0])])
def test_a_cancelled_pole_that_decays_is_accepted(num, den):
    assert problem_of(spec_of(num, den)).frame.nx == len(den) - 1


@pytest.mark.parametrize(
    "edits",
    [
        {'num = ["K"]': 'num = "K"'},
        {'num = ["K"]': 'num = [0, 0.0, "K"]', 'den = ["': 'den = [0, "'},
        {'num = ["K"]': 'num = [["K"]]'},
        {"Q = 1": "Q = [[1]]", "x = 45": "x = [45]", "x_max = 80": "x_max = [80.0]", "u_max = 1": "u_max = [1]"},
        {"y_error = 0.2": "x_error = [0.2]"},
        {"[tracking]": "[tracking]\nC = [[1]]"},
        {'states = ["temperature"]': "", "[sensor]": '[sensor]\noutputs = "temperature"'},
        {"\n": "\r\n", "# A heated": "\ufeff# A heated"},
    ],
)
def test_files_as_people_type_them_mean_the_same(tmp_path, edits):
    text = HEATER.read_text()
    for old, new in edits.items():
        assert old in text
        text = text.replace(old, new)
    (tmp_path / "a.toml").write_bytes(text.encode())
    assert load_spec(tmp_path / "a.toml").spec == load_spec(HEATER).spec


def test_the_text_and_its_changes_stay_the_user_s():
    source = load_spec(HEATER)
    assert source.text == HEATER.read_text()
    assert source.spec.plant.states == ["temperature", "temperature_hidden1"]
    assert (source.spec.cost.Q, source.spec.limits.x_max) == ([1, 0], [80, np.inf])
    other = load_spec(example("heater", plant={"num": ["2*K"]}))
    assert source.differences(other) == ["plant.num"]
    assert source.digest != other.digest
