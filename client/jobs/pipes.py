"""The paths `-` of a job: stdin as an input, and stdout as its output.

Tasks read and write only files, so both pass through a temporary directory on the cluster.
"""

import io
import logging
import os
import re
import sys
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO, Self

from ...common.errors import HowdahError, UsageError, format_error
from ...common.globs import escape_glob
from ...common.paths import get_parent, is_hidden_name
from ...protos.generated.job_pb2 import Input, JobSpec, Output
from ..fs.base import Attributes
from .context import JobContext
from .options import JobOptions

STANDARD_STREAM = "-"
CHUNK_BYTES = 1 << 20
SIGNATURE_BYTES = 4096  # Enough to identify the type of a file.
CONCATENABLE_CODECS = ("", "gz", "bz2", "zst")
LINE_FORMATS = (Input.TEXT, Input.KEY_VALUE, Input.N_LINE, Input.COMBINED_TEXT, Input.AUTO)

log = logging.getLogger("howdah")


class JobPipes:
    """The temporary files of one job, which are removed at the end of the `with` block.

    The attribute `options` is the argument `options` with a temporary path for each `-`.
    """

    def __init__(self, context: JobContext, options: JobOptions) -> None:
        self._context = context
        self._directory = ""
        inputs = [options["input"]] if isinstance(options["input"], str) else [*options["input"]]
        if inputs.count(STANDARD_STREAM) > 1:
            raise UsageError("The input - is given twice, but stdin can be read only once.")
        self.reads_stdin = STANDARD_STREAM in inputs
        self.writes_stdout = options["output"] == STANDARD_STREAM
        self.options = options.copy()
        if self.reads_stdin or self.writes_stdout:
            from .spec.upload_cache import choose_directory  # Other jobs need not load it.

            parent = get_parent(choose_directory(context.files))
            self._directory = f"{parent}/.howdah-pipe-{os.urandom(8).hex()}"
        if self.reads_stdin:
            inputs[inputs.index(STANDARD_STREAM)] = f"hdfs://{escape_glob(self._directory)}/stdin"
            self.options["input"] = inputs
        if self.writes_stdout:
            self.options["output"] = f"hdfs://{self._directory}/stdout"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Remove the files. A job that is still running has pinned its input."""
        try:
            if self._directory and self._context.files.exists(self._directory):
                self._context.files.remove(self._directory, recursive=True)
        except (HowdahError, OSError) as error:
            log.warning("Cannot remove hdfs://%s: %s", self._directory, format_error(error))

    def prepare_files(self, spec: JobSpec) -> None:
        """Check that the output of `spec` can go to stdout, and upload stdin."""
        if self.writes_stdout:
            _check_output(spec)
        if self._directory:
            self._context.files.mkdir(
                self._directory, parents=True, attributes=Attributes(mode=0o700)
            )
        if self.reads_stdin:
            with self._context.files.create(f"{self._directory}/stdin") as writer:
                for chunk in read_input_chunks(sys.stdin.buffer, spec.input):
                    writer.write(chunk)

    def write_output(self) -> list[str]:
        """Copy the parts of the finished job to stdout. Return the names of its other files."""
        if not self.writes_stdout:
            return []
        fs, directory = self._context.files, f"{self._directory}/stdout"
        names = [file.name for file in fs.listdir(directory) if not is_hidden_name(file.name)]
        parts = {name for name in names if re.fullmatch(r"part-[0-9]+(\..*)?", name)}
        sys.stdout.flush()
        for name in sorted(parts, key=lambda name: (len(name), name)):
            with fs.open(f"{directory}/{name}") as file:
                sys.stdout.buffer.writelines(iter(partial(file.read, CHUNK_BYTES), b""))
        sys.stdout.buffer.flush()
        return [name for name in names if name not in parts]


def format_discarded_files(names: list[str]) -> str:
    """Return the warning for the side files `names`, which `write_output` did not copy."""
    return f"Only part files go to stdout. Side files were discarded: {', '.join(names[:10])}"


def _check_output(spec: JobSpec) -> None:
    """Raise UsageError unless the concatenated parts of `spec` are one valid file."""
    output = spec.output
    if output.HasField("routing"):
        raise UsageError(
            "-output - is one stream, but this job writes records to several named files. "
            "Give -output a directory."
        )
    is_text = output.format == Output.TEXT and output.codec in CONCATENABLE_CODECS
    if not (is_text or output.format == Output.NULL or spec.reduces == 1):
        raise UsageError(
            "-output - concatenates the part files, which this output format or codec does not "
            "allow. Use -numReduceTasks 1, or give -output a directory."
        )


def read_input_chunks(stream: BinaryIO, config: Input) -> Iterator[bytes]:
    """Yield the bytes of `stream`. If they are plain lines, stop once the sample is complete."""
    chunks = iter(partial(getattr(stream, "read1", stream.read), CHUNK_BYTES), b"")
    if not config.sample_records:
        yield from chunks
        return
    from ...formats.file_types import identify_file

    is_one_record_per_line = config.format in LINE_FORMATS and not (
        config.record_delimiter or config.csv_delimiter or config.skip_lines_of_bytes
    )
    missing_count = config.sample_records + config.skip_header_lines + config.repeat_header_lines
    head = b""
    for chunk in chunks:
        yield chunk
        head += chunk[: SIGNATURE_BYTES - len(head)]
        missing_count -= chunk.count(b"\n")
        if config.repeat_header_lines and config.csv_is_quoted and b'"' in chunk:
            is_one_record_per_line = False  # A CSV field may have a line break.
        if is_one_record_per_line and missing_count <= 0:
            if identify_file(io.BytesIO(head), "stdin") is None:  # type: ignore[arg-type]
                return
            is_one_record_per_line = False
