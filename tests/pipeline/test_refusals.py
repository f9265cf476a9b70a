"""A refusal names what is at fault, and what it offers works."""

import re
import tomllib

import pytest

import rmpcgen
from rmpcgen.pipeline import remedies


def scalar(plant, **sections):
    spec = {"name": "a", "cost": {"Q": 1, "R": 1}, "limits": {"u_max": 1}, "region": {"x_max": 1}}
    return spec | {"plant": {"time": "discrete"} | plant} | sections


def offered(spec):
    with pytest.raises(rmpcgen.CheckError) as error:
        rmpcgen.check(spec)
    return [line.removeprefix("- ") for line in str(error.value).splitlines()[1:]]


def merged(spec, new):
    return spec | {
        key: merged(spec.get(key, {}), each) if isinstance(each, dict) else each for key, each in new.items()
    }


def typed_in(spec, line):
    return merged(spec, tomllib.loads(line.replace(" and ", "\n")))


@pytest.fixture
def roughly(monkeypatch):
    """A remedy is then sought in two trials, and not in eight."""
    monkeypatch.setattr(remedies, "_CLOSE", 70)


@pytest.mark.usefixtures("roughly")
@pytest.mark.parametrize(
    ("spec", "key"),
    [
        (scalar({"A": "a", "B": "b", "parameters": {"b": [0.99, 1], "a": [0, 4]}}, limits={}), "plant.parameters.a"),
        (scalar({"A": 2, "B": 1}, disturbance={"E": 1, "w_max": 5}), "disturbance.w_max"),
        (scalar({"A": 2, "B": 1}, sensor={"x_error": 3}), "sensor.x_error"),
        (scalar({"A": 2, "B": 1}, region={"x_max": 900}), "region.x_max"),
    ],
)
def test_every_remedy_works_as_it_is_typed(spec, key):
    lines = offered(spec)
    assert lines[0].startswith(f"{key} = ")
    for line in lines:
        assert rmpcgen.check(typed_in(spec, line)).feasible > 0


@pytest.mark.usefixtures("roughly")
@pytest.mark.parametrize(
    ("sections", "key"),
    [
        ({"limits": {"u_max": 1, "x_max": 4}, "sensor": {"y_error": 30}}, "sensor.y_error"),
        ({"region": {"x_max": 900}}, "region.x_max"),
    ],
)
def test_the_remedy_for_a_transfer_function_is_in_the_keys_that_were_written(monkeypatch, sections, key):
    monkeypatch.setattr(remedies, "_OFFERED", 1)
    spec = scalar({"num": [1], "den": [1, -1.2, 0.1]}, **sections)
    (line,) = offered(spec)
    assert re.fullmatch(rf"{key} = \[?[\d.]+\]?", line)
    assert rmpcgen.check(typed_in(spec, line)).feasible > 0


def test_a_remedy_is_about_as_slight_as_can_be():
    # x+ = a x + u: one gain serves |a - 2| < 1, which is half of this range.
    (line,) = offered(scalar({"A": "a", "B": 1, "parameters": {"a": [0, 4]}}, limits={}))
    low, high = tomllib.loads(line)["plant"]["parameters"]["a"]
    assert 0.9 < 2 - low == pytest.approx(high - 2)


@pytest.mark.usefixtures("roughly")
@pytest.mark.parametrize(
    ("plant", "key"),
    [({"A": 1.5, "B": [[[1]], [[-0.5]], [[1.1]]]}, "B"), ({"den": [1, -1.5], "num": [[1], [-0.5], [0, 1.1]]}, "num")],
)
def test_the_vertex_at_fault_is_named(plant, key):
    lines = [line for line in offered(scalar(plant, limits={})) if line.startswith("vertex")]
    assert lines == [f"vertex 1 of plant.{key} left out, counting from 0"]


@pytest.mark.usefixtures("roughly")
def test_a_far_operating_point_is_named():
    limits = {"u_max": 1, "x_min": 9e4 - 0.02, "x_max": 9e4 + 0.02}
    spec = scalar(
        {"A": 0.9, "B": 1}, operating_point={"x": 9e4}, limits=limits, region={"x_min": 9e4 - 1, "x_max": 9e4 + 1}
    )
    assert "operating_point at zero" in offered(spec)[0]


def test_the_state_that_no_input_moves_is_named():
    plant = {"A": [[0.5, 0, 1], [0, 0.9, 0], [0, 0, 1.1]], "B": [1, 0, 0], "states": ["a", "b", "c"]}
    with pytest.raises(rmpcgen.CheckError, match="a mode in c does not decay"):
        rmpcgen.check(scalar(plant))
