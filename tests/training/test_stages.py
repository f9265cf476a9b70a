import pytest
import torch

from rmpcgen.training.descent import momentum_descent
from rmpcgen.training.model import Batch, predict, random_mlp, widths
from rmpcgen.training.polish import level, polish
from rmpcgen.training.pruning import prune
from rmpcgen.training.ridge import fit_last_layer, last_layer_inputs


@pytest.fixture
def batch():
    torch.manual_seed(0)
    x = torch.randn(1500, 2)
    return Batch(x, torch.ones(1500, 1), x[:, :1].abs() - 2 * (x[:, 1:] - 0.5).relu())


def error(mlp, batch):
    return float((predict(mlp, batch.features, batch.basis) - batch.target).abs().max())


def test_the_last_layer_solves_eq_27(batch):
    mlp, penalty = fit_last_layer(random_mlp([12], batch), batch)
    a, theta = last_layer_inputs(mlp, batch), mlp[-1].double()
    assert (a.T @ (a @ theta - batch.target) + penalty * theta).abs().max() < 1e-2


def test_cross_validation_penalises_noise_more_than_signal(batch):
    mlp, noise = random_mlp([40], batch), Batch(batch.features, batch.basis, torch.randn(1500, 1))
    assert fit_last_layer(mlp, noise)[1] > 100 * fit_last_layer(mlp, batch)[1]


def test_momentum_descent_lowers_the_error(batch):
    mlp = random_mlp([16], batch)
    assert error(momentum_descent(mlp, batch, 1500, 0.2, 0.9, 64, 0, 0), batch) < error(mlp, batch) / 10


def test_pruning_a_copied_unit_changes_nothing(batch):
    first, last = fit_last_layer(random_mlp([6], batch), batch)[0]
    wider = [torch.cat([first, 3 * first[:, :1]], 1), torch.cat([last[:-1], torch.ones(1, 1), last[-1:]])]
    pruned = prune(wider, batch, [6])
    assert widths(pruned) == [6]
    torch.testing.assert_close(
        *(predict(each, batch.features, batch.basis) for each in (pruned, wider)), atol=1e-4, rtol=0
    )


def test_polishing_finds_the_kinks(batch):
    assert error(polish(random_mlp([8], batch), batch, torch.ones(1), 8, 1500), batch) < 1e-3


def test_levelling_trades_the_mean_error_for_the_worst_and_moves_no_kink(batch):
    mlp = fit_last_layer(random_mlp([8], batch), batch)[0]
    levelled = level(mlp, batch, torch.ones(1))
    assert error(levelled, batch) < 0.8 * error(mlp, batch)
    torch.testing.assert_close(levelled[0], mlp[0] / mlp[0].norm(dim=0))
