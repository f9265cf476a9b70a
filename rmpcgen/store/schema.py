"""Format 2 of controller.json. docs/format.md describes it.

It holds primary data alone: what the user wrote, and what a solver or training found. These classes are the format, and
name no record of the program. A released format never changes: a new one gets its own schema, and a migration.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

FORMAT = 2

Vector = list[float]
Matrix = list[Vector]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Setpoints(Part):
    rest: Matrix  # from r - r0 to the equilibrium's states and inputs, in physical units
    headroom: list[Annotated[float, Field(ge=0)]]  # how far the applied setpoint may lie beyond the range
    load_gain: Annotated[float, Field(gt=0, le=1)] | None  # None with no load estimate, or where it is to be chosen


class Observer(Part):
    """All scaled. The error bound and any tube are derived from these anew."""

    gain: Matrix
    first_gain: Matrix
    directions: Matrix  # columns along which the plants' distance from the model is bounded
    decay: list[Annotated[float, Field(gt=0, lt=1)]]  # of the bound: for each direction, and then for each state
    range: Matrix  # the least states and inputs of a certified run, and the greatest
    tube_gain: Matrix | None


class Polynomials(Part):
    """In the scaled measured parameters. Their errors, and the room that they leave, are derived anew."""

    powers: list[list[Annotated[int, Field(ge=0, le=16)]]]  # of each parameter, for each term
    rest: list[Matrix]  # for each scaled state and input: what is added for each setpoint, and then alone
    box: Matrix  # the least inputs, and then the greatest, where they move
    radius: Matrix  # one row, with limits.u_norm
    held: Matrix  # the least setpoint less r0 that is held at every value, and the greatest


class Shape(Part):
    """An ellipsoid is |rows z| <= bound[0], and a polytope rows (z, v) <= bound."""

    kind: Literal["ellipsoid", "polytope"]
    rows: Matrix
    bound: Annotated[Vector, Field(min_length=1)]


class InvariantSet(Part):
    """The gain u = clip(F z) keeps the state in `shape`, and takes it to `core`. Soft limits bind unless `soft`."""

    shape: Shape
    F: Matrix
    core: Shape | None  # None for an ellipsoid, whose core is a smaller copy of it
    soft: bool


class Layer(Part):
    """h @ weight + bias. A ReLU follows every layer but the last."""

    weight: Matrix
    bias: Vector


class Direction(Part):
    """The layers read the direction and length of z @ whitening, and give a gain."""

    whitening: Matrix
    knee_and_longest: Vector  # empty where the law is homogeneous


class Window(Part):
    """The layers read (z, aim) @ features, clamped to [-1, 1], and add to the linear law away from rest."""

    features: Matrix
    gated: Annotated[int, Field(ge=1)]  # the first features, whose size tells how far from rest that is


class Linear(Part):
    """The move gain @ z, held within -bound and bound."""

    gain: Matrix
    bound: list[Annotated[float, Field(gt=0, le=64)]]


class Network(Part):
    direction: Direction | None  # with neither of these two, the layers read z and give the move
    window: Window | None
    layers: Annotated[list[Layer], Field(min_length=1)]


class TestLabels(Part):
    """Feasible states with the teacher's solution."""

    z: Annotated[Matrix, Field(min_length=1)]
    u: Matrix
    gamma: Vector
    beta: Vector
    softened: list[bool]
    limited: list[bool]


class RoundingLabels(Part):
    """An integer network is fine enough if, at a `share` of the states z, its move is within `allowed` of u."""

    z: Annotated[Matrix, Field(min_length=1)]
    u: Matrix
    allowed: Vector
    share: Annotated[float, Field(ge=0, le=1)]


class Labels(Part):
    private: TestLabels
    fresh: TestLabels
    rounding: RoundingLabels | None


class Eta(Part):
    values: Vector
    origin: str


class Drawn(Part):
    name: str
    kind: str
    drawn: Annotated[int, Field(ge=1)]
    feasible: int
    failed: int
    density: float
    steps: Vector


class Trial(Part):
    hidden: list[int]
    miss: float | None  # None where training diverged


class Training(Part):
    seed: int
    eta: Eta | None  # None where the network does not imitate the teacher
    datasets: Annotated[list[Drawn], Field(min_length=1)]
    trials: list[Trial]
    ridge_penalty: float
    added_labels: int
    ringing: float
    linear_law: Linear | None  # the best one that was found, which the network is compared with


class IntegerLayer(Part):
    weight: list[list[int]]
    bias: list[int]
    shift: Annotated[int, Field(ge=0, le=62)]
    top: int | None


class IntegerNetwork(Part):
    word: Literal[16, 32]
    input_matrix: list[list[int]]
    input_shift: Annotated[int, Field(ge=0, le=62)]
    knee_and_longest: list[int]
    layers: Annotated[list[IntegerLayer], Field(min_length=1)]
    output_shift: int


class Export(Part):
    """The code beside the file. `constants` is no part of the format: only `version` itself reads it."""

    version: str
    target: str
    arithmetic: Literal["float", "fixed"]
    files: dict[str, str]  # the SHA-256 of each emitted file
    integer_network: IntegerNetwork | None
    constants: dict[str, Any] | None


class Document(Part):
    format: Literal[2]
    spec: str
    scale: Vector
    setpoints: Setpoints | None
    vertices: list[Matrix] | None
    between_samples: list[Matrix] | None
    observer: Observer | None = None
    polynomials: Polynomials | None = None
    sets: Annotated[list[InvariantSet], Field(min_length=1)]
    network: Network | None
    linear: Linear | None  # what is added to the network's move, or stands in its place
    aims_at_goal: bool  # at the wanted setpoint, and not at the applied one
    labels: Labels
    training: Training
    export: Export | None
