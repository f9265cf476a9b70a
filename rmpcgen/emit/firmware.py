"""What carries the C into a firmware project: CMake, an Arduino library, and a self-test."""

from dataclasses import dataclass

import numpy as np

from rmpcgen.emit.render import render
from rmpcgen.emit.source import context
from rmpcgen.emit.tables import floats
from rmpcgen.records import Array
from rmpcgen.store.record import Code

EXTRAS = "cmake", "arduino", "selftest"


@dataclass(frozen=True)
class Golden:
    """Inputs of NAME_net with its moves, and the status and move of a first step from each."""

    given: Array
    net: Array
    status: Array
    step: Array
    tolerance: Array


def firmware_names(name: str, extras: tuple[str, ...]) -> dict[str, str]:
    """Each file, with its template, or with the name of the file that it is a copy of."""
    selftest = {f"{name}_selftest.c": "firmware/selftest.c", f"{name}_selftest.h": "firmware/selftest.h"}
    names = selftest if "selftest" in extras else {}
    if "arduino" in extras:
        names = names | {f"arduino/{name}/src/{each}": each for each in (f"{name}.c", f"{name}.h", *names)}
        names[f"arduino/{name}/library.properties"] = "firmware/library.properties"
        names[f"arduino/{name}/examples/Loop/Loop.ino"] = "firmware/loop.ino"
    return names | ({"CMakeLists.txt": "firmware/CMakeLists.txt"} if "cmake" in extras else {})


def firmware_files(code: Code, sources: dict[str, bytes], extras: tuple[str, ...], golden: Golden) -> dict[str, bytes]:
    rows = np.column_stack([golden.given, golden.net, golden.step, golden.tolerance, golden.status])
    values = context(code) | {"selftest": "selftest" in extras, "golden": floats("GOLDEN", rows), "cases": len(rows)}
    files: dict[str, bytes] = {}
    for path, origin in firmware_names(code.name, extras).items():
        files[path] = (sources | files).get(origin) or render(origin, **values)
    return files
