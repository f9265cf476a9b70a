"""No edit of the user's is lost, and no old code is left beside new."""

import pytest
from support import edit, quick, with_crlf

import rmpcgen

SKETCH, EXTRAS = "arduino/antenna/examples/Loop/Loop.ino", ("cmake", "arduino", "selftest")


def everything(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_edited_sketch_cmake_file_and_comment_outlast_every_export(copy):
    folder, files = copy("table"), (SKETCH, "CMakeLists.txt", "antenna.spec.toml")
    for file in files:
        edit(folder / file, "\n", "\n# mine\n")
    for extras in ((), EXTRAS):
        notes = rmpcgen.export(folder, folder, extras=extras).notes
        assert all("# mine" in (folder / file).read_text() for file in files)
        assert (folder / "arduino/antenna/src").exists() == bool(extras)
        assert sum("You edited" in note for note in notes) == 2


@pytest.mark.parametrize("file", ["antenna.c", "antenna.spec.toml", "arduino/antenna/src/antenna.h"])
def test_any_other_edit_stops_a_build_at_once(copy, file):
    edit((folder := copy("table")) / file, "\n", "\n# mine\n")
    before = everything(folder)
    with pytest.raises(rmpcgen.InputError, match=f"{file} was edited"):
        rmpcgen.build(quick("antenna", ()), folder)
    assert everything(folder) == before


def test_a_rebuild_from_the_folders_own_edited_spec_leaves_no_old_firmware_after_crlf(copy):
    edit((folder := copy("table")) / "antenna.spec.toml", r"u_max = \[\s*2.0", "u_max = [1.5")
    rmpcgen.build(with_crlf(folder) / "antenna.spec.toml", folder)
    assert [path.name for path in folder.rglob("*.c")] == ["antenna.c"]
    assert not (folder / "arduino").exists()
    assert "<= 1.5" in (folder / "antenna.h").read_text()
    with pytest.raises(rmpcgen.InputError, match=r"antenna\.spec\.toml was edited"):
        rmpcgen.build(quick("antenna", ()), folder)
    edit(folder / "antenna.spec.toml", 'name = "antenna"', 'name = "dish"')
    rmpcgen.build(folder / "antenna.spec.toml", folder)
    assert sorted(path.name for path in folder.glob("antenna*")) == ["antenna.spec.toml"]


def test_label_does_not_write_over_a_folders_code(copy):
    folder = copy("table")
    with pytest.raises(rmpcgen.InputError, match="belongs to that folder"):
        rmpcgen.label(folder / "antenna.spec.toml", [[0, 0]], folder / "antenna.c")


def test_train_leaves_a_built_folder_alone(copy):
    before = everything(folder := copy("table"))
    with pytest.raises(rmpcgen.InputError, match=r"holds antenna\.c.*rmpcgen build"):
        rmpcgen.train(quick("antenna", ()), folder)
    assert everything(folder) == before
