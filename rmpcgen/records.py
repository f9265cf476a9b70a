"""Array types for frozen records. pydantic reads and writes them as nested lists that round-trip exactly."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray
from pydantic import GetPydanticSchema
from pydantic_core import core_schema


def _read(stored: Any) -> NDArray[Any]:
    try:
        return np.array(stored["values"], dtype=np.dtype(stored["dtype"])).reshape(stored["shape"])
    except (KeyError, TypeError) as error:
        raise ValueError("expected an array with dtype, shape and values") from error


def _write(array: NDArray[Any]) -> dict[str, Any]:
    # JSON has no infinity, and numpy reads the text "inf" back as one.
    values = [value if np.isfinite(value) else str(value) for value in array.ravel().tolist()]
    return {"dtype": array.dtype.name, "shape": array.shape, "values": values}


def _schema(*_: Any) -> core_schema.CoreSchema:
    writer = core_schema.plain_serializer_function_ser_schema(_write)
    return core_schema.no_info_plain_validator_function(_read, serialization=writer)


type Array = Annotated[NDArray[Any], GetPydanticSchema(_schema)]

type Progress = Callable[[str, int, int], None]
"""Called with a stage's name, the work done and the work in all."""


def silent(stage: str, done: int, total: int) -> None:
    """The progress callback that shows nothing."""
