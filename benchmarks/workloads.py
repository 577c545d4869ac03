"""The streaming jobs that are timed, and the two shell pipelines that do the same work."""

import shlex
from collections.abc import Callable
from dataclasses import dataclass, replace

import psutil

import inputs
from harness import MB

_PROCESS = psutil.Process()
CORE_COUNT = len(_PROCESS.cpu_affinity()) if psutil.LINUX else psutil.cpu_count()


@dataclass(frozen=True)
class InputSpec:
    """An input of `size` bytes, before any compression, in `file_count` files."""

    generate: Callable
    size: int
    file_count: int = 1
    is_gzip: bool = False


@dataclass(frozen=True)
class Workload:
    """A streaming job. `target_ratio` bounds its time over that of the faster pipeline."""

    description: str
    input: InputSpec
    mapper: str = "cat"
    reducer: str = "cat"
    reducer_count: int = 2
    options: str = ""
    sort_keys: str = "-k1,1"
    # The pipelines' stages, where they need other commands to give the job's result.
    pipeline_mapper: str = ""
    pipeline_reducer: str = ""
    has_gzip_output: bool = False
    conversion_options: str = ""  # Of an untimed map-only job that converts the input.
    worker_count: int = 1
    concurrency: int = 1  # The number of identical jobs, or pipelines, that run at once.
    is_resizable: bool = True  # Whether --size applies.
    target_ratio: float | None = None

    def resize_input(self, size):
        """Return this workload with `size` bytes of input, and at least 200 in each file."""
        size = max(int(size), 200 * self.input.file_count)
        return replace(self, input=replace(self.input, size=size))

    def build_job_command(self, input_path, output_directory):
        """Return the command that writes each concurrent job to `output_directory`/INDEX."""
        args = ["-input", str(input_path), "-mapper", self.mapper]
        args += ["-reducer", self.reducer] if self.reducer_count else []
        args += ["-numReduceTasks", str(self.reducer_count)]
        options = f"{GZIP_OUTPUT} {self.options}" if self.has_gzip_output else self.options
        return self._run_concurrently(
            f"hadoop jar hadoop-streaming.jar {options} {shlex.join(args)}"
            f" -output {output_directory}/$index"
        )

    def build_sort_command(self, options):
        return f"sort -s -t $'\\t' {self.sort_keys} {options}"

    def build_serial_pipeline(self, input_directory, output_directory):
        """Return `mapper | sort | reducer`, in which sort may use every core."""
        stages = [f"{self._reader} {input_directory}/*", self.pipeline_mapper or self.mapper]
        if self.reducer_count:
            stages.append(self.build_sort_command(f"-S 1G --parallel={CORE_COUNT}"))
            stages.append(self.pipeline_reducer or self.reducer)
        if self.has_gzip_output:
            stages.append("gzip -1")
        return self._run_concurrently(f"{' | '.join(stages)} > {output_directory}/$index")

    def build_parallel_pipeline(self, input_directory, shards, output_directory):
        """Return `mapper | sort` on each of `shards`, merged by `sort -m` into the reducer.

        A gzip file has no shards, so `split` distributes its lines while it is decompressed.
        """
        mapper, output = self.pipeline_mapper or self.mapper, f"{output_directory}/$index"
        if not self.reducer_count:
            mappers = [f"{{ {mapper}; }} < {shard} > {output}-{shard.name} &" for shard in shards]
            return self._run_concurrently(f"{' '.join(mappers)} {WAIT_FOR_ALL}")
        map_and_sort = f"{mapper} | {self.build_sort_command('-S 1G --parallel=1')}"
        if self.input.is_gzip:
            # The dot hides the sorted runs from the glob that reads the result.
            split = _build_round_robin(f"{map_and_sort} > {output_directory}/.run-$FILE")
            runs = f"{output_directory}/.run-*"
            merge = f"{self._reader} {input_directory}/* | {split} && "
        else:
            runs = " ".join(f"<({{ {map_and_sort}; }} < {shard})" for shard in shards)
            merge = ""
        merge += f"{self.build_sort_command('-m')} {runs} | {self.pipeline_reducer or self.reducer}"
        if self.has_gzip_output:  # One file for each core, as a job has one for each reducer.
            compress = _build_round_robin(f"gzip -1 > {output}-$FILE")
            return self._run_concurrently(f"{merge} | index=$index {compress}")
        return self._run_concurrently(f"{merge} > {output}")

    @property
    def _reader(self):
        return "gzip -dc" if self.input.is_gzip else "cat"

    def _run_concurrently(self, command):
        if self.concurrency == 1:
            return f"index=0; {command}"
        return f"for index in {{0..{self.concurrency - 1}}}; do ({command}) & done; {WAIT_FOR_ALL}"


