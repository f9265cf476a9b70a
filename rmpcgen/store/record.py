"""A controller and its code, as the program holds them. `schema` says what is stored of them."""

from dataclasses import dataclass

from rmpcgen.certificate import Guard, Table
from rmpcgen.certificate.record import CALLER_BISECTIONS
from rmpcgen.dataset import Layout
from rmpcgen.goal import Goal
from rmpcgen.network import Linear, Network
from rmpcgen.network.integer import IntegerNetwork
from rmpcgen.network.quantise import QuantisationTarget
from rmpcgen.problem import Problem
from rmpcgen.records import Array
from rmpcgen.spec import Source
from rmpcgen.spec.schema import Budget
from rmpcgen.store.folder import SPEC_SUFFIX
from rmpcgen.target import Kernel
from rmpcgen.teacher import Labels
from rmpcgen.training.learn import History
from rmpcgen.version import VERSION


def spec_file(name: str) -> str:
    return name + SPEC_SUFFIX


@dataclass(frozen=True)
class Controller:
    """The result of training. It is the same for every target."""

    source: Source
    seed: int
    problem: Problem
    table: Table
    network: Network
    linear_law: Linear | None  # the best one behind this guard, where it was searched for
    quantisation: QuantisationTarget | None
    goal: Goal | None  # None when the network does not imitate the teacher
    history: History
    layouts: tuple[Layout, ...]
    private: Labels
    fresh: Labels

    @property
    def name(self) -> str:
        return self.source.spec.name

    @property
    def budget(self) -> Budget:
        return self.source.spec.budget


@dataclass(frozen=True)
class Code:
    """All that the emitted C is made from: one target's kernel, and the constants in its arithmetic.

    C that another version wrote is `foreign`. Only its public interface is known. `guard` and `kernel` are then what
    this version would emit, and serve only to choose where to test it. Its state is `state_bytes` opaque bytes.
    """

    source: Source
    version: str
    problem: Problem
    network: Network
    guard: Guard
    integer: IntegerNetwork | None
    kernel: Kernel
    state_bytes: int = 0
    caller_bisections: int = CALLER_BISECTIONS

    @property
    def name(self) -> str:
        return self.source.spec.name

    @property
    def digest(self) -> str:
        return self.source.digest

    @property
    def fixed(self) -> bool:
        return self.guard.interface.arithmetic.fixed

    @property
    def foreign(self) -> bool:
        return self.version != VERSION


@dataclass(frozen=True)
class Export:
    """The code in a folder."""

    target: str
    code: Code
    golden: Array  # the self-test's rows; empty without one
    files: dict[str, str]  # the hash of each emitted file


@dataclass(frozen=True)
class Stored:
    controller: Controller
    export: Export | None
