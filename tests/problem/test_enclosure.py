import numpy as np
import pytest
from scipy.linalg import expm
from scipy.optimize import linprog
from support import example, problem_of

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


def test_limits_come_back_in_physical_units_whatever_the_setpoints():
    found = [str(limit) for limit in resolved_limits(problem_of(example("cruise")))]
    assert found == ["-1500 <= force <= 3000", "-300 <= rate of force <= 300", "0 <= speed <= 30"]


def test_a_delayed_move_reaches_the_plant_one_sample_later():
    problem = problem_of(example("current_loop"))
    first = problem.successors(np.zeros((1, 2)), np.ones((1, 1)))[:, 0]
    np.testing.assert_array_equal(first, [[0, 1]])
    assert (problem.successors(first, np.zeros((1, 1)))[0, :, 0] > 0).all()
