"""What each departure from Algorithm 1 gains: the paper's recipe at fixed widths, with one of them undone at a time."""

import time
from contextlib import nullcontext
from unittest.mock import patch

import numpy as np

from benchmarks.common import example, table
from rmpcgen.pipeline.building import make_controller
from rmpcgen.pipeline.delivery import choose_delivery, compiled, make_code
from rmpcgen.records import silent
from rmpcgen.spec import load_spec
from rmpcgen.teacher import Workers
from rmpcgen.training import descent, paper
from rmpcgen.training.model import predict
from rmpcgen.training.recipes import Recipe

HIDDEN, ETA = [16, 32, 16], 7.1e-3


def _fitted_alone(mlp, batch, dropout=0.0):
    return predict(mlp, batch.features, batch.basis, dropout)


def departures():
    variants = {
        "None": ({}, nullcontext()),
        "Stage 2 by Eq. 23, not SOAP": ({"descent": "momentum"}, nullcontext()),
        "Kinks start through samples, not the origin": ({}, patch.object(paper.Paper, "start", Recipe.start)),
        "Descent fits f(x), not f(x) - f(0)": ({}, patch.object(descent, "moves", _fitted_alone)),
    }
    rows, delivery = [], choose_delivery("host")
    for label, (training, undone) in variants.items():
        spec = example("paper_reactor", network={"recipe": "paper", "hidden": HIDDEN}, training=training)
        start = time.perf_counter()
        with undone:
            controller = make_controller(load_spec(spec), delivery, Workers(), 0, "cpu", silent)
        seconds, frame, fresh = time.perf_counter() - start, controller.problem.frame, controller.fresh
        with compiled(make_code(controller, delivery), delivery.target) as (machine, _):
            error = np.abs(machine.net(frame.physical_z(fresh.z)) - frame.physical_u(fresh.u))
        rows.append([label, f"{seconds:.0f}", f"{error.mean():.1e}", f"{(error <= ETA).mean():.3f}"])
    return table(["Undone", "Training, s", "Mean error", "Share within 7.1e-3"], rows)
