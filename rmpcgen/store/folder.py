"""Write an output folder so that a failure at any moment leaves the old output or the new one, and others' files.

New files are staged in a hidden folder. One rename then commits them, and they are moved into place. If that is cut
short, the next command on the folder finishes it.
"""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from rmpcgen.errors import InputError

_HIDDEN = ".rmpcgen"
_MANIFEST = "files.json"
FAILED_REPORTS = "report.failed.json", "report.failed.html"


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. What was there is kept.") from error


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def _write_through(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())


def write_file(path: Path, content: bytes) -> None:
    """Replace one file, wholly or not at all."""
    with _writing(path):
        if path.exists() and not path.is_file():  # such as /dev/stdout
            path.write_bytes(content)
            return
        partial = path.resolve().with_name(f".{uuid.uuid4().hex}.partial")
        try:
            _write_through(partial, content)
            partial.replace(path.resolve())
        finally:
            partial.unlink(missing_ok=True)


def _manifest(hidden: Path) -> dict[str, str]:
    """The files that the tool wrote, with their hashes."""
    try:
        listed = dict(json.loads((hidden / _MANIFEST).read_bytes()))
    except (OSError, ValueError, TypeError):
        return {}
    return {name: digest for name, digest in listed.items() if not Path(name).anchor and ".." not in Path(name).parts}


def _finish(folder: Path) -> None:
    hidden = folder / _HIDDEN
    committed = hidden / "committed"
    if (committed / _MANIFEST).exists():
        new = _manifest(committed)
        for name, digest in _manifest(hidden).items():
            if name not in new and (folder / name).is_file() and _digest((folder / name).read_bytes()) == digest:
                (folder / name).unlink()
        for name in new:
            if (committed / name).exists():
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (committed / name).replace(folder / name)
        for name in FAILED_REPORTS:
            (folder / name).unlink(missing_ok=True)
        (committed / _MANIFEST).replace(hidden / _MANIFEST)
    shutil.rmtree(committed, ignore_errors=True)


def finish_pending(folder: Path) -> None:
    if (folder / _HIDDEN / "committed").exists():
        with _writing(folder), FileLock(folder / _HIDDEN / "lock"):
            _finish(folder)


def check_free(folder: Path, names: Iterable[str]) -> None:
    """Refuse a folder that cannot be written, or where one of these names is somebody else's file."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write into {folder}: {nearest} is not a folder that you may write to.")
    finish_pending(folder)
    ours = _manifest(folder / _HIDDEN)
    for name in names:
        if (folder / name).is_dir() or ((folder / name).exists() and name not in ours):
            raise InputError(
                f"{folder / name} exists, and rmpcgen did not write it: move it, or choose another folder."
            )


def publish(folder: Path, files: Mapping[str, bytes]) -> None:
    """Make these files the folder's output. Earlier output that is not among them goes, unless it was edited."""
    check_free(folder, files)
    hidden = folder / _HIDDEN
    staged = hidden / "staged"
    manifest = json.dumps({name: _digest(content) for name, content in files.items()}, indent=1).encode()
    with _writing(folder):
        hidden.mkdir(parents=True, exist_ok=True)
        with FileLock(hidden / "lock"):
            shutil.rmtree(staged, ignore_errors=True)
            try:
                for name, content in {**files, _MANIFEST: manifest}.items():
                    _write_through(staged / name, content)
                staged.rename(hidden / "committed")
            finally:
                shutil.rmtree(staged, ignore_errors=True)
                _finish(folder)
