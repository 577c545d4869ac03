"""The objects from which the runner assembles a map or reduce attempt.

Only map_task.py, reduce_task.py, outcome.py, debugging/ and incremental/ use an `AttemptContext`.
They pass its individual members to the shuffle and to the commands.
"""

import io
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from ...client.connection import Connection
from ...client.fs.base import FileSystem
from ...common.ids import AttemptId
from ...formats.batch.record_batch import LONG, RecordLayout
from ...formats.io.compressed_split_reader import DecoderCache
from ...protos.generated.files_pb2 import PinnedFile
from ...protos.generated.job_pb2 import TaskProgram
from ...protos.generated.task_pb2 import FileRange, LaunchAttempt, Split
from ...protos.generated.worker_pb2 import JobDetails
from ..local_storage.layout import DirectoryLayout
from ..local_storage.localizer import Localizer
from ..reporter import Reporter
from ..streaming import environment
from ..streaming.input_filters import InputChunk, PacedInput, drop_byte_ranges, get_chunk_bytes
from ..streaming.launcher import CommandLauncher
from .output_directory import OutputDirectory


class JobContext:
    """What a runner creates once for all of its attempts of the job in `details`.

    `is_single_host` says that the job was planned on this host.
    """

    def __init__(
        self,
        details: JobDetails,
        connection: Connection,
        layout: DirectoryLayout,
        worker_environment: environment.Environment,
        is_single_host: bool,
    ) -> None:
        self.spec = details.spec
        self.inherited_variables = {} if details.environment else worker_environment
        self.decoder_cache: DecoderCache = {}
        self.connection = connection.apply_job_properties(self.spec.properties)
        self.layout, self.is_single_host = layout, is_single_host
        self._file_systems: dict[str, FileSystem] = {}  # By the URI of a file's directory.
        self.localizer = Localizer(details.job_id, self.spec.files, self.open_pinned, layout)
        commands_directory = layout.get_commands_directory(environment.SCRIPTS_DIRECTORY)
        self.environment = environment.JobEnvironment(
            details, worker_environment, commands_directory
        )

    def open_pinned(self, file: PinnedFile) -> io.RawIOBase:
        """Open `file` as it was at submission, on the file system that its URI names."""
        return self._get_file_system(file.uri).open_pinned(file)

    def verify_pinned(self, file: PinnedFile) -> None:
        """Raise FileChangedError if `file` has changed since submission."""
        self._get_file_system(file.uri).verify_pinned(file)

    def _get_file_system(self, uri: str) -> FileSystem:
        directory_uri = uri.rpartition("/")[0]
        if directory_uri not in self._file_systems:
            self._file_systems[directory_uri] = self.connection.resolve(uri)[0]
        return self._file_systems[directory_uri]


class AttemptInput:
    """The `splits` of one attempt of `job`. A reduce attempt has none."""

    def __init__(self, splits: list[Split], job: JobContext) -> None:
        self.splits, self.open_file, self._verify_file = splits, job.open_pinned, job.verify_pinned
        self.current_range: FileRange | None = None  # The one that the map is reading.
        if not job.is_single_host:
            for file_range in self.iterate_ranges():
                file_range.file.inode = 0  # Hosts may number a shared mount's inodes differently.

    def iterate_ranges(self) -> Iterator[FileRange]:
        return (file_range for split in self.splits for file_range in split.ranges)

    def start_range(self, file_range: FileRange) -> None:
        """Record `file_range` as the input to name if the attempt fails."""
        self.current_range = file_range

    def get_current_uri(self) -> str:
        """Return the URI of the file that the map is reading."""
        assert self.current_range
        return self.current_range.file.uri

    def verify_unmodified(self) -> None:
        """Raise FileChangedError if an input file differs from its pinned version."""
        for file_range in self.iterate_ranges():
            self._verify_file(file_range.file)


