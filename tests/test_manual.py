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


def test_the_python_example_runs(tmp_path):
    assert "clipped LQR" in sh(sys.executable, "-c", *blocks("commands.md", "python"), cwd=tmp_path)


def test_the_spec_page_has_a_valid_example_and_every_key():
    assert rmpcgen.check(tomllib.loads(*blocks("spec.md", "toml"))).feasible > 0.9
    page = (ROOT / "docs" / "spec.md").read_text()
    keys = [
        key for section in schema.Section.__subclasses__() if section is not schema.Spec for key in section.model_fields
    ]
    assert [key for key in keys if not re.search(rf"[`.]{key}`", page)] == []
