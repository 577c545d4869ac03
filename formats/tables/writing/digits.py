"""Kernels that read the digits of JSON numbers, and compare them with what a type holds."""

from ...kernels.arrays import BoolArray, ByteArray, Float64Array, Int32Array, Int64Array
from ...kernels.dispatch import kernel

_MINUS, _POINT, _ZERO, _NINE = b"-.09"
_MAX_EXPONENT = 1 << 28
_MAX_SIGNIFICAND_DIGITS = 18
_SAFE_DIGITS = 15  # Every decimal of this many digits survives conversion to a normal double.
_SAFE_MAGNITUDE = 300  # Within this power of ten, a double is normal.
_SPLITTER = 2**27 + 1


@kernel
def parse_short_integers(
    data: ByteArray, starts: Int32Array, sizes: Int32Array, tokens: Int32Array, numbers: Int64Array
) -> bool:
    """Parse `tokens`, which are integers or nulls. Return False if one may not fit in 64 bits."""
    for row in range(len(tokens)):
        start, size, number = starts[tokens[row]], sizes[tokens[row]], 0
        if size > _MAX_SIGNIFICAND_DIGITS:
            return False
        if size and data[start] <= _NINE:
            is_negative = data[start] == _MINUS
            for offset in range(start + is_negative, start + size):
                number = 10 * number + data[offset] - _ZERO
            number = -number if is_negative else number
        numbers[row] = number
    return True


@kernel
def measure_numbers(
    data: ByteArray,
    offsets: Int32Array,
    significands: Int64Array,
    digit_counts: Int32Array,
    exponents: Int32Array,
) -> None:
    """Express the magnitude of each number in a column as `significand * 10 ** exponent`.

    A significand has neither leading nor trailing zeros, and is only valid up to 18 digits. Zero,
    NaN, an infinity and an empty string have no digits and the exponent 0.
    """
    for row in range(len(exponents)):
        offset, end = offsets[row], offsets[row + 1]
        point, significand, digit_count, exponent = -1, 0, 0, 0
        while offset < end and data[offset] <= _ZERO:  # The sign, leading zeros, and a point.
            point = offset if data[offset] == _POINT else point
            offset += 1
        while offset < end and data[offset] <= _NINE:
            if data[offset] == _POINT:
                point = offset
            else:
                if digit_count < _MAX_SIGNIFICAND_DIGITS:
                    significand = 10 * significand + data[offset] - _ZERO
                digit_count += 1
            offset += 1
        if digit_count:
            if offset < end:
                for index in range(offset + 1, end):
                    if data[index] >= _ZERO:
                        exponent = min(10 * exponent + data[index] - _ZERO, _MAX_EXPONENT)
                exponent = -exponent if data[offset + 1] == _MINUS else exponent
            exponent -= offset - point - 1 if point >= 0 else 0
            while data[offset - 1] <= _ZERO:
                offset -= 1
                if data[offset] == _ZERO:
                    if digit_count <= _MAX_SIGNIFICAND_DIGITS:
                        significand //= 10
                    digit_count, exponent = digit_count - 1, exponent + 1
        significands[row], digit_counts[row], exponents[row] = significand, digit_count, exponent


@kernel
def flag_preserved_numbers(
    significands: Int64Array,
    digit_counts: Int32Array,
    exponents: Int32Array,
    doubles: Float64Array,
    powers_of_ten: Float64Array,
    is_preserved: BoolArray,
) -> None:
    """Flag numbers whose `doubles` surely round back to their digits. Others may do so too.

    `powers_of_ten` are those that a double holds exactly. Dekker's algorithm multiplies by one
    without a rounding error.
    """
    for row in range(len(doubles)):
        digit_count, scale = digit_counts[row], -exponents[row]
        if digit_count <= _SAFE_DIGITS:
            is_preserved[row] = abs(digit_count - scale) <= _SAFE_MAGNITUDE
        elif digit_count <= _MAX_SIGNIFICAND_DIGITS and 0 <= scale < len(powers_of_ten):
            left, right = abs(doubles[row]), powers_of_ten[scale]
            left_high = _SPLITTER * left - (_SPLITTER * left - left)
            right_high = _SPLITTER * right - (_SPLITTER * right - right)
            left_low, right_low, product = left - left_high, right - right_high, left * right
            error = left_high * right_high - product + left_high * right_low + left_low * right_high
            error += left_low * right_low
            whole = int(product)
            is_preserved[row] = abs(whole - significands[row] + (product - whole) + error) < 0.5
        else:
            is_preserved[row] = False
