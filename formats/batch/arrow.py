"""Columns and numbers as Arrow arrays, without copying. Importing this loads Arrow."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from ..kernels.arrays import view_bytes
from .column import Column


def wrap_numbers(numbers: NDArray[Any]) -> Any:
    """Return `numbers` as an Arrow array. `pa.array` would import pandas where it is installed."""
    buffer = pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), [None, buffer])


def unwrap_numbers(array: Any, dtype: Any) -> NDArray[Any]:
    """Return the values of an Arrow `array` of numbers that has no nulls."""
    numbers = np.frombuffer(array.buffers()[1] or b"", dtype, array.offset + len(array))
    return numbers[array.offset :]


def wrap_column(column: Column) -> Any:
    """Return `column` as an Arrow `binary` array."""
    buffers = [None, pa.py_buffer(column.offsets), pa.py_buffer(column.data)]
    return pa.Array.from_buffers(pa.binary(), len(column), buffers, null_count=0)


def unwrap_column(array: Any) -> Column:
    """Return the strings of an Arrow `binary` or `string` array that has no nulls."""
    _, offsets, data = array.buffers()
    all_offsets = np.frombuffer(offsets, np.int32, array.offset + len(array) + 1)
    return Column(view_bytes(data or b""), all_offsets[array.offset :])
