"""Plant matrices from elsewhere: MATLAB and numpy files, and python-control systems."""

import pickle
import reprlib
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from rmpcgen.errors import InputError
from rmpcgen.spec.schema import MAX_STATES

_HOW_TO_SAVE = {
    ".mat": "In MATLAB, run save('model.mat', 'A', 'B', '-v7'): -v7.3 and text files cannot be read. "
    "For a model object sys, first run [A, B] = ssdata(sys).",
    ".npz": "In Python, run numpy.savez('model.npz', A=A, B=B) on dense arrays.",
}


def dense(matrix: Any) -> Any:
    """A sparse matrix as an array."""
    if max(matrix.shape) > MAX_STATES:
        raise InputError(f"A sparse matrix is {'x'.join(map(str, matrix.shape))}: the limit is {MAX_STATES} states.")
    matrix = matrix.tocsc()
    matrix.check_format(full_check=True)
    return matrix.toarray()


def _from_matlab(value: Any) -> Any:
    """MATLAB lists vertices in a cell array, or along the last axis."""
    value = dense(value) if sparse.issparse(value) else value
    if value.dtype == object:
        return [_from_matlab(cell) for cell in value.ravel()]
    return np.moveaxis(value, -1, 0) if value.ndim == 3 else value


def _load_matlab(path: Path) -> dict[str, Any]:
    """In a process of its own, because a damaged file can crash scipy's reader."""
    script = "import pickle, sys, scipy.io; pickle.dump(scipy.io.loadmat(sys.argv[1]), sys.stdout.buffer)"
    done = subprocess.run([sys.executable, "-P", "-c", script, path], capture_output=True)
    if done.returncode:
        raise ValueError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2] or "it is damaged")
    return dict(pickle.loads(done.stdout))


def _variables(path: Path) -> tuple[dict[str, Any], list[str]]:
    """Those of A, B, C and D that the file holds, with any vertices first, and the names of all that it holds."""
    if path.suffix.lower() == ".npz":
        with path.open("rb") as file, np.load(file) as archive:
            return {key: archive[key] for key in "ABCD" if key in archive}, list(archive)
    stored = _load_matlab(path)
    # scipy reads a model object as an opaque record, under the name "None".
    names = ["a MATLAB object" if name == "None" else name for name in stored if not name.startswith("__")]
    return {key: _from_matlab(stored[key]) for key in "ABCD" if key in stored}, names


def _require_common_output(key: str, outputs: Mapping[str, Sequence[Any]]) -> None:
    """Only A and B are read. Plants that differ in C or D, as in their gain, would be taken for one and the same."""
    for name, matrices in outputs.items():
        for g, matrix in enumerate(matrices):
            if not np.array_equal(matrix, matrices[0]):
                first, other = (reprlib.repr(np.asarray(each).tolist()) for each in (matrices[0], matrix))
                raise InputError(
                    f"{key}: {name} is {first} in system 0, but {other} in system {g}. Only A and B are read, so that "
                    "difference would be lost. control.ss(tf) and MATLAB's ss(tf) put a gain there. Write every system "
                    "in the same measured states, so that all that varies is in A and B."
                )


def read_model(path: Path) -> dict[str, Any]:
    """The A and B of a .mat or .npz file, as arrays or lists of them."""
    if path.suffix.lower() not in _HOW_TO_SAVE:
        raise InputError(f"plant.file is {path}: it must be a .mat or .npz file.")
    if not path.is_file():
        raise InputError(f"plant.file is {path}, and there is no such file. The path starts at the spec's folder.")
    how = _HOW_TO_SAVE[path.suffix.lower()]
    try:
        found, names = _variables(path)
    except InputError:
        raise
    except Exception as error:  # a damaged file ends these readers in zlib, struct, index and memory errors alike
        raise InputError(
            f"plant.file is {path}, which cannot be read ({error or type(error).__name__}). {how}"
        ) from error
    if missing := [key for key in "AB" if key not in found]:
        held = ", ".join(names[:20]) + " ..." * (len(names) > 20) or "nothing"
        raise InputError(f"plant.file is {path}, which lacks {' and '.join(missing)}. It holds {held}. {how}")
    stacks = {
        key: found[key] for key in "CD" if key in found and (isinstance(found[key], list) or found[key].ndim == 3)
    }
    _require_common_output(f"plant.file is {path}", stacks)
    for key in "AB":
        for part in found[key] if isinstance(found[key], list) else [found[key]]:
            if np.asarray(part).dtype.kind not in "iuf":
                raise InputError(f"plant.file is {path}, whose {key} does not hold real numbers. {how}")
    return {key: found[key] for key in "AB"}


def system_keys(plant: Mapping[str, Any]) -> dict[str, Any]:
    """The plant's keys, with `system` replaced by what it says."""
    keys = dict(plant)
    given = keys.pop("system")
    systems = given if isinstance(given, list | tuple) else [given]
    if not systems or not all(hasattr(system, name) for system in systems for name in ("A", "B", "C", "D", "dt")):
        raise InputError(
            "plant.system must be a state-space system or a list of them, written in the states that you measure."
        )
    dt = systems[0].dt
    if any(system.dt != dt for system in systems):
        raise InputError(f"plant.system mixes sample times {[system.dt for system in systems]}: use one.")
    _require_common_output("plant.system", {name: [getattr(system, name) for system in systems] for name in "CD"})
    found = {"A": [system.A for system in systems], "B": [system.B for system in systems]}
    timing: dict[str, Any] = {} if dt is None else {"time": "discrete" if dt else "continuous"}
    if dt and dt is not True:
        timing["dt"] = float(dt)
    for key in (found | timing).keys() & keys.keys():
        if key in found or keys[key] != timing[key]:
            raise InputError(f"plant.{key} contradicts plant.system: leave it out.")
    return keys | found | timing
