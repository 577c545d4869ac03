"""The scheduler reruns the tasks that wrote another Parquet schema than the whole job's."""

from howdah.common.ids import AttemptId
from howdah.formats.tables.writing.parquet_writer import ParquetDataset
from howdah.jobtracker.scheduler.messages import RecoveredAttempt
from howdah.jobtracker.scheduler.output_schema import MAX_RERUN_ROUNDS
from howdah.protos.generated.files_pb2 import Manifest
from howdah.protos.generated.jobtracker_pb2 import AttemptReport
from support.simulators.scripted_scheduler import ScriptedScheduler, expand_attempt_id

INTEGER, DOUBLE = b'{"n":1}\n', b'{"n":0.5}\n'


def build_manifest(text):
    dataset = ParquetDataset("", "none")
    writer = dataset.open_file(len)
    writer.write_lines(text)
    writer.finish_file()
    summary = dataset.summary.encode_json()
    return Manifest(schema={"summary": summary, "fingerprint": dataset.get_fingerprint()})


def test_only_task_with_narrower_schema_is_rerun():
    script = ScriptedScheduler(w=3)
    script.submit_job("a", 3)
    script.finish_attempt("a.m0.0", manifest=build_manifest(INTEGER))
    script.finish_attempt("a.m1.0")  # It wrote no file.
    assert script.finish_attempt("a.m2.0", manifest=build_manifest(DOUBLE)) == ["a.m0.1 on w"]
    commands = script.finish_attempt("a.m0.1", manifest=build_manifest(DOUBLE + INTEGER))
    assert commands == ["SUCCEEDED a.m0.1 a.m1.0 a.m2.0"]


def test_schema_of_recovered_attempt_is_compared():
    attempt_id = AttemptId.parse(expand_attempt_id("a.m0.0"))
    schema = build_manifest(INTEGER).schema
    recovered = RecoveredAttempt(attempt_id, "w", AttemptReport.SUCCEEDED, 0, schema=schema)
    script = ScriptedScheduler(w=2)
    script.submit_job("a", 2, restart_count=1, recovered=[recovered])
    assert script.advance_clock(3) == ["a.m1.1000 on w"]
    assert script.finish_attempt("a.m1.1000", manifest=build_manifest(DOUBLE)) == ["a.m0.1000 on w"]


def test_schema_that_changes_in_every_rerun_fails_job():
    script = ScriptedScheduler(w=2)
    script.submit_job("a", 2)
    for number in range(MAX_RERUN_ROUNDS + 1):
        for task in (0, 1):
            manifest = build_manifest(b'{"column %d %d":1}\n' % (task, number))
            commands = script.finish_attempt(f"a.m{task}.{number}", manifest=manifest)
    assert commands == ["FAILED"]
    assert "changed in each of 4 reruns" in script.final_states[0].failure
