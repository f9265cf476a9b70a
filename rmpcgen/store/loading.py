"""From controller.json to a controller. The problem is assembled from the spec again, and the guard from the sets."""

from pathlib import Path
from typing import Any

import numpy as np
from pydantic import TypeAdapter, ValidationError
from scipy.spatial import QhullError

from rmpcgen.certificate import Ellipsoid, InvariantSet, Polytope, Shape, Table
from rmpcgen.certificate.design import with_polytopes
from rmpcgen.certificate.fitting import fitted
from rmpcgen.certificate.guard import make_guard
from rmpcgen.certificate.margins import Margins
from rmpcgen.dataset import Layout
from rmpcgen.errors import CheckError, InputError
from rmpcgen.estimator import restored_problem
from rmpcgen.goal import Goal, stated_goal
from rmpcgen.network import Anchor, Dense, Gain, Linear, Network, Operation, Polar, Window
from rmpcgen.network.integer import Front, IntegerLayer, IntegerNetwork
from rmpcgen.network.quantise import QuantisationTarget
from rmpcgen.problem import Choices, Problem
from rmpcgen.problem.interface import make_interface
from rmpcgen.problem.measured import Polynomials
from rmpcgen.problem.observer import ObserverChoices
from rmpcgen.records import Array
from rmpcgen.spec import Spec, parse_spec
from rmpcgen.store import schema
from rmpcgen.store.folder import FILE
from rmpcgen.store.migration import in_this_format
from rmpcgen.store.record import Code, Controller, Export, Stored
from rmpcgen.store.saving import Constants
from rmpcgen.target import load_target
from rmpcgen.teacher import Labels, Status
from rmpcgen.training.learn import History
from rmpcgen.training.linear import resting_law
from rmpcgen.training.search import Trial
from rmpcgen.version import VERSION


def _shaped(what: str, values: Any, *shape: int, dtype: type = float) -> Array:
    array: Array = np.array(values, dtype)
    if array.shape != shape:
        raise ValueError(f"{what} has the shape {array.shape}, and the spec calls for {shape}")
    return array


def _observer(stored: schema.Observer) -> ObserverChoices:
    (n, outputs), width = np.shape(stored.gain), len(stored.range[0])
    count = len(stored.decay) - n
    return ObserverChoices(
        gain=np.array(stored.gain),
        first_gain=_shaped("observer.first_gain", stored.first_gain, n, outputs),
        directions=_shaped("observer.directions", stored.directions, n, count),
        decay=np.array(stored.decay),
        range=_shaped("observer.range", stored.range, 2, width),
        tube_gain=None if stored.tube_gain is None else np.array(stored.tube_gain),
    )


def _polynomials(stored: schema.Polynomials) -> Polynomials:
    powers, count = np.array(stored.powers, int), len(stored.powers)
    box, radius = (np.reshape(each, (len(each), count)) for each in (stored.box, stored.radius))
    return Polynomials(powers, np.array(stored.rest), box, radius, np.array(stored.held))


def _problem(document: schema.Document, spec: Spec) -> Problem:
    scale, setpoints = np.array(document.scale), document.setpoints
    if (np.frexp(scale)[0] != 0.5).any():
        raise ValueError("a scale is no power of two")
    vertices = None if document.vertices is None else np.array(document.vertices)
    between = None if document.between_samples is None else tuple(map(np.array, document.between_samples))
    observer = _observer(document.observer) if document.observer else None
    fitted = _polynomials(document.polynomials) if document.polynomials else None
    if not setpoints:
        return restored_problem(spec, Choices(scale, vertices, between, None, None, None, observer, fitted))
    rest, headroom = np.array(setpoints.rest), np.array(setpoints.headroom)
    return restored_problem(
        spec, Choices(scale, vertices, between, rest, setpoints.load_gain, headroom, observer, fitted)
    )


def _shape(stored: schema.Shape, margins: Margins) -> Shape:
    setpoints = margins.plant.setpoints
    if stored.kind == "ellipsoid":
        return Ellipsoid(
            _shaped("an ellipsoid", stored.rows, margins.n, margins.n),
            _shaped("its radius", stored.bound, 1),
            setpoints,
        )
    return Polytope(_shaped("a polytope", stored.rows, len(stored.bound), margins.d), np.array(stored.bound), setpoints)


