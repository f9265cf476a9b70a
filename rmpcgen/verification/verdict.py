"""What a check found."""

from dataclasses import dataclass
from typing import Literal

from rmpcgen.errors import CheckError


@dataclass(frozen=True)
class Verdict:
    """`detail` gives the sample count of a test, or the state of a failure. Every failure is exit code 1.

    "unknown" is a check that ran and settled nothing, and "not run" one that could not start.
    """

    name: str
    result: Literal["proved", "tested", "unknown", "not run", "failed"]
    detail: str

    @property
    def failed(self) -> bool:
        return self.result == "failed"


class VerdictError(CheckError):
    """A check failed. `verdicts` holds all that were reached."""

    def __init__(self, verdicts: list[Verdict]) -> None:
        super().__init__("\n".join(f"{each.name} failed: {each.detail}" for each in verdicts if each.failed))
        self.verdicts = verdicts


def insist(verdicts: list[Verdict]) -> None:
    if any(verdict.failed for verdict in verdicts):
        raise VerdictError(verdicts)
