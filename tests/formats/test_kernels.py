"""The kernel runtime: compiled and interpreted code agree, and the cache works in every home."""

import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from howdah.formats.batch.column import Column
from howdah.formats.kernels import cache
from howdah.formats.kernels.arrays import view_bytes
from howdah.formats.text.key_value import parse_lines
from howdah.formats.text.newlines import count_lines
from howdah.protos.generated.job_pb2 import Input
from support.fixtures.formats import collect_pairs, interpret_kernels, read_pairs
from support.models.sort_model import split_line

TESTS = Path(__file__).parents[1]
COUNT_LINES = """
import sys
from howdah.formats.kernels.arrays import view_bytes
from howdah.formats.text.newlines import count_lines
print(count_lines(view_bytes(b"a\\n" * int(sys.argv[1])))[0], "numba" in sys.modules)
"""


@pytest.fixture(params=["compiled", "interpreted"])
def execution_mode(request):
    if request.param == "compiled":
        yield
    else:
        with interpret_kernels():
            yield


@pytest.mark.usefixtures("execution_mode")
def test_strings_of_every_length_are_copied_exactly():
    rng = random.Random(0)
    strings = [rng.randbytes(length) for length in rng.sample(range(300), 300)]
    joined = Column.join(b"<", Column.from_strings(strings), b">")
    assert joined.to_list() == [b"<%b>" % string for string in strings]


@pytest.mark.usefixtures("execution_mode")
@pytest.mark.parametrize("seed", range(20))
def test_command_output_is_parsed_as_model_does(seed):
    rng = random.Random(seed)
    separator, key_fields = rng.choice([b"\t", b"::", b":a:"]), rng.randint(1, 3)
    tokens = [b"a", b":", b"\t", b"\ra", b"x" * 31, separator]
    lines = [b"".join(rng.choices(tokens, k=rng.randrange(8))) for _ in range(50)]
    text = b"".join(line + rng.choice([b"\n", b"\r\n"]) for line in lines)

    batch, consumed = parse_lines(text + b"partial", separator, key_fields, False)

    assert consumed == len(text)
    assert collect_pairs([batch]) == [split_line(line, separator, key_fields) for line in lines]
    assert count_lines(view_bytes(text)) == (len(lines), b"\r" in text)


@pytest.mark.parametrize(
    "path", sorted(TESTS.glob("formats/from_java/*.seq")), ids=os.path.basename
)
def test_interpreted_kernels_read_java_files_as_compiled_ones_do(path):
    expected = read_pairs(path.read_bytes(), format=Input.SEQUENCE_FILE_AS_TEXT)
    with interpret_kernels():
        assert read_pairs(path.read_bytes(), format=Input.SEQUENCE_FILE_AS_TEXT) == expected
    assert expected


def test_cache_key_depends_on_constants_of_callees(monkeypatch):
    key = cache.compute_key(parse_lines.__globals__["_scan_lines"].function)
    monkeypatch.setattr("howdah.formats.kernels.memory.VECTOR_BYTES", 16)
    assert cache.compute_key(parse_lines.__globals__["_scan_lines"].function) != key


def run_count_lines(line_count, **variables):
    command = [sys.executable, "-c", COUNT_LINES, str(line_count)]
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.check_output(command, env=environment, text=True).split()


def test_small_input_does_not_load_numba(tmp_path):
    assert run_count_lines(1000, XDG_CACHE_HOME=tmp_path) == ["1000", "False"]
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_cache_is_filled_reused_and_repaired(tmp_path):
    def list_cache_files():
        return {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*.nb[ic]")}

    expected = ["20000000", "True"]
    assert run_count_lines(20_000_000, XDG_CACHE_HOME=tmp_path) == expected
    files = list_cache_files()
    assert files
    assert run_count_lines(20_000_000, XDG_CACHE_HOME=tmp_path) == expected
    assert list_cache_files() == files
    for path in files:
        os.truncate(path, 20)
    assert run_count_lines(20_000_000, XDG_CACHE_HOME=tmp_path) == expected


@pytest.mark.slow
def test_unwritable_home_uses_private_temporary_directory(tmp_path):
    variables = {"XDG_CACHE_HOME": "/dev/null/cache", "TMPDIR": tmp_path}
    assert run_count_lines(20_000_000, **variables) == ["20000000", "True"]
    (directory,) = tmp_path.iterdir()
    assert directory.stat().st_mode & 0o777 == 0o700
    assert list(directory.glob("count_lines-*/complete"))


def test_temporary_cache_that_others_can_write_is_ignored(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    entry = tmp_path / f"howdah-kernels-{os.getuid()}" / "key"
    entry.mkdir(parents=True)
    (entry / cache.COMPLETE_MARKER).touch()
    entry.parent.chmod(0o700)
    assert cache.find_entry("key") == entry
    entry.parent.chmod(0o777)
    assert cache.find_entry("key") is None


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_kernels_pass_with_bounds_checks():
    names = ["kernels", "lines", "csv_records", "protocols", "sequence_files", "xml_records"]
    paths = [TESTS / f"formats/test_{name}.py" for name in names]
    paths += [TESTS / "tasktracker/test_sort.py", TESTS / "tasktracker/test_lib.py"]
    environment = {name: value for name, value in os.environ.items() if "PYTEST" not in name}
    command = [sys.executable, "-m", "pytest", "-n0", "-q", "-x", "-p", "no:cacheprovider", *paths]
    subprocess.run(command, env=environment | {"NUMBA_BOUNDSCHECK": "1"}, check=True)
