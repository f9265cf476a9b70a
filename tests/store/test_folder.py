import errno
import itertools
import os
from pathlib import Path

import pytest
from support import contents

from rmpcgen import InputError
from rmpcgen.store import folder
from rmpcgen.store.folder import finish_pending, publish

OLD, NEW = {"a.c": b"old", "a.h": b"old", "gone.cu": b"old"}, {"a.c": b"new", "a.h": b"new", "b.c": b"new"}
THEIRS = {"notes.txt": b"mine"}


def prepared(out):
    publish(out, OLD)
    (out / "notes.txt").write_bytes(b"mine")
    return out


def publish_and_die(out, after):
    """In a child process that ends with no clean-up at its n-th change of the disk. Returns whether it got through."""
    if child := os.fork():
        return os.waitpid(child, 0)[1] == 0
    changes = itertools.count()

    def dying(function):
        return lambda *given, **named: os._exit(1) if next(changes) == after else function(*given, **named)

    Path.replace, Path.rename, Path.unlink, os.fsync = map(dying, (Path.replace, Path.rename, Path.unlink, os.fsync))
    publish(out, NEW)
    return os._exit(0)


def test_a_kill_at_any_moment_leaves_the_old_output_or_the_new(tmp_path):
    seen = []
    for after in itertools.count():
        out = prepared(tmp_path / str(after))
        done = publish_and_die(out, after)
        finish_pending(out)
        seen.append([OLD | THEIRS, NEW | THEIRS].index(contents(out)))
        publish(out, NEW)
        assert contents(out) == NEW | THEIRS
        if done:
            break
    assert seen == sorted(seen)
    assert min(seen.count(0), seen.count(1)) > 3


def test_a_full_disk_keeps_the_old_output(tmp_path, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    prepared(tmp_path)
    monkeypatch.setattr(folder.os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        publish(tmp_path, NEW)
    with pytest.raises(InputError, match="No space left"):
        folder.write_file(tmp_path / "notes.txt", b"other")
    assert contents(tmp_path) == OLD | THEIRS


def test_files_that_are_not_ours_are_neither_replaced_nor_removed(tmp_path):
    with pytest.raises(InputError, match="did not write it"):
        publish(prepared(tmp_path), {"notes.txt": b"ours"})
    publish(tmp_path, NEW)
    assert contents(tmp_path) == NEW | THEIRS


@pytest.mark.parametrize(("name", "harm"), [("a.c", "lose that edit"), ("gone.cu", "beside newer code")])
def test_an_edited_file_is_neither_lost_nor_left_beside_new_output(tmp_path, name, harm):
    (prepared(tmp_path) / name).write_bytes(b"edited")
    with pytest.raises(InputError, match=f"{name} was edited.*{harm}"):
        publish(tmp_path, NEW)
    assert contents(tmp_path) == OLD | THEIRS | {name: b"edited"}


def test_an_edit_after_a_kill_is_set_aside(tmp_path):
    for after in itertools.count():
        out = prepared(tmp_path / str(after))
        publish_and_die(out, after)
        if (out / ".rmpcgen" / "committed").exists():
            break
    (out / "a.h").write_bytes(b"edited")
    finish_pending(out)
    assert contents(out) == NEW | THEIRS | {"a.h.edited": b"edited"}
