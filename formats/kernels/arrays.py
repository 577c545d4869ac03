"""The array types of kernel parameters. A kernel's signature is read from these annotations."""

from typing import Annotated, Any

import numpy as np
from numpy.typing import NDArray

Buffer = bytes | bytearray | memoryview

# All are one-dimensional and contiguous.
ByteArray = Annotated[NDArray[np.uint8], "uint8", "readonly"]
MutableByteArray = Annotated[NDArray[np.uint8], "uint8"]
Int32Array = Annotated[NDArray[np.int32], "int32"]
Int64Array = Annotated[NDArray[np.int64], "int64"]
Float64Array = Annotated[NDArray[np.float64], "float64"]
BoolArray = Annotated[NDArray[np.bool_], "bool_"]

IntArray = NDArray[np.integer[Any]]  # Of any width and stride, so not for kernels.


def view_bytes(buffer: Buffer) -> ByteArray:
    """Return an array that shares the memory of `buffer`."""
    return np.frombuffer(buffer, np.uint8)


def to_int32(numbers: IntArray) -> Int32Array:
    """Return `numbers` in the form that kernels take, copied only if necessary."""
    array = np.ascontiguousarray(numbers, np.int32)
    return array if array.flags.writeable else array.copy()
