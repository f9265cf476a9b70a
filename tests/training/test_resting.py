import numpy as np
import pytest
import torch
from support import certified

from rmpcgen.dataset import uniform
from rmpcgen.goal import Goal
from rmpcgen.records import silent
from rmpcgen.spec.schema import Training
from rmpcgen.teacher import label_batch, prepare
from rmpcgen.training.model import predict, random_mlp
from rmpcgen.training.recipes import Fast, TrainingTask
from rmpcgen.training.resting import Ringing

SPEC = {
    "name": "integrator",
    "plant": {"time": "discrete", "A": 1, "B": [[[0.7]], [[1.0]]]},
    "cost": {"Q": 1, "R": 1},
    "limits": {"u_max": 50, "x_max": 1},
}


@pytest.fixture
def recipe():
    torch.manual_seed(0)
    problem, guard = certified(SPEC)
    teacher = prepare(problem)
    labels = label_batch(teacher, uniform(problem, 100, np.random.default_rng(0)))
    goal = Goal(np.ones(1), 0.95, False, "")
    return Fast(TrainingTask(teacher, labels, labels, labels, guard, None, goal, Training(), "cpu", silent))


def with_gain(recipe, gain):
    """An MLP that gives u = gain x."""
    mlp, scale = random_mlp([4], recipe.batch), recipe.problem.frame.scale
    mlp[-1][-1] = 1
    u = predict(mlp, *recipe.encoding.inputs(torch.ones(1, 1))) * recipe.encoding.move_size * scale[1] / scale[0]
    mlp[-1] *= gain / float(u)
    return mlp


def test_only_the_plant_that_a_gain_overdrives_rings(recipe):
    rest = Ringing(recipe)
    assert len(rest.ringing(with_gain(recipe, -1.95))[0]) == 0
    assert rest.ringing(with_gain(recipe, -2.02))[1].tolist() == [1] * 256


@pytest.mark.parametrize(("acceptable", "left"), [(True, 0), (False, 0.5)])
def test_the_penalty_ends_the_ringing_unless_the_result_is_refused(recipe, acceptable, left):
    rest = Ringing(recipe)
    mlp, share = rest.removed(with_gain(recipe, -2.02), lambda _: torch.zeros(()), lambda _: acceptable)
    assert share == len(rest.ringing(mlp)[0]) / 512 == left
