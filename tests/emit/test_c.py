import re

import numpy as np
import pytest
from support import compiled_from, quick, sh

import rmpcgen
from rmpcgen.emit.render import float_literal
from rmpcgen.emit.source import c_files
from rmpcgen.runner.calls import Answer, Op
from rmpcgen.runner.machines import Native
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


def test_two_controllers_link_into_one_program(built, tmp_path):
    files = source(built("paper")), source(built("cruise", "fixed"))
    includes = "".join(f'#include "{file.with_suffix(".h")}"\n' for file in files)
    (tmp_path / "main.c").write_text(
        includes + "int main(void) { paper_reactor_state a; cruise_state b; float x[2] = {0, 0}, v = 20, u, f;"
        "paper_reactor_init(&a); cruise_init(&b); paper_reactor_step(&a, x, &u); cruise_step(&b, &v, &f);"
        "return !(u == 0 && f == 1000); }"
    )
    sh("cc", tmp_path / "main.c", *files, "-o", tmp_path / "both")
    assert sh(tmp_path / "both") == ""


def test_input_limits_and_statuses_survive_fast_math(built):
    machine = Native(load(built("cruise")).export.code, built("cruise"), load_target("host").using(None, "-Ofast"))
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
