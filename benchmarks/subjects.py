"""Trained networks, and their code from rmpcgen and from the peers.

Ours is the whole of NAME_net, with its input checks, scaling and clipping. A peer gets only the dense layers.
"""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import torch

import rmpcgen
from benchmarks.common import WORK, example
from rmpcgen.emit.source import c_files
from rmpcgen.network.integer import counts, integer_law, quantum
from rmpcgen.network.pytorch import run
from rmpcgen.pipeline.delivery import choose_delivery, make_code
from rmpcgen.store.loading import load
from rmpcgen.store.record import Controller
from rmpcgen.verification.network import expected_net

PAPER_WIDTHS = [10, 25, 80, 400, 400, 80, 25, 10]
SPECS = {
    "small": example("antenna", network={"recipe": "paper", "hidden": [16, 32, 16]}),
    "medium": example("aircraft", network={"recipe": "paper", "hidden": [32, 64, 32]}),
    "paper-sized": example(
        "paper_reactor", network={"recipe": "paper", "hidden": PAPER_WIDTHS}, accuracy={}, training={"effort": 0.1}
    ),
    "antenna, default recipe": example("antenna"),
    "cart_pole, default recipe": example("cart_pole"),
    "aircraft, default recipe": example("aircraft"),
}


@dataclass(frozen=True)
class Program:
    """Compiler arguments that define `subject`, its inputs, and the outputs that it must give."""

    arguments: list
    inputs: np.ndarray
    outputs: np.ndarray
    kind: str = "<f4"  # of both
    tolerance: float = 1e-3  # of the largest output


@dataclass(frozen=True)
class Subject:
    label: str
    controller: Controller

    @property
    def folder(self):
        return WORK / "kernels" / self.label.split(",")[0]

    @property
    def layers(self):
        return self.controller.network.mlp

    @property
    def title(self):
        return f"{self.label}: {[len(self.layers[0].weight), *(layer.width for layer in self.layers)]}"

    def ours(self, target, count, arithmetic=None):
        """In fixed point it is NAME_net_q, with 16-bit words whatever eta asks for."""
        quantisation = replace(self.controller.quantisation, allowed=np.full(self.controller.problem.m, np.inf))
        code = make_code(replace(self.controller, quantisation=quantisation), choose_delivery(target, arithmetic))
        for name, content in c_files(code).items():
            (self.folder / name).write_bytes(content)
        given = code.problem.frame.net_input(self.controller.fresh.z[:count]).astype(np.float32)
        arguments = [self.folder / f"{code.name}.c", f"-D{code.name}_net{'_q' * code.fixed}=subject"]
        if code.fixed:
            whole = counts(given, quantum(io := code.guard.interface)[0])
            return Program(arguments, whole, integer_law(code.network, code.integer, io, whole), "<i4", 0)
        return Program(arguments, given, expected_net(code, given.astype(float))[0])

    def peer(self, make, count):
        operations, z = self.controller.network.operations, torch.tensor(self.controller.fresh.z[:count])
        features = run(operations[: -1 - len(self.layers)], z)[0]
        return Program(
            make(self.layers, self.folder), features.float().numpy(), run(tuple(self.layers), features)[0].numpy()
        )


def torch_mlp(layers):
    modules = []
    for layer in layers:
        modules += [linear := torch.nn.Linear(*layer.weight.shape), *[torch.nn.ReLU()] * layer.relu]
        linear.weight.data, linear.bias.data = torch.tensor(layer.weight.T.copy()), torch.tensor(layer.bias)
    return torch.nn.Sequential(*modules)


@cache
def subjects():
    found = []
    for label, spec in SPECS.items():
        folder = WORK / "kernels" / label.split(",")[0] / "trained"
        if not (folder / "controller.json").exists():
            rmpcgen.train(spec, folder)
        found.append(Subject(label, load(folder).controller))
    return found
