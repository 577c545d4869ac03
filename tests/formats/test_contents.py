"""Identifying files, and decoding codecs and archives in the same way for jobs and `-text`."""

import bz2
import codecs
import gzip
import io
import lzma
import random
import tarfile
import zipfile

import fastavro
import pyarrow
import pyarrow.orc
import pyarrow.parquet
import pytest

from howdah.formats.codecs import CODECS, compress
from howdah.formats.errors import FormatError
from howdah.formats.file_types import HEAD_BYTES, identify_file
from howdah.formats.to_text import decode_to_text
from howdah.protos.generated.job_pb2 import Input, Output, StreamFormat
from howdah.web.ui import previews
from support.fixtures.formats import make_batch, make_reader, use_small_buffers, write_part

TEXT = b"".join(b"line %d\n" % index for index in range(200))
MEMBERS = {
    "logs/": b"",
    "logs/a.log": b"1\n2",
    "__MACOSX/logs/._a.log": b"\0\x05\x16\x07",
    "logs/.DS_Store": b"\0\0\0\x01Bud1",
    "empty": b"",
    "logs/b.log.gz": gzip.compress(b"3\n"),
    "c": b"4\n",
}


def build_zip(members, compression=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return file.getvalue()


def build_tar(members):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size, info.type = len(content), tarfile.DIRTYPE if name[-1] == "/" else b"0"
            archive.addfile(info, io.BytesIO(content))
    return file.getvalue()


def build_table(write_table):
    write_table(pyarrow.table({"n": range(1000)}), file := io.BytesIO())
    return file.getvalue()


def build_avro():
    fastavro.writer(file := io.BytesIO(), "int", [1])
    return file.getvalue()


def read_stdin(data, name="file", **config):
    reader = make_reader(data, name=name, ignore_key=True, rejects_binary=True, **config)
    stdin = b"".join(map(bytes, reader.read_encoded(StreamFormat())))
    assert reader.bytes_read <= len(data)
    return stdin


def read_as_text(data, name="file"):
    return b"".join(map(bytes, decode_to_text(io.BytesIO(data), name)))


ENCODED_FILES = {codec: compress(codec, TEXT) for codec in CODECS} | {
    "xz": lzma.compress(TEXT[:99]) + bytes(4) + lzma.compress(TEXT[99:]),
    "lzma": lzma.compress(TEXT, lzma.FORMAT_ALONE),
    "zip": build_zip({"a": TEXT}),
    "tar": build_tar({"a": TEXT}),
    "tar.xz": lzma.compress(build_tar({"a": TEXT})),
    "gz.bz2": bz2.compress(gzip.compress(TEXT)),
    "zip.gz": gzip.compress(build_zip({"a": TEXT}, zipfile.ZIP_STORED)),
}


@pytest.mark.parametrize("read", [read_stdin, read_as_text])
@pytest.mark.parametrize("suffix", ENCODED_FILES)
def test_file_is_decoded_with_any_case_of_its_suffix_or_none(read, suffix):
    for name in (f"a.{suffix}", f"a.{suffix.upper()}", "a", "a.csv"):
        assert read(ENCODED_FILES[suffix], name) == TEXT


@pytest.mark.parametrize("read", [read_stdin, read_as_text])
@pytest.mark.parametrize("build_archive", [build_zip, build_tar])
@pytest.mark.parametrize("buffer_size", [1, 1000])
def test_archive_is_its_data_members_in_order(read, build_archive, buffer_size):
    with use_small_buffers(buffer_size):
        assert read(build_archive(MEMBERS)) == b"1\n2\n3\n4\n"
        assert read(build_archive({}), "a.zip" if build_archive is build_zip else "a.tar") == b""


@pytest.mark.parametrize("read", [read_stdin, read_as_text])
def test_compressed_empty_tar_archive_has_no_lines(read):
    assert read(gzip.compress(build_tar({})), "a.tgz") == b""
    assert read(bz2.compress(build_tar({})), "a.tar.bz2") == b""


def test_file_of_zeros_is_identified_with_one_read():
    file = io.BytesIO(bytes(1 << 20))
    assert (identify_file(file, "zeros"), file.tell()) == (None, HEAD_BYTES)


def test_error_during_a_trial_decoding_is_raised_again():
    """The content starts like a deflate stream, and the trial meets the gzip file's truncation."""
    data = compress("deflate", random.Random(0).randbytes(300_000))
    with pytest.raises(FormatError, match="gzip data is truncated"):
        read_as_text(gzip.compress(data)[:200_000])


def test_each_member_has_its_own_header_and_byte_order_mark():
    members = {"a.csv": b"h\n1\n", "b.csv": codecs.BOM_UTF8 + b"h\r\n2\r\n"}
    assert read_stdin(build_zip(members), repeat_header_lines=1) == b"h\n1\n2\n"
    assert read_stdin(build_zip(members), skip_header_lines=1) == b"1\n2\n"
    with pytest.raises(FormatError, match=r"member 'c.csv': The header 'x' differs .* in a.csv"):
        read_stdin(build_zip(members | {"c.csv": b"x\n"}), repeat_header_lines=1)


@pytest.mark.parametrize("suffix", ["xz", "zip", "tar", "tar.xz"])
def test_file_truncated_at_any_byte_is_rejected(suffix):
    data = lzma.compress(TEXT) if suffix == "xz" else ENCODED_FILES[suffix]
    end = len(data.rstrip(b"\0")) + 512 if suffix == "tar" else len(data)
    for size in range(1, end, 7 if suffix == "tar" else 1):
        with pytest.raises(FormatError, match=r"truncated|corrupt"):
            read_stdin(data[:size], f"a.{suffix}")


@pytest.mark.parametrize("suffix", ["xz", "zip", "tar.xz"])
def test_flipped_bit_is_rejected_or_harmless(suffix):
    rng = random.Random(suffix)
    for offset in range(len(ENCODED_FILES[suffix])):
        data = bytearray(ENCODED_FILES[suffix])
        data[offset] ^= 1 << rng.randrange(8)
        try:
            text = read_as_text(bytes(data), f"a.{suffix}")
        except FormatError:
            continue
        assert text == TEXT, offset


@pytest.mark.parametrize(
    ("field_offset", "value", "message"), [(8, 1, "'a' is encrypted"), (10, 9, "cannot be decoded")]
)
def test_encrypted_or_unsupported_zip_member_is_rejected(field_offset, value, message):
    data = bytearray(build_zip({"a": TEXT}))
    data[data.rindex(b"PK\x01\x02") + field_offset] = value
    with pytest.raises(FormatError, match=message):
        read_stdin(bytes(data))


def test_read_error_inside_an_archive_is_not_reported_as_corruption():
    class FailingFile(io.BytesIO):
        def read(self, size=-1):
            if self.tell() > 5000:
                raise OSError("the disk failed")
            return super().read(size)

    data = build_zip({"a": TEXT * 9}, zipfile.ZIP_STORED)
    with pytest.raises(OSError, match="the disk failed"):
        list(decode_to_text(FailingFile(data), "a.zip"))


def test_deeply_nested_compression_is_rejected():
    data = TEXT
    for _ in range(9):
        data = gzip.compress(data)
    with pytest.raises(FormatError, match="more than 8 levels"):
        read_stdin(data)


BINARY_FILES = {
    "Parquet": (build_table(pyarrow.parquet.write_table), "ParquetInputFormat"),
    "ORC": (build_table(pyarrow.orc.write_table), "OrcInputFormat"),
    "Avro": (build_avro(), "AvroAsTextInputFormat"),
    "SequenceFile": (
        write_part([make_batch([(b"k", b"v")])], format=Output.SEQUENCE_FILE)["part-00007"],
        "SequenceFileAsTextInputFormat",
    ),
    "PNG": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "WholeFileInputFormat"),
    "JPEG": (b"\xff\xd8\xff\xe0\0\x10JFIF", "WholeFileInputFormat"),
    "GIF": (b"GIF89a\x01\0\x01\0", "WholeFileInputFormat"),
    "PDF": (b"%PDF-1.7\n%\xe2\xe3\n1 0 obj", "WholeFileInputFormat"),
    "spreadsheet": (build_zip({"[Content_Types].xml": b"<a/>"}), "WholeFileInputFormat"),
}


