"""What carries the C into a firmware project: CMake, an Arduino library, and a self-test."""

from collections.abc import Iterable

from rmpcgen.emit.render import render
from rmpcgen.emit.source import context
from rmpcgen.emit.tables import floats
from rmpcgen.records import Array
from rmpcgen.store.record import Code

EXTRAS = "cmake", "arduino", "selftest", "fmu"


def firmware_names(name: str, extras: tuple[str, ...]) -> dict[str, str]:
    """Each file, with its template, or with the name of the file that it is a copy of."""
    selftest = {f"{name}_selftest.c": "firmware/selftest.c", f"{name}_selftest.h": "firmware/selftest.h"}
    names = selftest if "selftest" in extras else {}
    if "arduino" in extras:
        names = names | {f"arduino/{name}/src/{each}": each for each in (f"{name}.c", f"{name}.h", *names)}
        names[f"arduino/{name}/library.properties"] = "firmware/library.properties"
        names[f"arduino/{name}/examples/Loop/Loop.ino"] = "firmware/loop.ino"
    return names | ({"CMakeLists.txt": "firmware/CMakeLists.txt"} if "cmake" in extras else {})


def fmu_names(name: str, extras: tuple[str, ...]) -> list[str]:
    """An FMU holds a binary, so it is packed where there is a compiler, and is not rendered here."""
    return [f"{name}.fmu"] if "fmu" in extras else []


def extras_among(name: str, files: Iterable[str]) -> tuple[str, ...]:
    """The extras that these files belong to."""
    return tuple(
        extra for extra in EXTRAS if {*firmware_names(name, (extra,)), *fmu_names(name, (extra,))} & set(files)
    )


def firmware_files(code: Code, sources: dict[str, bytes], extras: tuple[str, ...], golden: Array) -> dict[str, bytes]:
    values = context(code) | {
        "selftest": "selftest" in extras,
        "golden": floats("GOLDEN", golden),
        "cases": len(golden),
    }
    files: dict[str, bytes] = {}
    for path, origin in firmware_names(code.name, extras).items():
        files[path] = (sources | files).get(origin) or render(origin, **values)
    return files
