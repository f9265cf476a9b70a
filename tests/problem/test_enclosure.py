import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import linprog
from support import example, problem_of

from rmpcgen import InputError
from rmpcgen.problem.describe import resolved_limits


def enclosed(vertices, remainder, plant):
    """Whether some blend of the vertices is within the remainder of the plant."""
    V, room = (vertices - plant).reshape(len(vertices), -1).T, remainder.ravel() + 1e-12
    rows = np.vstack([V, -V]) / np.tile(room, 2)[:, None]
    return linprog(np.zeros(V.shape[1]), rows, np.ones(len(rows)), np.ones((1, V.shape[1])), [1]).success


@pytest.mark.parametrize("seed", range(3))
def test_every_plant_inside_the_ranges_is_enclosed(seed):
    rng = np.random.default_rng(seed)
    ranges = {"m": [1, rng.uniform(2, 5)], "a": [0, rng.uniform(1, 3)]}
    plant = {"A": [[0, 1], ["-4/m", "-sin(a)/m"]], "B": [0, "exp(a/4)/m"], "parameters": ranges, "dt": 0.3}
    problem = problem_of(example("starter", plant=plant))
    scale = problem.frame.scale
    for m, a in rng.uniform(*np.transpose(list(ranges.values())), (25, 2)):
        rates = np.array([[0, 1, 0], [-4 / m, -np.sin(a) / m, np.exp(a / 4) / m], [0, 0, 0]])
        sampled = expm(0.3 * rates)[:2] * scale / scale[:2, None]
        assert enclosed(problem.AB, problem.remainder, sampled)
    assert not enclosed(problem.AB, problem.remainder, 1.2 * sampled)
    assert problem.remainder.max() < 0.02


def test_a_continuous_disturbance_is_integrated_over_the_sample_as_an_input_is():
    plant = {"time": "continuous", "dt": 0.5, "A": -2, "B": 1}
    spec = {"name": "lag", "plant": plant, "cost": {"Q": 1, "R": 1}, "limits": {"u_max": 1, "x_max": 1}}
    problem = problem_of(spec | {"disturbance": {"Ec": 3, "w_max": 0.01}})
    assert problem.D.ravel() * problem.frame.scale[0] == pytest.approx([0.01 * 3 * (1 - np.exp(-1)) / 2])


def test_limits_come_back_in_physical_units_whatever_the_setpoints():
    found = [str(limit) for limit in resolved_limits(problem_of(example("cruise")))]
    assert found == ["-1500 <= force <= 3000", "-300 <= rate of force <= 300", "0 <= speed <= 30"]


def test_a_delayed_move_reaches_the_plant_one_sample_later():
    problem = problem_of(example("current_loop"))
    first = problem.successors(np.zeros((1, 2)), np.ones((1, 1)))[:, 0]
    np.testing.assert_array_equal(first, [[0, 1]])
    assert (problem.successors(first, np.zeros((1, 1)))[0, :, 0] > 0).all()


def scalar_problem(entry, ends):
    plant = {"time": "discrete", "A": 0.5, "B": [[f"2 + {entry}"]], "parameters": {"p": ends}}
    return problem_of({"name": "s", "plant": plant, "cost": {"Q": 1, "R": 1}, "limits": {"u_max": 1, "x_max": 1}})


@pytest.mark.parametrize("entry", ["atan(tan(p))", "p*tanh(abs(p)/p)", "atan(1/p)", "abs(p)", "1/(p - 0.3)"])
def test_a_jump_or_a_corner_inside_a_range_is_refused(entry):
    with pytest.raises(InputError, match="a pole or a corner"):
        scalar_problem(entry, [-1, 2])


@pytest.mark.parametrize(("entry", "function"), [("cos(p)", np.cos), ("p^2", np.square)])
def test_a_plant_that_is_the_same_at_both_ends_of_its_range_is_enclosed(entry, function):
    problem = scalar_problem(entry, [-0.7, 0.7])
    scale = problem.frame.scale
    for p in np.linspace(-0.7, 0.7, 15):
        assert enclosed(problem.AB, problem.remainder, np.array([[0.5, 2 + function(p)]]) * scale / scale[0])
    assert problem.remainder.max() < 1e-3
