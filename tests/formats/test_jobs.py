"""Each format through the real commands and daemons, with files divided into many splits."""

import gzip
import struct
from collections import Counter

import pytest

from howdah.formats.codecs import CODECS

LINES = [b"key %d\tvalue %d" % (n % 50, n) for n in range(12_000)]
TEXT = b"\n".join(LINES) + b"\n"
COMPRESS = "mapreduce.output.fileoutputformat.compress"
MANY_MAPS = ("-D", "mapreduce.job.maps=5")
CAT = ("-mapper", "cat", "-reducer", "cat")


@pytest.fixture
def job(cluster, remote_path):
    """Run a job on `files`, or else on the last job's output. Return its output as text."""
    directories = [f"{remote_path}/in"]

    def run(files, *options, check=True):
        for name, content in files.items():
            cluster.run_dfs("-mkdir", "-p", directories[-1])
            cluster.run_dfs("-put", "-", f"{directories[-1]}/{name}", input=content)
        directories.append(f"{remote_path}/{len(directories)}")
        completed = cluster.run_streaming(
            "-input", directories[-2], "-output", directories[-1], *options, check=check
        )
        return cluster.run_dfs("-text", f"{directories[-1]}/part-*").stdout if check else completed

    return run


def sort_by_key(lines):
    return b"".join(line + b"\n" for line in sorted(lines, key=lambda line: line.split(b"\t")[0]))


def test_spreadsheet_export_is_read(job):
    saved = b"\xef\xbb\xbfname\tnote\r\n" + b"\r\n".join(LINES)
    header = ("-D", "howdah.input.skip.header.lines=1")
    assert job({"a.tsv": saved}, *MANY_MAPS, *header, *CAT) == sort_by_key(LINES)


@pytest.mark.parametrize(
    "codec",
    ["gz", *(pytest.param(name, marks=pytest.mark.slow) for name in CODECS if name != "gz")],
)
def test_compressed_parts_feed_the_next_job(job, codec):
    compressed = ("-D", f"{COMPRESS}=true", "-D", f"{COMPRESS}.codec={CODECS[codec].java_class}")
    assert job({"a": TEXT}, *compressed, *CAT) == sort_by_key(LINES)
    assert job({}, *MANY_MAPS, *CAT) == sort_by_key(LINES)


@pytest.mark.parametrize("style", ["NONE", "RECORD", "BLOCK"])
def test_sequence_files_feed_the_next_job(job, style):
    output = ("-D", f"{COMPRESS}=true", "-D", f"{COMPRESS}.type={style}")
    output += ("-outputformat", "SequenceFileOutputFormat")
    assert job({"a": TEXT}, *output, *CAT) == sort_by_key(LINES)
    assert job({}, *MANY_MAPS, "-inputformat", "AutoInputFormat", *CAT) == sort_by_key(LINES)


def test_typed_bytes_from_loadtb_through_a_job_to_dumptb(cluster, remote_path):
    pickle_in_a_list = b"\x09\x64\0\0\0\2\n\t\xff"
    rows = [struct.pack(">bi", 3, n) + pickle_in_a_list for n in range(20_000)]
    cluster.run_streaming("loadtb", f"{remote_path}/in", input=b"".join(reversed(rows)))
    formats = ("-inputformat", "AutoInputFormat", "-outputformat", "SequenceFileOutputFormat")
    paths = ("-input", f"{remote_path}/in", "-output", f"{remote_path}/out")
    cluster.run_streaming(*MANY_MAPS, *paths, "-io", "typedbytes", *formats, *CAT)
    assert cluster.run_streaming("dumptb", f"{remote_path}/out").stdout == b"".join(rows)
    assert cluster.run_dfs("-text", f"{remote_path}/out/part-00000").stdout.startswith(
        b"0\t[0a09]\n1\t"
    )


def test_dumptb_uses_line_offset_as_key(cluster, tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"a\n"))
    dumped = cluster.run_streaming("dumptb", f"file://{tmp_path}/*").stdout
    assert dumped == struct.pack(">bqbic", 4, 0, 7, 1, b"a")


def test_loadtb_stores_nothing_for_invalid_input(cluster, remote_path):
    completed = cluster.run_streaming(
        "loadtb", remote_path, input=b"\x02\x01\x02\x01\x03\0", check=False
    )
    assert (completed.returncode, b"Nothing was stored" in completed.stderr) == (1, True)
    assert cluster.run_dfs("-test", "-e", remote_path, check=False).returncode == 1


def test_aggregate_sums_values_by_key(job):
    mapper = 'awk \'{print "LongValueSum:" $2 "\\t" $4}\''
    sums = Counter()
    for n in range(len(LINES)):
        sums[n % 50] += n
    expected = sort_by_key(b"%d\t%d" % pair for pair in sums.items())
    assert job({"a": TEXT}, *MANY_MAPS, "-mapper", mapper, "-reducer", "aggregate") == expected


INVALID_INPUTS = {
    "UTF-16": ("a.txt", "some text\n".encode("utf-16"), CAT, b"/a.txt: The file is UTF-16"),
    "truncated": ("a.gz", gzip.compress(TEXT)[:999], CAT, b"/a.gz: The gzip data is truncated"),
    "text as typed bytes": (
        "a",
        TEXT,
        ("-D", "stream.map.output=typedbytes", *CAT),
        b"typed bytes",
    ),
    "bad number": (
        "a",
        b"LongValueSum:a\tx\n",
        ("-mapper", "cat", "-reducer", "aggregate"),
        b"'x' is not",
    ),
}


@pytest.mark.parametrize(
    ("name", "content", "options", "message"), INVALID_INPUTS.values(), ids=INVALID_INPUTS
)
def test_invalid_input_is_reported(job, name, content, options, message):
    completed = job({name: content}, *options, check=False)
    assert completed.returncode == 1
    assert message in completed.stderr
    assert b"Traceback" not in completed.stderr
