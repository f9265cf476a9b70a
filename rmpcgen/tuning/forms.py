"""The two forms of network that can be trained on cost: how their weights start, propose, and become a `Network`."""

from dataclasses import replace
from typing import Protocol

import numpy as np
import torch
from scipy.linalg import block_diag
from torch import Tensor

from rmpcgen.network import Dense, Gain, Network, Window
from rmpcgen.network.pytorch import apply_window
from rmpcgen.problem import Problem
from rmpcgen.problem.describe import resolved_limits
from rmpcgen.records import Array
from rmpcgen.teacher.coordinates import riccati_coordinates
from rmpcgen.training.linear import linear_law
from rmpcgen.training.model import Batch, Encoding, Mlp, predict, random_mlp
from rmpcgen.training.pruning import prune
from rmpcgen.tuning.guarded import Guarded
from rmpcgen.tuning.job import Proposer
from rmpcgen.tuning.linear import clipped, first_gain

_NEAREST, _FARTHEST = 1e-4, 0.1  # the edge of the linear law's own zone, as shares of the farthest state
_NOISE_ROOM = 3  # times the sensor's error, that this zone holds: at rest the layers must stay silent
_RUNG, _MOST_RUNGS = 10, 3  # the state is read at scales about so many times apart
_NOTABLE = 0.05  # of a limit's room: if the aim moves the rest by less, the network need not read it
_GAIN_STEP = 0.3  # of the first gain, for a weight of one
_AT_REST = 1e-3  # scaled: a plain network's later runs do not start from a smaller state
_RUNS, _SAMPLES = 512, 30  # of the linear law, whose states set the features' scales. More samples weigh toward rest
_FAR_QUANTILE = 0.99  # of those states, that counts as the farthest. More lets a few stray runs set the scales
# A state is read alone up to so many times the most that it reached, or up to this scaled size. More clips it less
# often, and reads it less finely.
_HEADROOM, _LEAST_SCALE = 1.1, 1e-3
_OVERLAP = 1.25  # states count from so many times inside the zone's edge. More spends runs where the layers are silent


class Form(Protocol):
    def start(self, hidden: list[int]) -> Mlp: ...
    def proposer(self, mlp: Mlp) -> Proposer: ...
    def network(self, mlp: Mlp) -> Network: ...
    def is_lively(self, given: Tensor) -> Tensor: ...
    def pruned(self, mlp: Mlp, hidden: list[int], given: Tensor) -> Mlp: ...


class Plain:
    """The paper's: the state goes in, and the move comes out."""

    def __init__(self, encoding: Encoding, batch: Batch, n: int) -> None:
        self.encoding, self.batch, self.n = encoding, batch, n

    def start(self, hidden: list[int]) -> Mlp:
        return random_mlp(hidden, self.batch)

    def proposer(self, mlp: Mlp) -> Proposer:
        def move(z: Tensor) -> Tensor:
            return predict(mlp, *self.encoding.inputs(z)) * self.encoding.move_size.float()

        return lambda given: move(given[:, : self.n]) - move(0 * given[:1, : self.n])

    def network(self, mlp: Mlp) -> Network:
        return replace(self.encoding.network(mlp), aims_at_goal=True)

    def is_lively(self, given: Tensor) -> Tensor:
        return given[:, : self.n].abs().amax(1) > _AT_REST

    def pruned(self, mlp: Mlp, hidden: list[int], given: Tensor) -> Mlp:
        features, basis = self.encoding.inputs(given[:, : self.n])
        return prune(mlp, Batch(features, basis, basis), hidden)


