"""The emitted network beside its peers, on the same weights and the same inputs."""

import ctypes
import re
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch

from benchmarks import peers
from benchmarks.common import table
from benchmarks.subjects import subjects
from rmpcgen.runner.machines import run_program
from rmpcgen.runner.tools import execute
from rmpcgen.target import load_target

DRIVER = Path(__file__).with_name("driver.c")
PEER_FLAGS = ["-O2"], ["-O3"], ["-Ofast"], ["-O3", "-funroll-loops"], ["-Ofast", "-funroll-loops"]


def _compile(target, program, folder, flags):
    """The subject is compiled apart from the driver, so that neither sees into the other."""
    count, width = program.inputs.shape
    words = ",".join(map(str, program.inputs.view("<u4").ravel()))
    sizes = f"COUNT = {count}, WIDTH = {width}, OUTPUTS = {program.outputs.shape[1]}"
    (folder / "inputs.h").write_text(f"enum {{ {sizes} }};\nstatic const uint32_t INPUTS[] = {{{words}}};\n")
    execute(target, target.compiler, *target.flags, *flags, "-c", *program.arguments, "-o", folder / "subject.o")
    return [target.compiler, *target.flags, f"-I{folder}", DRIVER, folder / "subject.o"]


def _agree(program, found):
    np.testing.assert_allclose(found, program.outputs, atol=1e-3 * np.abs(program.outputs).max())


def instructions(target_name, program, flags=()):
    """The mean and the worst over the inputs."""
    target = load_target(target_name)
    with tempfile.TemporaryDirectory() as name:
        link = _compile(target, program, Path(name), flags)
        libraries = (
            "-Wl,--start-group",
            "-lm",
            "-lc",
            "-lnosys",
            "-lgcc",
            "-Wl,--end-group",
            "-Wl,--defsym=end=0x20030000",
        )
        execute(target, *link, "-DON_BOARD", *target.board, *libraries, "-o", Path(name, "program"))
        printed = run_program(target, Path(name, "program"))
    rows = np.array([int(word, 16) for word in re.findall(r"#(\w{8})", printed)], "<u4").reshape(
        len(program.inputs) + 2, -1
    )
    _agree(program, rows[2:, 1:].copy().view("<f4"))
    counts = (rows[2:, 0] - float(rows[1, 0])) / target.ticks_per_count + 1
    return counts.mean(), counts.max()


def _best_seconds(call):
    spans, end = [], time.perf_counter() + 0.5
    while len(spans) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        spans.append(time.perf_counter() - start)
    return min(spans)


def nanoseconds(program, flags):
    target, u = load_target("host"), np.zeros(program.outputs.shape, np.float32)
    with tempfile.TemporaryDirectory() as name:
        link = _compile(target, program, Path(name), [*flags, "-fPIC", "-fno-semantic-interposition"])
        execute(target, *link, "-shared", "-fPIC", "-Wl,-Bsymbolic", "-lm", "-o", Path(name, "subject.so"))
        run = ctypes.CDLL(str(Path(name, "subject.so"))).run
    seconds = _best_seconds(lambda: run(2, ctypes.c_void_p(u.ctypes.data)))
    _agree(program, u)
    return 1e9 * seconds / (2 * len(u))


def cortex_m4f():
    rows = []
    for subject in subjects():
        mean, worst = instructions("cortex-m4f", subject.ours("cortex-m4f", 200))
        programs = [subject.peer(make, 200) for make in (peers.cmsis, peers.emx, peers.eml)]
        theirs = [min(instructions("cortex-m4f", program, flags) for flags in PEER_FLAGS) for program in programs]
        best = min(theirs)
        cells = [f"{value:,.0f}" for value in (mean, *(each[0] for each in theirs))]
        rows.append(
            [
                subject.title,
                *cells,
                f"**{best[0] / mean:.2f}x**",
                f"{worst:,.0f} / {min(each[1] for each in theirs):,.0f}",
            ]
        )
    return table(
        ["Network", "rmpcgen", "CMSIS-DSP", "emx-onnx-cgen", "emlearn", "Lead", "Longest: ours / theirs"], rows
    )


def cortex_m0():
    rows = []
    for subject in subjects():
        fixed, soft = (instructions("cortex-m0", subject.ours("cortex-m0", 40, each))[0] for each in ("fixed", "float"))
        peer = instructions("cortex-m0", subject.peer(peers.cmsis, 40), ["-O3"])[0]
        rows.append(
            [
                subject.title,
                *(f"{each:,.0f}" for each in (fixed, soft, peer)),
                f"**{soft / fixed:.1f}x**",
                f"{peer / fixed:.1f}x",
            ]
        )
    return table(
        ["Network", "Fixed point", "Our soft float", "CMSIS-DSP soft float", "Lead over ours", "Over CMSIS-DSP"], rows
    )


def _runtimes(subject):
    """Nanoseconds for one state a call from Python, on one thread."""
    x = subject.peer(lambda *_: [], 200).inputs[:, None]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(peers.onnx_core(subject.layers, subject.folder / "core.onnx"), options)
    model, tensors = torch_core(subject.layers), list(torch.tensor(x))
    torch.set_num_threads(1)
    with torch.inference_mode():
        calls = (lambda: [session.run(None, {"x": row}) for row in x]), (lambda: [model(row) for row in tensors])
        return [1e9 * _best_seconds(call) / len(x) for call in calls]


def torch_core(layers):
    modules = []
    for layer in layers:
        modules += [linear := torch.nn.Linear(*layer.weight.shape), *[torch.nn.ReLU()] * layer.relu]
        linear.weight.data, linear.bias.data = torch.tensor(layer.weight.T.copy()), torch.tensor(layer.bias)
    return torch.nn.Sequential(*modules)


def host():
    rows = []
    for subject in subjects():
        programs = [subject.ours("host", 1000), subject.peer(peers.emx, 1000), subject.peer(peers.eml, 1000)]
        runtimes = [f"{each:,.0f}" for each in _runtimes(subject)]
        for flags in (["-O2"], ["-O3", "-march=native"], ["-Ofast", "-march=native"]):
            ours, *theirs = (nanoseconds(program, flags) for program in programs)
            cells = [f"{each:,.0f}" for each in (ours, *theirs)]
            rows.append([subject.title, f"`{' '.join(flags)}`", *cells, f"**{min(theirs) / ours:.1f}x**", *runtimes])
    return table(["Network", "Flags", "rmpcgen", "emx-onnx-cgen", "emlearn", "Lead", "onnxruntime", "PyTorch"], rows)
