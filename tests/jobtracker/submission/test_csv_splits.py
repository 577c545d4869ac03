"""Real jobs whose mapper parses CSV and prints the rows that it read."""

import gzip
import io
import json
import zipfile

import pytest

MAPPER = "python3 -c 'import csv, json, sys; print(json.dumps(list(csv.%s(sys.stdin))))'"
N_LINE = ["-inputformat", "NLineInputFormat", "-D", "stream.map.input.ignoreKey=true"]
FOUR_MAPS = ["-D", "mapreduce.job.maps=4"]
REPEAT_HEADER = ["-D", "howdah.input.repeat.header.lines=1"]
LARGE_ROW = "1," + "x" * 1000 + "\n"


def run_job(cluster, input_uri, tmp_path, *options, reader="reader", **keywords):
    """Return the completed command, and the rows that each mapper read."""
    paths = ["-input", input_uri, "-output", f"file://{tmp_path}/out"]
    completed = cluster.run_streaming(
        *options, *paths, "-mapper", MAPPER % reader, "-numReduceTasks", 0, **keywords
    )
    return completed, [json.loads(part.read_text()) for part in sorted(tmp_path.glob("out/part-*"))]


@pytest.mark.parametrize(
    ("row", "row_count", "options", "part_count"),
    [
        (LARGE_ROW, 17_000, [], 1),
        (LARGE_ROW, 17_000, ["-D", "howdah.input.skip.header.lines=0"], 4),
        ('1,"a\nb\nc",5" disk\n', 101, FOUR_MAPS, 4),
        ('1,"a\nb"\n', 2, N_LINE, 4),
    ],
    ids=["default", "header setting", "map count", "by lines"],
)
def test_csv_records_are_never_split(cluster, tmp_path, row, row_count, options, part_count):
    (tmp_path / "in.csv").write_text(row * row_count)
    _, parts = run_job(cluster, f"file://{tmp_path}/in.csv", tmp_path, *options)
    rows = [tuple(row) for part in parts for row in part]
    assert (len(parts), len(rows), len(set(rows))) == (part_count, row_count, 1)


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz"])
def test_every_mapper_reads_the_header(cluster, tmp_path, remote_path, name):
    rows = "".join(f'{index},"a\r\n{index:0150}"\r\n' for index in range(20_000))
    data = f'\ufeffid,"long\r\nnote"\r\n{rows}'.encode()
    data = gzip.compress(data) if name.endswith(".gz") else data
    small_blocks = ("-D", "dfs.blocksize=1048576")
    cluster.run_dfs("-mkdir", "-p", remote_path)
    cluster.run_dfs(*small_blocks, "-put", "-", f"{remote_path}/{name}", input=data)
    options = *REPEAT_HEADER, *FOUR_MAPS, "-D", "howdah.input.split.compressed=true"
    completed, parts = run_job(cluster, remote_path, tmp_path, *options, reader="DictReader")
    expected = [{"id": str(index), "long\nnote": f"a\n{index:0150}"} for index in range(20_000)]
    assert len(parts) >= 4
    assert [row for part in parts for row in part] == expected
    assert b"Map input records=40000" in completed.stderr


@pytest.mark.parametrize("last_header", ["\ufeffid,n\r\n", "n,id\n"], ids=["same", "different"])
def test_combined_files_share_one_header(cluster, tmp_path, last_header):
    (tmp_path / "in").mkdir()
    for name, text in {"a": "id,n\n1,2", "b": "", "c": f"{last_header}3,4\n"}.items():
        (tmp_path / f"in/{name}.csv").write_text(text)
    options = [*REPEAT_HEADER, "-D", "stream.map.input.ignoreKey=true"]
    options += ["-inputformat", "CombineTextInputFormat"]
    completed, parts = run_job(cluster, f"file://{tmp_path}/in", tmp_path, *options, check=False)
    if last_header == "n,id\n":
        assert b"c.csv: The header 'n,id' differs from 'id,n' in file:" in completed.stderr
        assert not parts
    else:
        assert parts == [[["id", "n"], ["1", "2"], ["3", "4"]]]


@pytest.mark.slow
def test_csv_archives_and_files_with_no_suffix_are_read_from_s3(cluster, tmp_path, bucket):
    rows = "".join(f'{index},"a\n{index:0150}"\n' for index in range(20_000))
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as writer:
        writer.writestr("a.csv", "id,note\n20000,x")
    objects = {"in/a.csv": f"id,note\n{rows}".encode(), "in/b.zip": archive.getvalue()}
    bucket.put_objects(objects | {"in/c": gzip.compress(b"id,note\n20001,x\n")})
    options = *bucket.build_options(), *REPEAT_HEADER, *FOUR_MAPS
    _, parts = run_job(cluster, f"{bucket.uri}/in", tmp_path, *options, reader="DictReader")
    assert len(parts) == 6
    assert [int(row["id"]) for part in parts for row in part] == list(range(20_002))
