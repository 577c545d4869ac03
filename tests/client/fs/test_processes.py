"""The library in forked children, and at the interpreter's exit."""

import sys

import pytest

PRELUDE = """
import multiprocessing, os, sys, threading
import fsspec, howdah

root = sys.argv[1]
connection = howdah.connect({"dfs.blocksize": "4m"})
files, fs = connection.files, fsspec.filesystem("howdah")
content = os.urandom(5 << 20)
fs.pipe_file(f"{root}/input", content)
"""

POOL = """
def copy_input(index):
    with fsspec.open(f"howdah://{root}/input") as file:
        fs.pipe_file(f"{root}/copy{index}", file.read())
    with howdah.connect() as own:
        assert own.files.find(f"{root}/missing") is None
    return files.stat(f"{root}/copy{index}").length

def read_forever():
    while True:
        files.stat(root)

threading.Thread(target=read_forever, daemon=True).start()
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map(copy_input, range(4)) == [len(content)] * 4
assert fs.cat_file(f"{root}/copy3") == content
os._exit(0)
"""

INHERITED_FILES = """
files._client.host = "elsewhere"  # Blocks then cross the DataNode's socket.
reader = files.open(f"{root}/input")
assert reader.read(1 << 20) == content[: 1 << 20]
writer = fs.open(f"{root}/output", "wb")
writer.write(content)
if not (pid := os.fork()):
    assert reader.read() == content[1 << 20 :]
    reader.close()
    with files.create(f"{root}/child") as child_writer:
        child_writer.write(content)
    sys.exit(0)
assert os.waitpid(pid, 0)[1] == 0
assert not fs.exists(f"{root}/output")
writer.close()
assert reader.read() == content[1 << 20 :]
assert fs.cat_file(f"{root}/output") == fs.cat_file(f"{root}/child") == content
"""

JOB = """
fs.pipe_file(f"{root}/lines", b"b\\na\\n")
connection.jobs.list()

def run_job(output):
    connection.jobs.run(input=f"{root}/lines", output=output, mapper="cat", reducer="cat")
    return fs.cat_file(f"{output}/part-00000")

with multiprocessing.get_context("fork").Pool(1) as pool:
    assert pool.apply(run_job, [f"{root}/output"]) == b"a\\t\\nb\\t\\n"
"""


@pytest.mark.parametrize("program", [POOL, INHERITED_FILES, JOB], ids=["pool", "files", "job"])
def test_client_works_in_forked_child(cluster, remote_path, program):
    result = cluster.run(sys.executable, "-W", "ignore", "-c", PRELUDE + program, remote_path)
    assert result.stderr == b""


@pytest.mark.slow
def test_exit_after_read_parquet_does_not_abort(cluster, remote_path):
    write = "pandas.DataFrame({'a': range(1000)}).to_parquet(sys.argv[1])"
    for statement in [write, *["pandas.read_parquet(sys.argv[1])"] * 8]:
        cluster.run(
            sys.executable, "-c", f"import pandas, sys; {statement}", f"howdah://{remote_path}"
        )
