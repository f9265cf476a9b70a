"""Plant matrices from elsewhere: MATLAB and numpy files, and python-control systems."""

import zipfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from rmpcgen.errors import InputError


def _from_matlab(value: Any) -> Any:
    """MATLAB lists vertices in a cell array, or along the last axis."""
    if value.dtype == object:
        return [_from_matlab(cell) for cell in value.ravel()]
    return (np.moveaxis(value, -1, 0) if value.ndim == 3 else value).tolist()


def read_model(path: Path) -> dict[str, Any]:
    """The A and B of a .mat or .npz file, as nested lists."""
    from scipy.io import loadmat, matlab

    try:
        if path.suffix.lower() == ".mat":
            stored = loadmat(str(path), variable_names=("A", "B"))
            return {key: _from_matlab(stored[key]) for key in "AB"}
        if path.suffix.lower() == ".npz":
            with np.load(path) as archive:
                return {key: archive[key].tolist() for key in "AB"}
    except KeyError as error:
        raise InputError(f"plant.file is {path}, which lacks A or B: save both matrices under those names.") from error
    except (
        OSError,
        ValueError,
        TypeError,
        EOFError,
        NotImplementedError,
        zipfile.BadZipFile,
        matlab.MatReadError,
    ) as e:
        remedy = "Save full numeric matrices with numpy.savez, or with MATLAB's save -v7."
        raise InputError(f"plant.file is {path}, which cannot be read ({e}). {remedy}") from e
    raise InputError(f"plant.file is {path}: it must be a .mat or .npz file.")


def system_keys(plant: Mapping[str, Any]) -> dict[str, Any]:
    """The plant's keys, with `system` replaced by what it says."""
    keys = dict(plant)
    given = keys.pop("system")
    systems = given if isinstance(given, list | tuple) else [given]
    if not systems or not all(hasattr(system, name) for system in systems for name in ("A", "B", "dt")):
        raise InputError("plant.system must be a state-space system or a list of them: convert it with control.ss.")
    dt = systems[0].dt
    if any(system.dt != dt for system in systems):
        raise InputError(f"plant.system mixes sample times {[system.dt for system in systems]}: use one.")
    found = {"A": [system.A for system in systems], "B": [system.B for system in systems]}
    timing: dict[str, Any] = {} if dt is None else {"time": "discrete" if dt else "continuous"}
    if dt and dt is not True:
        timing["dt"] = float(dt)
    for key in (found | timing).keys() & keys.keys():
        if key in found or keys[key] != timing[key]:
            raise InputError(f"plant.{key} contradicts plant.system: leave it out.")
    return keys | found | timing
