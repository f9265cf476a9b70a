import json
import shutil

import pytest
from support import ROOT

import rmpcgen
from rmpcgen.store.record import dump, load


def test_a_stored_controller_round_trips(built):
    stored = load(built("cruise", "fixed"))
    assert dump(stored.controller, stored.export) == (built("cruise", "fixed") / "controller.json").read_bytes()


def test_format_1_opens_whole_and_exports(tmp_path):
    shutil.copy(ROOT / "tests" / "data" / "format-1/controller-alone/controller.json", tmp_path / "controller.json")
    stored = load(tmp_path)
    assert (stored.controller.network.hidden, len(stored.export.integer.layers)) == ([4, 4], 3)
    assert json.loads(dump(stored.controller, stored.export)) == json.loads((tmp_path / "controller.json").read_text())
    report = rmpcgen.export(tmp_path, tmp_path / "out")
    assert [verdict.result for verdict in report.verdicts[:3]] == ["proved"] * 3


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: "[]", "is damaged"),
        (lambda text: text.replace('"network"', '"netwerk"'), r"damaged \(controller.network"),
        (lambda text: json.dumps(json.loads(text) | {"format": 2}), "has format 2.*upgrade"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_clearly(copy, spoil, message):
    path = copy("motor") / "controller.json"
    path.write_text(spoil(path.read_text()))
    with pytest.raises(rmpcgen.InputError, match=message):
        rmpcgen.verify(path.parent)
