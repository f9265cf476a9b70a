import numpy as np
import torch
from support import certified, example

from rmpcgen.dataset import uniform
from rmpcgen.goal import Goal
from rmpcgen.pipeline.labelling import labeller
from rmpcgen.records import silent
from rmpcgen.spec.schema import Training
from rmpcgen.teacher import Workers, label_batch, prepare
from rmpcgen.training.recipes import Fast, TrainingTask


def with_spike(mlp, features):
    """Three more units make a hat in the widest gap between the samples' first features."""
    values = features[:, 0].sort().values
    gap = int(values.diff().argmax())
    hat = torch.zeros(len(mlp[0]), 3)
    hat[0], hat[-1] = 1, -torch.linspace(values[gap], values[gap + 1], 3)
    weights = torch.tensor([[1.0], [-2], [1]]).expand(3, mlp[1].shape[1]) / values.diff().max()
    return [torch.cat([mlp[0], hat], 1), torch.cat([mlp[1][:-1], weights, mlp[1][-1:]])]


def test_a_spike_that_no_label_shows_is_found_and_taken_away():
    torch.manual_seed(0)
    problem, guard = certified(example("paper_reactor"))
    teacher, rng = prepare(problem), np.random.default_rng(0)
    known, unseen = (label_batch(teacher, uniform(problem, count, rng)) for count in (400, 2000))
    goal = Goal(np.full(1, 0.3), 1.0, True, "")
    label, settings = labeller(teacher, Workers(1), silent), Training(effort=0.3)
    recipe = Fast(TrainingTask(teacher, known, known, known, guard, label, goal, settings, "cpu", silent))
    spiked = with_spike(recipe.fit([16]), recipe.batch.features)
    assert recipe.over_eta(spiked, known).max() < 1 < 10 < recipe.over_eta(spiked, unseen).max()
    assert recipe.over_eta(recipe.smoothed(spiked), unseen).max() < 1
