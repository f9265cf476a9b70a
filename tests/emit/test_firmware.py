import json

import pytest
from support import needs, sh

ARDUINO = """
#define OUTPUT 1
static unsigned long clock_now;
static int writes, mode;
static unsigned long micros() { return clock_now += 50000; }
inline void pinMode(int, int given) { mode = given; }
inline void digitalWrite(int, bool alarm) { writes += alarm || mode != OUTPUT ? -99 : 1; }
#include "examples/Loop/Loop.ino"
int main() { setup(); for (int i = 0; i < 20; i++) loop(); return writes != WRITES; }
"""


@pytest.fixture(params=["float", "fixed"])
def exported(built, request):
    return built("cruise", request.param)


def cmake_project(exported, folder):
    needs("cmake")
    (folder / "main.c").write_text('#include "cruise_selftest.h"\nint main(void) { return cruise_selftest(); }\n')
    (folder / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.13)\nproject(app C)\nadd_subdirectory({exported} cruise)\n"
        "add_executable(app main.c)\ntarget_link_libraries(app rmpcgen::cruise)\n"
    )


@pytest.mark.parametrize(
    ("option", "levels"), [("-DA=1", ["-O2"]), ("-DCMAKE_C_FLAGS=-Os", ["-Os"]), ("-DCMAKE_BUILD_TYPE=Debug", [])]
)
def test_cmake_optimises_unless_the_user_has_chosen(built, tmp_path, option, levels):
    cmake_project(built("cruise"), tmp_path)
    sh("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-DCMAKE_EXPORT_COMPILE_COMMANDS=ON", option)
    commands = json.loads((tmp_path / "build" / "compile_commands.json").read_text())
    command = next(each["command"] for each in commands if each["file"].endswith("cruise.c"))
    assert [word for word in command.split() if word.startswith("-O")] == levels


def test_the_cmake_library_builds_and_passes_its_self_test(exported, tmp_path):
    cmake_project(exported, tmp_path)
    sh("cmake", "-S", tmp_path, "-B", tmp_path / "build", "-DCMAKE_C_FLAGS=-O3 -march=native -Wall -Wextra -Werror")
    sh("cmake", "--build", tmp_path / "build")
    assert sh(tmp_path / "build" / "app") == ""


def test_the_self_test_notices_wrong_code(exported, tmp_path):
    (tmp_path / "cruise.c").write_text((exported / "cruise.c").read_text().replace("move[i] += ", "move[i] -= "))
    (tmp_path / "main.c").write_text("int cruise_selftest(void);\nint main(void) { return cruise_selftest() < 5; }\n")
    sh("cc", f"-I{exported}", *tmp_path.glob("*.c"), exported / "cruise_selftest.c", "-o", tmp_path / "app")
    assert sh(tmp_path / "app") == ""


@pytest.mark.parametrize("board", [["-DLED_BUILTIN=13", "-DWRITES=10"], ["-DWRITES=0"]], ids=["LED", "no LED"])
def test_the_arduino_sketch_runs_against_a_mock_board(exported, tmp_path, board):
    library = exported / "arduino" / "cruise"
    assert "name=cruise\n" in (library / "library.properties").read_text()
    (tmp_path / "main.cpp").write_text(ARDUINO)
    flags = "-Wall", "-Werror", f"-I{library}", f"-I{library}/src", *board
    sh("c++", *flags, "main.cpp", *library.glob("src/*.c"), "-o", "app", cwd=tmp_path)
    assert sh(tmp_path / "app", timeout=20) == ""


def test_arduinos_builder_fits_the_sketch_on_an_uno(exported, tmp_path):
    needs("arduino-builder")
    debian = "-hardware /usr/share/arduino/hardware -hardware /usr/share/arduino-builder -tools /usr/bin"
    mend = "-prefs compiler.cpp.extra_flags=-DDECIMAL_DIG=9"  # Debian 12's own core does not compile without it
    options = f"{debian} {mend} -fqbn arduino:avr:uno -build-path {tmp_path} -libraries {exported}/arduino".split()
    assert "Sketch uses" in sh("arduino-builder", *options, exported / "arduino/cruise/examples/Loop/Loop.ino")
