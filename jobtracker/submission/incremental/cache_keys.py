"""The cache key of each split: a hash of its input and of the job's map side.

Every field, property and variable is in the key unless it is listed here as having no effect on a
map. An omission from the lists therefore costs a miss, and cannot cause a stale hit.
"""

import posixpath
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from functools import lru_cache
from itertools import accumulate

from ....common.conf import keys
from ....common.map_dependencies import SCRIPT_SUFFIXES, MapSource, hash_values, split_words
from ....protos.generated.files_pb2 import PinnedFile
from ....protos.generated.job_pb2 import CacheFile, JobSpec
from ....protos.generated.journal_pb2 import StoredPlan
from ..table_splits import TABLE_FORMATS

# The fields of JobSpec that do not affect a map, or that are hashed in another form.
IGNORED_FIELDS = (
    *("name", "priority", "output", "map_retries", "reduce_retries", "map_resources"),
    *("reduce_resources", "bad_records", "incremental", "reducer", "files", "properties"),
)
# A mapper sees these as variables, so they are in the key if its source mentions them.
IGNORED_PROPERTIES = re.compile(
    r"mapreduce\.job\.(name|maps|priority|queuename|tags|skip\..*|cache\..*|running\..*)"
    r"|mapreduce\.(reduce|output|fileoutputcommitter|client)\..*|stream\.reduce\..*"
    r"|mapreduce\.map\.(maxattempts|speculative|memory\.mb|failures\.maxpercent|skip\..*)"
    r"|mapreduce\.task\.timeout|mapreduce\.input\.fileinputformat\.inputdir"
    r"|mapreduce\.job\.outputformat\.class|mapred\.(output\.format\.class|outputformat\..*)"
    r"|howdah\.(output|skip|task|python)\..*|tmpfiles|tmparchives|dfs\.(replication|blocksize)"
    r"|fs\.s3a\.(.*\.)?(access\.key|secret\.key|session\.token|howdah\.expiry)"
)
# A mapper that reads one of these depends on its split's position in the job.
TASK_NUMBER_VARIABLES = (
    *(b"mapreduce_task_partition", b"mapreduce_task_id", b"mapreduce_task_attempt_id"),
    *(b"mapred_task_partition", b"mapred_tip_id", b"mapred_task_id"),
)
# The only line of mrjob's setup script that differs between runs.
MRJOB_LOCK_LINE = re.compile(rb"(?m)^exec 9>/tmp/wrapper\.lock\.[\w.-]+$")


def find_reducer_script(spec: JobSpec) -> CacheFile | None:
    """Return the first shipped script that the reducer's command names and the maps' do not."""
    files = {f.name.encode(): f for f in spec.files if not (f.extract or f.HasField("python"))}
    map_words = split_words([*spec.mapper.command.argv, *spec.combiner.command.argv])
    map_names = {posixpath.basename(word) for word in map_words}
    argv = spec.reducer.command.argv
    for word in split_words(argv):
        file = files.get(posixpath.normpath(word))
        if not file or posixpath.basename(word) in map_names:
            continue
        if word == argv[0] or word.lower().endswith(SCRIPT_SUFFIXES) or file.content[:2] == b"#!":
            return file
    return None


def hash_cache_file(file: CacheFile) -> bytes:
    """Return a hash that identifies the content of `file`, wherever the client has uploaded it."""
    if file.digest or not file.HasField("stored"):
        is_mrjob_script = file.name == "setup-wrapper.sh"
        content = MRJOB_LOCK_LINE.sub(b"", file.content) if is_mrjob_script else file.content
        return hash_values([file.digest, content])
    return hash_values(_describe_whole_file(file.stored))


