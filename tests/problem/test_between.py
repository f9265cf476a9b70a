import numpy as np
import pytest
from scipy.linalg import expm
from support import problem_of


@pytest.mark.parametrize("delay", [0, 1])
@pytest.mark.parametrize("vertices", [0, 7], ids=["a range", "seven vertices"])
def test_a_limits_rows_hold_its_value_at_all_times_in_a_sample_and_little_more(delay, vertices):
    rng, stiffness = np.random.default_rng(0), np.linspace(24, 26, vertices or 2)
    plant = {"A": [[0, 1], ["-k", -0.1]], "parameters": {"k": [24, 26]}}
    if vertices:
        plant = {"A": [[[0, 1], [-k, -0.1]] for k in stiffness]}
    problem = problem_of(
        {
            "name": "a",
            "plant": plant | {"time": "continuous", "dt": 0.25, "delay": delay, "B": [0, 25]},
            "cost": {"Q": 1, "R": 1},
            "limits": {"u_max": 1, "x_max": [1, np.inf]},
            "region": {"x_max": [1, 4]},
            "disturbance": {"Ec": [0, 2], "w_max": 1},
        }
    )
    between, y = problem.between, rng.uniform(-1, 1, (300, problem.n + 1))
    given = np.column_stack([(y * problem.frame.on_z_and_u(problem.frame.scale))[:, :3], np.ones(len(y))])
    plants = [np.array([[0, 1, 0, 0], [-k, -0.1, 25, 2], [0] * 4, [0] * 4]) for k in np.linspace(24, 26, 9)]
    true = np.max([given @ expm(each * t)[0] for each in plants for t in np.linspace(0, 0.25, 101)], axis=0)
    bound = (
        y @ between.AB.T + np.abs(between.D).sum(1) + np.abs(y) @ between.remainder.T + between.remainder_floor
    ).max(1)
    assert 0 <= (bound - true).min() <= (bound - true).max() < 0.05