def _build_round_robin(command):
    """Return a stage that distributes its lines over one instance of `command` for each core."""
    return f"SHELL=$BASH split -n r/{CORE_COUNT} --filter={shlex.quote(command)}"


WAIT_FOR_ALL = "for pid in $(jobs -p); do wait $pid || exit; done"
COMPARATOR = "-D mapreduce.job.output.key.comparator.class=KeyFieldBasedComparator"
COMPARATOR_OPTIONS = f"{COMPARATOR} -D mapreduce.partition.keycomparator.options"
GZIP_OUTPUT = "-D mapred.output.compress=true -D mapred.output.compression.codec=GzipCodec"
SPLIT_COMPRESSED = "-D howdah.input.split.compressed=true"
AWK_MAPPER, AWK_REDUCER = "awk -f words_mapper.awk", "awk -f sum_reducer.awk"

PROSE = InputSpec(inputs.generate_prose, 128 * MB)
RECORDS = InputSpec(inputs.generate_records, 1000 * MB)
PYTHON_WORD_COUNT = Workload("Words", PROSE, "python3 words_mapper.py", "python3 sum_reducer.py")
AWK_WORD_COUNT = Workload("Words", PROSE, AWK_MAPPER, AWK_REDUCER)
SORT = Workload("Distinct keys", RECORDS)
TINY = replace(PYTHON_WORD_COUNT.resize_input(5000), reducer_count=1, is_resizable=False)
URL_SUM = Workload(
    "Long keys that rarely repeat",
    InputSpec(inputs.generate_visits, 400 * MB, file_count=4),
    reducer=AWK_REDUCER,
)


def _define_gzip_workload(description, size, mapper, target_ratio):
    events = InputSpec(inputs.generate_events, size, is_gzip=True)
    return Workload(
        description, events, mapper, AWK_REDUCER, 1, SPLIT_COMPRESSED, target_ratio=target_ratio
    )


HEADLINE = {
    "wordcount-python": replace(PYTHON_WORD_COUNT, target_ratio=0.45),
    "wordcount-awk": replace(AWK_WORD_COUNT, target_ratio=0.33),
    "sort": replace(SORT, target_ratio=0.33),
    "sort-one-reducer": replace(SORT, reducer_count=1, target_ratio=0.40),
    "url-sum": replace(URL_SUM, target_ratio=0.42),
    "secondary-sort": Workload(
        "`-k1,1 -k2,2nr`",
        InputSpec(inputs.generate_readings, 200 * MB, file_count=4),
        reducer="awk -f first_reducer.awk",
        options=f"{COMPARATOR_OPTIONS}='-k1,1 -k2,2nr' -D stream.num.map.output.key.fields=2"
        " -D mapreduce.partition.keypartitioner.options=-k1,1"
        " -partitioner KeyFieldBasedPartitioner",
        sort_keys="-k1,1 -k2,2nr",
        target_ratio=0.25,
    ),
    "gzip-json": _define_gzip_workload(
        "One gzip file, parsed in Python", 300 * MB, "python3 events_mapper.py", 0.65
    ),
    "gzip-logs": _define_gzip_workload(
        "One gzip file, parsed in awk", 600 * MB, "awk -f events_mapper.awk", 0.60
    ),
    "filter": Workload(
        "`grep`, with no reducer",
        RECORDS,
        mapper="grep -F abc",
        pipeline_mapper="{ grep -F abc || test $? = 1; }",
        reducer_count=0,
        options="-D stream.non.zero.exit.is.failure=false",
        target_ratio=2.5,
    ),
    "small-files": replace(
        AWK_WORD_COUNT,
        description="1,000 files",
        input=InputSpec(inputs.generate_prose, 2 * MB, file_count=1000),
        target_ratio=8,
    ),
    "tiny": replace(TINY, target_ratio=7),
}


