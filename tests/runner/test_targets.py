import shutil

import pytest
from support import ROOT, edit, needs, sh

import rmpcgen
from rmpcgen.emit.source import c_files
from rmpcgen.pipeline.opening import machine_for
from rmpcgen.runner.machines import Cuda
from rmpcgen.target import load_target


def exported(folder, out, name, **options):
    target = load_target(name)
    needs(target.compiler, target.emulator[0])
    return rmpcgen.export(folder, out, name, **options)


@pytest.mark.parametrize(
    ("name", "target", "arithmetic"),
    [
        ("plain", "cortex-m4f", None),
        ("cruise", "cortex-m0", None),
        ("delay", "cortex-m0", "float"),
        ("soft", "rv32", None),
        ("cruise", "avr", None),
        ("delay", "avr", "float"),
        ("delay", "avr", None),
    ],
)
def test_each_target_runs_and_agrees(built, tmp_path, name, target, arithmetic):
    report = exported(built(name), tmp_path, target, arithmetic=arithmetic)
    footprint, found = report.footprint, {verdict.name: verdict.result for verdict in report.verdicts}
    assert found["Guarded steps"] == found["Network on random states"] == found["Constants"] == "tested"
    assert report.network.macs / 2 < footprint.net.mean < footprint.step.mean <= footprint.step.worst
    assert report.network.bytes < footprint.flash
    chosen = load_target(target)
    strict = "-std=c99", "-Wall", "-Wextra", "-Werror", "-pedantic", "-Wvla", "-Wdouble-promotion"
    sh(chosen.compiler, *chosen.flags, *strict, "-c", tmp_path / f"{report.name}.c", "-o", tmp_path / "a.o")
    assert "mem" not in sh(f"{chosen.binutils}nm", "-u", tmp_path / "a.o")


def test_the_paper_controller_runs_on_an_atmega328p(built, tmp_path):
    report = exported(built("paper"), tmp_path, "atmega328p")
    assert report.footprint.flash <= 16384
    assert report.footprint.ram <= 1024
    assert report.accuracy.mu > 0.9545


def test_the_cuda_source_agrees_and_a_spoiled_kernel_does_not(built, tmp_path):
    verdicts = {verdict.name: verdict for verdict in rmpcgen.export(built("cruise"), tmp_path, "cuda").verdicts}
    assert [each.result for name, each in verdicts.items() if name.startswith("Guarded steps")] == ["tested"]
    if shutil.which("nvcc"):
        assert "CUDA" not in verdicts or verdicts["CUDA"].detail.startswith("compiled, not run")
        kernels = tmp_path / "cruise.cu"
        kernels.write_text(kernels.read_text().replace("z + row * CRUISE_NET_NX", "z"))
        with pytest.raises(rmpcgen.CheckError, match="Network on random states"):
            rmpcgen.crosscheck(tmp_path)


@pytest.mark.parametrize(
    ("error", "driver", "said"),
    [(100, 1, "there is no GPU"), (35, 0, "no CUDA driver"), (35, 1, "CUDA reports error 35")],
)
def test_a_cuda_error_is_not_taken_for_a_missing_gpu(built, tmp_path, error, driver, said):
    runtime = shutil.copytree(ROOT / "targets" / "cuda", tmp_path / "cuda") / "cpu" / "cuda_runtime.h"
    edit(runtime, r"cudaErrorNoDevice = 100", f"cudaErrorNoDevice = 100, given = {error}")
    edit(runtime, r"\*count = 1, cudaSuccess", "*count = 0, given")
    edit(runtime, r"\*version = 1", f"*version = {driver}")
    host = machine_for(built("table"))[1]
    for name, content in c_files(host.code, cuda=True).items():
        (tmp_path / name).write_bytes(content)
    assert said in Cuda(host.code, tmp_path, load_target(str(tmp_path / "cuda")), host, on_cpu=True).obstacle


@pytest.mark.parametrize("name", ["cortex-m0", "cortex-m4f", "rv32"])
def test_a_targets_flags_keep_a_loop_from_becoming_a_library_call(tmp_path, name):
    needs((target := load_target(name)).compiler)
    (tmp_path / "a.c").write_text("int a[99], b[99]; void f(void) { for (int i = 0; i < 99; i++) a[i] = b[i]; }")
    sh(target.compiler, *target.flags, "-c", "a.c", cwd=tmp_path)
    assert sh(f"{target.binutils}nm", "-u", tmp_path / "a.o") == ""


def test_a_target_is_a_folder_and_a_missing_tool_is_named(built, tmp_path):
    board = shutil.copytree(ROOT / "targets" / "rv32", tmp_path / "mine") / "target.toml"
    board.write_text(board.read_text().replace('compiler = "riscv64', 'compiler = "absent'))
    with pytest.raises(rmpcgen.InputError, match=r"needs absent-unknown-elf-gcc.*apt install gcc-riscv64"):
        rmpcgen.crosscheck(built("motor"), str(board.parent))


def test_the_users_flags_reach_the_compiler(built):
    assert rmpcgen.crosscheck(built("motor"), cflags="-Ofast -march=native -DRMPCGEN_ALLOW_FAST_MATH")
    with pytest.raises(rmpcgen.CheckError, match="no-such-flag"):
        rmpcgen.crosscheck(built("motor"), cflags="-fno-such-flag")
