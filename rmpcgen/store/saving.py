"""From a controller to controller.json."""

import math
from dataclasses import asdict, dataclass

import numpy as np
from pydantic import TypeAdapter

from rmpcgen.certificate import Guard, Shape, Table
from rmpcgen.network import Linear, Network
from rmpcgen.network.integer import IntegerNetwork
from rmpcgen.problem import Problem
from rmpcgen.records import Array
from rmpcgen.store import schema
from rmpcgen.store.record import Controller, Export
from rmpcgen.target import Kernel
from rmpcgen.teacher import Labels, Status


@dataclass(frozen=True)
class Constants:
    """What this version renders its files from, beyond the primary data.

    They follow from that data, but their last bits depend on the machine's linear algebra. So they are kept.
    """

    guard: Guard
    kernel: Kernel
    golden: Array


def _shape(shape: Shape) -> schema.Shape:
    return schema.Shape(kind=shape.kind, rows=shape.rows.tolist(), bound=shape.bound.tolist())


def _sets(table: Table) -> list[schema.InvariantSet]:
    return [
        schema.InvariantSet(
            shape=_shape(each.shape),
            F=each.F.tolist(),
            core=None if each.shape.kind == "ellipsoid" else _shape(each.core),
            soft=each.soft,
        )
        for each in table.sets
    ]


def _network(network: Network) -> schema.Network | None:
    if not network.operations:
        return None
    direction = None
    if polar := network.polar:
        direction = schema.Direction(whitening=network.layers[0].weight.tolist(), knee_and_longest=polar.shape.tolist())
    layers = [schema.Layer(weight=each.weight.tolist(), bias=each.bias.tolist()) for each in network.mlp]
    window = None
    if network.window:
        window = schema.Window(features=network.layers[0].weight.tolist(), gated=network.window.gated)
    return schema.Network(direction=direction, window=window, layers=layers)


def _linear(linear: Linear | None) -> schema.Linear | None:
    return schema.Linear(gain=linear.gain.tolist(), bound=linear.bound.tolist()) if linear else None


def _test_labels(labels: Labels) -> schema.TestLabels:
    return schema.TestLabels(
        z=labels.z.tolist(),
        u=labels.u.tolist(),
        gamma=labels.gamma.tolist(),
        beta=labels.beta.tolist(),
        softened=(labels.status == Status.SOFTENED).tolist(),
        limited=labels.limited.tolist(),
    )


def _labels(controller: Controller) -> schema.Labels:
    rounding = None
    if given := controller.quantisation:
        rounding = schema.RoundingLabels(
            z=given.z.tolist(), u=given.u.tolist(), allowed=given.allowed.tolist(), share=given.share
        )
    return schema.Labels(
        private=_test_labels(controller.private), fresh=_test_labels(controller.fresh), rounding=rounding
    )


def _training(controller: Controller) -> schema.Training:
    goal, history = controller.goal, controller.history
    return schema.Training(
        seed=controller.seed,
        eta=schema.Eta(values=goal.eta.tolist(), origin=goal.origin) if goal else None,
        datasets=[schema.Drawn(**asdict(each) | {"steps": each.steps.tolist()}) for each in controller.layouts],
        trials=[
            schema.Trial(hidden=each.hidden, miss=each.miss if math.isfinite(each.miss) else None)
            for each in history.trials
        ],
        ridge_penalty=history.penalty,
        added_labels=history.added_labels,
        ringing=history.ringing,
        linear_law=_linear(controller.linear_law),
    )


def _integer_network(integer: IntegerNetwork) -> schema.IntegerNetwork:
    return schema.IntegerNetwork.model_validate(
        {
            "word": integer.front.word,
            "input_matrix": integer.front.matrix.tolist(),
            "input_shift": integer.front.shift,
            "knee_and_longest": integer.front.shape.tolist(),
            "layers": [
                {"weight": each.weight.tolist(), "bias": each.bias.tolist(), "shift": each.shift, "top": each.top}
                for each in integer.layers
            ],
            "output_shift": integer.shift,
        }
    )


def _export(export: Export) -> schema.Export:
    code = export.code
    constants = TypeAdapter(Constants).dump_python(Constants(code.guard, code.kernel, export.golden), mode="json")
    return schema.Export(
        version=code.version,
        target=export.target,
        arithmetic="fixed" if code.fixed else "float",
        files=export.files,
        integer_network=_integer_network(code.integer) if code.integer else None,
        constants=None if code.foreign else constants,
    )


def _observer(problem: Problem) -> schema.Observer | None:
    if not problem.estimator:
        return None
    chosen = vars(problem.estimator.observer.chosen)
    return schema.Observer.model_validate(
        {key: None if each is None else each.tolist() for key, each in chosen.items()}
    )


def _polynomials(problem: Problem) -> schema.Polynomials | None:
    measured = problem.frame.measured
    return (
        schema.Polynomials(**{key: each.tolist() for key, each in vars(measured.fitted).items()}) if measured else None
    )


def dump(controller: Controller, export: Export | None) -> bytes:
    problem, setpoints = controller.problem, None
    plant = problem.estimator.plant if problem.estimator else problem
    if tracking := problem.frame.tracking:
        gain = tracking.loads.gain if tracking.loads else None
        setpoints = schema.Setpoints(
            rest=tracking.rest_map.tolist(), headroom=tracking.headroom.tolist(), load_gain=gain
        )
    document = schema.Document(
        format=2,
        spec=controller.source.text,
        scale=problem.frame.scale.tolist(),
        setpoints=setpoints,
        vertices=None if plant.vertices is None else np.asarray(plant.vertices).tolist(),
        between_samples=[each.tolist() for each in plant.between.chosen] if plant.between else None,
        observer=_observer(problem),
        polynomials=_polynomials(problem),
        sets=_sets(controller.table),
        network=_network(controller.network),
        linear=_linear(controller.network.linear),
        aims_at_goal=controller.network.aims_at_goal,
        labels=_labels(controller),
        training=_training(controller),
        export=_export(export) if export else None,
    )
    return document.model_dump_json().encode() + b"\n"