def _table(document: schema.Document, problem: Problem, migrated: bool) -> Table:
    """Every stored set must hold for the spec, whole.

    Format 1 did not keep limits between samples. Where that now cuts its ellipsoids down, polytopes make up for it.
    """
    margins, sets = Margins(problem, make_interface(problem.frame)), []
    for each in document.sets:
        F = _shaped("a set's gain", each.F, problem.m, problem.n)
        sets.append(InvariantSet(_shape(each.shape, margins), F, _shape(each.core or each.shape, margins), each.soft))
    held = [fitted(margins, each) for each in sets]
    whole = [
        bool(one and (one.shape.bound >= (1 - 1e-5) * each.shape.bound).all())
        for one, each in zip(held, sets, strict=True)
    ]
    if not all(whole) and not migrated:
        raise CheckError(
            f"Set {whole.index(False)} of {FILE} is not invariant inside the limits of the spec that is stored with "
            "it: restore that file, or build again."
        )
    table = Table(tuple(filter(None, held)))
    table = table if all(whole) else with_polytopes(problem, table, document.training.seed)
    if not table.sets:
        raise CheckError(
            f"No set of {FILE} keeps the hard limits between samples, which format 1 did not promise, and none was "
            "found in their place. Run `rmpcgen check` on its spec, and build again."
        )
    return table


def _linear(stored: schema.Linear | None, problem: Problem) -> Linear | None:
    if not stored:
        return None
    return Linear(
        _shaped("a linear law's gain", stored.gain, problem.m, problem.n, dtype=np.float32),
        _shaped("a linear law's bound", stored.bound, problem.m, dtype=np.float32),
    )


def _operations(stored: schema.Network, problem: Problem) -> tuple[Operation, ...]:
    n, m = problem.n, problem.m
    before: tuple[Dense, Polar | Window] | tuple[()] = ()
    after: Gain | Anchor = Anchor(m)
    if direction := stored.direction:
        whitening = _shaped("network.direction.whitening", direction.whitening, n, n, dtype=np.float32)
        before = Dense(whitening, np.zeros(0, np.float32), False), Polar(n, np.array(direction.knee_and_longest, "f4"))
        after = Gain(m, n)
    elif window := stored.window:
        shape = problem.frame.net_inputs, max(window.gated, len(window.features[0]))
        features = _shaped("network.window.features", window.features, *shape, dtype=np.float32)
        before, after = (Dense(features, np.zeros(0, np.float32), False), Window(shape[1], window.gated)), Gain(m, 1)
    hidden = [len(each.bias) for each in stored.layers[:-1]]
    widths = [before[1].width if before else n, *hidden, m * n if direction else m]
    layers = [
        Dense(
            _shaped(f"network.layers[{i}].weight", each.weight, widths[i], widths[i + 1], dtype=np.float32),
            _shaped(f"network.layers[{i}].bias", each.bias, widths[i + 1], dtype=np.float32),
            relu=i < len(hidden),
        )
        for i, each in enumerate(stored.layers)
    ]
    return (*before, *layers, after)


def _network(document: schema.Document, problem: Problem) -> Network:
    """Format 1 could leave every move to the guard, and integrate there. Now only a proposer removes an offset."""
    linear = _linear(document.linear, problem)
    if problem.frame.loads and not (document.network or linear):
        linear = resting_law(problem)
    return Network(_operations(document.network, problem) if document.network else (), linear, document.aims_at_goal)


def _test_labels(stored: schema.TestLabels, n: int, m: int) -> Labels:
    count = len(stored.z)
    softened = _shaped("labels.softened", stored.softened, count, dtype=bool)
    return Labels(
        z=_shaped("labels.z", stored.z, count, n),
        status=np.where(softened, Status.SOFTENED, Status.OPTIMAL).astype(np.int8),
        gamma=_shaped("labels.gamma", stored.gamma, count),
        u=_shaped("labels.u", stored.u, count, m),
        beta=_shaped("labels.beta", stored.beta, count),
        limited=_shaped("labels.limited", stored.limited, count, dtype=bool),
    )


