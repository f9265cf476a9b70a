"""What released versions wrote must open, whole, in this one."""

import hashlib
import json
import os
import shutil
import sys

import numpy as np
import pytest
from support import ROOT, edit, edit_stored, needs, results, sh, with_crlf

import rmpcgen
from rmpcgen.dataset import uniform
from rmpcgen.pipeline.opening import machine_for
from rmpcgen.runner.status import Answer
from rmpcgen.store.loading import load
from rmpcgen.store.saving import dump
from rmpcgen.verification.loop import Compiled

FORMAT_1 = ROOT / "tests" / "data" / "format-1"
WITH_CODE = ["cruise-float", "axis-float", "axis-fixed"]


def array(stored):
    return np.array(stored["values"], stored["dtype"]).reshape(stored["shape"])


@pytest.fixture
def old(tmp_path):
    return lambda name: shutil.copytree(FORMAT_1 / name, tmp_path / "old")


@pytest.mark.parametrize("kind", [("cruise", "fixed"), ("plain", "float"), ("table", "float")], ids="-".join)
def test_a_stored_controller_round_trips(built, kind):
    stored = load(built(*kind))
    assert dump(stored.controller, stored.export) == (built(*kind) / "controller.json").read_bytes()


@pytest.mark.parametrize("name", [*WITH_CODE, "soft-trained", "controller-alone"])
def test_format_1_opens_whole(name):
    then, now = (
        json.loads((FORMAT_1 / name / "controller.json").read_text())["controller"],
        load(FORMAT_1 / name).controller,
    )
    assert now.source.text.replace('coordinates = "deviations"\n', "") == then["spec"]
    assert now.source.spec.plant.coordinates == "deviations"
    dense = [each for each in then["network"]["operations"] if each["kind"] == "dense"]
    pairs = [
        (getattr(layer, key), each[key])
        for layer, each in zip(now.network.layers, dense, strict=True)
        for key in ("weight", "bias")
    ]
    rows = [each.shape.rows.tolist() for each in now.table.sets]
    assert all(L in rows for L in array(then["guard"]["table"]["L"]).tolist())
    pairs += [
        (getattr(getattr(now, part), key), value) for part in ("private", "fresh") for key, value in then[part].items()
    ]
    for found, wanted in pairs:
        np.testing.assert_array_equal(found, array(wanted))
    then["problem"]["remainder_floor"] = then["problem"]["noise"]
    for key in ("A", "B", "D", "remainder", "remainder_floor"):
        np.testing.assert_allclose(getattr(now.problem, key), array(then["problem"][key]), rtol=1e-6, atol=1e-12)
    assert (now.seed, len(now.layouts)) == (then["seed"], 5)


@pytest.mark.parametrize("name", WITH_CODE)
def test_format_1_exports_in_place_with_the_same_network_and_no_smaller_a_region(old, name):
    folder = with_crlf(old(name))
    before = machine_for(folder)[1]
    rmpcgen.export(folder, folder, arithmetic=name.partition("-")[2])
    after, problem = machine_for(folder)[1], before.code.problem
    z = 3 * uniform(problem, 20_000, np.random.default_rng(0))
    given = problem.frame.net_input(z)
    np.testing.assert_allclose(after.net(given), before.net(given), atol=1e-3 * problem.frame.scale[-1])
    was, now = (Compiled(each, z)(z)[1] <= Answer.SOFTENED for each in (before, after))
    # Limits now hold between samples. That rules out states past them, and a little of the edge beyond the region.
    in_region, allowed = ((problem.region_min <= z) & (z <= problem.region_max)).all(1), problem.within_limits(z)
    assert (now >= was)[in_region & allowed].all()
    assert now[allowed].sum() >= 0.98 * was[allowed].sum()
    assert 0.01 < was.mean() < 1
    assert results(rmpcgen.verify(folder).verdicts)["Hard limits"] == "proved"
    assert not (folder / "arduino").exists()


