"""The machine operations that Numba lacks: unaligned loads, vector compares and prefetching.

Each is a Python function, which defines it and serves the interpreter, with an emitter of the
equivalent LLVM instructions. LLVM chooses the processor's own vector instructions for them.
An `offset` counts bytes, and the caller ensures that the whole access is within the array.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from .arrays import ByteArray, Int32Array, Int64Array, MutableByteArray
from .dispatch import Function

VECTOR_BYTES = 32
DOT_PRODUCT_BYTES = 16


def intrinsic(emit: Callable[..., Any]) -> Callable[[Function], Function]:
    """Declare that `emit(context, builder, *operands)` generates the decorated function's code."""

    def decorate_function(function: Function) -> Function:
        function.emit = emit  # type: ignore[attr-defined]
        return function

    return decorate_function


def _make_type(bits: int, lanes: int = 0) -> Any:
    from llvmlite import ir

    return ir.VectorType(ir.IntType(bits), lanes) if lanes else ir.IntType(bits)


def _emit_address(context: Any, builder: Any, array: Any, index: Any, count: Any, kind: Any) -> Any:
    """Return a pointer to `count` elements from `index`, checked under NUMBA_BOUNDSCHECK=1."""
    if context.enable_boundscheck:
        end = builder.add(index, index.type(count) if isinstance(count, int) else count)
        is_negative = builder.icmp_signed("<", index, index.type(0))
        with builder.if_then(builder.or_(is_negative, builder.icmp_signed(">", end, array.nitems))):
            context.call_conv.return_user_exc(builder, IndexError, ("access is out of bounds",))
    return builder.bitcast(builder.gep(array.data, [index]), kind.as_pointer())


def _emit_load(context: Any, builder: Any, array: Any, index: Any, bits: int, lanes: int) -> Any:
    address = _emit_address(context, builder, array, index, lanes, _make_type(bits, lanes))
    return builder.load(address, align=1)


def _slice_checked(data: Any, offset: int, size: int) -> Any:
    if offset < 0 or offset + size > len(data):
        raise IndexError(f"{size} elements at {offset} are outside an array of {len(data)}")
    return data[offset : offset + size]


def _emit_load_word(context: Any, builder: Any, data: Any, offset: Any) -> Any:
    vector = _emit_load(context, builder, data, offset, 8, 8)
    return builder.bswap(builder.bitcast(vector, _make_type(64)))


@intrinsic(_emit_load_word)
def load_word(data: ByteArray, offset: int) -> int:
    """Return the eight bytes at `offset` as a signed big-endian integer."""
    return int.from_bytes(_slice_checked(data, offset, 8), signed=True)


def _emit_store_word(context: Any, builder: Any, data: Any, offset: Any, word: Any) -> None:
    address = _emit_address(context, builder, data, offset, 8, word.type)
    builder.store(builder.bswap(word), address, align=1)


@intrinsic(_emit_store_word)
def store_word(data: MutableByteArray, offset: int, word: int) -> None:
    """Write `word` at `offset` as eight big-endian bytes."""
    _slice_checked(data, offset, 8)[:] = word.to_bytes(8, signed=True)


def _emit_copy(size: int, context: Any, builder: Any, *operands: Any) -> None:
    target, target_offset, source, source_offset = operands
    vector = _emit_load(context, builder, source, source_offset, 8, size)
    address = _emit_address(context, builder, target, target_offset, size, vector.type)
    builder.store(vector, address, align=1)


@intrinsic(partial(_emit_copy, 4))
def copy_4_bytes(target: MutableByteArray, offset: int, source: ByteArray, start: int) -> None:
    move_bytes(target, offset, source, start, 4)


@intrinsic(partial(_emit_copy, 16))
def copy_16_bytes(target: MutableByteArray, offset: int, source: ByteArray, start: int) -> None:
    move_bytes(target, offset, source, start, 16)


@intrinsic(partial(_emit_copy, 32))
def copy_32_bytes(target: MutableByteArray, offset: int, source: ByteArray, start: int) -> None:
    move_bytes(target, offset, source, start, 32)


def _emit_move(context: Any, builder: Any, *operands: Any) -> None:
    from numba.core.cgutils import raw_memmove

    target, offset, source, start, size = operands
    to_address = _emit_address(context, builder, target, offset, size, _make_type(8))
    from_address = _emit_address(context, builder, source, start, size, _make_type(8))
    raw_memmove(builder, to_address, from_address, size, 1)


@intrinsic(_emit_move)
def move_bytes(
    target: MutableByteArray, offset: int, source: ByteArray, start: int, size: int
) -> None:
    """Copy `size` bytes from `source[start]` to `target[offset]`. The ranges may overlap."""
    _slice_checked(target, offset, size)[:] = _slice_checked(source, start, size)


def _emit_bit_mask(builder: Any, comparison: Any) -> Any:
    return builder.zext(builder.bitcast(comparison, _make_type(VECTOR_BYTES)), _make_type(64))


def _emit_match(context: Any, builder: Any, data: Any, offset: Any, byte: Any) -> Any:
    vector = _emit_load(context, builder, data, offset, 8, VECTOR_BYTES)
    first_lane = builder.insert_element(
        vector.type(None), builder.trunc(byte, _make_type(8)), _make_type(32)(0)
    )
    repeated = builder.shuffle_vector(first_lane, first_lane, _make_type(32, VECTOR_BYTES)(None))
    return _emit_bit_mask(builder, builder.icmp_unsigned("==", vector, repeated))


