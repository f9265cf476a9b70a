"""What a check found."""

from dataclasses import dataclass
from typing import Literal

from rmpcgen.errors import CheckError


@dataclass(frozen=True)
class Verdict:
    """`detail` gives the sample count of a test, or the state of a failure. A `required` failure is exit code 1."""

    name: str
    result: Literal["proved", "tested", "failed", "not run"]
    detail: str
    required: bool = True

    @property
    def blocks(self) -> bool:
        return self.required and self.result == "failed"


class VerdictError(CheckError):
    """A required check failed. `verdicts` holds all that were reached."""

    def __init__(self, verdicts: list[Verdict]) -> None:
        super().__init__("\n".join(f"{each.name} failed: {each.detail}" for each in verdicts if each.blocks))
        self.verdicts = verdicts


def insist(verdicts: list[Verdict]) -> None:
    if any(verdict.blocks for verdict in verdicts):
        raise VerdictError(verdicts)
