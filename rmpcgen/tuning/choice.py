"""From the job to a proposer: the best linear law, and a network where that is asked for or gains over it."""

from collections.abc import Callable

import numpy as np
import torch

from rmpcgen.network import Linear, Network
from rmpcgen.network.pytorch import run, scaled_move
from rmpcgen.network.quantise import QuantisationTarget
from rmpcgen.problem import Problem
from rmpcgen.runner.calls import Machine
from rmpcgen.spec import schema
from rmpcgen.training.learn import Learned, repeatable
from rmpcgen.training.model import plain_encoding
from rmpcgen.training.recipes import TrainingTask
from rmpcgen.training.search import widest_that_fits
from rmpcgen.tuning.cost import CostTraining
from rmpcgen.tuning.forms import Form, Plain, Windowed
from rmpcgen.tuning.guarded import Guarded
from rmpcgen.tuning.job import Proposer
from rmpcgen.tuning.linear import best_linear_law

LEAST_GAIN = 0.01  # of the cost, for which a network, or a wider one, is worth its cycles
_ROUNDING = 0.004  # of an input's usual range, that integer weights may change a move
_ROUNDING_SHARE = 0.99  # of the states, where that must hold. More needs finer weights
_UNITS, _WIDTHS = 8, (16, 48)  # for each state and further input, and their range. More can gain, and takes cycles
# Runs, and states along them, on which integer weights are judged: for the budget, and for the network that is shipped.
_BUDGET_RUNS, _RUNS, _STATES = 128, 384, 2000
_STAND_IN = 0.1  # the spread of random weights that stand in for a trained last layer, where the budget is judged


def _default_widths(problem: Problem) -> list[int]:
    return [int(np.clip(_UNITS * (problem.n + problem.m - 1), *_WIDTHS))] * 2


def _proposer(network: Network, n: int) -> Proposer:
    return lambda given: scaled_move(network, given, n)


def _learned(network: Network, given: torch.Tensor, linear: Linear) -> Learned:
    z = given[:, : network.inputs].double().cpu()
    allowed = _ROUNDING * np.minimum(linear.bound, 2).astype(float)
    quantisation = QuantisationTarget(z.numpy(), run(network.operations, z)[0].numpy(), allowed, _ROUNDING_SHARE)
    return Learned(network, quantisation, linear_law=linear)


def _form(guarded: Guarded, task: TrainingTask, recipe: str) -> Form:
    if recipe == "fast":
        return Windowed(guarded)
    encoding = plain_encoding(task.training, task.device)
    return Plain(encoding, encoding.batch(task.training), guarded.problem.n)


def tune(
    machine: Machine,
    problem: Problem,
    task: TrainingTask,
    wanted: schema.Network,
    fits: Callable[[Learned], bool],
    seed: int,
) -> Learned:
    """`machine` runs the guard of `problem` alone. `fits` tells whether a controller stays inside the budget."""
    effort, n = task.settings.effort, problem.n
    with repeatable(seed):
        task.progress("Tuning the linear law", 0, 1)
        guarded = Guarded(machine, problem, task.device, seed)
        linear = best_linear_law(guarded, effort)
        alone = Learned(Network(linear=linear, aims_at_goal=True), linear_law=linear)
        if wanted.hidden == []:
            return alone
        form, rival = _form(guarded, task, wanted.recipe), _proposer(alone.network, n)
        met = guarded.under_way(rival, form.is_lively, _BUDGET_RUNS, _STATES)[1]

        def affords(hidden: list[int]) -> bool:
            with torch.random.fork_rng(devices=[]):
                mlp = form.start(hidden)
                mlp[len(hidden)] = _STAND_IN * torch.randn_like(mlp[len(hidden)])
                return fits(_learned(form.network(mlp), met, linear))

        if not (hidden := wanted.hidden or widest_that_fits(_default_widths(guarded.problem), affords)):
            return alone
        # Widths that the spec gives are kept, whatever they gain.
        to_beat = np.inf if wanted.hidden else guarded.score(rival)
        training = CostTraining(guarded, form, effort, task.progress)
        mlp = training.train(hidden, task.training, to_beat)
        if not wanted.hidden:
            if (saving := guarded.saving(form.proposer(mlp), rival)) < LEAST_GAIN:
                return alone
            # A narrower one must still gain over the linear law.
            mlp = training.narrowest(mlp, hidden, min(LEAST_GAIN, saving / 2))
        network = form.network(mlp)
        return _learned(network, guarded.under_way(_proposer(network, n), form.is_lively, _RUNS, _STATES)[1], linear)