@intrinsic(_emit_match)
def match_vector(data: ByteArray, offset: int, byte: int) -> int:
    """Return a mask in which bit i is set if `data[offset + i]` is `byte`, for 32 bytes."""
    vector, mask, index = bytes(_slice_checked(data, offset, VECTOR_BYTES)), 0, -1
    while (index := vector.find(byte, index + 1)) >= 0:
        mask |= 1 << index
    return mask


def _emit_mismatch(context: Any, builder: Any, data: Any, left: Any, right: Any) -> Any:
    vectors = [_emit_load(context, builder, data, at, 8, VECTOR_BYTES) for at in (left, right)]
    mask = _emit_bit_mask(builder, builder.icmp_unsigned("!=", *vectors))
    return _emit_trailing_zeros(context, builder, builder.or_(mask, mask.type(1 << VECTOR_BYTES)))


@intrinsic(_emit_mismatch)
def count_equal_bytes(data: ByteArray, left: int, right: int) -> int:
    """Return for how many bytes, up to 32, `data` is the same from `left` as from `right`."""
    difference = int.from_bytes(_slice_checked(data, left, VECTOR_BYTES))
    difference ^= int.from_bytes(_slice_checked(data, right, VECTOR_BYTES))
    return VECTOR_BYTES - (difference.bit_length() + 7) // 8


def _emit_trailing_zeros(context: Any, builder: Any, mask: Any) -> Any:
    return builder.cttz(mask, _make_type(1)(0))


@intrinsic(_emit_trailing_zeros)
def count_trailing_zeros(mask: int) -> int:
    """Return the index of the lowest set bit of `mask`, which is not 0."""
    return (mask & -mask).bit_length() - 1


@intrinsic(lambda context, builder, mask: builder.ctpop(mask))
def count_set_bits(mask: int) -> int:
    """Return the number of set bits of `mask`, which is not negative."""
    return mask.bit_count()


def _emit_dot_product(context: Any, builder: Any, *operands: Any) -> Any:
    from llvmlite import ir
    from numba.core.cgutils import get_or_insert_function

    data, offset, weights, index = operands
    factors = _emit_load(context, builder, weights, index, 32, DOT_PRODUCT_BYTES)
    vector = _emit_load(context, builder, data, offset, 8, DOT_PRODUCT_BYTES)
    add_lanes = get_or_insert_function(
        builder.module,
        ir.FunctionType(_make_type(32), [factors.type]),
        f"llvm.vector.reduce.add.v{DOT_PRODUCT_BYTES}i32",
    )
    total = builder.call(add_lanes, [builder.mul(builder.sext(vector, factors.type), factors)])
    return builder.zext(total, _make_type(64))


@intrinsic(_emit_dot_product)
def compute_dot_product(data: ByteArray, offset: int, weights: Int32Array, index: int) -> int:
    """Return the sum of 16 signed bytes times `weights[index:]`, modulo 2**32."""
    vector = _slice_checked(data, offset, DOT_PRODUCT_BYTES).cast("b")
    factors = _slice_checked(weights, index, DOT_PRODUCT_BYTES)
    return int(sum(map(int.__mul__, vector, factors))) & 0xFFFFFFFF


def _emit_mix(context: Any, builder: Any, left: Any, right: Any) -> Any:
    product = builder.mul(*(builder.zext(word, _make_type(128)) for word in (left, right)))
    high = builder.lshr(product, product.type(64))
    return builder.trunc(builder.xor(product, high), _make_type(64))


@intrinsic(_emit_mix)
def mix_words(left: int, right: int) -> int:
    """Return a hash of two words: the exclusive or of the halves of their unsigned product."""
    high, low = divmod(left % 2**64 * (right % 2**64), 2**64)
    return ((high ^ low) + 2**63) % 2**64 - 2**63


def _emit_expect(context: Any, builder: Any, condition: Any) -> Any:
    from llvmlite import ir

    kind = ir.FunctionType(condition.type, [condition.type, condition.type])
    function = builder.module.declare_intrinsic("llvm.expect.i1", fnty=kind)
    return builder.call(function, [condition, condition.type(1)])


@intrinsic(_emit_expect)
def is_likely(condition: bool) -> bool:
    """Return `condition`, and have the code for its being false moved out of the way."""
    return condition


def _emit_prefetch(context: Any, builder: Any, array: Any, index: Any) -> None:
    from llvmlite import ir

    address = builder.bitcast(builder.gep(array.data, [index]), _make_type(8).as_pointer())
    option = _make_type(32)
    kind = ir.FunctionType(ir.VoidType(), [address.type, option, option, option])
    function = builder.module.declare_intrinsic("llvm.prefetch.p0", fnty=kind)
    builder.call(function, [address, option(0), option(3), option(1)])  # Read, keep, data.


@intrinsic(_emit_prefetch)
def prefetch_byte(data: ByteArray, offset: int) -> None:
    """Start loading `data[offset]` into the processor's cache. Any `offset` is allowed."""


@intrinsic(_emit_prefetch)
def prefetch_int32(numbers: Int32Array, index: int) -> None:
    """Start loading `numbers[index]` into the processor's cache. Any `index` is allowed."""


@intrinsic(_emit_prefetch)
def prefetch_int64(numbers: Int64Array, index: int) -> None:
    """Start loading `numbers[index]` into the processor's cache. Any `index` is allowed."""
