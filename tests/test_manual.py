import os
import re
import sys
import tomllib
from pathlib import Path

from support import ROOT, needs, sh

import rmpcgen
from rmpcgen.spec import schema


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def test_the_tutorial_runs_through_to_firmware(tmp_path):
    needs("arm-none-eabi-gcc", "qemu-system-arm")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert "\nsettled\n" in sh("bash", "-ec", "".join(blocks("tutorial.md", "sh")), cwd=tmp_path, env=environment)
    assert 'failures="0"' in (tmp_path / "results.xml").read_text()
    printed = sh(sys.executable, "-c", *blocks("tutorial.md", "python"), cwd=tmp_path)
    (alone, _), (guarded, angle) = (map(float, each) for each in re.findall(r"([\d.]+) rad/s.* ([\d.]+) rad", printed))
    assert alone > 1.5 >= guarded
    assert angle < 0.01


def test_the_readmes_spec_is_the_job_in_its_picture():
    job = tomllib.loads((ROOT / "benchmarks" / "jobs" / "encoder_axis.toml").read_text())
    assert tomllib.loads(*blocks("../README.md", "toml")) == job | {"name": "axis"}


def test_the_python_example_runs(tmp_path):
    assert "clipped LQR" in sh(sys.executable, "-c", *blocks("commands.md", "python"), cwd=tmp_path)


def test_the_python_control_example_runs(built, tmp_path):
    (tmp_path / "cruise").symlink_to(built("cruise"))
    assert sh(sys.executable, "-c", *blocks("tools.md", "python"), cwd=tmp_path) == "23.0\n"


def test_every_link_and_named_source_file_exists():
    def anchors(page):
        titles = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
        return {"", *(re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles)}

    missing = []
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            if not target.exists() or (anchor and anchor not in anchors(target)):
                missing.append((page.name, file, anchor))
        paths = re.findall(r"`((?:rmpcgen|templates|tests|examples|benchmarks)/[\w./]+)`", page.read_text())
        missing += [(page.name, path) for path in paths if not (ROOT / path).exists()]
    assert missing == []


def test_the_spec_page_has_a_valid_example_and_every_key():
    assert rmpcgen.check(tomllib.loads(*blocks("spec.md", "toml"))).feasible > 0.9
    page = (ROOT / "docs" / "spec.md").read_text()
    keys = [
        key for section in schema.Section.__subclasses__() if section is not schema.Spec for key in section.model_fields
    ]
    assert [key for key in keys if not re.search(rf"[`.]{key}`", page)] == []
