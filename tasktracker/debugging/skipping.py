"""Before a retry of a map: finds the records that crash its mapper, and saves them.

The retry then runs as any attempt does, on stdin without those records. Only that run's output and
counters reach the job, so nothing is duplicated, and the mapper's state is as if the records had
never been in the file.
"""

import posixpath
import shutil
from collections.abc import Sequence
from pathlib import Path

from ...client.jobs.bad_record import format_location
from ...common.conf import keys
from ...common.counter_names import MAP_SKIPPED_RECORDS
from ...protos.generated.task_pb2 import BadRecord, Failure, LaunchAttempt, Split
from ..errors import TaskFailure
from ..streaming.input_filters import PACED_BYTES_BEFORE
from ..task.context import AttemptContext, JobContext
from .command_input import MapperInput
from .explanation import describe_finding
from .probes import ProbeRunner
from .search import Cause, Finding, Probe, RecordSearch, is_skippable

# The job goes on, so a line number deep in a large file is not worth a long wait.
WARNING_COUNTING_SECONDS = 2


class RecordSkipper:
    """Decides which records `attempt`, which `launch` started, leaves out."""

    def __init__(self, job: JobContext, launch: LaunchAttempt, attempt: AttemptContext) -> None:
        self._job, self._launch, self._attempt = job, launch, attempt
        self._policy = job.spec.bad_records
        # By split number: why its mapper fails although no further record can be skipped.
        self._explanations: dict[int, BadRecord] = {}

    def skip_bad_records(self, splits: Sequence[Split]) -> None:
        """Set `skipped_offsets` for `splits`, if an earlier attempt's mapper crashed."""
        crash = self._launch.previous_crash
        spec = self._attempt.spec
        if not (
            spec.map_retries.skips_records and crash.signature and spec.mapper.HasField("command")
        ):
            return
        for split in splits:
            self._search_split(split)
            if self._explanations:  # The attempt is going to fail in this split.
                break
        self._attempt.create_directories()  # Probes have removed $TMPDIR.
        for split in splits:
            if split.number in self._attempt.skipped_offsets:
                self.publish_records(split.number)

    def complete_failure(self, failure: Failure) -> None:
        """Add what was skipped, and what the search concluded, to the `failure` of a command."""
        if (crash := failure.crash).role == "mapper":
            crash.skipped_offsets.extend(self._attempt.skipped_offsets.get(crash.task, ()))
            if explanation := self._explanations.get(crash.task):
                failure.bad_record.CopyFrom(explanation)

    def _search_split(self, split: Split) -> None:
        self._attempt.input.start_range(split.ranges[0])
        source = MapperInput(self._attempt, split)
        probes = ProbeRunner(self._job, self._launch, source)
        finding = self._find_bad_records(source, probes)
        if finding and finding.cause is not Cause.NONDETERMINISTIC:
            self._explanations[split.number] = describe_finding(source, finding)
        if probes.skipped_indexes:
            self._attempt.skipped_offsets[split.number] = probes.skipped_offsets
            with open(self.get_local_path(split.number), "wb") as file:
                file.writelines(map(source.spool.read_record, probes.skipped_indexes))
            self._report_records(source, probes.skipped_indexes)
        source.spool.remove_files()

    def _find_bad_records(self, source: MapperInput, probes: ProbeRunner) -> Finding | None:
        """Skip records in `probes` until the mapper succeeds, or return why that cannot help."""
        spool, skipped = source.spool, probes.skipped_indexes
        search = RecordSearch(probes.run_probe, spool.record_count, skipped)
        previous, paced_at = self._launch.previous_crash, None
        if previous.task == source.task_number:
            paced_at = spool.count_records_before(previous.consumed_bytes)
        while crash := probes.run_probe(Probe(spool.record_count, paced_at=paced_at)):
            if not crash.signature:
                break
            is_paced = bool(skipped) and paced_at is not None and crash.stop <= paced_at
            finding = search.find_cause(crash, is_repeated=is_paced)
            if not is_skippable(finding, spool.record_count):
                return finding
            if len(skipped) == self._policy.max_skipped_per_split:
                raise TaskFailure(
                    f"Over {len(skipped):,} records of one split crash the mapper. Each costs "
                    f"several runs of it, so handle them in it, or raise {keys.SKIP_LIMIT}.",
                    non_retryable=True,
                )
            probes.skip_record(finding.start)
            # Bad records often come together, so the next run is paced after this one.
            paced_offset = spool.get_offset(finding.start) + PACED_BYTES_BEFORE
            paced_at = spool.count_records_before(paced_offset) - 1
        return None

    def get_local_path(self, split_number: int) -> Path:
        return self._attempt.scratch_directory / f"skipped-{split_number}"

    def publish_records(self, split_number: int) -> None:
        """Copy the skipped records of a split to the job's skip directory."""
        if not (directory := self._policy.skip_directory):
            return
        attempt = self._attempt
        if "://" not in directory:  # A side file, which is committed with the attempt's output.
            directory = f"{attempt.staging_uri}/{directory}"
        fs, path = self._job.connection.resolve(directory)
        name = attempt.id._replace(task=split_number).task_id
        with (
            open(self.get_local_path(split_number), "rb") as source,
            fs.create(posixpath.normpath(f"{path}/{name}"), overwrite=True, parents=True) as target,
        ):
            shutil.copyfileobj(source, target)

    def _report_records(self, source: MapperInput, indexes: list[int]) -> None:
        location = format_location(source.describe_record(indexes[0], WARNING_COUNTING_SECONDS))
        others = f", and {len(indexes) - 1:,} more in its split" if len(indexes) > 1 else ""
        reporter = self._attempt.reporter
        reporter.increment_task_counter(MAP_SKIPPED_RECORDS, len(indexes))
        reporter.add_warning(f"Skipped {location}{others}, on which the mapper crashes.")
