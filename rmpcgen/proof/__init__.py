"""The checker. It states the conditions of docs/proof.md anew, and shares no formula with the design."""

from rmpcgen.proof.checker import violations
from rmpcgen.proof.final import final_set

__all__ = ["final_set", "violations"]
