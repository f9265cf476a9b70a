"""A reference build of the guard, from the stored constants, in which each test can be watched and held stuck."""

import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from rmpcgen.emit.render import render
from rmpcgen.emit.source import c_files
from rmpcgen.network import Network
from rmpcgen.records import Array
from rmpcgen.runner.instrument import instrument
from rmpcgen.runner.machines import Native
from rmpcgen.runner.tools import execute
from rmpcgen.store.record import Code
from rmpcgen.target import load_target


class Probed(Native):
    """Outcome 2 t is test t being false, and 2 t + 1 its being true. With no network, moves are the caller's."""

    shows_tables = False

    def __init__(self, code: Code, compiler: str) -> None:
        code = replace(code, network=Network(), integer=None)
        # A stuck clamp can overflow a sum, which must then be only a wrong answer.
        target = replace(load_target("host"), compiler=compiler, flags=("-O1", "-fwrapv"))
        with tempfile.TemporaryDirectory(prefix="rmpcgen-") as name:
            folder, source = Path(name), Path(name, f"{code.name}.c")
            headers = {each: render(f"harness/{each}") for each in ("stdint.h", "stdbool.h", "stddef.h")}
            for file, content in (c_files(code, private_prefix=False) | headers).items():
                (folder / file).write_bytes(content)
            # With no macro predefined, the source is plain C99.
            execute(target, compiler, "-E", "-undef", "-nostdinc", f"-I{folder}", source, "-o", folder / "plain.i")
            found = instrument((folder / "plain.i").read_text(encoding="utf-8"), code.name)
            self.tests = found.tests
            values = {"name": code.name, "before": found.before, "after": found.after, "outcomes": 2 * len(self.tests)}
            source.write_bytes(render("harness/probed.c", **values))
            super().__init__(code, folder, target)
        self.ffi.cdef("void probe_run(long, void *, long, long, void *);")

    def watch(self, calls: Array, denied: int = -1) -> tuple[Array, Array]:
        """The calls afterwards, and for each the outcomes that it met. The `denied` outcome turns into its opposite."""
        calls, seen = calls.copy(), np.zeros((len(calls), 2 * len(self.tests)), bool)
        buffers = (self.ffi.from_buffer(each.view(np.uint8)) for each in (calls, seen))
        self.library.probe_run(len(calls), next(buffers), calls.itemsize, denied, next(buffers))
        return calls, seen
