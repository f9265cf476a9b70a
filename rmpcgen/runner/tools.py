"""Call a target's programs."""

import shutil
import subprocess
from pathlib import Path

from rmpcgen.errors import CheckError, InputError
from rmpcgen.target import Target

_SECONDS = 900


def require(target: Target, *programs: str) -> None:
    for program in programs:
        if not shutil.which(program):
            raise InputError(
                f"The target {target.name} needs {program}, which is not on PATH. "
                f"On Debian or Ubuntu: apt install {target.packages}"
            )


def require_all(target: Target) -> None:
    """Before a long run, so that it does not end for want of a tool."""
    emulator = [program for program in target.emulator[:1] if program != "{program}"]
    require(target, target.compiler, f"{target.binutils}size", *emulator)


def execute(target: Target, *command: str | Path) -> str:
    """Everything that the program prints."""
    require(target, str(command[0]))
    try:
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace", timeout=_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise CheckError(f"{Path(command[0]).name} did not end within {_SECONDS} s.") from error
    if done.returncode:
        output = (done.stdout + done.stderr).strip()[:2000]
        raise CheckError(f"{Path(command[0]).name} failed for the target {target.name}:\n{output}")
    return done.stdout + done.stderr


def compile_c(target: Target, *arguments: str | Path) -> None:
    execute(target, target.compiler, "-std=c99", *target.flags, *arguments)
