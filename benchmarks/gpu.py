"""The CUDA network beside PyTorch on the same card, both on device memory."""

import ctypes
import shutil
import subprocess
import time

import numpy as np
import torch

import rmpcgen
from benchmarks.common import table
from benchmarks.subjects import subjects, torch_mlp

STATES = 1 << 20


def _nanoseconds(call):
    spans = []
    for _ in range(8):
        torch.cuda.synchronize()
        start = time.perf_counter()
        call()
        torch.cuda.synchronize()
        spans.append(time.perf_counter() - start)
    return 1e9 * min(spans) / STATES


def _compare(subject):
    out, name = subject.folder / "cuda", subject.controller.name
    rmpcgen.export(subject.folder / "trained", out, "cuda")
    command = [
        "nvcc",
        "-O2",
        "-arch=native",
        "-shared",
        "-Xcompiler",
        "-fPIC",
        out / f"{name}.cu",
        "-o",
        out / "net.so",
    ]
    subprocess.run(command, check=True)
    kernel = getattr(ctypes.CDLL(str(out / "net.so")), f"{name}_net_batch")
    ours, theirs = subject.ours("cuda", 1024), subject.peer(lambda *_: [], 1024)
    z, x = (torch.tensor(each.inputs, device="cuda").repeat(STATES // 1024, 1) for each in (ours, theirs))
    u, model = torch.empty(STATES, ours.outputs.shape[1], device="cuda"), torch_mlp(subject.layers).cuda()
    arguments = ctypes.c_size_t(STATES), ctypes.c_void_p(z.data_ptr()), ctypes.c_void_p(u.data_ptr()), None
    with torch.inference_mode():
        times = _nanoseconds(lambda: kernel(*arguments)), _nanoseconds(lambda: model(x))
    np.testing.assert_allclose(u[-1024:].cpu(), ours.outputs, atol=1e-3 * np.abs(ours.outputs).max())
    return [subject.title, *(f"{each:.3g}" for each in times), f"**{times[1] / times[0]:.1f}x**"]


def cuda():
    if not (torch.cuda.is_available() and shutil.which("nvcc")):
        return "Not measured: this needs nvcc, a GPU and a CUDA build of PyTorch. The CUDA code is compiled, not run."
    return table(
        ["Network", f"rmpcgen on {torch.cuda.get_device_name()}, ns", "PyTorch, ns", "Lead"], map(_compare, subjects())
    )