@pytest.mark.parametrize("title", BINARY_FILES)
@pytest.mark.parametrize("wrap", [bytes, gzip.compress, lambda data: build_zip({"a": data})])
def test_binary_file_is_rejected_with_its_input_format(title, wrap):
    data, input_format = BINARY_FILES[title]
    with pytest.raises(FormatError, match=f"{title}.*-inputformat {input_format}"):
        read_stdin(wrap(data))


@pytest.mark.parametrize(
    "start",
    [
        "ORC",
        "PAR1",
        "PARE",
        "BZh",
        "BZh91AY&SY",
        "SEQ",
        "PK",
        "Obj",
        "GIF89a",
        "%PDF-1.4",
        "BM",
        "x",
    ],
)
@pytest.mark.parametrize("rest", ["\n", ",b\nORC\nPAR1\n", "\tb\n", "\x01b\x01c\n", "^2 é\n" * 99])
def test_text_that_starts_like_a_signature_is_text(start, rest):
    text = (start + rest).encode()
    for data in (text, gzip.compress(text)):
        assert read_stdin(data) == read_as_text(data) == text
    assert read_stdin(text, format=Input.AUTO) == text


def test_preview_decodes_a_zip_archive_larger_than_its_input_limit(monkeypatch):
    class Files:
        def open(self, _path):
            return io.BytesIO(build_zip({"a": TEXT * 30, "b": noise}, zipfile.ZIP_STORED))

    noise = random.Random(0).randbytes(1 << 20)
    monkeypatch.setattr(previews, "DECODER_INPUT_BYTES", 300_000)
    preview = previews.read_preview(Files(), "/a", 0)
    assert preview == previews.Preview((TEXT * 30)[: 32 << 10].decode(), is_decoded=True)


def test_job_on_binary_files_is_rejected_or_fails_naming_them(cluster, tmp_path):
    def run_job(*options):
        paths = ["-input", f"file://{tmp_path}/in", "-output", f"file://{tmp_path}/out"]
        return cluster.run_streaming(*options, *paths, "-mapper", "wc -l", check=False)

    (tmp_path / "in").mkdir()
    for index in range(20):
        (tmp_path / f"in/{index:02}").write_bytes(TEXT)
    (tmp_path / "in/01").write_bytes(BINARY_FILES["ORC"][0])  # Planning does not sample it.
    completed = run_job()
    assert completed.returncode
    assert b"in/01: The file is not text: it is an ORC table" in completed.stderr
    (tmp_path / "in/01.png").write_bytes(BINARY_FILES["PNG"][0])
    (tmp_path / "in/01.parquet.gz").write_bytes(gzip.compress(BINARY_FILES["Parquet"][0]))
    completed = run_job()
    assert completed.returncode
    assert b"in/01.png is a PNG image" in completed.stderr
    assert b"in/01.parquet.gz is a Parquet table, compressed" in completed.stderr
    completed = run_job("-inputformat", "TextInputFormat")
    assert (completed.returncode, b"is cut into lines" in completed.stderr) == (0, True)
