"""Tables through the real commands and daemons, with many splits and many blocks."""

import io
import json

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import orc

ROWS = [{"id": number, "text": f"row\t{number * 7919}\n"} for number in range(3000)]
MAP_ONLY = ("-mapper", "cat", "-numReduceTasks", "0")


def encode_rows(format_name, rows):
    """Return a file in which every 1000 `rows` are a row group, a stripe or some blocks."""
    file, table = io.BytesIO(), pa.Table.from_pylist(rows)
    if format_name == "Parquet":
        pq.write_table(table, file, row_group_size=1000)
    elif format_name == "Orc":
        orc.write_table(table, file, stripe_size=1, batch_size=1000)
    else:
        fields = [{"name": "id", "type": "long"}, {"name": "text", "type": "string"}]
        fastavro.writer(file, {"type": "record", "name": "r", "fields": fields}, rows)
    return file.getvalue()


@pytest.fixture
def run_job(cluster, remote_path):
    def run_job(format_name, files, *options, check=True):
        for name, content in files.items():
            path = f"{remote_path}/in/{name}"
            cluster.run_dfs("-mkdir", "-p", path.rpartition("/")[0])
            cluster.run_dfs("-D", "dfs.blocksize=1048576", "-put", "-", path, input=content)
        process = cluster.run_streaming(
            *("-input", f"{remote_path}/in", "-output", f"{remote_path}/out"),
            *("-inputformat", f"{format_name}InputFormat", *options),
            check=check,
        )
        return cluster.run_dfs("-text", f"{remote_path}/out/part-*").stdout if check else process

    return run_job


@pytest.mark.parametrize("format_name", ["Parquet", "Orc"])
def test_each_row_group_has_one_mapper(run_job, cluster, remote_path, format_name):
    files = {"table": encode_rows(format_name, ROWS)}
    options = ("-D", "mapreduce.job.maps=20", "-mapper", "wc -l", "-numReduceTasks", "0")
    assert run_job(format_name, files, *options).split() == [b"1000"] * 3
    text = cluster.run_dfs("-text", f"{remote_path}/in/table").stdout
    assert text.decode() == "".join(f"{json.dumps(row, separators=(',', ':'))}\n" for row in ROWS)


@pytest.mark.parametrize("format_name", ["Parquet", "AvroAsText"])
def test_splits_in_later_blocks_read_header_and_footer(run_job, format_name):
    rows = [{"id": n, "text": n.to_bytes(2).hex() + f"{n**70:0256}"[::-1] * 9} for n in range(3000)]
    output = run_job(
        format_name, {"t": encode_rows(format_name, rows)}, "-D", "mapreduce.job.maps=4", *MAP_ONLY
    )
    assert list(map(json.loads, output.splitlines())) == rows


def test_partition_directories_are_columns(run_job):
    files = {
        "day=1/part-0": encode_rows("Parquet", ROWS[:1]),
        "day=2/part-0": encode_rows("Parquet", ROWS[1:2]),
        "day=2/empty": b"",
        "_SUCCESS": b"not a table",
    }
    options = ("-D", "howdah.input.columns=day, id", "-outputformat", "ParquetOutputFormat")
    assert run_job("Parquet", files, *options) == b'{"day":1,"id":0}\n{"day":2,"id":1}\n'


def test_avro_job_skips_text_file_with_warning(run_job, cluster, remote_path):
    files = {"a.avsc": b'"long"', "b": encode_rows("AvroAsText", ROWS[:1])}
    process = run_job("AvroAsText", files, "-mapper", "tr '\t' @", "-reducer", "cat", check=False)
    assert b"a.avsc, are skipped if they are text" in process.stderr
    output = cluster.run_dfs("-cat", f"{remote_path}/out/part-*").stdout
    assert output == b'{"id": 0, "text": "row\\t0\\n"}@\t\n'


def test_file_of_another_format_fails_job(run_job):
    process = run_job("Parquet", {"notes.txt": b"plain text\n" * 9}, *MAP_ONLY, check=False)
    assert process.returncode
    assert b"notes.txt: The file cannot be read as Parquet" in process.stderr
