"""A newer Python installs a newer NumPy and Numba than uv.lock has, which may warn or differ."""

import pytest

from support.fixtures.install import run_command

DATA_PATH_TESTS = [
    "tests/formats/test_kernels.py",
    "tests/formats/test_lines.py",
    "tests/formats/test_protocols.py",
    "tests/formats/test_sequence_files.py",
    "tests/formats/test_xml_records.py",
    "tests/tasktracker/test_sort.py",
]
TEST_REQUIREMENTS = ("hypothesis", "pytest", "pytest-timeout", "pytest-xdist")


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_data_path_tests_pass_with_newest_libraries(install, source, tmp_path):
    command = [install(*TEST_REQUIREMENTS, python="3.13") / "pytest", "-n", 0]
    options = ["--basetemp", tmp_path / "tests", "-p", "no:cacheprovider"]
    assert " passed" in run_command(*command, *options, *DATA_PATH_TESTS, cwd=source)
