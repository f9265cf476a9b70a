"""What a check found."""

from dataclasses import dataclass
from typing import Literal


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
