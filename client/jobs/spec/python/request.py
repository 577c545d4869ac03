"""What the planner asks the builder for."""

from typing import NamedTuple

from .scripts import InlineMetadata


class EnvironmentRequest(NamedTuple):
    """What one command requires of its environment."""

    requirements_file: str  # A local path, or "".
    scripts: tuple[InlineMetadata, ...]
    python_version: str  # "3.12" if the command is `python3.12`, and otherwise "".
    is_mrjob: bool
