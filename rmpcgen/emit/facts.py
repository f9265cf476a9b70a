"""What the header states: the spec's values that the proof rests on, what it proves, and macros for firmware."""

import json
from dataclasses import dataclass

import numpy as np

from rmpcgen.emit.render import float_literal
from rmpcgen.problem.describe import sensor_error
from rmpcgen.proof import final_set
from rmpcgen.records import Array
from rmpcgen.store.record import Code, spec_file

_SECTIONS = "plant", "measured", "disturbance", "sensor", "cost"
_LONGEST = 1500  # characters of a value. A longer one, such as a list of many vertices, is left to the spec's file
_DIGITS = 3  # of the certified extent
_LARGEST = float(np.finfo(np.float32).max)


@dataclass(frozen=True)
class Macro:
    name: str
    values: Array
    meaning: str = ""

    @property
    def initialiser(self) -> str:
        return "{" + ", ".join(float_literal(each + 0.0) for each in self.values.clip(-_LARGEST, _LARGEST)) + "}"


@dataclass(frozen=True)
class Facts:
    given: list[str]
    macros: list[Macro]


def _given(code: Code) -> list[str]:
    sections, lines = code.source.written.model_dump(exclude_defaults=True), []
    for section in _SECTIONS:
        keys = dict(sections.get(section) or {})
        keys |= {f"parameters.{name}": value for name, value in keys.pop("parameters", {}).items()}
        for key, value in keys.items():
            text = json.dumps(value, ensure_ascii=False)
            lines.append(
                f"{section}.{key} " + (f"= {text}" if len(text) < _LONGEST else f"is in {spec_file(code.name)}")
            )
    return lines


def _certified_extent(code: Code) -> Array:
    """How far down and up each state alone may lie from the operating point, rounded inward."""
    frame, axes = code.problem.frame, np.eye(code.problem.n)[: code.problem.frame.nx]
    ends = np.array([1 / code.guard.table.levels(side).min(1) for side in (-axes, axes)])
    ends = np.maximum(ends * frame.scale[: frame.nx], 1e-30)
    digit = 10 ** np.floor(np.log10(ends) + 1e-6 - _DIGITS + 1)
    return np.asarray(np.floor(ends / digit - 0.01) * digit * [[-1], [1]])


def facts(code: Code) -> Facts:
    problem, frame = code.problem, code.problem.plant.frame
    down, up = _certified_extent(code)
    macros = [
        Macro("X0", frame.origin[: frame.nx], "the operating point"),
        Macro("U0", frame.origin[frame.nx :]),
        Macro("U_MIN", frame.u_min, "no move is outside these"),
        Macro("U_MAX", frame.u_max),
    ]
    if np.isfinite([frame.du_min, frame.du_max]).any():
        macros += [Macro("DU_MIN", frame.du_min, "nor is its change"), Macro("DU_MAX", frame.du_max)]
    if frame.tracking:
        macros += [Macro("R_MIN", frame.tracking.r_min, "the setpoints"), Macro("R_MAX", frame.tracking.r_max)]
    if frame.measured and frame.n_measured:
        readings = frame.measured.readings
        macros += [Macro("P_MIN", readings.low, "the measured parameters"), Macro("P_MAX", readings.high)]
    macros += [
        Macro("Y_ERROR", sensor_error(problem), "the most that a sample may be off"),
        Macro("CERTIFIED_MIN", down, "each state alone is certified at least this far from rest"),
        Macro("CERTIFIED_MAX", up),
        Macro("FINAL_SET", final_set(problem, code.guard), "each state ends up this near its rest"),
    ]
    return Facts(_given(code), macros)
