"""The names of what goes into a controller and comes out of it."""

from dataclasses import dataclass

import numpy as np

from rmpcgen.errors import InputError
from rmpcgen.problem.family import read_family
from rmpcgen.records import Array
from rmpcgen.spec import Spec, arrays, schema


def signal_names(key: str, given: list[str] | None, letter: str, count: int) -> tuple[str, ...]:
    if given is not None and len(given) != count:
        raise InputError(f"{key} has {len(given)} names, but the matrices call for {count}.")
    return tuple(given or (f"{letter}{i + 1}" for i in range(count)))


def row_names(C: Array, states: tuple[str, ...]) -> tuple[str, ...]:
    """An output that is one state has that state's name."""
    is_state = (np.count_nonzero(C, axis=1) == 1) & (C.sum(1) == 1)
    return tuple(states[row.argmax()] if is_state[i] else f"y{i + 1}" for i, row in enumerate(C))


def output_names(given: schema.Sensor, C: Array, states: tuple[str, ...]) -> tuple[str, ...]:
    if given.outputs is None:
        return row_names(C, states)
    if len(given.outputs) != len(C):
        raise InputError(f"sensor.outputs has {len(given.outputs)} names, but sensor.C has {len(C)} rows.")
    return tuple(given.outputs)


@dataclass(frozen=True)
class Ports:
    states: tuple[str, ...]
    y: tuple[str, ...]
    r: tuple[str, ...]
    p: tuple[str, ...]
    u: tuple[str, ...]

    @property
    def signals(self) -> tuple[list[str], list[str]]:
        """For a block: its inputs y, r and p, and its outputs u and the status. A name that is taken gets a number."""
        names: list[str] = []
        for name in (*self.y, *self.r, *self.p, *self.u, "status"):
            choices = (name, *(f"{name}_{i}" for i in range(2, len(names) + 2)))
            names.append(next(each for each in choices if each not in names))
        return names[: -len(self.u) - 1], names[-len(self.u) - 1 :]


def ports(spec: Spec) -> Ports:
    family, sensor = read_family(spec), spec.sensor
    states = y = signal_names("plant.states", spec.plant.states, "x", family.n)
    if sensor.C is not None:
        y = output_names(sensor, arrays.rows("sensor.C", sensor.C, family.n), states)
    tracked = row_names(arrays.rows("tracking.C", spec.tracking.C, family.n), states) if spec.tracking else ()
    u = signal_names("plant.inputs", spec.plant.inputs, "u", family.m)
    return Ports(states, y, tuple(f"{each}_setpoint" for each in tracked), tuple(spec.measured), u)