class AttemptContext:
    """The input, commands, output and scratch directory of the attempt that `launch` starts."""

    def __init__(self, job: JobContext, launch: LaunchAttempt, reporter: Reporter) -> None:
        self.id = AttemptId.parse(launch.attempt_id)
        self.spec, self.reporter = job.spec, reporter
        # By split number: the start and end, in the mapper's stdin, of each record to leave out.
        self.skipped_offsets: dict[int, list[int]] = {}
        self._previous_crash = launch.previous_crash
        self.split_count = launch.split_count
        self.partition_bounds = launch.bounds if launch.HasField("bounds") else None
        self.decoder_cache = job.decoder_cache
        if not self.id.is_map:
            self.decoder_cache.clear()  # The merge needs the memory.
        self.scratch_directory = job.layout.get_scratch_directory(os.getpid())
        self.task_directory = job.layout.get_task_directory(os.getpid())
        self.input = AttemptInput(list(launch.splits), job)
        self.output = OutputDirectory(
            *job.connection.resolve(launch.staging_uri),
            job.spec.output,
            reporter,
            self.scratch_directory,
            self.input.get_current_uri,
            launch.schema_summary,
        )
        self.commands = CommandLauncher(
            job.spec,
            job.environment,
            self._localize_files,
            self.task_directory,
            reporter,
            self._build_task_environment,
            job.localizer.localize_environment,
        )
        self._layout, self._localizer = job.layout, job.localizer
        self.staging_uri = launch.staging_uri
        # Called with each working directory, once it has the job's cache files.
        self.on_localized: Callable[[Path], None] = lambda _: None
        self._gpu_variables = environment.build_gpu_environment(launch)

    def create_directories(self) -> None:
        self._layout.create_task_root()
        self.scratch_directory.mkdir(parents=True, exist_ok=True)
        self.commands.create_directories()
        self.output.create_directory()

    def filter_stdin(
        self, role: str, task_number: int, chunks: Iterator[InputChunk]
    ) -> Iterator[InputChunk]:
        """Return `chunks` without skipped records, or paced where the previous attempt crashed.

        The attempt's progress follows the command's offset in them.
        """
        chunks = self.reporter.progress.track_chunks(chunks, lambda c: len(get_chunk_bytes(c)))
        if role == "mapper" and (offsets := self.skipped_offsets.get(task_number)):
            return drop_byte_ranges(chunks, offsets)
        crash = self._previous_crash
        if crash.signature and (crash.role, crash.task) == (role, task_number):
            return PacedInput(chunks, crash.consumed_bytes)
        return chunks

    def verify_inputs(self) -> None:
        """Raise if an input file or a cache file changed before or while the attempt read it."""
        self._localizer.verify_unmodified()
        self.input.verify_unmodified()

    def measure_written_bytes(self) -> int:
        """Return the size of the attempt's parts, spills and fetched runs."""
        with suppress(OSError):
            files = (path for path in self.scratch_directory.iterdir() if path.is_file())
            return self.output.bytes_written + sum(path.stat().st_size for path in files)
        return self.output.bytes_written

    def infer_output_layout(self, last_role: str) -> RecordLayout:
        """Return the record types of the program in `last_role`, for an empty SequenceFile."""
        for role in (last_role, "mapper"):
            program: TaskProgram = getattr(self.spec, role)
            if program.HasField("command"):
                return self.commands.get_command(role).parse_output(b"", final=True)[0].layout
            if program.HasField("field_selection") or program.builtin != TaskProgram.IDENTITY:
                return RecordLayout()
        return RecordLayout(key_type=LONG)

    def _localize_files(self, directory: Path) -> None:
        self._localizer.localize_files(directory)
        self.on_localized(directory)

    def _build_task_environment(self, task_number: int) -> environment.Environment:
        return self._gpu_variables | environment.build_task_environment(
            self.id._replace(task=task_number), self.staging_uri, self.input.current_range
        )
