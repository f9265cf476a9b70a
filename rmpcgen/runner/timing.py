"""The cycles that a Cortex-M core takes for Thumb instructions, with memory at zero wait states.

The figures are those of Arm's Technical Reference Manuals: for the M4 its table of processor instructions, its
load and store timings and its FPU table, and for the M0 its instruction set summary.
"""

import re
from dataclasses import dataclass
from typing import Any, Protocol

from capstone import arm

from rmpcgen.target import CoreName

_MEMORY = re.compile(r"v?(ld[rm]|st[rm]|push|pop)")
_MULTIPLY_ADD = re.compile(r"v(fn?m|n?ml)[as]")
_FLOAT_ARITHMETIC = re.compile(r"v(add|sub|n?mul|div|sqrt|cvtr?)")
_ONLY_READS = re.compile(r"cm[pn]|tst|teq|cbn?z|bl?x|vcmpe?|tb[bh]")
_SLOW = {"vdiv": 14, "vsqrt": 14, "sdiv": 7, "udiv": 7, "tbb": 2, "tbh": 2}  # an integer division takes 2 to 12


@dataclass(frozen=True)
class Instruction:
    """A double-precision register counts as its two single ones."""

    address: int
    size: int
    name: str
    data: tuple[int, ...]  # the registers that it names, but for those of an address
    pointers: tuple[int, ...]

    @property
    def is_memory(self) -> bool:
        return bool(_MEMORY.match(self.name))

    def is_single(self, kind: str) -> bool:
        """Whether it is a load or a store of one register."""
        return bool(re.fullmatch(f"v?{kind}(s?[bh])?", self.name)) and len(self.data) == 1

    @property
    def result(self) -> int | None:
        """The register that it computes, not from memory."""
        return self.data[0] if self.data and not (self.is_memory or _ONLY_READS.fullmatch(self.name)) else None


def decode(found: Any) -> Instruction:
    """From one of Capstone's, with its details."""
    name, data, pointers = found.insn_name(), [], []
    for operand in found.operands:
        if operand.type == arm.ARM_OP_MEM:
            pointers += [each for each in (operand.mem.base, operand.mem.index) if each]
        elif operand.type == arm.ARM_OP_REG and arm.ARM_REG_D0 <= operand.reg <= arm.ARM_REG_D15:
            data += [arm.ARM_REG_S0 + 2 * (operand.reg - arm.ARM_REG_D0) + half for half in (0, 1)]
        elif operand.type == arm.ARM_OP_REG:
            data.append(operand.reg)
    if re.match(r"v?(ld|st)m", name):
        pointers.append(data.pop(0))
    return Instruction(found.address, found.size, name, tuple(data), tuple(pointers))


class Timing(Protocol):
    def cycles(self, now: Instruction, before: Instruction | None) -> int:
        """`before` is the instruction that ran just before it, if no branch was taken between them."""

    def refill(self, branch: Instruction, target: Instruction | None) -> int:
        """What a taken branch adds."""


class CortexM4:
    def _alone(self, now: Instruction) -> int:
        if _MULTIPLY_ADD.fullmatch(now.name):
            return 3
        if now.is_single("str"):  # the write buffer hides its second cycle, unless the offset is a register
            return len(now.pointers)
        if now.is_memory:
            return 1 + len(now.data)
        return 2 if now.name == "vmov" and len(now.data) > 2 else _SLOW.get(now.name, 1)

    def cycles(self, now: Instruction, before: Instruction | None) -> int:
        if not before:
            return self._alone(now)
        if now.name == "it" and before.size == 2:  # it is folded into that one
            return 0
        # Neighbouring loads overlap. By timings of silicon, a VLDR does not.
        overlaps = now.is_single("str") or (now.is_single("ldr") and now.name != "vldr")
        if overlaps and before.is_single("ldr") and before.data[0] not in now.pointers:
            return 1
        # A float result comes a cycle late, except as the addend of a multiply-add. So does a computed address.
        is_late = _MULTIPLY_ADD.fullmatch(before.name) or _FLOAT_ARITHMETIC.fullmatch(before.name)
        operands = now.data if re.match(r"v(st|push|cmp)", now.name) else now.data[1:]
        return self._alone(now) + bool(before.result in now.pointers or (is_late and before.result in operands))

    def refill(self, branch: Instruction, target: Instruction | None) -> int:
        """The later the target's address is known, the longer. An unaligned wide target takes two fetches."""
        is_loaded = branch.is_memory or branch.name in ("tbb", "tbh")
        wait = 3 if is_loaded else 1 if branch.name in ("b", "bl", "cbz", "cbnz") else 2
        return min(3, wait + bool(target and target.size == 4 and target.address % 4))


class CortexM0:
    """With the single-cycle multiplier."""

    def cycles(self, now: Instruction, before: Instruction | None) -> int:
        return 1 + len(now.data) if now.is_memory else now.size // 2

    def refill(self, branch: Instruction, target: Instruction | None) -> int:
        return 2


TIMINGS: dict[CoreName, Timing] = {"cortex-m4": CortexM4(), "cortex-m0": CortexM0()}
