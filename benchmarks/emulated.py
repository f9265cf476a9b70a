"""Any C on an emulated Cortex-M, with its cycles."""

import tempfile
from pathlib import Path

import numpy as np

from rmpcgen.runner.cortex import ARGUMENTS, Cortex
from rmpcgen.runner.tools import execute
from rmpcgen.target import load_target

SLOT_BYTES = 1 << 16  # for each argument
STATE = ARGUMENTS + 4 * SLOT_BYTES  # memory that no call's arguments overwrite
# A peer is compiled with each of these, and its best counts.
PEER_FLAGS = [
    [*level, contraction, "-fhosted"]  # or sqrtf and the like would not be built in
    for level in (["-O2"], ["-O3"], ["-Ofast"], ["-O3", "-funroll-loops"], ["-Ofast", "-funroll-loops"])
    for contraction in ("-ffp-contract=off", "-ffp-contract=fast")
]


class Emulated(Cortex):
    def __init__(self, target_name, arguments):
        """`arguments` are the compiler's, and come after the target's own."""
        target = load_target(target_name)
        with tempfile.TemporaryDirectory() as folder:
            linking = "-nostartfiles", "--specs=nosys.specs", "-Wl,--entry=0", "-lm"
            execute(target, target.compiler, *target.flags, *arguments, *linking, "-o", Path(folder, "program"))
            super().__init__(Path(folder, "program"), target.core)

    def put(self, name, values, kind="<f4"):
        self.write(self.addresses[name], np.asarray(values, kind).tobytes())

    def get(self, name, count, kind="<f4"):
        return np.frombuffer(self.read(self.addresses[name], count * np.dtype(kind).itemsize), kind)

    def run(self, function, *arguments, kind="<f4"):
        """The cycles, and the arrays as they are afterwards. An argument is an array or an address."""
        addresses, arrays = [], {}
        for i, each in enumerate(arguments):
            addresses.append(each if isinstance(each, int) else ARGUMENTS + i * SLOT_BYTES)
            if not isinstance(each, int):
                arrays[addresses[-1]] = np.asarray(each, kind).tobytes()
                self.write(addresses[-1], arrays[addresses[-1]])
        cycles = self.call(function, *addresses).cycles
        return cycles, [np.frombuffer(self.read(at, len(data)), kind).astype(float) for at, data in arrays.items()]
