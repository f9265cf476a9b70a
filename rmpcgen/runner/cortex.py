"""Call the functions of a linked program on an emulated Cortex-M, and add up their cycles."""

from collections import Counter
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import capstone
import unicorn
from elftools.elf.elffile import ELFFile
from unicorn import arm_const

from rmpcgen.errors import CheckError
from rmpcgen.runner.timing import TIMINGS, Instruction, decode
from rmpcgen.target import CoreName

_MEMORY_BYTES = 1 << 26  # from address zero. The linker's default layout puts the program at its start
ARGUMENTS = _MEMORY_BYTES // 2  # the caller may use the memory from here up. The stack grows down from here
_RETURN = ARGUMENTS + 2  # where a call ends

Block = tuple[int, int]
"""The address and the bytes of some instructions that run one after the other."""


class Work(NamedTuple):
    instructions: int
    cycles: int


class Cortex:
    """The program's variables keep their values from call to call."""

    def __init__(self, program: Path, core: CoreName) -> None:
        self.timing, self.trace = TIMINGS[core], list[Block]()
        self.emulator = unicorn.Uc(unicorn.UC_ARCH_ARM, unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS)
        self.emulator.ctl_set_cpu_model(arm_const.UC_CPU_ARM_CORTEX_M4)  # which runs an M0's code too
        self.emulator.mem_map(0, _MEMORY_BYTES)
        with program.open("rb") as file:
            elf = ELFFile(file)
            for segment in elf.iter_segments("PT_LOAD"):
                self.emulator.mem_write(segment["p_vaddr"], segment.data())
            symbols = next(elf.iter_sections("SHT_SYMTAB")).iter_symbols()
            self.addresses: dict[str, int] = {each.name: each["st_value"] for each in symbols}
        self.decoder = capstone.Cs(capstone.CS_ARCH_ARM, capstone.CS_MODE_THUMB | capstone.CS_MODE_MCLASS)
        self.decoder.detail = True
        note = self.trace.append
        self.emulator.hook_add(unicorn.UC_HOOK_BLOCK, lambda _, address, size, __: note((address, size)))
        self._decoded, self.work_of = cache(self._decode), cache(self._work_of)

    def _decode(self, block: Block) -> list[Instruction]:
        return [decode(each) for each in self.decoder.disasm(bytes(self.emulator.mem_read(*block)), block[0])]

    def _work_of(self, earlier: Block | None, block: Block) -> Work:
        """An instruction that an IT block skips is charged as if it ran."""
        code, before, refill = self._decoded(block), None, 0
        if earlier and sum(earlier) == block[0]:
            before = self._decoded(earlier)[-1]
        elif earlier:
            refill = self.timing.refill(self._decoded(earlier)[-1], code[0])
        return Work(len(code), refill + sum(map(self.timing.cycles, code, [before, *code], strict=False)))

    def write(self, address: int, data: bytes) -> None:
        self.emulator.mem_write(address, data)

    def read(self, address: int, count: int) -> bytes:
        return bytes(self.emulator.mem_read(address, count))

    def call(self, function: str, *arguments: int) -> Work:
        """From its first instruction to the end of its return. It takes up to four integers or addresses."""
        for i, value in enumerate(arguments):
            self.emulator.reg_write(arm_const.UC_ARM_REG_R0 + i, value)
        self.emulator.reg_write(arm_const.UC_ARM_REG_SP, ARGUMENTS)
        self.emulator.reg_write(arm_const.UC_ARM_REG_LR, _RETURN | 1)  # the lowest bit keeps the core in Thumb state
        self.trace.clear()
        try:
            self.emulator.emu_start(self.addresses[function], _RETURN)
        except unicorn.UcError as error:
            raise CheckError(f"{function} stopped on the emulated core: {error}.") from error
        instructions, cycles = 0, self.timing.refill(self._decoded(self.trace[-1])[-1], None)
        for pair, times in Counter(pairwise([None, *self.trace])).items():
            work = self.work_of(*pair)
            instructions, cycles = instructions + times * work.instructions, cycles + times * work.cycles
        return Work(instructions, cycles)
