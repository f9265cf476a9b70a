"""NAME.fmu: the controller as an FMI 2.0 co-simulation unit, with its sources and this machine's binary."""

import io
import tempfile
import zipfile
from pathlib import Path

import numpy as np

from rmpcgen.emit.render import render
from rmpcgen.emit.source import context
from rmpcgen.problem.ports import ports
from rmpcgen.runner.tools import compile_c
from rmpcgen.store.record import Code
from rmpcgen.target import load_target


def _binary(name: str, sources: dict[str, bytes]) -> bytes:
    with tempfile.TemporaryDirectory(prefix="rmpcgen-") as scratch:
        for file, content in sources.items():
            Path(scratch, file).write_bytes(content)
        library = Path(scratch, f"{name}.so")
        compile_c(load_target("host"), "-shared", "-fPIC", Path(scratch, f"{name}_fmu.c"), "-o", library)
        return library.read_bytes()


def fmu(code: Code, files: dict[str, bytes]) -> bytes:
    """`files` has NAME.c and NAME.h."""
    name, problem, frame = code.name, code.problem.plant, code.problem.frame
    inputs, outputs = ports(code.source.spec).signals
    starts = [problem.outputs.origin if problem.outputs else frame.origin[: frame.nx]]
    starts += [frame.tracking.r0] if frame.tracking else []
    starts += [frame.measured.readings.centre] if frame.measured else []
    values = context(code) | {"inputs": inputs, "outputs": outputs, "starts": np.concatenate(starts).tolist()}
    sources = {f"{name}.{suffix}": files[f"{name}.{suffix}"] for suffix in "ch"}
    sources[f"{name}_fmu.c"] = render("fmu/unit.c", **values)
    members = {"modelDescription.xml": render("fmu/description.xml", **values)}
    members |= {f"sources/{file}": content for file, content in sources.items()}
    members[f"binaries/linux64/{name}.so"] = _binary(name, sources)
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for path, content in members.items():
            archive.writestr(zipfile.ZipInfo(path), content, zipfile.ZIP_DEFLATED)  # with no date, so the bytes repeat
    return packed.getvalue()
