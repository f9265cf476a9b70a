import pytest
import torch

from rmpcgen.training.descent import momentum_descent
from rmpcgen.training.model import Batch, predict, random_core, widths
from rmpcgen.training.polish import polish
from rmpcgen.training.pruning import prune
from rmpcgen.training.ridge import fit_last_layer, last_layer_inputs


@pytest.fixture
def batch():
    torch.manual_seed(0)
    x = torch.randn(1500, 2)
    return Batch(x, torch.ones(1500, 1), x[:, :1].abs() - 2 * (x[:, 1:] - 0.5).relu())


def error(core, batch):
    return float((predict(core, batch.features, batch.basis) - batch.target).abs().max())


def test_the_last_layer_solves_eq_27(batch):
    core, penalty = fit_last_layer(random_core([12], batch), batch)
    a, theta = last_layer_inputs(core, batch), core[-1].double()
    assert (a.T @ (a @ theta - batch.target) + penalty * theta).abs().max() < 1e-2


def test_cross_validation_penalises_noise_more_than_signal(batch):
    core, noise = random_core([40], batch), Batch(batch.features, batch.basis, torch.randn(1500, 1))
    assert fit_last_layer(core, noise)[1] > 100 * fit_last_layer(core, batch)[1]


def test_momentum_descent_lowers_the_error(batch):
    core = random_core([16], batch)
    assert error(momentum_descent(core, batch, 1500, 0.2, 0.9, 64, 0, 0), batch) < error(core, batch) / 10


def test_pruning_a_copied_unit_changes_nothing(batch):
    first, last = fit_last_layer(random_core([6], batch), batch)[0]
    wider = [torch.cat([first, 3 * first[:, :1]], 1), torch.cat([last[:-1], torch.ones(1, 1), last[-1:]])]
    pruned = prune(wider, batch, [6])
    assert widths(pruned) == [6]
    torch.testing.assert_close(
        *(predict(each, batch.features, batch.basis) for each in (pruned, wider)), atol=1e-4, rtol=0
    )


def test_polishing_finds_the_kinks(batch):
    assert error(polish(random_core([8], batch), batch, torch.ones(1), 8, 1500), batch) < 1e-3
