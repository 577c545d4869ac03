import math
import struct
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from howdah.formats.batch.column import Column
from howdah.formats.batch.record_batch import BYTES, LONG, NULL, TEXT, RecordLayout
from howdah.formats.errors import FormatError
from howdah.formats.java import to_string, writables
from howdah.formats.streaming import protocols, typed_text
from support.fixtures.formats import collect_pairs, make_batch


def encode_sized(code, data):
    return struct.pack(">Bi", code, len(data)) + data


def encode_number(code, letter, value):
    return struct.pack(">B" + letter, code, value)


def encode_vector(*items):
    return struct.pack(">Bi", 8, len(items)) + b"".join(items)


def encode_list(*items):
    return b"\x09" + b"".join(items) + b"\xff"


def encode_map(*pairs):
    return struct.pack(">Bi", 10, len(pairs)) + b"".join(map(b"".join, pairs))


def format_java_double(value):
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else repr(value).replace("inf", "Infinity")
    if value == 0 or 1e-3 <= abs(value) < 1e7:
        return repr(value)
    exact = Decimal(repr(value)).normalize()
    sign, (first, *rest), _ = exact.as_tuple()
    return f"{'-' * sign}{first}.{''.join(map(str, rest)) or 0}E{exact.adjusted()}"


# Payloads that look like headers are what could mislead the parser.
payloads = st.lists(st.sampled_from(b"\0\0\0\1\3\7\x08\x09\xffa"), max_size=12).map(bytes)
scalars = st.one_of(
    st.builds(encode_sized, st.sampled_from([0, 7, 50, 100, 200]), payloads),
    st.builds(encode_number, st.sampled_from([1, 2]), st.just("b"), st.integers(-1, 10)),
    st.builds(encode_number, st.sampled_from([3, 5]), st.just("i"), st.integers(-9, 2000)),
    st.builds(encode_number, st.sampled_from([4, 6]), st.just("q"), st.integers(-9, 2000)),
)
items = st.recursive(
    scalars,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3).map(lambda members: encode_vector(*members)),
        st.lists(inner, max_size=3).map(lambda members: encode_list(*members)),
        st.lists(st.tuples(inner, inner), max_size=2).map(lambda pairs: encode_map(*pairs)),
    ),
    max_leaves=6,
)


def parse_pairs(data, protocol, final=True):
    return protocols.parse_records(memoryview(data), protocol, b"\t", 1, final)


def check_every_prefix(protocol, pairs, rows):
    data = b"".join(rows)
    ends = np.cumsum([0, *map(len, rows)])
    for size in range(len(data) + 1):
        records, consumed = parse_pairs(data[:size], protocol, final=size == len(data))
        record_count = np.searchsorted(ends, size, "right") - 1
        assert (collect_pairs([records]), consumed) == (pairs[:record_count], ends[record_count])
    assert protocols.encode_records(records, protocol, b"\t") == data


@given(st.lists(st.tuples(items, items), max_size=3))
def test_typed_bytes_parse_at_every_prefix(pairs):
    check_every_prefix("TYPED_BYTES", pairs, list(map(b"".join, pairs)))


@given(st.lists(st.tuples(payloads, payloads), max_size=4))
def test_raw_bytes_parse_at_every_prefix(pairs):
    rows = [b"".join(len(part).to_bytes(4) + part for part in pair) for pair in pairs]
    check_every_prefix("RAW_BYTES", pairs, rows)


def test_many_typed_records_and_a_large_one():
    pairs = [
        (encode_sized(7, b"%d" % n), encode_list(*[encode_number(3, "i", n)] * (n % 4)))
        for n in range(30_000)
    ]
    pairs[9] = (
        encode_sized(0, bytes(1 << 20)),
        encode_vector(*[encode_list(b"\x02\x01")] * 100_000),
    )
    assert collect_pairs([parse_pairs(b"".join(map(b"".join, pairs)), "TYPED_BYTES")[0]]) == pairs


def test_key_only_text_has_no_values():
    records, _ = parse_pairs(b"a\tb\r\n\nc", "KEY_ONLY_TEXT")
    assert records.layout.value_type == NULL
    assert protocols.encode_records(records, "KEY_ONLY_TEXT", b"\t") == b"a\tb\n\nc\n"


INVALID_OUTPUTS = {
    "text as typed bytes": ("TYPED_BYTES", b"hello\tworld\n", "no item of at most 64 MiB"),
    "unknown code": ("TYPED_BYTES", b"\x02\x01\x0b", "no type code"),
    "negative length": ("TYPED_BYTES", encode_number(7, "i", -1), "no item of at most"),
    "negative count": ("TYPED_BYTES", encode_number(8, "i", -1), "bad count"),
    "stray list end": ("TYPED_BYTES", b"\xff", "stray list end"),
    "text as raw bytes": ("RAW_BYTES", b"hello\tworld\n", "found b'hell'"),
}


