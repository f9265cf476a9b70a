"""Labels on disk, one file for each batch, named by a hash of all that determines them."""

import contextlib
import hashlib
import os
import uuid
import zipfile
from dataclasses import asdict
from pathlib import Path

import numpy as np
import platformdirs

from rmpcgen.problem import Problem
from rmpcgen.records import Array
from rmpcgen.teacher.law import Labels
from rmpcgen.version import VERSION


def cache_folder() -> Path:
    return Path(os.environ.get("RMPCGEN_CACHE") or platformdirs.user_cache_dir("rmpcgen"))


def cache_path(problem: Problem, z: Array) -> Path:
    digest = hashlib.sha256(VERSION.encode())
    limits = problem.moves.rows, problem.moves.soft, problem.states.rows, problem.states.soft
    for array in (problem.A, problem.B, problem.Q, problem.R, problem.dR, *limits, z):
        digest.update(repr(array.shape).encode() + array.tobytes())
    return cache_folder() / "labels" / f"{digest.hexdigest()[:32]}.npz"


def recall(path: Path) -> Labels | None:
    """The labels, unless the file is missing or damaged."""
    try:
        with path.open("rb") as file, np.load(file) as archive:
            return Labels(**archive)
    except OSError, ValueError, TypeError, EOFError, zipfile.BadZipFile:
        return None


def remember(path: Path, labels: Labels) -> None:
    """A cache that cannot be written costs only time."""
    partial = path.with_name(f"{uuid.uuid4().hex}.partial.npz")
    with contextlib.suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            np.savez(partial, **asdict(labels))
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
