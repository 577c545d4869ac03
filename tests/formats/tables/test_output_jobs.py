"""Jobs with Parquet output: all parts are one dataset in pandas and DuckDB, or the job fails."""

import duckdb
import pandas
import pyarrow.parquet as pq
import pytest

from support.fixtures.jobs import write_files

UNEVEN_FILES = {
    "0": "",
    "1": '{"id":1,"price":3,"note":null,"tags":[]}\n',
    "2": '{"id":2,"price":2.5}\n',
    "3": '{"id":9007199254740993,"price":null,"note":"2024-01-31","tags":[7]}\n',
}
UNEVEN_ROWS = [(1, 3.0, None, []), (2, 2.5, None, None), (2**53 + 1, None, "2024-01-31", [7])]
SCHEMA = ("-D", "howdah.output.schema=id bigint, price double, note string, tags array<bigint>")


@pytest.fixture
def run_job(cluster, tmp_path):
    def run_job(files, *options, check=True):
        write_files(tmp_path / "in", files)
        return cluster.run_streaming(
            *("-input", f"file://{tmp_path}/in", "-output", f"file://{tmp_path}/out"),
            *("-outputformat", "ParquetOutputFormat", "-mapper", "cat", *options),
            check=check,
        )

    return run_job


@pytest.mark.parametrize("schema", [(), SCHEMA], ids=["inferred", "declared"])
@pytest.mark.parametrize("reducer_count", ["0", "5"])
def test_uneven_parts_are_one_dataset(run_job, tmp_path, schema, reducer_count):
    run_job(UNEVEN_FILES, *schema, "-numReduceTasks", reducer_count)

    parts = sorted((tmp_path / "out").glob("part-*"))
    assert len(parts) > 1
    assert len({pq.read_schema(part) for part in parts}) == 1
    query = duckdb.connect(config={"autoinstall_known_extensions": False}).execute
    assert query(f"FROM '{tmp_path}/out/*.parquet' ORDER BY id").fetchall() == UNEVEN_ROWS
    frame = pandas.read_parquet(tmp_path / "out").sort_values("id")
    assert list(frame.columns) == ["id", "price", "note", "tags"]
    assert list(frame["id"]) == [1, 2, 2**53 + 1]


def test_conflict_between_parts_fails_job(run_job, tmp_path):
    files = {"1": '{"zip":12345}\n', "2": '{"zip":"N1 9GU"}\n'}
    process = run_job(files, "-numReduceTasks", "0", check=False)
    assert process.returncode
    assert b"'zip' has the number 12345 and the string \"N1 9GU\"" in process.stderr
    assert not (tmp_path / "out").exists()


def test_column_that_a_partition_column_would_hide_fails_job(run_job):
    options = "-D", "howdah.output.partition.columns=day"
    process = run_job({"1": '{"Day":"x","day":"y"}\n'}, *options, check=False)
    assert b"'Day' differs only in case from the partition column 'day'" in process.stderr


def test_rows_without_fields_fail_job(run_job):
    process = run_job({"1": "{}\n"}, "-numReduceTasks", "0", check=False)
    assert b"No output row has a field" in process.stderr


def test_invalid_schema_is_rejected_before_submission(run_job):
    process = run_job({"1": ""}, "-D", "howdah.output.schema=id money", check=False)
    assert b"howdah.output.schema is invalid. Expected a type, but found 'money'" in process.stderr
