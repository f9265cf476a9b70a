"""From a spec with a transfer function to one with A and B. Sizes are checked first, so messages quote the user."""

import reprlib
from typing import Any

import numpy as np

from rmpcgen.errors import InputError
from rmpcgen.records import Array
from rmpcgen.spec import arrays
from rmpcgen.spec.hidden import Ranges, hidden_region, rest_gain
from rmpcgen.spec.polynomials import Coefficients, read_coefficients
from rmpcgen.spec.realisation import Form, realise, require_stabilisable, values, written
from rmpcgen.spec.schema import Spec

Keys = dict[str, Any]
"""New values, by their dotted keys."""

_EACH = "output of the transfer function"
_AGREE = 1e-9  # of the terms' magnitudes: a spread under this is rounding
_OWN_STATES = "Only its output has a meaning. To name other states, give plant.A, plant.B and sensor.C."
_LOAD = "Leave it out: w is a load that adds to the input."
_FOREIGN = {
    **dict.fromkeys(("plant.A", "plant.B", "plant.file"), "Give one model, and not both."),
    **dict.fromkeys(("limits.Psi", "limits.psi_min", "limits.psi_max"), _OWN_STATES),
    **dict.fromkeys(("disturbance.E", "disturbance.Ec"), _LOAD),
    "sensor.C": "Leave it out: its output is what is measured.",
}


def _require_no_states(spec: Spec) -> None:
    for key, remedy in _FOREIGN.items():
        if spec.value(key) is not None:
            raise InputError(f"{key} cannot go with a transfer function, as in plant.num and plant.den. {remedy}")
    for key in ("plant.states", "plant.inputs", "sensor.outputs"):
        if (names := spec.value(key)) is not None and len(names) != 1:
            raise InputError(f"{key} has {len(names)} names, but a transfer function has one input and one output.")


def _number(spec: Spec, key: str, default: float = 0.0, each: str = _EACH) -> float:
    given = spec.value(key)
    return default if given is None else float(arrays.vector(key, given, 1, each)[0])


def _ends(spec: Spec, stem: str, centre: float, each: str = _EACH) -> Array:
    """STEM_min and STEM_max."""
    return np.hstack(
        arrays.bounds(stem, spec.value(f"{stem}_min"), spec.value(f"{stem}_max"), np.full(1, centre), each)
    )


def _is_given(spec: Spec, stem: str) -> bool:
    return spec.value(f"{stem}_min") is not None or spec.value(f"{stem}_max") is not None


def _coordinates(spec: Spec, form: Form, plants: Array, y0: float, u0: float) -> str:
    """At rest, a_n y = b_n u + c. The two readings differ by b_n u0 - a_n y0, as they do by A x0 + B u0."""
    if spec.plant.coordinates:
        return spec.plant.coordinates
    terms = np.array([[values(form.b[-1], row) * u0, -values(form.a[-1], row) * y0] for row in plants])
    sums, rounding = terms.sum(1), _AGREE * np.abs(terms).sum(1).max()
    if np.ptp(sums) > rounding or (spec.plant.c is not None and np.abs(sums).max() > rounding):
        raise InputError(
            f"plant.coordinates is missing, and num/den does not take the input {u0:g} to the output {y0:g} for every "
            "plant. So it matters what it acts on. Write one of these in [plant]:\n"
            '- coordinates = "deviations": on u - u0 and y - y0, as when it was fitted to steps about them.\n'
            '- coordinates = "absolute": on u and y, with any offset in plant.c. Each plant then has its own rest.'
        )
    return "deviations"


def _sensor(spec: Spec, name: str, n: int) -> Keys:
    x_error, y_error = _number(spec, "sensor.x_error"), _number(spec, "sensor.y_error")
    if x_error and spec.sensor.y_error is not None:
        raise InputError("sensor.x_error stands beside sensor.y_error: both bound the output's error, so give one.")
    if (error := x_error or y_error) < 0:
        raise InputError(
            f"sensor.{'x' if x_error else 'y'}_error is {error:g}: a bound on an error cannot be negative."
        )
    if n == 1:
        return {"sensor": {"x_error": error}}
    return {"sensor": {"C": np.eye(1, n).tolist(), "y_error": [error], "outputs": spec.sensor.outputs or [name]}}


def _output_keys(spec: Spec, n: int, y0: float) -> Keys:
    """The hidden states have no weight and no limits, and are zero at the operating point."""
    name, zeros = (spec.plant.states or spec.sensor.outputs or ["y"])[0], [0.0] * (n - 1)
    if (weight := _number(spec, "cost.Q")) <= 0:
        raise InputError(f"cost.Q is {spec.cost.Q}: the weight on the output must be positive.")
    keys = _sensor(spec, name, n) | {
        "plant.states": [name, *(f"{name}_hidden{i}" for i in range(1, n))],
        "cost.Q": [weight, *zeros],
        "operating_point.x": [y0, *zeros],
    }
    if _is_given(spec, "limits.x"):
        low, high = _ends(spec, "limits.x", y0).tolist()
        keys |= {"limits.x_min": [low] + [-np.inf] * (n - 1), "limits.x_max": [high] + [np.inf] * (n - 1)}
    if spec.tracking:
        keys["tracking.C"] = [[_number(spec, "tracking.C", 1.0), *zeros]]
    return keys


def _output_region(spec: Spec, y0: float) -> Array:
    is_stated = _is_given(spec, "region.x")
    stem = "region.x" if is_stated else "limits.x"
    ends = _ends(spec, stem, y0)
    if not np.abs(ends).max() < (np.inf if is_stated else arrays.MEANT_AS_NONE):
        raise InputError("region.x_min and region.x_max need finite values: give the range of the output to cover.")
    if ends[0] == ends[1]:
        raise InputError(f"{stem}_min and {stem}_max are both {ends[0]:g}: the output needs room on either side.")
    return ends


