"""The emitted network beside its peers, on the same weights and the same inputs."""

import ctypes
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime
import torch

import rmpcgen
from benchmarks import peers
from benchmarks.builds import built
from benchmarks.common import example, table
from benchmarks.emulated import PEER_FLAGS, Emulated
from benchmarks.subjects import Program, subjects, torch_mlp
from rmpcgen.runner.tools import execute
from rmpcgen.target import load_target

DRIVER = Path(__file__).with_name("driver.c")
Q15_WEIGHTS = 65_535  # in a layer: arm_mat_vec_mult_q15 has a 16-bit index, and is wrong past that


def _compile(target, program, folder, flags):
    """The subject is compiled apart from the driver, so that neither sees into the other."""
    count, width = program.inputs.shape
    words = ",".join(map(str, program.inputs.view("<u4").ravel()))
    sizes = f"COUNT = {count}, WIDTH = {width}, OUTPUTS = {program.outputs.shape[1]}"
    (folder / "inputs.h").write_text(f"enum {{ {sizes} }};\nstatic const uint32_t INPUTS[] = {{{words}}};\n")
    execute(target, target.compiler, *target.flags, *flags, "-c", *program.arguments, "-o", folder / "subject.o")
    return [target.compiler, *target.flags, f"-I{folder}", DRIVER, folder / "subject.o"]


def _agree(program, found):
    np.testing.assert_allclose(found, program.outputs, atol=program.tolerance * np.abs(program.outputs).max())


def cycles(target_name, program, flags=(), count=None):
    """The mean and the worst over the inputs, or over the first so many."""
    core, width = Emulated(target_name, [*program.arguments, *flags]), program.outputs.shape[1]
    done = [core.run("subject", x, np.zeros(width), kind=program.kind) for x in program.inputs[:count]]
    if count is None:
        _agree(program, [arrays[1] for _, arrays in done])
    return np.mean([each for each, _ in done]), max(each for each, _ in done)


def at_best_flags(target_name, program):
    """A peer's time hardly depends on its input, so one input chooses its flags."""
    return cycles(target_name, program, min(PEER_FLAGS, key=lambda flags: cycles(target_name, program, flags, 1)))


def _inputs(subject, most):
    """Fewer for a large network."""
    return int(np.clip(2e5 // subject.controller.network.macs, 3, most))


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
        link = _compile(
            target, program, Path(name), [*flags, "-DRMPCGEN_ALLOW_FAST_MATH", "-fPIC", "-fno-semantic-interposition"]
        )
        execute(target, *link, "-shared", "-fPIC", "-Wl,-Bsymbolic", "-lm", "-o", Path(name, "subject.so"))
        run = ctypes.CDLL(str(Path(name, "subject.so"))).run
    seconds = _best_seconds(lambda: run(2, ctypes.c_void_p(u.ctypes.data)))
    _agree(program, u)
    return 1e9 * seconds / (2 * len(u))


def cortex_m4f():
    rows = []
    for subject in subjects():
        count = _inputs(subject, 200)
        mean, worst = cycles("cortex-m4f", subject.ours("cortex-m4f", 5 * count))
        theirs = [at_best_flags("cortex-m4f", subject.peer(make, 3))[0] for make in (peers.cmsis, peers.emx, peers.eml)]
        cells = [f"{mean:,.0f} / {worst:,}", *(f"{each:,.0f}" for each in theirs)]
        rows.append([subject.title, *cells, f"**{theirs[0] / mean:.2f}x**", f"{min(theirs) / mean:.2f}x"])
    header = ["Network", "rmpcgen: mean / worst", "CMSIS-DSP", "emx-onnx-cgen", "emlearn"]
    return table([*header, "Lead over CMSIS-DSP", "Over the best"], rows)


def q15_peer(subject, count):
    exact = subject.peer(lambda *_: [], count)
    arguments, per_input, per_output = peers.cmsis_q15(subject.layers, subject.folder, exact.inputs)
    return Program(arguments, np.rint(exact.inputs * per_input), exact.outputs * per_output, "<i2", 0.1)


def sixteen_bits():
    rows = []
    for subject in (each for each in subjects() if max(layer.weight.size for layer in each.layers) <= Q15_WEIGHTS):
        count, cells = _inputs(subject, 100), []
        for target in ("cortex-m4f", "cortex-m0"):
            ours = cycles(target, subject.ours(target, 5 * count, "fixed"))[0]
            theirs = at_best_flags(target, q15_peer(subject, 8))[0]
            cells += [f"{ours:,.0f}", f"{theirs:,.0f}", f"**{theirs / ours:.2f}x**"]
        rows.append([subject.title, *cells])
    return table(["Network", "M4F: rmpcgen", "CMSIS-DSP q15", "Lead", "M0: rmpcgen", "CMSIS-DSP q15", "Lead"], rows)


def fixed_point():
    """Whole steps, as the report counts them."""
    rows = []
    for name in ("paper_reactor", "antenna", "cart_pole"):
        folder = built(name, example(name))[0]
        fixed, soft = (
            rmpcgen.export(folder, folder / each, "cortex-m0", arithmetic=each) for each in ("fixed", "float")
        )
        means = [each.footprint.step.mean for each in (fixed, soft)]
        cells = [f"{each:,.0f}" for each in means]
        rows.append([name, fixed.network.hidden, fixed.network.word, *cells, f"**{means[1] / means[0]:.1f}x**"])
    return table(["Plant", "Hidden", "Words", "Fixed point", "Soft float", "Gain"], rows)


def _runtimes(subject):
    """Nanoseconds for one state a call from Python, on one thread."""
    x = subject.peer(lambda *_: [], 200).inputs[:, None]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(peers.onnx_mlp(subject.layers, subject.folder / "core.onnx"), options)
    model, tensors = torch_mlp(subject.layers), list(torch.tensor(x))
    torch.set_num_threads(1)
    with torch.inference_mode():
        calls = (lambda: [session.run(None, {"x": row}) for row in x]), (lambda: [model(row) for row in tensors])
        return [1e9 * _best_seconds(call) / len(x) for call in calls]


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
