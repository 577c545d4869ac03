import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from howdah.formats.errors import FormatError
from howdah.protos.generated.job_pb2 import Input
from support.fixtures.formats import (
    enumerate_split_points,
    read_pairs,
    use_small_buffers,
)

TAGS = [
    (b"<r>", b"</r>"),
    (b"<r", b">"),
    (b"<r>", b">"),
    (b"--", b"--"),
    (b"<", b"--"),
    (b"r>", b"<r"),
]
FRAGMENTS = [b"<r>", b"</r>", b"<", b">", b"r", b"-", b"--", b"\n", b"some text"]
files = st.lists(st.sampled_from(FRAGMENTS), max_size=14).map(b"".join)


@given(files, st.sampled_from(TAGS), st.sampled_from([1, 3, 1000]))
def test_records_do_not_depend_on_split_points(data, tags, buffer_size):
    begin, end = tags
    expected = [(span, b"") for span in re.findall(begin + b".*?" + end, data, re.DOTALL)]
    tail = re.split(begin + b".*?" + end, data, flags=re.DOTALL)[-1]
    is_truncated = begin in tail or (begin.startswith(b"<r") and tail.endswith((b"<", b"<r")))
    config = {"format": Input.XML, "xml_begin": begin, "xml_end": end}
    with use_small_buffers(buffer_size):
        for split_points in enumerate_split_points(data):
            if is_truncated:
                with pytest.raises(FormatError, match="ends inside an XML record"):
                    read_pairs(data, split_points, **config)
            else:
                assert read_pairs(data, split_points, **config) == expected


def test_file_truncated_at_any_byte_of_its_last_record_is_rejected():
    first, last = b"<pages><page>a</page>\n", b"<page>b</page>"
    config = {"format": Input.XML, "xml_begin": b"<page>", "xml_end": b"</page>"}
    for size in range(1, len(last)):
        with pytest.raises(FormatError, match="ends inside an XML record"):
            read_pairs(first + last[:size], [9], **config)
    assert len(read_pairs(first + last + b"</pages>", [9], **config)) == 2
