import json
import re
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from support import compiled_from, quick, sh

import rmpcgen
from rmpcgen.emit.render import float_literal
from rmpcgen.emit.source import c_files
from rmpcgen.runner.calls import Op
from rmpcgen.runner.machines import Native
from rmpcgen.runner.status import Answer
from rmpcgen.store.loading import load
from rmpcgen.target import load_target

STRICT = ["-Wall", "-Wextra", "-Werror", "-pedantic", "-Wvla", "-Wdouble-promotion"]
KINDS = [(name, each) for name in ("paper", "cruise", "plain", "delay") for each in ("float", "fixed")]
KINDS += [(name, "float") for name in ("soft", "table", "servo", "encoder", "drive")]
RENDERED = [(name, "fixed") for name in ("soft", "table", "drive")]  # no other test needs these as an export
LEVELS = [["-O0"], ["-Os"], ["-O3", "-march=native"]]

FUZZ = """
#include <stdlib.h>
#include <string.h>
#include "name.h"
static void draw(float *values, int count) {
    for (int i = 0; i < count; i++) {
        const unsigned bits = (unsigned)rand() << 16 ^ (unsigned)rand();
        if (rand() % 4) values[i] = (float)(rand() % 2001 - 1000) / (float)(40 << rand() % 12);
        else memcpy(values + i, &bits, 4);
    }
}
int main(void) {
    name_state s;
    float x[NAME_NET_NX], u[NAME_NU];
    name_init(&s);
    for (int i = 0; i < 20000; i++) {
        draw(x, NAME_NET_NX), draw(u, NAME_NU);
        name_set_input(&s, u), name_guard(&s, x, u), name_net(x, u);
#ifdef NAME_NP
        name_set_measured(&s, x + NAME_NET_NX - NAME_NP);
#endif
        name_step(&s, x, u);
#ifdef NAME_NR
        name_set_reference(&s, x);
#endif
        for (int j = 0; j < NAME_NU; j++) if (!(u[j] - u[j] == 0)) return 1;
    }
}
"""


def source(folder):
    return folder / f"{load(folder).controller.name}.c"


@pytest.fixture(params=KINDS + RENDERED, ids="-".join)
def file(request, built, tmp_path):
    if request.param in KINDS:
        return source(built(*request.param))
    code = compiled_from(built(request.param[0]), "fixed").code
    for name, content in c_files(code).items():
        (tmp_path / name).write_bytes(content)
    return tmp_path / f"{code.name}.c"


def test_it_is_strict_c99_and_cpp_with_no_undefined_symbol(request, file, tmp_path):
    """Each file is compiled at -O2. The other levels take turns."""
    out, turn = tmp_path / "a.o", (KINDS + RENDERED).index(request.node.callspec.params["file"])
    sh("c++", "-x", "c++", *STRICT, "-fsyntax-only", file)
    for flags in (LEVELS[turn % len(LEVELS)], ["-O2"]):
        sh("cc", "-std=c99", *STRICT, *flags, "-fno-stack-protector", "-c", file, "-o", out)
        assert sh("nm", "-u", out) == ""
    assert all(f" T {file.stem}_" in line for line in sh("nm", "-g", out).splitlines())
    assert not re.search(r" [bBdD] ", sh("nm", out))
    assert "double" not in file.read_text()


def test_wild_inputs_are_clean_under_the_sanitizers(file, tmp_path):
    (tmp_path / "main.c").write_text(FUZZ.replace("name", file.stem).replace("NAME", file.stem.upper()))
    flags = "-O1", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"
    sh("cc", *flags, f"-I{file.parent}", tmp_path / "main.c", file, "-o", tmp_path / "fuzz")
    assert sh(tmp_path / "fuzz", env={"ASAN_OPTIONS": "detect_leaks=0"}) == ""


