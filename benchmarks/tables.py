"""Compares Parquet input and output with DuckDB's conversions to and from JSON lines.

Costs are the CPU seconds of one process, so they do not depend on the core count.
"""

import os
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq

from harness import MB, BenchmarkCluster, ResourceMonitor
from howdah.formats.io.read_buffer import CHUNK_BYTES
from howdah.formats.tables.reading.table_reader import ParquetReader
from howdah.formats.tables.writing.parquet_writer import ParquetDataset
from howdah.tasktracker.runner import kernel_loader

TARGET_RATIO = 1.5
PROCESS_LIMIT_MB = 400
JSON_BYTES = 200 * MB
# Each shape's approximate bytes of JSON per row, its columns in SQL, and its declared schema.
SHAPES = {
    "events": (
        190,
        """i AS id, TIMESTAMP '2024-01-01' + to_seconds(i) AS time,
        'user' || hash(i) % 50000 AS user, '/products/' || md5(i::VARCHAR) AS url,
        (hash(i, 1) % 100000 / 100)::DOUBLE AS price,
        CASE WHEN i % 5 > 0 THEN ['US', 'DE', 'JP'][1 + i % 3] END AS country, i % 7 = 0 AS paid""",
        "id long, time timestamp, user string, url string, price double, country string, paid bool",
    ),
    "numbers": (
        110,
        """i AS id, (hash(i) >> 24)::BIGINT AS key, random() AS x, random() * 1000 AS y,
        i % 100 AS n""",
        "id long, key long, x double, y double, n long",
    ),
    "nested": (
        190,
        """i AS id, range(i % 8) AS counts,
        {'name': 'n' || i % 1000, 'tags': ['a', 'b' || i % 9]} AS item,
        repeat('Some "quoted" text, and a line' || chr(10), 1 + i % 4) || i AS body""",
        "id long, counts array<long>, item struct<name:string,tags:array<string>>, body string",
    ),
}


def _connect_duckdb():
    return duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False})


def _measure_cpu_ratio(function, baseline, run_count):
    """Return the median ratio of the CPU times, after one run of each that loads their code."""

    def measure_seconds(run):
        start = time.process_time()
        run()
        return time.process_time() - start

    ratios = [measure_seconds(function) / measure_seconds(baseline) for _ in range(1 + run_count)]
    return statistics.median(ratios[1:])


def _convert_to_json(source, target):
    with open(source, "rb", buffering=0) as file, open(target, "wb") as output:
        length = source.stat().st_size
        for lines in ParquetReader(file, length).read_lines(0, length):
            output.write(lines.content)


def _convert_to_parquet(source, target, schema):
    with open(source, "rb") as file, open(target, "wb") as output:
        writer = ParquetDataset(schema, "snappy").open_file(output.write)
        while chunk := file.read(CHUNK_BYTES):
            writer.write_lines(chunk + file.readline())
        writer.finish_file()


def _build_result(description, value, unit="times", target=TARGET_RATIO):
    return {"description": description, "value": value, "unit": unit, "target": target}


def measure_conversions(options):
    """Yield the cost of reading and of writing each shape, over DuckDB's, and verify the rows."""
    if compiler := kernel_loader.start_compiler():
        compiler.wait()
    query = _connect_duckdb().execute
    query("SET enable_progress_bar = false")
    query(f"SELECT setseed({1 / (1 + abs(options.seed))})")
    for shape, (row_bytes, columns, schema) in SHAPES.items():
        with tempfile.TemporaryDirectory() as directory:
            table, lines, copy = (Path(directory, n) for n in ("a.parquet", "a.json", "b.parquet"))
            row_count = int(JSON_BYTES * options.scale / row_bytes)
            query(f"COPY (SELECT {columns} FROM range({row_count}) t(i)) TO '{table}'")
            to_json = partial(query, f"COPY (FROM '{table}') TO '{directory}/duckdb.json'")
            to_parquet = partial(query, f"COPY (FROM '{lines}') TO '{directory}/duckdb.parquet'")
            conversions = {
                "reading": (partial(_convert_to_json, table, lines), to_json),
                "writing, inferred": (partial(_convert_to_parquet, lines, copy, ""), to_parquet),
                "writing, declared": (
                    partial(_convert_to_parquet, lines, copy, schema),
                    to_parquet,
                ),
            }
            for name, functions in conversions.items():
                ratio = _measure_cpu_ratio(*functions, options.runs)
                yield _build_result(f"Parquet {shape}, {name}: CPU time over DuckDB's", ratio)
            checksums = [
                query(f"SELECT count(*), sum(hash(t)) FROM '{path}' t").fetchall()
                for path in (table, copy)
            ]
            if checksums[0] != checksums[1]:
                raise SystemExit(f"The round trip changed the rows of the shape {shape}")


def measure_large_row_group(options):
    """Yield the peak memory of a job that copies one row group of 1 GB from Parquet to Parquet."""
    row_count, value_bytes = int(1_000_000 * options.scale), 1000
    with BenchmarkCluster() as cluster:
        path, content = cluster.directory / "large.parquet", os.urandom(row_count * value_bytes)
        values = pa.Array.from_buffers(
            pa.binary(value_bytes), row_count, [None, pa.py_buffer(content)]
        )
        pq.write_table(pa.table({"value": values}), path, row_group_size=row_count)
        with ResourceMonitor(cluster) as monitor:
            cluster.run_command(
                f"mapred streaming -input file://{path} -output /copy -mapper cat -reducer NONE "
                "-inputformat ParquetInputFormat -outputformat ParquetOutputFormat"
            )
    description = f"A Parquet row group of {options.scale:g} GB: largest process"
    yield _build_result(description, monitor.peak_bytes / MB, "MB", PROCESS_LIMIT_MB)


CHECKS = {"parquet-conversion": measure_conversions, "parquet-row-group": measure_large_row_group}
