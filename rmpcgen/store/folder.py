"""Write an output folder so that a failure at any moment leaves the old output or the new one, and others' files.

New files are staged in a hidden folder. One rename then commits them, and they are moved into place. If that is cut
short, the next command on the folder finishes it. A list of hashes tells the tool's files from the user's edits.
"""

import codecs
import hashlib
import itertools
import json
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from rmpcgen.errors import InputError
from rmpcgen.spec import read_text

_HIDDEN = ".rmpcgen"
_MANIFEST = "files.json"
FILE = "controller.json"
SPEC_SUFFIX = ".spec.toml"
FAILED_REPORTS = "report.failed.json", "report.failed.html"


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}. What was there is kept.") from error


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def has_digest(path: Path, wanted: str | None) -> bool:
    """Whether this is the file that was written with that hash. Line ends and a byte order mark do not count."""
    if not path.is_file():
        return False
    content = path.read_bytes()
    as_text = content.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    return wanted in (digest(content), digest(as_text))


def is_adjustable(name: str) -> bool:
    """Whether a file is only a starting point. Once edited it is the user's: neither replaced nor checked."""
    return Path(name).suffix == ".ino" or name == "CMakeLists.txt"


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
    try:
        listed = dict(json.loads((hidden / _MANIFEST).read_bytes()))
    except OSError, ValueError, TypeError:
        return {}
    return {name: value for name, value in listed.items() if not Path(name).anchor and ".." not in Path(name).parts}


def written_files(folder: Path) -> dict[str, str]:
    """The files that the tool wrote, with their hashes."""
    return _manifest(folder / _HIDDEN)


def _remove(folder: Path, name: str) -> None:
    """The file, and the folders that this leaves empty."""
    (folder / name).unlink()
    with suppress(OSError):
        for parent in Path(name).parents[:-1]:
            (folder / parent).rmdir()


def _set_aside(path: Path) -> None:
    names = (path.with_name(f"{path.name}.edited{count or ''}") for count in itertools.count())
    path.rename(next(each for each in names if not each.exists()))


def _finish(folder: Path) -> None:
    hidden = folder / _HIDDEN
    committed = hidden / "committed"
    if (committed / _MANIFEST).exists():
        old, new = _manifest(hidden), _manifest(committed)
        for name in old.keys() - new.keys():
            if has_digest(folder / name, old[name]):
                _remove(folder, name)
        for name in filter(lambda each: (committed / each).exists(), new):
            path = folder / name
            if path.exists() and not has_digest(path, old.get(name)) and not has_digest(path, new[name]):
                _set_aside(path)  # it was edited after the run that committed these files was killed
            path.parent.mkdir(parents=True, exist_ok=True)
            (committed / name).replace(path)
        for name in FAILED_REPORTS:
            (folder / name).unlink(missing_ok=True)
        (committed / _MANIFEST).replace(hidden / _MANIFEST)
    shutil.rmtree(committed, ignore_errors=True)


def finish_pending(folder: Path) -> None:
    if (folder / _HIDDEN / "committed").exists():
        with _writing(folder), FileLock(folder / _HIDDEN / "lock"):
            _finish(folder)


def check_writable(folder: Path) -> None:
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"Cannot write into {folder}: {nearest} is not a folder that you may write to.")


def check_free(folder: Path, names: Iterable[str], known: Mapping[str, bytes] | None = None) -> list[str]:
    """Refuse a folder where output under these names would lose a user's work, or leave older output beside it.

    A file that already has its `known` new content loses nothing. Returns the edited files that may stay.
    """
    check_writable(folder)
    finish_pending(folder)
    ours, names, kept = written_files(folder), list(names), []
    for name in dict.fromkeys([*names, *ours]):
        path = folder / name
        if not path.exists() or has_digest(path, ours.get(name)):
            continue
        if known and name in known and has_digest(path, digest(known[name])):
            continue
        if name not in ours or path.is_dir():
            raise InputError(f"{path} exists, and rmpcgen did not write it: move it, or choose another folder.")
        if not is_adjustable(name) and not (name.endswith(SPEC_SUFFIX) and name not in names):
            harm = "lose that edit" if name in names else "leave it beside newer code"
            raise InputError(
                f"{path} was edited after rmpcgen wrote it, and this would {harm}: "
                "move or delete it, or choose another folder."
            )
        kept.append(name)
    return kept


def publish(folder: Path, files: Mapping[str, bytes]) -> None:
    """Make these files the folder's output. Earlier output that is not among them goes."""
    kept = check_free(folder, files, files)
    hidden, ours = folder / _HIDDEN, written_files(folder)
    # A spec that was edited in place stays the user's, also once it is built: it may be their only copy.
    specs = (name for name in files if name.endswith(SPEC_SUFFIX) and (folder / name).exists())
    kept += [name for name in specs if not has_digest(folder / name, ours.get(name))]
    staged, files = hidden / "staged", {name: content for name, content in files.items() if name not in kept}
    hashes = {name: digest(content) for name, content in files.items()} | {name: ours.get(name, "") for name in kept}
    manifest = json.dumps(hashes, indent=1).encode()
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


def stored_text(folder: Path) -> str:
    finish_pending(folder)
    if not (folder / FILE).is_file():
        raise InputError(f"{folder} holds no {FILE}: give the folder that `rmpcgen build` or `train` wrote.")
    return read_text(folder / FILE)