def _setpoints(spec: Spec, y0: float, moves_output: bool) -> Array:
    """The range of the output's rest, less y0. The first setpoint is y0 itself."""
    if not spec.tracking:
        return np.zeros(2)
    if not (factor := _number(spec, "tracking.C", 1.0)):
        raise InputError(f"tracking.C is {spec.tracking.C}: leave it out, to track the output.")
    if not moves_output:
        at = "s = 0" if spec.plant.time == "continuous" else "z = 1"
        raise InputError(f"plant.num is zero at {at}, so no constant input holds a setpoint: leave [tracking] out.")
    ends = _ends(spec, "tracking.r", factor * y0) / factor - y0
    if not np.isfinite(ends).all():
        raise InputError(f"tracking.r_max is {spec.tracking.r_max}: setpoints need a finite range.")
    return np.array([min(*ends, 0), max(*ends, 0)])


def _load(spec: Spec) -> Array:
    if not spec.disturbance:
        return np.zeros(2)
    ends = _ends(spec, "disturbance.w", 0, "input")
    if not np.isfinite(ends).all():
        raise InputError(f"disturbance.w_max is {spec.disturbance.w_max}: the disturbance needs a finite range.")
    return ends


def _input_limits(spec: Spec, u0: float) -> Array:
    ends = _ends(spec, "limits.u", u0, "input")
    if not np.abs(ends).max() < arrays.MEANT_AS_NONE or ends[0] == ends[1]:
        raise InputError(
            f"limits.u_min and limits.u_max are {ends[0]:g} and {ends[1]:g}: give the input a finite range. It bounds "
            f"the hidden states of plant.den = {reprlib.repr(spec.plant.den)} at the start."
        )
    return ends


def _matrices(spec: Spec, coefficients: Coefficients, form: Form, constant: Array) -> Keys:
    def each_vertex(weights: Array) -> Any:
        found = [written(weights, row) for row in coefficients.vertices]
        return found if found[1:] else found[0]

    identity = np.eye(coefficients.n)[:, :, None] * form.one * (spec.plant.time == "discrete")
    keys = {"plant.A": each_vertex(form.rates[:, :-1] + identity), "plant.B": each_vertex(form.rates[:, -1:])}
    c = each_vertex(constant)
    keys["plant.c"] = c if any(np.array(c, object).flat) or spec.plant.c is not None else None
    return keys | ({"disturbance.Ec": keys["plant.B"]} if spec.disturbance else {})


def _with_keys(spec: Spec, keys: Keys) -> Spec:
    data = spec.model_dump()
    for key, value in keys.items():
        section, _, name = key.partition(".")
        data[section] = data[section] | {name: value} if name else value
    return Spec.model_validate(data)


def state_space(spec: Spec) -> Spec:
    """The same plants and limits, with the output as state 0. A spec with no transfer function is returned as it is."""
    if spec.plant.num is None and spec.plant.den is None:
        return spec
    _require_no_states(spec)
    is_discrete = spec.plant.time == "discrete"
    if not is_discrete and spec.plant.dt is None:
        raise InputError("plant.dt is missing: a continuous plant needs its sample time.")
    coefficients = read_coefficients(spec.plant)
    n, middle, form = coefficients.n, coefficients.middle, realise(coefficients, is_discrete)
    require_stabilisable(form, coefficients.plants, is_discrete)
    y0, u0 = _number(spec, "operating_point.x"), _number(spec, "operating_point.u", each="input")
    coordinates = _coordinates(spec, form, coefficients.plants, y0, u0)
    keys = _output_keys(spec, n, y0) | {"plant.num": None, "plant.den": None, "plant.coordinates": coordinates}
    a_n, b_n = float(values(form.a[-1], middle)), float(values(form.b[-1], middle))
    region, setpoints, load = _output_region(spec, y0), _setpoints(spec, y0, b_n != 0), _load(spec)
    if n == 1:
        return _with_keys(spec, keys | _matrices(spec, coefficients, form, form.c[None]))

    # The form is taken about y0 and the input that holds the middle plant there. So the zero of the units does not
    # matter, and all that keeps another plant from resting there is a constant in the last row.
    is_absolute, inputs = coordinates == "absolute", _input_limits(spec, u0)
    offset = form.c + is_absolute * (form.b[-1] * u0 - form.a[-1] * y0)
    change = -float(values(offset, middle)) / b_n if b_n else 0.0
    drift, u_rest = np.outer(np.eye(n)[-1], offset + form.b[-1] * change), u0 + change
    constant = drift - is_absolute * (form.rates[:, 0] * y0 + form.rates[:, -1] * u_rest)

    about_rest = np.concatenate([form.rates, drift[:, None]], axis=1)
    rest_map = rest_gain(values(about_rest, middle)) @ [1, a_n / b_n if b_n else 0, 0]
    ranges = Ranges(region - y0, inputs + load - u_rest, setpoints, rest_map)
    plants = [values(about_rest, row) for row in coefficients.plants]
    hidden = hidden_region(plants, None if is_discrete else spec.plant.dt, ranges)
    keys |= {
        "operating_point.u": u_rest,
        "limits.u_min": float(inputs[0]),
        "limits.u_max": float(inputs[1]),
        "region.x_min": np.append(region[0], -hidden).tolist(),
        "region.x_max": np.append(region[1], hidden).tolist(),
    }
    return _with_keys(spec, keys | _matrices(spec, coefficients, form, constant))
