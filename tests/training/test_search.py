import json

import pytest
from support import QUICK, example, needs, quick

import rmpcgen


def test_the_paper_example_meets_its_eta_with_a_small_palindrome(built):
    report = json.loads((built("paper") / "report.json").read_text())
    assert report["accuracy"]["goal"]["eta"] == [7.1e-3]
    assert report["accuracy"]["mu"] > report["accuracy"]["mu_at_least"] - 0.01 > 0.9445
    assert report["network"]["hidden"] == report["network"]["hidden"][::-1]
    assert report["network"]["parameters"] < 500


def test_the_search_stays_inside_the_budget(built, tmp_path):
    needs("arm-none-eabi-gcc", "qemu-system-arm")
    alone = rmpcgen.export(built("table"), tmp_path / "alone", "cortex-m4f").footprint
    budget = {"flash": alone.flash + 2200}
    report = rmpcgen.build(example("antenna", training=QUICK, budget=budget), tmp_path / "out", "cortex-m4f")
    assert alone.flash < report.footprint.flash <= budget["flash"]
    assert 0 < max(report.network.hidden) < 12
    with pytest.raises(rmpcgen.CheckError, match=r"no network, budget\.instructions is 50"):
        rmpcgen.build(quick("antenna", budget={"instructions": 50}), tmp_path / "out", "cortex-m4f")


def test_training_on_cost_beats_the_teacher(tmp_path):
    report = rmpcgen.build(quick("soft_limits", network={"objective": "cost", "hidden": [8, 8]}), tmp_path)
    assert report.accuracy is None
    assert any("eta does not apply" in note for note in report.notes)
    assert report.costs[0].mean_ratio < 0.95
    assert report.costs[0].broken_runs == 0


def test_a_device_that_is_not_there_is_refused_at_once(tmp_path):
    with pytest.raises(rmpcgen.InputError, match="device"):
        rmpcgen.train(quick("antenna"), tmp_path, device="cuda:99")
