"""Installing needs no compiler on any supported platform."""

import pytest

from support.fixtures.install import run_command

# The oldest and the newest Python that each platform supports.
PYTHON_VERSIONS = {
    "x86_64-manylinux_2_28": ("3.11", "3.15"),
    "aarch64-manylinux_2_28": ("3.11", "3.15"),
    "x86_64-apple-darwin": ("3.11", "3.13"),  # Numba has no wheel for a later Python.
    "aarch64-apple-darwin": ("3.11", "3.15"),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("platform", "python_version"),
    [(platform, version) for platform, versions in PYTHON_VERSIONS.items() for version in versions],
)
def test_every_dependency_has_a_wheel(pytestconfig, platform, python_version):
    command = ["uv", "pip", "compile", pytestconfig.rootpath / "pyproject.toml", "--no-header"]
    command += ["--python-platform", platform, "--python-version", python_version]
    command += ["--no-python-downloads"]  # Resolving needs no interpreter of that version.
    # pip takes the newest release even if it must compile it, so the two results must be equal.
    assert run_command(*command, "--only-binary", ":all:") == run_command(*command)
