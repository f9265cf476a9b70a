"""Plant models from elsewhere: MATLAB and numpy files, and python-control systems."""

import pickle
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from scipy import sparse

from rmpcgen.errors import InputError
from rmpcgen.spec.outputs import transfer_function
from rmpcgen.spec.schema import MAX_STATES

_HOW_TO_SAVE = {
    ".mat": "In MATLAB, run save('model.mat', 'A', 'B', 'C', 'D', '-v7'): -v7.3 and text files cannot be read. "
    "For a model object sys, first run [A, B, C, D] = ssdata(sys).",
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


def read_model(path: Path) -> dict[str, Any]:
    """The A and B of a .mat or .npz file, with any C and D, as arrays or lists of them."""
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
    for key in "AB":
        for part in found[key] if isinstance(found[key], list) else [found[key]]:
            if np.asarray(part).dtype.kind not in "iuf":
                raise InputError(f"plant.file is {path}, whose {key} does not hold real numbers. {how}")
    return found


def _polynomial(given: Any) -> Any:
    """python-control keeps one for each output and input."""
    while np.ndim(given[0]) if isinstance(given, np.ndarray) else isinstance(given, list):
        if len(given) != 1:
            raise InputError(
                "plant.system is a transfer function with several inputs or outputs: give it in state space, and "
                "write the spec for its states."
            )
        given = given[0]
    return given


def _has(system: Any, *names: str) -> bool:
    return all(hasattr(system, name) for name in (*names, "dt"))


def _matrices(system: Any) -> dict[str, Any]:
    return {name: getattr(system, name) for name in "ABCD"}


def read_systems(plant: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """The plant's keys, with the timing of `system` in its place. Also its A, B, C and D, or its num and den."""
    keys = dict(plant)
    given = keys.pop("system")
    systems = given if isinstance(given, list | tuple) else [given]
    if not systems or not all(_has(system, *"ABCD") or _has(system, "num", "den") for system in systems):
        raise InputError("plant.system must be a state-space system, a transfer function, or a list of them.")
    dt = systems[0].dt
    if any(system.dt != dt for system in systems):
        raise InputError(f"plant.system mixes sample times {[system.dt for system in systems]}: use one.")
    timing: dict[str, Any] = {} if dt is None else {"time": "discrete" if dt else "continuous"}
    if dt and dt is not True:
        timing["dt"] = float(dt)
    for key in ("A", "B", "num", "den", "file", *timing):
        if keys.get(key) is not None and (key not in timing or keys[key] != timing[key]):
            raise InputError(f"plant.{key} contradicts plant.system: leave it out.")
    if all(_has(system, *"ABCD") for system in systems):
        return keys | timing, {name: [getattr(system, name) for system in systems] for name in "ABCD"}
    if keys.get("c") is not None and any(_has(system, *"ABCD") for system in systems):
        raise InputError("plant.c has no one meaning for transfer functions and state-space systems: use one kind.")
    num, den = zip(
        *(
            transfer_function("plant.system", _matrices(system))
            if _has(system, *"ABCD")
            else [_polynomial(system.num), _polynomial(system.den)]
            for system in systems
        ),
        strict=True,
    )
    return keys | timing, {"num": num, "den": den}
