import csv
import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import tomli_w
from support import ROOT, contents, example, problem_of, quick, sh
from typer.testing import CliRunner

import rmpcgen
from rmpcgen.cli import app
from rmpcgen.pipeline.starter import examples
from rmpcgen.pipeline.trial import stabilise
from rmpcgen.teacher import Workers, label_states


def command(*arguments):
    result = CliRunner().invoke(app, [str(each) for each in arguments], catch_exceptions=False)
    return result.exit_code, " ".join(result.output.split())


def written(folder, spec):
    (folder / "plant.toml").write_text(tomli_w.dumps(spec))
    return folder / "plant.toml"


def test_help_imports_nothing_heavy():
    imported = sh(sys.executable, "-X", "importtime", "-m", "rmpcgen", "--help")
    assert "crosscheck" in imported
    assert not [name for name in ("numpy", "torch", "pydantic") if name in imported]


@pytest.mark.parametrize("name", [name for name in examples() if name != "quadrotor"])
def test_every_example_is_valid_and_can_be_stabilised(tmp_path, name):
    problem = problem_of(rmpcgen.init(name, tmp_path / "a.toml"))
    assert label_states(stabilise(problem), np.full((1, problem.n), 1e-3), Workers()).solved.all()


@pytest.mark.parametrize("name", ["starter", "paper_recipe", "current_loop", "encoder"])
def test_an_example_passes_check(tmp_path, name):
    assert command("init", name, "--out", tmp_path / "a.toml")[0] == 0
    assert command("init", name, "--out", tmp_path / "a.toml")[0] == 2
    code, output = command("check", tmp_path / "a.toml")
    assert (code, "robustly stabilisable" in output) == (0, True)


def test_check_names_the_limit_that_binds():
    found = rmpcgen.check(example("starter", region={"x_max": [1, 6]}))
    assert found.feasible < 0.5
    assert "lifting the limit on rate frees" in found.notes[0]


def test_label_writes_a_row_for_each_state(tmp_path):
    (tmp_path / "in.csv").write_text("0.5,0\n0,30\n0,0\n")
    arguments = "label", ROOT / "examples" / "starter.toml", "--states", tmp_path / "in.csv", "--out"
    assert command(*arguments, tmp_path / "out.csv")[0] == 0
    header, *rows = csv.reader((tmp_path / "out.csv").read_text().splitlines())
    assert header == ["angle", "rate", "status", "gamma", "voltage"]
    assert [row[2] for row in rows] == ["optimal", "infeasible", "optimal"]
    assert (float(rows[0][4]) < 0, rows[1][3:]) == (True, ["", ""])
    assert command(*arguments, tmp_path / "in.csv")[0] == 2


def test_stages_give_the_same_bytes_as_build_for_any_jobs(built, tmp_path, monkeypatch):
    wanted = contents(built("motor"))
    monkeypatch.setenv("RMPCGEN_CACHE", str(tmp_path / "cache"))
    assert command("train", written(tmp_path, quick("starter")), "--out", tmp_path / "a", "--jobs", 1)[0] == 0
    assert command("verify", tmp_path / "a")[0] == 0
    assert command("crosscheck", tmp_path / "a")[0] == 2
    assert command("export", tmp_path / "a", "--out", tmp_path / "a")[0] == 0
    assert command("crosscheck", tmp_path / "a")[0] == 0
    found = contents(tmp_path / "a")
    assert [name for name in wanted if found[name] != wanted[name] and not name.startswith("report")] == []


def test_a_missed_eta_leaves_the_last_output_and_its_own_report(copy, tmp_path):
    out = copy("motor")
    before = contents(out)
    code, output = command("build", written(tmp_path, quick("starter", accuracy={"eta": 1e-7})), "--out", out)
    assert (code, "Accuracy failed" in output) == (1, True)
    after = contents(out)
    assert json.loads(after.pop("report.failed.json"))["accuracy"]["mu"] < 0.5
    assert b"This run failed" in after.pop("report.failed.html")
    assert after == before


def test_an_interrupted_build_leaves_the_last_output(copy):
    out = copy("motor")
    before, arguments = contents(out), ["build", ROOT / "examples" / "starter.toml", "--out", out]
    with subprocess.Popen([sys.executable, "-m", "rmpcgen", *arguments], stderr=subprocess.PIPE, text=True) as run:
        next(line for line in run.stderr if line.startswith("Choosing"))
        run.send_signal(signal.SIGTERM)
        assert "Traceback" not in run.stderr.read()
    after = contents(out)
    assert (run.returncode, b"interrupted" in after["report.failed.json"]) == (130, True)
    assert {name: after[name] for name in before} == before


def test_bad_input_is_exit_code_2_and_writes_nothing(tmp_path):
    code, output = command(
        "build", written(tmp_path, example("starter", plant={"A": [[1, 2, 3]]})), "--out", tmp_path / "out"
    )
    assert (code, "plant.A is 1x3" in output, (tmp_path / "out").exists()) == (2, True, False)


def test_simulate_compares_six_controllers(copy):
    folder = copy("motor")
    assert command("simulate", folder, "--x0", "-0.5", "0.25", "--steps", 60)[0] == 0
    rows = list(csv.DictReader((folder / "simulation" / "simulation.csv").read_text().splitlines()))
    assert (rows[0]["angle"], rows[0]["rate"]) == ("-0.5", "0.25")
    assert len({row["controller"] for row in rows}) == 6
    assert max(abs(float(row["angle"])) for row in rows if row["step"] == "59") < 0.02
    scores = json.loads((folder / "simulation" / "simulation.json").read_text())
    assert scores[0]["mean_ratio"] == pytest.approx(1, abs=0.03)


@pytest.mark.parametrize(
    "given",
    ["--x0 1,2,3", "--x0 0.1,0,0.2,0", "--x0 0.1 --x0 0.2", "--x0 1,0,0 --x0 1", "--x0 1 --x0 0,1 0", "--x0 0,5;1"],
)
def test_starts_are_never_regrouped(built, tmp_path, given):
    assert command("simulate", built("motor"), "--out", tmp_path, *given.split())[0] == 2


def test_each_x0_is_one_start_where_two_would_make_a_state_and_an_input(built, tmp_path):
    assert command("simulate", built("cruise"), "--x0", 18, "--x0", 22, "--steps", 1, "--out", tmp_path)[0] == 0
    rows = csv.DictReader((tmp_path / "simulation.csv").read_text().splitlines())
    assert {float(row["speed"]) for row in rows} == {18, 22}


def test_a_derived_eta_that_is_missed_is_a_note_and_no_failure(tmp_path):
    spec = quick("antenna", (1,), training={"samples": 100, "effort": 0.01})
    code, output = command("train", written(tmp_path, spec), "--out", tmp_path / "out")
    assert (code, "failed" in output, "falls short of the derived eta" in output) == (0, False, True)


def test_simulate_follows_a_reference(built):
    runs = rmpcgen.simulate(built("cruise"), [20], reference=[24], steps=600).runs["guarded network"]
    np.testing.assert_allclose(runs.z[-1, :, 0] * 8, 4, atol=0.2)


def test_the_report_is_one_page_with_verdicts_first(built):
    page = (built("servo") / "report.html").read_text()
    assert page.count('src="data:image/png') == page.count("src=") == 5
    assert page.index("Verdicts") < page.index("Certified region") < page.index("Footprint")