@pytest.mark.parametrize(
    ("protocol", "data", "message"), INVALID_OUTPUTS.values(), ids=INVALID_OUTPUTS
)
def test_invalid_output_is_rejected_before_eof(protocol, data, message):
    with pytest.raises(FormatError, match=message):
        parse_pairs(data, protocol, final=False)


@pytest.mark.parametrize("protocol", ["RAW_BYTES", "TYPED_BYTES"])
def test_final_key_without_value_is_error(protocol):
    with pytest.raises(FormatError, match="ends inside a record"):
        parse_pairs(bytes(5), protocol)


ONE, TEN = encode_number(3, "i", 1), encode_number(3, "i", 10)
RENDERINGS = {
    encode_sized(0, b"\x00\xab"): "00ab",
    encode_sized(100, b"a"): "61",
    encode_number(1, "b", -3): "-3",
    b"\x02\x01": "true",
    b"\x02\x00": "false",
    encode_number(4, "q", -(2**63)): "-9223372036854775808",
    encode_number(5, "f", 0.1): "0.1",
    encode_number(5, "f", 1.5e10): "1.5E10",
    encode_number(6, "d", 2.5): "2.5",
    encode_sized(7, "é".encode()): "é",
    encode_vector(): "[]",
    encode_vector(ONE, encode_sized(7, b"x")): "[1, x]",
    encode_list(encode_list(), encode_vector(TEN), ONE): "[[], [10], 1]",
    encode_map((TEN, encode_list(ONE)), (encode_number(3, "i", 9), ONE)): "{9=1, 10=[1]}",
    encode_map(
        (encode_sized(7, b"b"), ONE), (encode_sized(7, b"ab"), ONE), (encode_sized(7, b"b"), TEN)
    ): "{ab=1, b=10}",
}


def test_typed_bytes_text_matches_java():
    formatted = typed_text.format_items(Column.from_strings(RENDERINGS).spans).to_list()
    assert [text.decode() for text in formatted] == list(RENDERINGS.values())


def test_text_conversion_limits_nesting():
    def build_nested_list(depth):
        return Column.from_strings([b"\x09" * depth + b"\xff" * depth])

    assert typed_text.format_items(build_nested_list(100).spans)[0] == b"[" * 100 + b"]" * 100
    with pytest.raises(FormatError, match="nested more than 100 deep"):
        typed_text.format_items(build_nested_list(101).spans)


@given(st.lists(st.floats() | st.sampled_from([1e7, 9999999.0, 1e-3, 9.9e-4, 1e21, -0.0, 1.2e-6])))
def test_doubles_use_java_notation(values):
    formatted = to_string.format_numbers(np.array(values, float)).to_list()
    assert [text.decode() for text in formatted] == list(map(format_java_double, values))


ENCODINGS = {
    "TEXT": b"5,a\n",
    "KEY_ONLY_TEXT": b"5\n",
    "RAW_BYTES": b"\0\0\0\x08" + (5).to_bytes(8) + b"\0\0\0\x02\x01a",
    "TYPED_BYTES": encode_number(4, "q", 5) + encode_sized(7, b"a"),
}


@pytest.mark.parametrize("protocol", ENCODINGS)
def test_line_and_offset_are_encoded_in_each_protocol(protocol):
    records = make_batch([((5).to_bytes(8), b"a")], RecordLayout(key_type=LONG))
    assert protocols.encode_records(records, protocol, b",") == ENCODINGS[protocol]


def test_bytes_are_raw_for_a_command_and_hexadecimal_as_text():
    records = make_batch([(b"a\xff", b"")], RecordLayout(key_type=BYTES, value_type=BYTES))
    assert protocols.encode_records(records, "TEXT", b"\t") == b"a\xff\t\n"
    assert collect_pairs([writables.convert_batch_to_text(records)]) == [(b"61 ff", b"")]


@given(st.lists(st.integers(-(2**63), 2**63 - 1)), st.lists(st.floats(allow_nan=False)))
def test_numbers_sort_by_value(longs, doubles):
    for values, letter, name in ((longs, "q", "Long"), (doubles, "d", "Double")):
        keys = Column.from_strings(struct.pack(">" + letter, value) for value in values)
        sortable = writables.encode_sortable(
            keys.spans, f"org.apache.hadoop.io.{name}Writable"
        ).to_list()
        assert [value for _, value in sorted(zip(sortable, values, strict=True))] == sorted(values)


def test_offset_hashes_to_low_bits():
    keys = Column.from_strings([(2**32 + 5).to_bytes(8), (2**31).to_bytes(8)])
    assert writables.compute_hash_codes(keys.spans, LONG).tolist() == [5, -(2**31)]
    assert writables.compute_hash_codes(keys.spans, TEXT) is None
