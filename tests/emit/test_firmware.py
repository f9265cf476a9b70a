import pytest
from support import needs, sh

import rmpcgen

ARDUINO = """
#define LED_BUILTIN 13
static unsigned long clock_now;
static int writes;
static unsigned long micros() { return clock_now += 50000; }
static void digitalWrite(int, bool alarm) { writes += alarm ? -99 : 1; }
#include "examples/Loop/Loop.ino"
int main() { setup(); for (int i = 0; i < 20; i++) loop(); return writes != 10; }
"""


@pytest.fixture(scope="module", params=["float", "fixed"])
def exported(built, tmp_path_factory, request):
    out = tmp_path_factory.mktemp("firmware")
    rmpcgen.export(built("cruise"), out, arithmetic=request.param, extras=["cmake", "arduino", "selftest"])
    return out


def test_the_cmake_library_builds_and_passes_its_self_test(exported, tmp_path):
    needs("cmake")
    (tmp_path / "main.c").write_text('#include "cruise_selftest.h"\nint main(void) { return cruise_selftest(); }\n')
    (tmp_path / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.13)\nproject(app C)\nadd_subdirectory({exported} cruise)\n"
        "add_executable(app main.c)\ntarget_link_libraries(app rmpcgen::cruise)\n"
    )
    sh("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-DCMAKE_C_FLAGS=-O3 -march=native -Wall -Wextra -Werror")
    sh("cmake", "--build", tmp_path / "build")
    assert sh(tmp_path / "build" / "app") == ""


def test_the_self_test_notices_wrong_code(exported, tmp_path):
    (tmp_path / "cruise.c").write_text((exported / "cruise.c").read_text().replace("move[j] = ", "move[j] = 2 * "))
    (tmp_path / "main.c").write_text("int cruise_selftest(void);\nint main(void) { return cruise_selftest() < 5; }\n")
    sh("cc", f"-I{exported}", *tmp_path.glob("*.c"), exported / "cruise_selftest.c", "-o", tmp_path / "app")
    assert sh(tmp_path / "app") == ""


def test_the_arduino_sketch_runs_against_a_mock_board(exported, tmp_path):
    library = exported / "arduino" / "cruise"
    assert "name=cruise\n" in (library / "library.properties").read_text()
    (tmp_path / "main.cpp").write_text(ARDUINO)
    sh("c++", f"-I{library}", f"-I{library}/src", "main.cpp", *library.glob("src/*.c"), "-o", "app", cwd=tmp_path)
    assert sh(tmp_path / "app", timeout=20) == ""


def test_arduinos_builder_fits_the_sketch_on_an_uno(exported, tmp_path):
    needs("arduino-builder")
    debian = "-hardware /usr/share/arduino/hardware -hardware /usr/share/arduino-builder -tools /usr/bin"
    mend = "-prefs compiler.cpp.extra_flags=-DDECIMAL_DIG=9"  # Debian 12's own core does not compile without it
    options = f"{debian} {mend} -fqbn arduino:avr:uno -build-path {tmp_path} -libraries {exported}/arduino".split()
    assert "Sketch uses" in sh("arduino-builder", *options, exported / "arduino/cruise/examples/Loop/Loop.ino")
