"""Block LMIs: one record, two solvers and an independent check."""

from rmpcgen.sdp.batched import solve_batched
from rmpcgen.sdp.check import Outcome, check
from rmpcgen.sdp.program import Affine, Block, Candidate, Program, diagonal, lmi, variable
from rmpcgen.sdp.reference import compile_reference, solve_reference

__all__ = [
    "Affine",
    "Block",
    "Candidate",
    "Outcome",
    "Program",
    "check",
    "compile_reference",
    "diagonal",
    "lmi",
    "solve_batched",
    "solve_reference",
    "variable",
]
