"""Submitting and inspecting jobs on the shared cluster."""

import contextlib
import os
import shlex

import pytest

from howdah.client.jobs.job import JobFailed
from howdah.client.jobs.spec.builder import plan_job
from howdah.common.conf.properties import Properties
from howdah.common.errors import HowdahError
from howdah.protos.generated import jobtracker_pb2 as pb
from support.clusters.local import wait_until
from support.fixtures.controlled_job import ControlledJob


@pytest.fixture
def connection(cluster, connect):
    return connect(cluster)


@pytest.fixture
def blocked_job(cluster, connection, remote_path, tmp_path):
    """A running job whose first map waits, so that its reducer does too."""
    job = ControlledJob(
        cluster, connection, tmp_path / os.path.basename(remote_path), maps=2, reduces=1
    )
    with contextlib.closing(job):
        job.block_attempts("m0")
        job.start()
        job.wait_for_start("m0")
        yield job


def write_hdfs_files(connection, files):
    for path, content in files.items():
        with connection.files.create(path, parents=True) as file:
            file.write(content)


def test_submission_is_idempotent(connection, remote_path):
    write_hdfs_files(connection, {f"{remote_path}/in": b"a\n"})
    plan = plan_job(connection, {"input": f"{remote_path}/in", "output": f"{remote_path}/out"})
    request = pb.SubmitRequest(request_id=os.urandom(16), spec=plan.spec)
    calls = [connection.jobs.stub.SubmitJob.future(request) for _ in range(3)]
    (job_id,) = {call.result().job_id for call in calls}
    connection.jobs.get(job_id).wait()
    assert connection.jobs.stub.SubmitJob(request).job_id == job_id


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [("", "ab"), ("/*", "ab"), ("/_c", "c"), ("/{a,_c}", "ac"), ("/.d/*", "d"), ("/../*/a", "a")],
)
def test_hidden_names_are_read_only_when_literal(connection, remote_path, pattern, expected):
    names = {"a": b"a\n", "b": b"b\n", "_c": b"c\n", ".d/d": b"d\n"}
    write_hdfs_files(
        connection, {f"{remote_path}/in/{name}": content for name, content in names.items()}
    )
    job = connection.jobs.run(
        input=f"{remote_path}/in{pattern}", output=f"{remote_path}/out", mapper="cat"
    )
    assert "".join(key for key, _ in job.records()) == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"input": "{}/nope"}, "Input path does not exist"),
        ({"input": "{}/in/_*"}, "matches 0 files"),
        ({"input": "{}"}, "Not a file"),
        ({"input": "file:///dev/null"}, "a pipe, a device"),
        ({"output": "{}/in/a/out"}, "Parent path is not a directory"),
        ({"output": "file:///dev/null/out"}, "Parent path is not a directory"),
    ],
)
def test_rejected_job_leaves_no_files_or_hold(connection, remote_path, options, message):
    write_hdfs_files(connection, {f"{remote_path}/in/a": b"a\n", f"{remote_path}/in/_b": b""})
    options = {"input": "{}/in", "output": "{}/out"} | options
    with pytest.raises((OSError, HowdahError), match=message):
        connection.jobs.submit(**{name: text.format(remote_path) for name, text in options.items()})
    assert [status.name for status in connection.files.listdir(remote_path)] == ["in"]
    wait_until(lambda: not connection.files.list_leased_jobs())


def test_suggested_command_removes_only_the_existing_output(cluster, connection, remote_path):
    write_hdfs_files(
        connection, {f"{remote_path}/{name}/a": b"" for name in ("it's [ab]*", "it's a")}
    )
    with pytest.raises(FileExistsError) as rejection:
        connection.jobs.submit(input=f"{remote_path}/it's a", output=f"{remote_path}/it's [ab]*")
    cluster.run(*shlex.split(rejection.value.strerror.partition("remove it with: ")[2]))
    assert [status.name for status in connection.files.listdir(remote_path)] == ["it's a"]


def test_removing_a_home_is_not_suggested_and_removing_the_input_is_flagged(
    connection, remote_path
):
    write_hdfs_files(connection, {f"{remote_path}/in": b""})
    for output, hint in (
        (".", "Name a new"),
        ("file:///", "Name a new"),
        (remote_path, "It holds"),
    ):
        with pytest.raises(FileExistsError, match=f"already exists\n{hint}"):
            connection.jobs.submit(input=f"{remote_path}/in", output=output)


