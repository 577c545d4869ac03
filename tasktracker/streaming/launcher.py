"""Starts an attempt's commands, each in a clean working directory with the job's cache files."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from ...formats.batch.record_batch import RecordBatch
from ...formats.kernels.arrays import Buffer
from ...protos.generated.job_pb2 import JobSpec
from ..errors import TaskFailure
from ..reporter import Reporter
from .command import UserCommand
from .environment import Environment, JobEnvironment, activate_python, create_commands_directory
from .pipes import InputChunk
from .working_directory import WorkingDirectory


class CommandLauncher:
    """Runs the commands in `spec`. A role is "mapper", "combiner" or "reducer".

    The working directory of a role is `task_directory`/ROLE, which `localize_files` populates.
    `build_task_environment` returns the variables that describe the task with a given number.
    `localize_environment` returns the virtual environment of a role, if it has one.
    """

    def __init__(
        self,
        spec: JobSpec,
        environment: JobEnvironment,
        localize_files: Callable[[Path], None],
        task_directory: Path,
        reporter: Reporter,
        build_task_environment: Callable[[int], Environment],
        localize_environment: Callable[[str], Path | None],
    ) -> None:
        self._spec, self._environment, self._reporter = spec, environment, reporter
        self._localize_files = localize_files
        self._task_directory, self._temp_directory = task_directory, task_directory / "tmp"
        self._build_task_environment = build_task_environment
        self._localize_environment = localize_environment
        self._reusable: dict[str, tuple[WorkingDirectory, UserCommand]] = {}  # By role.

    def create_directories(self) -> None:
        self._temp_directory.mkdir(parents=True, exist_ok=True)
        create_commands_directory(self._environment.commands_directory)

    def get_command(self, role: str) -> UserCommand:
        command, progress = getattr(self._spec, role).command, self._reporter.progress
        return UserCommand(
            command, self._spec.tasks, self._reporter, None if role == "combiner" else progress
        )

    @contextmanager
    def run_command(
        self,
        role: str,
        chunks: Iterator[InputChunk],
        task_number: int,
        on_output: Callable[[Buffer], None] = lambda _: None,
    ) -> Iterator[Iterator[RecordBatch]]:
        """Run the command of `role` with `chunks` as its stdin, and provide its output records.

        `on_output` receives the raw bytes of its stdout.
        """
        reusable = self._reusable.pop(role, None)
        directory, command = reusable or self._prepare_command(role)
        variables = self._build_variables(role, task_number, directory.path)
        try:
            with closing(command.run(chunks, directory.path, variables, on_output)) as output:
                yield output
        except TaskFailure as failure:
            if failure.crash and not failure.crash.role:  # A combiner fails inside its mapper.
                failure.crash.role, failure.crash.task = role, task_number
            raise
        finally:
            if directory.is_reusable():
                self._reusable[role] = directory, command
            else:
                directory.remove_directory()

    def prepare_process(self, role: str, task_number: int) -> tuple[Path, Environment]:
        """Return a new working directory and the variables of `role`, for the caller to run it."""
        directory, _ = self._prepare_command(role)
        return directory.path, self._build_variables(role, task_number, directory.path)

    def _build_variables(self, role: str, task_number: int, directory: Path) -> Environment:
        task_variables = self._build_task_environment(task_number)
        task_variables |= {b"PWD": bytes(directory), b"TMPDIR": bytes(self._temp_directory)}
        variables = self._environment.merge_variables(role, task_variables)
        with self._reporter.meter.suspend_sampling():  # An installation has no memory limit.
            python_directory = self._localize_environment(role)
        if python_directory:
            activate_python(variables, python_directory)
        return variables

    def _prepare_command(self, role: str) -> tuple[WorkingDirectory, UserCommand]:
        directory = WorkingDirectory(self._task_directory / role, self._localize_files)
        directory.create_directory()
        return directory, self.get_command(role)
