from dataclasses import replace

import numpy as np
import pytest
import torch

from rmpcgen.dataset import uniform
from rmpcgen.network import Gain
from rmpcgen.network.integer import whole
from rmpcgen.network.pytorch import Law, evaluate, run
from rmpcgen.network.quantise import QuantisationTarget, quantise
from rmpcgen.problem.interface import Arithmetic, make_interface
from rmpcgen.store.loading import load


@pytest.fixture(params=["paper", "cruise", "plain"])
def case(built, request):
    controller = load(built(request.param)).controller
    if (network := controller.network).window:  # its linear law leaves the layers next to nothing to add
        last = replace(network.mlp[-1], weight=np.random.default_rng(0).normal(0, 0.2, (8, 1)).astype("f4"))
        controller = replace(
            controller, network=replace(network, operations=(*network.operations[:-2], last, Gain(1, 1)))
        )
    return controller, uniform(controller.problem, 500, np.random.default_rng(0))


def test_the_rounding_bound_holds_and_is_near_the_real_rounding(case):
    controller, z = case
    io, given = make_interface(controller.problem.frame), controller.problem.frame.net_input(z).astype(np.float32)
    u, tolerance = evaluate(controller.network, io, given)
    error = np.abs(Law(controller.network, io)(torch.tensor(given)).numpy() - u)
    assert 0.002 < (error / tolerance).max() <= 1
    assert np.median(tolerance) < 1e-3 * np.abs(u).max()


def test_the_move_at_the_operating_point_is_exact(case):
    controller, z = case
    frame = controller.problem.frame
    u = evaluate(controller.network, make_interface(controller.problem.frame), frame.net_input(0 * z[:1]))[0]
    np.testing.assert_array_equal(u[0], frame.origin[frame.nx :])


@pytest.mark.parametrize(("allowed", "word"), [(3e-2, 16), (3e-5, 32)])
def test_the_word_is_as_narrow_as_the_accuracy_allows(case, allowed, word):
    (controller, z), number = case, Arithmetic(22)
    z = controller.quantisation.z if controller.network.window else z
    exact = run(controller.network.operations, torch.tensor(z))[0].numpy()
    integer = quantise(controller.network, number, z, QuantisationTarget(z, exact, np.array([allowed]), 1.0))
    error = integer(whole(z, 22)) * number.unit - exact
    assert integer.front.word == word
    assert np.abs(error).max() <= allowed
    assert not integer.overflows()
    first = replace(integer.layers[0], bias=integer.layers[0].bias * 0 + (2 ** (2 * word - 1) - 1))
    assert replace(integer, layers=(first, *integer.layers[1:])).overflows()