def test_unwritable_output_is_rejected_at_submission(connection, remote_path):
    write_hdfs_files(connection, {f"{remote_path}/in": b"a\n"})
    other_user = type(connection)(Properties(), user="stranger", auto_start=False)
    with other_user, pytest.raises(PermissionError):
        other_user.jobs.submit(input=f"{remote_path}/in", output=f"{remote_path}/new/out")


def test_running_job_keeps_its_input_and_its_output_path(blocked_job):
    with pytest.raises(FileExistsError, match=f"{blocked_job.id} is writing it"):
        blocked_job.connection.jobs.submit(input=blocked_job.input, output=blocked_job.output)
    assert blocked_job.connection.files.find(blocked_job.output) is None
    blocked_job.connection.files.remove(blocked_job.input, recursive=True)
    blocked_job.unblock_tasks()
    blocked_job.check_output()


def test_killed_job_is_cleaned_up(blocked_job):
    running = blocked_job.list_attempts(state=pb.AttemptReport.RUNNING, phase="MAPS")
    assert blocked_job.handle.get_attempt(running[0].attempt_id).state == pb.AttemptReport.RUNNING
    assert blocked_job.handle.kill().state == pb.JobStatus.KILLED
    assert blocked_job.command.wait(60) != 0
    blocked_job.check_cleaned_up()
    assert blocked_job.connection.files.find(blocked_job.output) is None
    with pytest.raises(HowdahError, match="has ended"):
        blocked_job.handle.set_priority("HIGH")


def test_failed_job_leaves_no_local_directory_and_its_log_can_be_resumed(connection, tmp_path):
    (tmp_path / "in").write_text("a\n")
    job = connection.jobs.submit(
        input=f"file://{tmp_path}/in",
        output=f"file://{tmp_path}/new/out",
        mapper=["sh", "-c", "echo oops >&2; exit 3"],
    )
    with pytest.raises(JobFailed, match="oops"):
        job.wait()
    assert os.listdir(tmp_path) == ["in"]
    events = [event for event in job.get_report().events if event.HasField("failed_attempt")]
    assert [event.failed_attempt.stderr for event in events] == [b"oops\n"] * 4
    request = pb.WatchRequest(job_id=job.id, after_event=events[1].id)
    (update,) = connection.jobs.stub.WatchJob(request)
    assert list(update.events) == events[2:]


def test_small_files_share_tasks_but_not_mappers(connection, remote_path, tmp_path):
    count = 130
    for number in range(count):
        (tmp_path / f"{number:04}").write_text("a\n" * number)
    job = connection.jobs.run(
        input=f"file://{tmp_path}", output=remote_path, mapper="wc -l", reducers=0
    )
    assert [int(key) for key, _ in job.records()] == list(range(count))
    assert job.status().maps.tasks < count


def test_attempt_pages_logs_and_partitions_are_reported(connection, remote_path):
    write_hdfs_files(
        connection, {f"{remote_path}/in/{name}": b"hot\n" * 100 + b"cold\n" for name in "abc"}
    )
    logging_mapper = ["sh", "-c", "echo $mapreduce_task_partition of $mapreduce_job_maps >&2; cat"]
    job = connection.jobs.run(
        input=f"{remote_path}/in", output=f"{remote_path}/o", mapper=logging_mapper, reducers=2
    )
    stub, request = connection.jobs.stub, pb.JobRequest(job_id=job.id)
    page_request = pb.ListAttemptsRequest(job_id=job.id, state="SUCCEEDED", offset=2, limit=2)
    page = stub.ListAttempts(page_request)
    assert page.total == 5
    assert [attempt.attempt_id[-10:-2] for attempt in page.attempts] == ["m_000002", "r_000000"]
    assert [log.stderr for log in job.logs()] == [b"0 of 3\n", b"1 of 3\n", b"2 of 3\n"]
    partitions = stub.GetPartitions(request).partitions
    assert sum(partition.records for partition in partitions) == 303
    assert max(partitions, key=lambda p: p.size_bytes).heavy_keys[0].key == b"hot"


def test_unknown_jobs_and_attempts_are_not_found(connection):
    job = connection.jobs.get("job_1_0001")
    calls = [
        job.get_report,
        job.wait,
        job.kill,
        lambda: list(job.logs()),
        lambda: job.get_attempt("x"),
    ]
    for call in calls:
        with pytest.raises(FileNotFoundError):
            call()
