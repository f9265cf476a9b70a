"""A target is a folder of data: how to shape the code for it, compile it and run it."""

import shlex
import tomllib
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError, with_config

from rmpcgen.errors import InputError
from rmpcgen.spec import read_text

_BUILT_IN = Path(str(files("rmpcgen.targets")))

CoreName = Literal["cortex-m4", "cortex-m0"]


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Kernel:
    """How a layer is computed: in SIMD lanes, or with up to `block` sums in registers and zero inputs skipped."""

    style: Literal["vector", "register"]
    block: Annotated[int, Field(ge=1, le=64)]
    bursts: bool = False  # fetch several float weights with one ARM load-multiple
    pairs: bool = False  # add two 16-bit products with one instruction of ARM's DSP extension
    short_multiply: bool = False  # the core multiplies only to 32 bits
    in_flash: bool = False  # on an AVR, read the tables from program memory


@with_config(ConfigDict(extra="forbid"))
@dataclass(frozen=True)
class Target:
    """docs/targets.md describes the keys."""

    name: str
    compiler: str
    flags: tuple[str, ...]
    packages: str
    kernel: Kernel
    runs: Literal["native", "emulated", "cuda"] = "emulated"
    arithmetic: Literal["float", "fixed"] = "float"
    binutils: str = ""
    libraries: tuple[str, ...] = ()
    board: tuple[str, ...] = ()
    emulator: tuple[str, ...] = ()
    ticks_per_count: float = 1.0
    counts: Literal["instructions", "cycles"] = "instructions"
    script_bytes: int = 100_000
    core: CoreName | None = None
    clock: Annotated[float, Field(gt=0)] | None = None

    @property
    def unit(self) -> str:
        """Of the time that its steps take."""
        return "cycles" if self.core else self.counts

    def using(self, compiler: str | None, flags: str | None) -> Target:
        """The user's flags come last, so they win."""
        try:
            return replace(self, compiler=compiler or self.compiler, flags=(*self.flags, *shlex.split(flags or "")))
        except ValueError as error:
            raise InputError(f"cflags is {flags!r}: {error}.") from error


def target_names() -> list[str]:
    return sorted(path.parent.name for path in _BUILT_IN.glob("*/target.toml"))


def load_target(name: str) -> Target:
    """A built-in target, or the path of a folder like theirs."""
    folder = _BUILT_IN / name if name in target_names() else Path(name).resolve()
    if not (folder / "target.toml").is_file():
        raise InputError(f'target is "{name}": choose {", ".join(target_names())}, or a folder with a target.toml.')
    try:
        keys = tomllib.loads(read_text(folder / "target.toml")) | {"name": name}
        target = TypeAdapter(Target).validate_python(keys)
    except (tomllib.TOMLDecodeError, ValidationError) as error:
        raise InputError(f"{folder / 'target.toml'} is not a valid target: {error}") from error
    board = (each.replace("{here}", str(folder)).replace("{targets}", str(_BUILT_IN)) for each in target.board)
    return replace(target, board=tuple(board))
