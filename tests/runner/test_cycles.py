from dataclasses import replace

import numpy as np
import pytest
from support import example, needs, quick, sh

import rmpcgen
from rmpcgen.network import Network
from rmpcgen.pipeline.affording import Allowance
from rmpcgen.pipeline.delivery import choose_delivery
from rmpcgen.pipeline.opening import machine_for
from rmpcgen.runner.calls import Op, make_calls
from rmpcgen.runner.cortex import ARGUMENTS, Cortex
from rmpcgen.runner.footprint import count_calls, model_calls
from rmpcgen.runner.machines import Board
from rmpcgen.spec import load_spec
from rmpcgen.spec.schema import Budget
from rmpcgen.store.loading import load
from rmpcgen.target import load_target
from rmpcgen.training.learn import Learned
from rmpcgen.verification.budget import Count, Footprint, check_budget, time_notes

RETURN = 3  # the cycles of bx lr


@pytest.fixture(autouse=True)
def _toolchain():
    needs("arm-none-eabi-gcc", "qemu-system-arm")


@pytest.mark.parametrize(
    ("core", "code", "cycles"),
    [
        # Counted by hand from the manuals' tables.
        ("cortex-m4", "ldr r1, [r0]; ldr r2, [r0, #4]; ldr r3, [r0, #8]", 2 + 1 + 1),
        ("cortex-m4", "str r0, [r0]; ldr r1, [r0]; ldr r2, [r1]", 1 + 2 + 2),
        ("cortex-m4", "adds r0, #4; ldr r1, [r0]", 1 + 3),
        ("cortex-m4", "vldmia r0!, {s0-s5}; vldr s6, [r0]; vldr s7, [r0]", 7 + 2 + 2),
        ("cortex-m4", "vpush {d8-d9}; vpop {d8-d9}", 5 + 5),
        ("cortex-m4", "vmul.f32 s0, s1, s2; vadd.f32 s3, s3, s0; vadd.f32 s4, s4, s5", 1 + 2 + 1),
        ("cortex-m4", "vfma.f32 s0, s1, s2; vfma.f32 s0, s3, s4; vdiv.f32 s5, s1, s2", 3 + 3 + 14),
        ("cortex-m4", "ldrd r1, r2, [r0]; smlad r3, r1, r2, r3", 3 + 1),
        ("cortex-m4", "cmp r0, #0; it eq; moveq r1, #1", 1 + 0 + 1),
        ("cortex-m4", "movs r1, #5; 1: subs r1, #1; bne 1b", 1 + 5 * 2 + 4),
        ("cortex-m0", "movs r1, #5; 1: subs r1, #1; bne 1b", 1 + 5 * 2 + 4 * 2),
        ("cortex-m0", "ldr r1, [r0]; str r1, [r0]; muls r1, r1; push {r4, r5}; pop {r4, r5}", 2 + 2 + 1 + 3 + 3),
    ],
)
def test_the_model_counts_as_the_manuals_do(tmp_path, core, code, cycles):
    source = f".syntax unified; .thumb; .global f; .thumb_func; f: {code}; bx lr\n"
    options = "-mcpu=cortex-m4", "-mfpu=fpv4-sp-d16", "-nostdlib", "-Wl,--entry=f", "-x", "assembler", "-"
    sh("arm-none-eabi-gcc", *options, "-o", tmp_path / "f", input=source)
    assert Cortex(tmp_path / "f", core).call("f", ARGUMENTS + 64).cycles == cycles + RETURN


def test_its_instructions_are_those_that_qemu_counts(built):
    folder, target = built("motor"), load_target("cortex-m4f")
    host = machine_for(folder)[1]
    calls = make_calls(host.code, Op.STEP, np.random.default_rng(0).normal(size=(20, 2)), host.fresh_states(20))
    instructions, cycles = model_calls(host.code, folder, target, calls)
    np.testing.assert_allclose(instructions, count_calls(Board(host.code, folder, target), calls), atol=8)
    assert (instructions < cycles).all()


def test_each_budget_is_held_against_its_own_unit():
    modelled = Footprint("m4", 1, 1, 1, "cycles", Count(900, 1000), instructions=Count(500, 600))
    counted = Footprint("host", 1, 1, 1, "instructions", Count(500, 600))

    def results(footprint, **budget):
        return [each.result for each in check_budget(footprint, Budget(**budget))]

    assert results(modelled, cycles=1000, instructions=600) == ["tested"]
    assert results(modelled, cycles=999) == results(modelled, instructions=599) == ["failed"]
    assert results(counted, cycles=1) == ["not run"]
    assert results(modelled, clock=1e6) == []


@pytest.mark.parametrize(
    ("share", "budget", "is_noted"), [(0.4, {}, 0), (0.6, {}, 1), (0.6, {"cycles": 9}, 0), (2, {"cycles": 9}, 1)]
)
def test_a_slow_step_is_noted(share, budget, is_noted):
    footprint = Footprint("m4", 1, 1, 1, "cycles", Count(1, 1), clock=1e8, sample_share=share)
    assert len(time_notes(footprint, Budget(**budget))) == is_noted


def test_by_default_a_network_fits_only_within_half_a_sample(built):
    trained, delivery = load(built("motor")).controller, choose_delivery("cortex-m4f")

    def allowance(clock, **network):
        spec = example("starter", budget={"clock": clock}, network=network)
        return Allowance([replace(trained, source=load_spec(spec), network=Network(), quantisation=None)], delivery)

    least = 2 * allowance(1e9)._footprint(trained).step.worst / trained.problem.frame.dt
    learned = Learned(trained.network, trained.quantisation)
    assert allowance(1.01 * least).fits(learned)
    assert not allowance(0.99 * least).fits(learned)
    assert allowance(0.99 * least, hidden=[8, 8]).fits(learned)


def test_a_clock_in_megahertz_is_refused():
    with pytest.raises(rmpcgen.InputError, match=r"budget\.clock"):
        rmpcgen.check(quick("antenna", budget={"clock": 168}))