def test_controllers_of_every_kind_share_one_translation_unit(built, tmp_path):
    kinds = [("paper", "float"), ("cruise", "fixed"), ("encoder", "float"), ("drive", "float"), ("delay", "fixed")]
    files = [source(built(*each)) for each in kinds]
    for file in files[2:4]:  # under a second name, so that each of their symbols is there twice
        code = load(file.parent).export.code
        twin = replace(code.source, spec=code.source.spec.model_copy(update={"name": f"twin_{code.name}"}))
        for name, content in c_files(replace(code, source=twin)).items():
            (tmp_path / name).write_bytes(content)
    includes = "".join(f'#include "{file}"\n' for file in (*files, *tmp_path.glob("*.c")))
    (tmp_path / "main.c").write_text(
        includes + "int main(void) { paper_reactor_state a; cruise_state b; float x[2] = {0, 0}, v = 20, u, f;"
        "paper_reactor_init(&a); cruise_init(&b); paper_reactor_step(&a, x, &u); cruise_step(&b, &v, &f);"
        "return !(u == 0 && f == 1000); }"
    )
    sh("cc", *STRICT, tmp_path / "main.c", "-o", tmp_path / "all")
    assert sh(tmp_path / "all") == ""


@pytest.mark.parametrize("flag", ["-Ofast", "-ffinite-math-only", "-funsafe-math-optimizations"])
def test_fast_math_does_not_compile_unless_it_is_allowed(built, flag):
    command = ["cc", "-fsyntax-only", flag, source(built("table"))]
    assert "RMPCGEN_ALLOW_FAST_MATH" in subprocess.run(command, capture_output=True, text=True).stderr
    assert sh(*command, "-DRMPCGEN_ALLOW_FAST_MATH") == ""


def test_the_header_states_what_the_proof_rests_on(built):
    folder = built("cruise")
    header, certified = (
        (folder / "cruise.h").read_text(),
        json.loads((folder / "report.json").read_text())["certificate"],
    )
    assert all(each in header for each in ("parameters.m = [900, 1400]", "cost.R = 1e-06", "CRUISE_DT 0.1f"))
    macros = {name: float(value) for name, value in re.findall(r"#define CRUISE_(\w+) \{(\S+)f\}", header)}
    assert [macros[each] for each in ("U_MIN", "DU_MAX", "R_MAX", "U0")] == [-1500, 300, 25, 1000]
    assert macros["FINAL_SET"] == pytest.approx(certified["final_set"][0])
    assert certified["extent_min"][0] <= 20 + macros["CERTIFIED_MIN"] < 15 < 25 < 20 + macros["CERTIFIED_MAX"]
    assert 20 + macros["CERTIFIED_MAX"] <= certified["extent_max"][0]


def test_input_limits_and_statuses_survive_fast_math(built):
    machine = Native(
        load(built("cruise")).export.code,
        built("cruise"),
        load_target("host").using(None, "-Ofast -DRMPCGEN_ALLOW_FAST_MATH"),
    )
    x, state = np.array([[np.nan], [np.inf], [-np.inf], [3e38], [-3e38], [20.0]]), machine.fresh_states(6)
    state = machine.call(Op.SET_INPUT, state=state, u=np.full((6, 1), 1700))["state"]
    done = machine.call(Op.GUARD, x, state, np.full((6, 1), np.nan))
    assert done["code"].tolist() == [Answer.BAD_INPUT] * 3 + [Answer.OUTSIDE] * 2 + [Answer.FALLBACK]
    np.testing.assert_allclose(done["u"][:3], 1400, atol=0.01)
    assert (np.abs(done["u"] - 1700) <= 300).all()


def test_names_stay_text_in_c_html_and_csv(tmp_path):
    names = ["*/ #error no /* ??/", "<script>alert(1)</script> $\\frac$\nθ"]
    rmpcgen.build(quick("antenna", (), plant={"states": names, "inputs": ["=1+1"]}), tmp_path)
    sh("cc", "-std=c99", *STRICT, "-fsyntax-only", tmp_path / "antenna.c")
    page = (tmp_path / "report.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;" in page
    rmpcgen.label(tmp_path / "antenna.spec.toml", [[0, 0]], tmp_path / "labels.csv")
    assert ",'=1+1\n" in (tmp_path / "labels.csv").read_text()


def test_literals_round_trip():
    values = np.random.default_rng(0).integers(2**32, size=3000, dtype=np.uint32).view(np.float32)
    for value in [*values[np.isfinite(values)], np.float32(1), np.float32(1e16)]:
        assert re.fullmatch(r"-?\d+(\.\d+(e[-+]\d+)?|e[-+]\d+)f", float_literal(value))
        assert np.float32(float_literal(value)[:-1]) == value
