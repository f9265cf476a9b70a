"""What a step says of itself."""

from enum import IntEnum


class Answer(IntEnum):
    """NAME_status."""

    OK = 0
    FALLBACK = 1
    SOFTENED = 2
    OUTSIDE = 3
    BAD_INPUT = 4
    STARTING = 5
