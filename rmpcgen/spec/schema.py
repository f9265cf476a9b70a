"""The keys of a spec and their types. Sizes are checked where the plant's dimensions are known."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

MAX_STATES = 24
MAX_INPUTS = 8
MAX_VERTICES = 256
MAX_LIMITS = 48
MAX_RANGES = 8
MAX_DISTURBANCES = 8
MAX_DELAY = 256
MAX_WIDTH = 1024
MAX_LAYERS = 16
MAX_SAMPLES = 2_000_000


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


def _identifier(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,47}", name):
        raise ValueError("must be a C identifier: a letter, then up to 47 letters, digits or underscores")
    return name


def _palindrome(hidden: list[int]) -> list[int]:
    if hidden != hidden[::-1]:
        raise ValueError("must read the same from both ends, like [16, 32, 16]")
    return hidden


def _distinct(names: list[str]) -> list[str]:
    if len(set(names)) < len(names) or not all(name.strip() for name in names):
        raise ValueError("names must differ and not be empty")
    return names


Numbers = Any
"""A number or nested lists of them. `spec.arrays` gives them their shape."""
Names = Annotated[list[str], BeforeValidator(_listed), AfterValidator(_distinct)]
Positive = Annotated[float, Field(gt=0, allow_inf_nan=False, strict=True)]
Widths = Annotated[
    list[Annotated[int, Field(ge=1, le=MAX_WIDTH)]],
    Field(max_length=MAX_LAYERS),
    BeforeValidator(_listed),
    AfterValidator(_palindrome),
]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Plant(Section):
    time: Literal["continuous", "discrete"]
    coordinates: Literal["deviations", "absolute"] | None = None
    dt: Positive | None = None
    delay: Annotated[int, Field(ge=0, le=MAX_DELAY)] = 0
    states: Names | None = None
    inputs: Names | None = None
    A: Numbers = None
    B: Numbers = None
    num: Numbers = None
    den: Numbers = None
    c: Numbers = None
    file: str | None = None
    parameters: dict[str, Numbers] = {}


class Reading(Section):
    error: Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]
    rate: Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]


class Cost(Section):
    Q: Numbers
    R: Numbers
    dR: Numbers = None


class Limits(Section):
    u_min: Numbers = None
    u_max: Numbers = None
    u_norm: Numbers = None
    x_min: Numbers = None
    x_max: Numbers = None
    du_min: Numbers = None
    du_max: Numbers = None
    Psi: Numbers = None
    psi_min: Numbers = None
    psi_max: Numbers = None
    soft: Annotated[list[Literal["x", "psi", "u"]], BeforeValidator(_listed)] = []


class Region(Section):
    x_min: Numbers = None
    x_max: Numbers = None


class OperatingPoint(Section):
    x: Numbers = None
    u: Numbers = None


class Disturbance(Section):
    E: Numbers = None
    Ec: Numbers = None
    w_min: Numbers = None
    w_max: Numbers


class Sensor(Section):
    x_error: Numbers = 0
    C: Numbers = None
    y_error: Numbers = None
    outputs: Names | None = None


class Tracking(Section):
    C: Numbers = None
    r_min: Numbers = None
    r_max: Numbers
    integral: bool = False


class Accuracy(Section):
    eta: Numbers = None
    lipschitz: Positive | None = None
    delta_loc: Positive | None = None
    c_delta_u: Positive | None = None
    mu: Annotated[float, Field(gt=0, le=1)] = 0.9545


class Network(Section):
    hidden: Widths | None = None
    recipe: Literal["fast", "paper"] = "fast"
    objective: Literal["imitate", "cost"] | None = None


class Training(Section):
    samples: Annotated[int, Field(ge=100, le=MAX_SAMPLES)] | None = None
    effort: Annotated[Positive, Field(le=1000)] = 1.0
    descent: Literal["soap", "momentum"] = "soap"
    learning_rate: Positive | None = None
    momentum: Annotated[float, Field(ge=0, lt=1)] = 0.9
    batch: Annotated[int, Field(ge=1)] = 128
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.01


class Budget(Section):
    flash: Annotated[int, Field(gt=0)] | None = None
    ram: Annotated[int, Field(gt=0)] | None = None
    instructions: Annotated[int, Field(gt=0)] | None = None
    cycles: Annotated[int, Field(gt=0)] | None = None
    clock: Annotated[Positive, Field(ge=1e4)] | None = None  # in Hz: a smaller number was meant in MHz

    @property
    def is_stated(self) -> bool:
        return bool(self.flash or self.ram or self.instructions or self.cycles)


class Spec(Section):
    name: Annotated[str, AfterValidator(_identifier)]
    plant: Plant
    measured: dict[str, Reading] = {}
    cost: Cost
    limits: Limits = Limits()
    region: Region = Region()
    operating_point: OperatingPoint = OperatingPoint()
    disturbance: Disturbance | None = None
    sensor: Sensor = Sensor()
    tracking: Tracking | None = None
    accuracy: Accuracy = Accuracy()
    network: Network = Network()
    training: Training = Training()
    budget: Budget = Budget()

    def value(self, key: str) -> Any:
        """That of a dotted key. It is None where the section is absent."""
        section, name = key.split(".")
        return getattr(getattr(self, section), name, None)
