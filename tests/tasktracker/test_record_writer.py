import gzip
from pathlib import Path
from unittest import mock

import pytest

from howdah.formats.batch.record_batch import LONG, NULL, RecordLayout
from howdah.protos.generated.job_pb2 import Output
from howdah.tasktracker.reporter import Reporter
from howdah.tasktracker.task.output_directory import OutputDirectory
from support.fixtures.formats import TABBED, make_batch, write_part

PAIRS = [(b"a", b"1"), (b"b", b""), (b"", b"\t")]
TEXTS = {
    "same separator": (PAIRS, TABBED, b"\t", b"a\t1\nb\t\n\t\t\n"),
    "other separator": (PAIRS, TABBED, b"::", b"a::1\nb::\n::\t\n"),
    "empty separator": (PAIRS, RecordLayout(b",", b"\n"), b"", b"a\t1\nb\n\t\t\n"),
    "null value": ([(b"a", b"")], RecordLayout(value_type=NULL), b"\t", b"a\n"),
    "null key": ([(b"", b"a")], RecordLayout(key_type=NULL), b"\t", b"a\n"),
    "both null": ([(b"", b"")], RecordLayout(key_type=NULL, value_type=NULL), b"\t", b""),
    "offsets": ([((12).to_bytes(8), b"a")], RecordLayout(key_type=LONG), b"\t", b"12\ta\n"),
}


@pytest.mark.parametrize(("pairs", "layout", "separator", "text"), TEXTS.values(), ids=TEXTS)
def test_text_output_matches_hadoop(pairs, layout, separator, text):
    records = make_batch(pairs, layout)
    batches = [records.slice_rows(0, 1), records.slice_rows(1, len(pairs))]
    assert write_part(batches, separator=separator) == {"part-00007": text}


@pytest.mark.parametrize(("pairs", "text"), [([], b""), (PAIRS[:1], b"a\t1\n")])
def test_compressed_part_has_codec_suffix(pairs, text):
    assert gzip.decompress(write_part([make_batch(pairs)], codec="gz")["part-00007.gz"]) == text


def test_part_creation_follows_lazy_and_null_options():
    nothing, something = [make_batch([])], [make_batch(PAIRS)]
    assert write_part(nothing) == {"part-00007": b""}
    assert write_part(nothing, lazy=True) == {}
    assert list(write_part(something, lazy=True)) == ["part-00007"]
    assert write_part(something, format=Output.NULL) == {}


@pytest.mark.parametrize("is_last", [True, False])
def test_slot_is_released_between_last_batch_and_close_of_last_part(is_last):
    events = []
    fs = mock.Mock(uri="file:")
    fs.create.return_value.close = lambda: events.append("close")
    reporter = Reporter("", lambda progress: events.append(f"syncing={progress.syncing}"))

    def iterate_batches():
        yield from ()
        events.append("end of batches")

    directory = OutputDirectory(fs, "/staging", Output(), reporter, Path(), str)
    directory.write_part(0, iterate_batches(), RecordLayout(), is_last)
    # A small part that is not the last is held back, to be created with the later ones.
    assert events == ["end of batches", *["syncing=True", "close"] * is_last]
