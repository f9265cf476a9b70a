"""Physics as it is written: the restated problem against the spec's own equations."""

import numpy as np
import pytest
from scipy.linalg import expm, solve_discrete_are
from support import example, problem_of

import rmpcgen
from rmpcgen.goal import trains_on_cost
from rmpcgen.problem.dynamics import dynamics_of
from rmpcgen.spec import load_spec


def spec_of(A, B, **more):
    plant = {"time": "continuous", "dt": 0.1, "coordinates": "absolute", "A": A, "B": B} | more.pop("plant", {})
    region = {"x_min": -100, "x_max": 100}
    return {"name": "plant", "plant": plant, "cost": {"Q": 1, "R": 1}, "region": region} | more


@pytest.mark.parametrize("seed", range(8))
def test_the_model_of_the_proof_takes_the_step_that_the_spec_describes(seed):
    rng = np.random.default_rng(seed)
    A, B, c, E, x0, u0 = (rng.normal(size=shape) for shape in ((3, 3), (3, 1), 3, (3, 1), 3, 1))
    time, coordinates = ("continuous", "discrete")[seed % 2], ("absolute", "deviations")[seed // 2 % 2]
    spec = spec_of(A, B, plant={"time": time, "coordinates": coordinates, "c": c}, operating_point={"x": x0, "u": u0})
    spec["disturbance"] = {"E": E, "w_min": 0.2, "w_max": 0.8}
    if seed >= 4:
        spec["tracking"] = {"C": [1, 1, 0], "r_min": x0[0] + x0[1] - 1, "r_max": x0[0] + x0[1] + 2}
    problem = problem_of(spec)
    plant, frame = dynamics_of(problem), problem.frame
    y, w = rng.normal(size=plant.d + 1), rng.uniform(-1, 1, 1)
    rest = frame.origin + frame.scale * (plant.rest @ y[3:-1])
    x, u = np.split(rest + frame.scale * np.delete(y, slice(3, -1)), [3])

    step = np.column_stack([A, B, c])
    step = expm(0.1 * np.pad(step, ((0, 2), (0, 0))))[:3] if time == "continuous" else step
    base = np.r_[x0, u0] * (coordinates == "deviations")
    following = base[:3] + step @ np.r_[np.r_[x, u] - base, 1] + E @ (0.5 + 0.3 * w)
    modelled = plant.M[0] @ y + plant.bias[0] + plant.D[0] @ w
    assert rest[:3] + frame.scale[:3] * modelled == pytest.approx(following, abs=1e-9)
    assert base[:3] + step @ np.r_[rest - base, 1] == pytest.approx(rest[:3], abs=1e-8)


def test_the_rest_keeps_the_tracked_output_of_an_integrator():
    A, tracking = [[0, 0, 0.1], [0, -10, 0.0008], [0, 0, -10]], {"C": [1, 1, 0], "r_max": 1}
    problem = problem_of(spec_of(A, [0, 0, 10], plant={"c": [-5, 0, 0]}, tracking=tracking))
    assert problem.frame.origin == pytest.approx([-0.004, 0.004, 50, 50], abs=1e-10)


def test_with_no_setpoints_the_nearest_rest_is_taken():
    def origin(c, x):
        plant = {} if c is None else {"c": c}
        return problem_of(
            spec_of([[-1, 0], [1, -1]], [1, 0], plant=plant, operating_point={"x": x, "u": 3})
        ).frame.origin

    assert origin([0, 0.2], [1, 1.2]) == pytest.approx([1, 1.2, 1])
    assert origin([0, 0.2], [1, 1]) == pytest.approx([0.9, 1.1, 0.9])
    assert origin(None, [1, 1]).tolist() == [1, 1, 3]


@pytest.mark.parametrize(
    ("plant", "message"),
    [
        ({"coordinates": None, "c": 1}, r"plant\.coordinates is missing, and there is a plant\.c"),
        ({"c": [1, 2, 3]}, r"plant\.c is 3 long: it needs one entry for each state, 2 in all"),
        ({"c": ["load", 0]}, r"plant\.c\[0\].*load"),
        ({"A": [[-1, 0], [0, 0]], "c": [0, 1]}, "No constant input brings the middle plant to rest"),
    ],
)
def test_a_constant_term_that_cannot_be_read_is_refused(plant, message):
    with pytest.raises(rmpcgen.InputError, match=message):
        problem_of(spec_of([[-1, 0], [1, -1]], [1, 0], plant=plant, operating_point={"x": 1}))


def test_the_teacher_weighs_the_change_of_input():
    spec = spec_of([[0.9]], [0.5], plant={"time": "discrete"}, cost={"Q": 2, "R": 0, "dR": 3})
    # With the change of input as the move, it is a plain LQR on the state and the previous input.
    A, B = np.array([[0.9, 0.5], [0, 1]]), np.array([[0.5], [1]])
    P = solve_discrete_are(A, B, np.diag([2, 0]), 3)
    z = np.array([[1, 0.4], [-2, 1]])
    labels = rmpcgen.label(spec, z)
    assert labels.u[:, 0] == pytest.approx(z[:, 1] - z @ (B.T @ P @ A)[0] / (3 + B.T @ P @ B)[0], abs=2e-3)
    assert labels.gamma == pytest.approx((z @ P * z).sum(1), rel=1e-3)


def test_a_limit_that_stands_for_none_is_no_region():
    def widths(limit, **more):
        spec = spec_of([[0, 1], [0, -1]], [0, 1], limits={"u_max": 1, "x_max": limit}, region={}, **more)
        problem = problem_of(spec)
        return problem.region_max * problem.frame.scale[:2]

    assert widths([2, 0.5]).tolist() == [2, 0.5]
    assert widths(1e6).tolist() == widths(1000).tolist()
    assert 1 < widths(1000)[1] < 2.5  # the speed never passes one
    assert 2 < widths(1000)[0] < 30


@pytest.mark.parametrize(
    ("name", "sections", "on_cost"),
    [
        ("antenna", {}, False),
        ("antenna", {"cost": {"dR": 1}}, True),
        ("antenna", {"limits": {"u_min": -1}}, True),
        ("antenna", {"plant": {"c": [0, 0.01]}}, True),
        ("servo_tracking", {}, True),
        ("servo_tracking", {"accuracy": {"eta": 1}}, False),
        ("servo_tracking", {"network": {"objective": "imitate"}}, False),
    ],
)
def test_the_default_objective_is_cost_where_the_teacher_sees_only_part_of_the_job(name, sections, on_cost):
    spec = example(name, **sections)
    assert trains_on_cost(load_spec(spec).spec, problem_of(spec)) == on_cost