@pytest.mark.parametrize("name", ["soft-trained", "controller-alone"])
def test_format_1_without_code_exports(tmp_path, name):
    assert results(rmpcgen.export(FORMAT_1 / name, tmp_path).verdicts)["Hard limits"] == "proved"


@pytest.mark.parametrize("name", WITH_CODE)
def test_an_older_versions_c_is_tested_and_never_called_proved(name):
    needs("arm-none-eabi-gcc", "qemu-system-arm")
    for verdicts in (rmpcgen.verify(FORMAT_1 / name).verdicts, rmpcgen.crosscheck(FORMAT_1 / name)):
        found = results(verdicts)
        assert {key for key, result in found.items() if result != "tested"} == {"Proof"}
        assert {"Files", "Hostile runs", "Input limits", "Network on random states"} < set(found)
        assert "export again: rmpcgen export" in verdicts[1].detail


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda folder: edit(folder / "cruise.c", r"if \(is_safe\(s, y, &at\)\)", "if (1)"), "cruise.c is not"),
        (
            lambda folder: edit_stored(folder, lambda data: data["controller"]["problem"].update(w_min=0)),
            "controller.json",
        ),
        (lambda folder: shutil.rmtree(folder / ".rmpcgen"), "cannot be vouched for.*export again.*old-new"),
    ],
)
def test_an_older_folder_that_was_changed_fails(old, spoil, message):
    spoil(folder := old("cruise-float"))
    with pytest.raises(rmpcgen.CheckError, match=message):
        rmpcgen.verify(folder)


def test_another_versions_c_is_called_through_its_public_interface_alone(copy):
    """As if a version with other tables, another state and other constants had written it."""
    folder = copy("motor")
    source, header = folder / "motor.c", folder / "motor.h"
    source.write_text(source.read_text().replace("GAIN", "K").replace("clock", "timer"))
    edit(header, "int32_t clock;", "int32_t spare[3], timer;")

    def adopt(data):
        hashes = {each.name: hashlib.sha256(each.read_bytes()).hexdigest() for each in (source, header)}
        data["export"] |= {"version": "0.1.9", "constants": {"unknown": 1}, "files": data["export"]["files"] | hashes}

    edit_stored(folder, adopt)
    assert (
        results(rmpcgen.verify(folder).verdicts)["Proof"] == results(rmpcgen.crosscheck(folder))["Proof"] == "unknown"
    )
    edit(source, r"offered && motor_is_safe\(.*\)\)", "offered)")
    edit_stored(folder, adopt)
    with pytest.raises(rmpcgen.CheckError, match="Hostile runs failed"):
        rmpcgen.verify(folder)


def test_a_format_1_dataset_is_read_whole():
    rows = np.genfromtxt(FORMAT_1 / "axis-labels.csv", delimiter=",", skip_header=1)
    found = rmpcgen.label(FORMAT_1 / "axis-float" / "axis.spec.toml", FORMAT_1 / "axis-labels.csv")
    np.testing.assert_array_equal(found.states, rows[:, :3])
    np.testing.assert_allclose(found.u, rows[:, [5]], atol=2e-3)


def test_a_folder_verifies_where_linear_algebra_rounds_another_way(built):
    other = os.environ | {"OPENBLAS_CORETYPE": "Nehalem"}
    assert "proved  Hard limits" in sh(sys.executable, "-m", "rmpcgen", "verify", built("cruise", "fixed"), env=other)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: "[]", "is damaged"),
        (lambda text: text.replace('"network"', '"netwerk"'), r"damaged \(network"),
        (lambda text: text.replace('"weight":[', '"weight":[[1],', 1), "is damaged"),
        (lambda text: text.replace('"scale":[', '"scale":[1,', 1), "is damaged"),
        (lambda text: json.dumps(json.loads(text) | {"format": 3}), "has format 3.*upgrade"),
    ],
)
def test_a_damaged_or_newer_file_is_refused_clearly(copy, spoil, message):
    path = copy("motor") / "controller.json"
    path.write_text(spoil(path.read_text()))
    with pytest.raises(rmpcgen.InputError, match=message):
        rmpcgen.verify(path.parent)