def compute_cache_keys(plan: StoredPlan, environment: Mapping[str, bytes]) -> Iterator[bytes]:
    """Yield the key of each split of `plan`. `environment` is the submitter's, if tasks get it."""
    source = MapSource(plan.spec, plan.spec.incremental.reducer_script)
    job_digest = hash_values(_describe_map_side(plan.spec, source, environment))
    depends_on_number = any(map(source.mentions_name, TASK_NUMBER_VARIABLES))

    @lru_cache(maxsize=1)  # A file's ranges are consecutive.
    def list_versions(file_index: int) -> tuple[list[int], list[bytes]]:
        return _list_prefix_versions(plan, file_index)

    for number, split in enumerate(plan.splits):
        values: list[bytes | str | int] = [job_digest, number if depends_on_number else ""]
        for file_range in split.ranges:
            ends, versions = list_versions(file_range.file)
            version = versions[bisect_left(ends, file_range.start + file_range.length)]
            values += (version, file_range.start, file_range.length)
        yield hash_values(values)


def _list_prefix_versions(plan: StoredPlan, file_index: int) -> tuple[list[int], list[bytes]]:
    """Return ascending offsets in an input file, and a hash of what a range up to each depends on.

    A range depends on all earlier blocks, which have the header and the CSV quoting state. The
    worker checks the later blocks that the range's last record reached.
    """
    file = plan.files[file_index]
    content_length = plan.content_lengths.get(file_index, 0)
    if not file.blocks or content_length or plan.spec.input.format in TABLE_FORMATS:
        return [file.length], [hash_values([content_length, *_describe_whole_file(file)])]
    versions = [hash_values([file.uri])]
    for block in file.blocks:
        versions.append(hash_values([versions[-1], block.id, block.length]))
    return list(accumulate((block.length for block in file.blocks), initial=0)), versions


def _describe_whole_file(file: PinnedFile) -> list[bytes | str | int]:
    if file.blocks or file.etag:
        return [file.uri, file.length, file.etag, *(block.id for block in file.blocks)]
    return [file.uri, file.length, file.mtime_ms, file.ctime_ns, file.inode]


def _describe_map_side(
    spec: JobSpec, source: MapSource, environment: Mapping[str, bytes]
) -> Iterator[bytes | str | int]:
    """Yield the values in `spec` and `environment` that can affect the output of any split."""
    settings = JobSpec()
    settings.CopyFrom(spec)
    for field in IGNORED_FIELDS:
        settings.ClearField(field)  # type: ignore[arg-type]
    settings.input.ClearField("patterns")
    settings.tasks.ClearField("timeout_ms")
    settings.shuffle.partition_file.ClearField("uri")
    if spec.reducer.HasField("command"):  # Runs hold the very bytes of the reducer's stdin.
        settings.reducer.command.input.CopyFrom(spec.reducer.command.input)
    yield settings.SerializeToString(deterministic=True)
    yield spec.map_resources.gpus
    yield hash_values(sorted(_hash_map_side_files(spec, source)))
    for name, value in sorted(spec.properties.items()):
        if _affects_maps(name, source):
            yield hash_values([name, value])
    yield from source.select_variables({name.encode(): v for name, v in environment.items()})


def _hash_map_side_files(spec: JobSpec, source: MapSource) -> Iterator[bytes]:
    for file in spec.files:
        if file.HasField("python"):
            for role in {"mapper", "combiner"}.intersection(file.python.roles):
                yield hash_values([role, hash_cache_file(file)])
        elif file.name != spec.incremental.reducer_script:
            yield hash_values([file.name, file.extract, hash_cache_file(file)])
        elif source.contains_text(posixpath.basename(file.name).encode()):
            yield hash_values([file.name])  # The mapper may test whether it exists.


def _affects_maps(name: str, source: MapSource) -> bool:
    """Return whether the property `name` can affect the output of the mapper in `source`."""
    current_name = keys.DEPRECATED_KEYS.get(name, name)
    if not IGNORED_PROPERTIES.fullmatch(current_name):
        return True
    old_names = [old for old, new in keys.DEPRECATED_KEYS.items() if new == current_name]
    return any(source.mentions_name(alias.encode()) for alias in (current_name, *old_names))