def _quantisation_target(stored: schema.RoundingLabels, n: int, m: int) -> QuantisationTarget:
    z, u = _shaped("rounding.z", stored.z, len(stored.z), n), _shaped("rounding.u", stored.u, len(stored.z), m)
    return QuantisationTarget(z, u, _shaped("rounding.allowed", stored.allowed, m), stored.share)


def _controller(document: schema.Document, path: Path, migrated: bool) -> Controller:
    source, training, labels = parse_spec(document.spec, path), document.training, document.labels
    problem = _problem(document, source.spec)
    n, m, goal = problem.n, problem.m, stated_goal(source.spec, problem.m)
    if training.eta and not goal:
        goal = Goal(
            _shaped("training.eta", training.eta.values, m), source.spec.accuracy.mu, False, training.eta.origin
        )
    if bool(document.network) != bool(labels.rounding):
        raise ValueError("network and labels.rounding go together")
    network = _network(document, problem)
    trials = tuple(Trial(each.hidden, np.inf if each.miss is None else each.miss) for each in training.trials)
    return Controller(
        source=source,
        seed=training.seed,
        problem=problem,
        table=_table(document, problem, migrated),
        network=network,
        linear_law=_linear(training.linear_law, problem),
        quantisation=_quantisation_target(labels.rounding, network.inputs, m) if labels.rounding else None,
        goal=goal,
        history=History(trials, training.ridge_penalty, training.added_labels, training.ringing),
        layouts=tuple(
            Layout(**each.model_dump(exclude={"steps"}), steps=np.array(each.steps)) for each in training.datasets
        ),
        private=_test_labels(labels.private, n, m),
        fresh=_test_labels(labels.fresh, n, m),
    )


def _integer_network(stored: schema.IntegerNetwork, network: Network) -> IntegerNetwork:
    rows, gated = (network.window.width, network.window.gated) if network.window else (network.inputs, 0)
    matrix = _shaped("integer_network.input_matrix", stored.input_matrix, rows, network.inputs, dtype=np.int64)
    shape = np.array(stored.knee_and_longest, "i8")
    front = Front(stored.word, matrix, stored.input_shift, bool(network.polar), shape, gated)
    layers = tuple(
        IntegerLayer(
            _shaped("an integer layer's weight", each.weight, *dense.weight.shape, dtype=np.int64),
            _shaped("an integer layer's bias", each.bias, dense.width, dtype=np.int64),
            each.shift,
            each.top,
        )
        for each, dense in zip(stored.layers, network.mlp, strict=True)
    )
    return IntegerNetwork(front, layers, stored.output_shift)


def _export(stored: schema.Export, controller: Controller) -> Export:
    problem, network = controller.problem, controller.network
    if stored.version == VERSION:
        constants = TypeAdapter(Constants).validate_python(stored.constants)
    else:
        io = make_interface(problem.frame, stored.arithmetic == "fixed")
        constants = Constants(make_guard(problem, controller.table, io), load_target("host").kernel, np.zeros(0))
    integer = _integer_network(stored.integer_network, network) if stored.integer_network else None
    code = Code(
        controller.source,
        stored.version,
        problem,
        network,
        constants.guard,
        integer,
        constants.kernel,
    )
    if bool(integer) != bool(code.fixed and network.operations):
        raise ValueError("export.integer_network does not go with the arithmetic")
    return Export(stored.target, code, constants.golden, stored.files)


def load(folder: Path) -> Stored:
    path = folder / FILE
    try:
        data, migrated = in_this_format(folder)
        document = schema.Document.model_validate(data)
        with np.errstate(all="ignore"):
            controller = _controller(document, path, migrated)
        return Stored(controller, _export(document.export, controller) if document.export else None)
    except (ValueError, LookupError, TypeError, OverflowError, QhullError) as error:
        first = error.errors()[0] if isinstance(error, ValidationError) else None
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}" if first else f"{type(error).__name__}: {error}"
        raise InputError(f"{path} is damaged ({cause}): restore it, or build again.") from error