def _features(problem: Problem, K: Array, bound: Array, aim_rest: Array, given: Array) -> Array:
    """A matrix from (z, aim) to features that are of order one over these states. The first n of them are gated.

    A law that saturates far away has fine detail near rest. So z is read at several scales: the first is where the
    linear law meets a limit. Then come each state alone, the linear law's move, where the rest lies in the limits,
    and any measured parameters.
    """
    n, T, limits = problem.n, riccati_coordinates(problem).T, resolved_limits(problem)
    rows = np.reshape([each.row for each in limits], (-1, n + problem.m))
    rooms = np.array([min(each.high - each.centre, each.centre - each.low) for each in limits])
    far = np.quantile(np.linalg.norm(given[:, :n] @ T.T, axis=1), _FAR_QUANTILE) + 1e-12
    met = rooms / (np.linalg.norm(rows @ np.vstack([np.eye(n), K]) @ np.linalg.inv(T), axis=1) + 1e-300)
    near = np.clip(met.min(initial=np.inf), _NEAREST * far, _FARTHEST * far)
    near = max(near, _NOISE_ROOM * np.linalg.norm(np.abs(T) @ problem.sensor))
    rungs = int(np.clip(np.round(np.log(far / near) / np.log(_RUNG)), 1, _MOST_RUNGS))
    on_z = [T / scale for scale in np.geomspace(near, far, rungs, endpoint=False)]
    on_z += [np.diag(1 / np.maximum(_HEADROOM * np.abs(given[:, :n]).max(0), _LEAST_SCALE)), K / bound[:, None]]
    moved = np.abs(given[:, n:] @ (rows @ aim_rest).T).max(0)
    notable = np.argsort(-moved / rooms)[: min(n + problem.m, (moved > _NOTABLE * rooms).sum())]
    readings = np.eye(aim_rest.shape[1])[aim_rest.shape[1] - problem.frame.n_measured :]
    on_aim = np.vstack([rows[notable] @ aim_rest / moved[notable, None], readings])
    return np.asarray(block_diag(np.vstack(on_z), on_aim).T, np.float32)


class Windowed:
    """A clipped linear law, to which the layers add away from rest. The last matrix of an MLP changes that law's gain.

    So it is not odd, it cannot ring at rest unless the linear law does, and it leaves no offset that the law does not.
    """

    def __init__(self, guarded: Guarded) -> None:
        job, problem, K = guarded.job, guarded.problem, first_gain(guarded)
        self.problem, self.first_gain, self.bound = problem, job.tensor(K), job.tensor(linear_law(problem, K).bound)
        self.met = guarded.run(clipped(self.first_gain, self.bound), guarded.draw(_RUNS)).given[:_SAMPLES].flatten(0, 1)
        arrays = (each.cpu().numpy() for each in (self.bound, job.aim_rest, self.met))
        self.features = job.tensor(_features(problem, K, *arrays))
        self.window = Window(self.features.shape[1], problem.n)
        T = riccati_coordinates(problem).T
        self.gain_steps = job.tensor(_GAIN_STEP * np.linalg.norm(K @ np.linalg.inv(T), axis=1)[:, None]), job.tensor(T)

    def start(self, hidden: list[int]) -> Mlp:
        features, basis = apply_window(self.window, self.met[: 4 * _RUNS] @ self.features)
        layers = random_mlp(hidden, Batch(features, basis, features[:, : self.problem.m]))
        return [*layers, torch.zeros_like(self.first_gain)]

    def gain(self, mlp: Mlp) -> Tensor:
        return self.first_gain + self.gain_steps[0] * mlp[-1] @ self.gain_steps[1]

    def proposer(self, mlp: Mlp) -> Proposer:
        gain, n = self.gain(mlp).T, self.problem.n

        def propose(given: Tensor) -> Tensor:
            added = predict(mlp[:-1], *apply_window(self.window, given @ self.features))
            return torch.addcmul((given[:, :n] @ gain).clamp(-self.bound, self.bound), added, self.bound)

        return propose

    def network(self, mlp: Mlp) -> Network:
        arrays = [each.detach().cpu().numpy() for each in (*mlp[:-2], mlp[-2] * self.bound)]
        layers = [Dense(each[:-1], each[-1], relu=each is not arrays[-1]) for each in arrays]
        front = Dense(self.features.cpu().numpy(), np.zeros(0, np.float32), relu=False)
        linear = linear_law(self.problem, self.gain(mlp).detach().cpu().numpy())
        return Network((front, self.window, *layers, Gain(self.problem.m, 1)), linear, aims_at_goal=True)

    def is_lively(self, given: Tensor) -> Tensor:
        """A little inside the linear law's zone too, so that the two laws meet well."""
        return apply_window(self.window, _OVERLAP * given @ self.features)[1][:, 0] > 0

    def pruned(self, mlp: Mlp, hidden: list[int], given: Tensor) -> Mlp:
        features, basis = apply_window(self.window, given @ self.features)
        return [*prune(mlp[:-1], Batch(features, basis, basis), hidden), mlp[-1]]
