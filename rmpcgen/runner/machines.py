"""The three kinds of machine: this one through cffi, a board in an emulator, and CUDA."""

import re
import shutil
import signal
import tempfile
import weakref
from pathlib import Path
from typing import Any

import cffi
import numpy as np

from rmpcgen.dataset import uniform
from rmpcgen.emit.render import render
from rmpcgen.emit.source import context
from rmpcgen.errors import CheckError, InputError
from rmpcgen.records import Array
from rmpcgen.runner.calls import Machine, Op, layout, make_calls
from rmpcgen.runner.tools import compile_c, execute
from rmpcgen.store.record import Code
from rmpcgen.target import Target


def run_program(target: Target, program: Path) -> str:
    return execute(target, *(part.replace("{program}", str(program)) for part in target.emulator))


def state_bytes(name: str, folder: Path, host: Target) -> int:
    """The size of NAME_state, from the folder's header."""
    with tempfile.TemporaryDirectory(prefix="rmpcgen-") as scratch:
        source, program = Path(scratch, "size.c"), Path(scratch, "size")
        source.write_bytes(render("harness/size.c", name=name))
        compile_c(host, "-include", folder.resolve() / f"{name}.h", source, "-o", program)
        return int(execute(host, program))


class _Compiled(Machine):
    """It works on a private copy of the files, taken when it is made."""

    shows_tables = True

    def __init__(self, code: Code, folder: Path, target: Target, suffixes: tuple[str, ...] = ("c", "h")) -> None:
        super().__init__(code)
        self.target, self.scratch = target, Path(tempfile.mkdtemp(prefix="rmpcgen-"))
        weakref.finalize(self, shutil.rmtree, self.scratch, ignore_errors=True)
        (self.scratch / "emitted").mkdir()
        for path in (folder / f"{code.name}.{suffix}" for suffix in suffixes):
            if not path.is_file():
                raise InputError(f"{path} is missing: `rmpcgen export` writes it again.")
            shutil.copy(path, self.scratch / "emitted")
        self.source = f'-DHARNESS_SOURCE="emitted/{code.name}.{suffixes[0]}"'

    def harness(self, template: str, on_board: bool = False) -> Path:
        call = layout(self.code)
        sizes = {"call_bytes": call.itemsize, "call_values": call["x"].shape[0]}
        values = context(self.code) | sizes | {"Op": Op, "on_board": on_board}
        if self.code.foreign or not self.shows_tables:
            values["tables"] = []
        (self.scratch / template).write_bytes(render(f"harness/{template}", **values))
        return self.scratch / template

    def open(self, library: Path, declarations: str) -> Any:
        self.ffi = cffi.FFI()
        self.ffi.cdef(declarations)
        try:
            return self.ffi.dlopen(str(library))
        except OSError as error:
            raise CheckError(f"The compiled controller does not load: {error}") from error


class Native(_Compiled):
    def __init__(self, code: Code, folder: Path, target: Target) -> None:
        super().__init__(code, folder, target)
        built, library = self.scratch / "harness.o", self.scratch / "harness.so"
        compile_c(target, self.source, "-fPIC", "-c", self.harness("harness.c"), "-o", built)
        # Linked without the flags, since -Ofast would switch this whole process to flush-to-zero.
        execute(target, target.compiler, "-shared", built, "-o", library)
        self.library = self.open(library, "void harness_run(long, void *); int harness_fatal_signal(long, void *);")
        frame, z = code.problem.frame, uniform(code.problem, 240, np.random.default_rng(0))
        trial = make_calls(code, Op.STEP, frame.net_input(z * np.geomspace(1e-3, 1e3, len(z))[:, None]))
        trial["code"] = np.resize(range(Op.TABLE), len(trial))
        if number := self.library.harness_fatal_signal(len(trial), self.ffi.from_buffer(trial.view(np.uint8))):
            raise CheckError(f"The compiled controller crashes or hangs: {signal.strsignal(number)}.")

    def run(self, calls: Array) -> Array:
        calls = calls.copy()
        self.library.harness_run(len(calls), self.ffi.from_buffer(calls.view(np.uint8)))
        return calls


class Board(_Compiled):
    """The calls are linked into the program's flash, and the results come back as text. It also counts."""

    def __init__(self, code: Code, folder: Path, target: Target) -> None:
        super().__init__(code, folder, target)
        compile_c(target, self.source, "-c", self.harness("harness.c", on_board=True), "-o", self.scratch / "harness.o")

    def _run_script(self, calls: Array) -> Array:
        target, script, program = self.target, self.scratch / "script.c", self.scratch / "program"
        script.write_bytes(render("harness/script.c", words=[len(calls), *calls.view("<u4").tolist()]))
        compile_c(target, self.scratch / "harness.o", script, *target.board, *target.libraries, "-o", program)
        printed = run_program(target, program)
        words = np.array([int(word, 16) for word in re.findall(r"#([0-9a-f]{8})", printed)], "<u4")
        if words.nbytes != calls.nbytes:
            done, rest = words.nbytes // calls.itemsize, re.sub(r".*#[0-9a-f]{8}.*\n", "", printed).strip()[-300:]
            raise CheckError(f"The controller stopped on {target.name} after {done} of {len(calls)} calls. {rest}")
        return words.view(calls.dtype)

    def run(self, calls: Array) -> Array:
        size = max(1, self.target.script_bytes // calls.itemsize)
        return np.concatenate([self._run_script(calls[i : i + size].copy()) for i in range(0, len(calls), size)])


class Cuda(_Compiled):
    """The network and the step go through the kernels. The rest of the interface is the host's C."""

    def __init__(self, code: Code, folder: Path, target: Target, host: Native, on_cpu: bool) -> None:
        super().__init__(code, folder, target, ("cu", "cuh", "c", "h"))
        self.host, library = host, self.scratch / "kernels.so"
        if on_cpu:
            command = ["c++", "-x", "c++", "-O2", "-fPIC", *target.board]
        else:
            command = [target.compiler, *target.flags, "-Xcompiler", "-fPIC"]
        execute(target, *command, self.source, "-shared", self.harness("kernels.cu"), "-o", library)
        self.library = self.open(
            library,
            "const char *harness_obstacle(void); const char *harness_nets(size_t, void *, void *);"
            "const char *harness_steps(size_t, void *, void *, void *, void *);",
        )
        obstacle = self.library.harness_obstacle()
        self.obstacle: str = self.ffi.string(obstacle).decode() if obstacle else ""  # why no kernel can run

    def _launch(self, function: Any, *arrays: Array) -> None:
        if message := function(len(arrays[0]), *(self.ffi.from_buffer(each.view(np.uint8)) for each in arrays)):
            raise CheckError(f"CUDA reports: {self.ffi.string(message).decode()}")

    def run(self, calls: Array) -> Array:
        done, nets, steps = calls.copy(), calls["code"] == Op.NET, calls["code"] == Op.STEP
        done[~nets & ~steps] = self.host.run(calls[~nets & ~steps])
        z, u = calls["x"][nets].copy(), calls["u"][nets].copy()
        self._launch(self.library.harness_nets, z, u)
        done["u"][nets], done["code"][nets] = u, 0
        state = calls["state"][steps].copy()
        x = calls["x"][steps, : self.code.problem.ny].copy()
        u = calls["u"][steps].copy()
        status = np.zeros(len(x), np.int32)
        self._launch(self.library.harness_steps, state, x, u, status)
        done["state"][steps], done["u"][steps], done["code"][steps] = state, u, status
        return done
