"""What is stored of a controller. A change to any record that these reach is a change of format."""

import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from rmpcgen.certificate import Guard
from rmpcgen.dataset import Layout
from rmpcgen.errors import InputError
from rmpcgen.goal import Goal
from rmpcgen.network import Network
from rmpcgen.network.integer import IntegerNetwork
from rmpcgen.network.quantise import Yardstick
from rmpcgen.problem import Problem
from rmpcgen.spec import read_text
from rmpcgen.store.folder import finish_pending
from rmpcgen.target import Kernel
from rmpcgen.teacher import Labels
from rmpcgen.training.learn import History

FORMAT = 1
FILE = "controller.json"


@dataclass(frozen=True)
class Controller:
    """The result of training. It is the same for every target."""

    name: str
    spec: str
    digest: str
    seed: int
    problem: Problem
    guard: Guard
    network: Network
    yardstick: Yardstick | None
    goal: Goal | None  # None when the network does not imitate the teacher
    budget: dict[str, int]
    history: History
    layouts: tuple[Layout, ...]
    private: Labels
    fresh: Labels


@dataclass(frozen=True)
class Code:
    """All that the emitted C is made from: one target's kernel, and the constants in its arithmetic."""

    name: str
    digest: str
    version: str
    problem: Problem
    network: Network
    guard: Guard
    integer: IntegerNetwork | None
    kernel: Kernel

    @property
    def fixed(self) -> bool:
        return self.guard.interface.arithmetic.fixed


@dataclass(frozen=True)
class Export:
    """The target that the folder's code was emitted for, and the constants that are particular to it."""

    target: str
    version: str
    guard: Guard
    integer: IntegerNetwork | None
    kernel: Kernel


@dataclass(frozen=True)
class Stored:
    format: int
    controller: Controller
    export: Export | None


def spec_file(name: str) -> str:
    return f"{name}.spec.toml"


def code_of(controller: Controller, export: Export) -> Code:
    own = controller.name, controller.digest, export.version, controller.problem, controller.network
    return Code(*own, export.guard, export.integer, export.kernel)


def dump(controller: Controller, export: Export | None) -> bytes:
    return TypeAdapter(Stored).dump_json(Stored(FORMAT, controller, export))


def load(folder: Path) -> Stored:
    finish_pending(folder)
    path = folder / FILE
    if not path.is_file():
        raise InputError(f"{folder} holds no {FILE}: give the folder that `rmpcgen build` or `train` wrote.")
    try:
        data = json.loads(read_text(path))
        if data["format"] > FORMAT:
            raise InputError(f"{path} has format {data['format']}, and this version reads {FORMAT}: upgrade rmpcgen.")
        return TypeAdapter(Stored).validate_python(data)
    except (ValueError, KeyError, TypeError, OverflowError) as error:
        first = error.errors()[0] if isinstance(error, ValidationError) else None
        cause = f"{'.'.join(map(str, first['loc']))}: {first['msg']}" if first else repr(error)
        raise InputError(f"{path} is damaged ({cause}): restore it, or build again.") from error