def _vary_sort(description, generate=inputs.generate_records, **changes):
    return replace(SORT, description=description, input=InputSpec(generate, 0), **changes)


def _vary_word_count(description, generate=inputs.generate_prose, **changes):
    changes = {"input": InputSpec(generate, 0)} | changes
    return replace(AWK_WORD_COUNT, description=description, **changes)


# The wide shapes take their input size from --size. Where a job reads or writes a binary format,
# the pipelines process the same records as text.
SORT_SHAPES = {
    "distinct-keys": _vary_sort("Distinct keys"),
    "one-key": _vary_sort("One key", inputs.generate_one_key),
    "fifty-keys": _vary_sort("Fifty keys", inputs.generate_fifty_keys),
    "sorted": _vary_sort("Already sorted", inputs.generate_sorted_records),
    "long-keys": _vary_sort("200-byte keys with a common prefix", inputs.generate_long_keys),
    "long-lines": _vary_sort("10 MB lines", inputs.generate_long_lines),
    "no-tabs": _vary_sort(
        "No tabs", inputs.generate_keys_only, pipeline_reducer="paste - /dev/null"
    ),
    "numeric": _vary_sort(
        "Numeric comparator",
        inputs.generate_measurements,
        options=f"{COMPARATOR_OPTIONS}=-n",
        sort_keys="-k1,1n",
    ),
    "reverse": _vary_sort(
        "Reverse comparator", options=f"{COMPARATOR_OPTIONS}=-r", sort_keys="-k1,1r"
    ),
    "1-reducer": _vary_sort("1 reducer", reducer_count=1),
    "25-reducers": _vary_sort("25 reducers", reducer_count=25),
    "500-reducers": _vary_sort("500 reducers", reducer_count=500),
    "200-by-20": _vary_sort(
        "200 maps by 20 reducers", options="-D mapreduce.job.maps=200", reducer_count=20
    ),
    "2000-by-200": _vary_sort(
        "2,000 maps by 200 reducers", options="-D mapreduce.job.maps=2000", reducer_count=200
    ),
    "gzip-out": _vary_sort("gzip output", has_gzip_output=True),
    "typed-bytes": _vary_sort(
        "Typed bytes", options="-io typedbytes -inputformat KeyValueTextInputFormat"
    ),
    "sequence-file": _vary_sort(
        "SequenceFiles in and out",
        options="-inputformat SequenceFileInputFormat -outputformat SequenceFileOutputFormat",
        conversion_options="-outputformat SequenceFileOutputFormat",
    ),
    "4-workers": _vary_sort(
        "Four workers, one replica", worker_count=4, options="-D dfs.replication=1"
    ),
    "3-replicas": _vary_sort("Four workers, three replicas", worker_count=4),
}
WORD_COUNT_SHAPES = {
    "words": _vary_word_count("Word count in awk"),
    "crlf": _vary_word_count(
        "CRLF", inputs.generate_crlf_prose, pipeline_mapper=f"tr -d '\\r' | {AWK_MAPPER}"
    ),
    "non-ascii": _vary_word_count("Greek text", inputs.generate_greek_prose),
    "combiner": _vary_word_count("With a combiner", options=f"-combiner '{AWK_REDUCER}'"),
    "aggregate": _vary_word_count(
        "`aggregate` as the reducer",
        mapper="awk -v prefix=LongValueSum: -f words_mapper.awk",
        reducer="aggregate",
        pipeline_mapper=AWK_MAPPER,
        pipeline_reducer=AWK_REDUCER,
    ),
    "gzip-in": _vary_word_count(
        "One gzip file", input=InputSpec(inputs.generate_prose, 0, is_gzip=True)
    ),
    "10000-files": _vary_word_count(
        "10,000 files", input=InputSpec(inputs.generate_prose, 0, file_count=10_000)
    ),
    "50-jobs": replace(TINY, description="Fifty tiny jobs at once", concurrency=50),
}
WIDE = SORT_SHAPES | WORD_COUNT_SHAPES
