"""What a firmware reviewer looks for: MISRA C, a file for one target alone, and a text that changes only on purpose."""

import os
import re
from dataclasses import replace

import pytest
from support import ROOT, needs, sh

from rmpcgen.emit.source import c_files
from rmpcgen.network import Network
from rmpcgen.pipeline.delivery import choose_delivery, make_code
from rmpcgen.store.loading import load
from rmpcgen.target import load_target
from rmpcgen.training.linear import resting_law

DEVIATIONS = (ROOT / "docs" / "review.md").read_text().partition("## MISRA")[2]


def emitted(controller, target, arithmetic=None):
    """For this target's kernel. Its compiler is not needed."""
    chosen = load_target(target)
    return c_files(
        make_code(controller, replace(choose_delivery("host", arithmetic or chosen.arithmetic), target=chosen))
    )


def deviations(arithmetic):
    rows = re.findall(r"^\| ([\d., ]+) \|(.*)", DEVIATIONS, re.MULTILINE)
    allowed = (rules for rules, text in rows if arithmetic == "fixed" or "In fixed point" not in text)
    return {rule for rules in allowed for rule in rules.split(", ")}


@pytest.mark.parametrize(
    ("name", "arithmetic"), [("cruise", "float"), ("encoder", "float"), ("drive", "float"), ("delay", "fixed")]
)
def test_the_guard_meets_misra_but_for_the_manuals_deviations(built, tmp_path, name, arithmetic):
    needs("cppcheck")
    controller = load(built(name)).controller
    alone = replace(controller, network=Network(linear=resting_law(controller.problem)), quantisation=None)
    for file, content in emitted(alone, "cortex-m0", arithmetic).items():
        (tmp_path / file).write_bytes(content)
    options = "--addon=misra", "--enable=style", "--std=c99", "--quiet", "-D__GNUC__=12", "--template={id} {line}"
    found = re.findall(r"misra-c2012-(\S+) (\d+)", sh("cppcheck", *options, *tmp_path.glob("*.c"), cwd=tmp_path))
    assert found  # the deviations, so the addon has run
    assert [each for each in found if each[0] not in deviations(arithmetic)] == []


@pytest.mark.parametrize(
    ("target", "own"),
    [("host", "__AVX"), ("cortex-m4f", "__ARM_FP"), ("cortex-m0", None), ("rv32", None), ("avr", "__AVR__")],
)
def test_a_file_holds_no_other_targets_macros_and_braces_every_body(built, target, own):
    source = emitted(load(built("motor")).controller, target)["motor.c"].decode()
    assert {each for each in ("__AVX", "__ARM_FP", "__ARM_ARCH", "__AVR__", "__CUDACC__") if each in source} == {
        own
    } - {None}
    assert re.findall(r"^ *(?:\} )?(?:if|else|for|while)\b[^{\n]*$", source, re.MULTILINE) == []


@pytest.mark.parametrize(
    ("folder", "target"), [("axis-float", "cortex-m4f"), ("axis-fixed", "cortex-m0"), ("cruise-float", "host")]
)
def test_the_text_is_that_of_its_snapshot(folder, target):
    """Numbers are left out, since they follow the machine's linear algebra. RMPCGEN_UPDATE_SNAPSHOTS=1 writes anew."""
    files = emitted(load(ROOT / "tests" / "data" / "format-1" / folder).controller, target)
    text = re.sub(r"= \{[-\d.,ef+\s]*\};", "= {...};", b"".join(files.values()).decode())
    text = re.sub(r"\b\d[\d.]*(e[-+]\d+)?[fL]?\b", "0", text)
    snapshot = ROOT / "tests" / "data" / "snapshots" / f"{folder}.{target}.txt"
    if os.environ.get("RMPCGEN_UPDATE_SNAPSHOTS"):
        snapshot.write_text(text)
    assert text == snapshot.read_text()
