"""Jobs that read and write S3."""

import gzip
import io
import random
import re
import subprocess
import tarfile
import threading
from collections import Counter
from itertools import count

import psutil
import pytest

from support.clusters.local import wait_until
from support.fixtures.jobs import JOB_ID
from support.fixtures.s3 import ACCESS_KEY, SECRET_KEY
from support.fixtures.s3_proxy import FaultyProxy

MAP_ONLY = ("-numReduceTasks", 0)
# Writes more than one part, so that an upload is open, and then waits for the gate.
GATED_WRITER = """sh -c 'cat; yes 123456789 | head -n 1200000; touch $GATE/$mapred_task_id;
    until [ -e $GATE/open ]; do sleep 0.05; done; exit ${STATUS:-0}'"""
GATED_PADDING = b"123456789\t\n" * 1_200_000


def build_paths(bucket):
    return "-input", f"{bucket.uri}/in", "-output", f"{bucket.uri}/out"


def find_files_with_keys(cluster):
    """Return the files of `cluster` that contain the access key or the secret key."""
    argv = ["grep", "-rlaF", "-D", "skip", "-e", SECRET_KEY, "-e", ACCESS_KEY, cluster.home]
    return subprocess.run(argv, capture_output=True).stdout.split()


class BackgroundJob:
    """A running `mapred streaming` with `args`, whose tasks have the directory `gate` as $GATE."""

    def __init__(self, cluster, gate, *args):
        self.gate = gate
        with open(gate / "log", "wb") as log:
            args = (*args, "-cmdenv", f"GATE={gate}")
            self.process = cluster.spawn("mapred", "streaming", *args, stderr=log)

    def __enter__(self):
        wait_until(lambda: self.process.poll() or re.search(JOB_ID, self.read_log()))
        match = re.search(JOB_ID, self.read_log())
        assert match, self.read_log()
        self.id = match[1].decode()
        return self

    def __exit__(self, *_):
        self.open_gate()
        self.process.kill()
        self.process.wait()
        print(self.read_log().decode())

    def read_log(self):
        return (self.gate / "log").read_bytes()

    def wait_for_attempts(self, attempt_count):
        wait_until(lambda: len(list(self.gate.glob("attempt_*"))) >= attempt_count)

    def open_gate(self):
        (self.gate / "open").touch()

    def wait_for_exit(self):
        self.open_gate()
        return self.process.wait(120)


def test_word_count_survives_throttling_and_server_errors(three_worker_cluster, bucket):
    generator = random.Random(1)
    words = [f"word{generator.randrange(500)}" for _ in range(330_000)]
    plain, compressed = ("\n".join(part).encode() for part in (words[1000:], words[:1000]))
    bucket.put_objects({"in/a [1]": plain, "in/b.gz": gzip.compress(compressed), "in/_x": b"x"})
    with FaultyProxy(bucket.server) as proxy:
        faults = [None] * 9 + [500, 503, "reset", "lose reply", "truncate"]
        proxy.choose_fault = lambda request: generator.choice(faults)
        overrides = {"mapred.max.split.size": "900000", "fs.s3a.retry.limit": "30"}
        result = three_worker_cluster.run_streaming(
            *bucket.build_options(proxy.properties | overrides),
            *("-input", f"s3://{bucket.name}/in/", "-output", f"s3n://{bucket.name}//out/"),
            *("-mapper", "cat", "-reducer", "uniq -c", "-numReduceTasks", 2),
        )
    assert b"number of splits:4" in result.stderr
    assert b"S3A: Number of bytes read" in result.stderr
    output = bucket.read_objects("out/")
    assert list(output) == ["_SUCCESS", "part-00000", "part-00001"]
    rows = map(str.split, b"".join(output.values()).decode().splitlines())
    assert sorted((word, int(n)) for n, word in rows) == sorted(Counter(words).items())
    assert [r for r in proxy.requests if not r.startswith(("GET", "DELETE"))][-1].endswith(
        "SUCCESS"
    )
    assert bucket.list_uploads() == []


def test_cache_files_and_side_files_use_environment_settings(cluster, bucket, tmp_path):
    with tarfile.open(fileobj=(archive := io.BytesIO()), mode="w:gz") as tar:
        (tmp_path / "member").write_text("extracted\n")
        tar.add(tmp_path / "member", "member")
    bucket.put_objects({"in": b"a\n", "x.tgz": archive.getvalue(), "other": b"other\n"})
    mapper = "sh -c 'cat f other x/member; hadoop fs -put f $mapreduce_task_output_dir/s/side'"
    for version in (b"1\n", b"2\n"):  # The worker must not use its cached copy of the first.
        bucket.put_objects({"f": version})
        cluster.run_streaming(
            *("-files", f"{bucket.uri}/f,{bucket.uri}/other", "-archives", f"{bucket.uri}/x.tgz#x"),
            *("-input", f"{bucket.uri}/in", "-output", f"{bucket.uri}/out{int(version)}"),
            *("-mapper", mapper, *MAP_ONLY),
            env=bucket.env,
        )
        assert bucket.read_objects(f"out{int(version)}/") == {
            "_SUCCESS": b"",
            "part-00000": b"%d\t\nother\t\nextracted\t\n" % int(version),
            "s/side": version,
        }


def test_bad_record_is_skipped_and_replayed(cluster, bucket):
    bucket.put_objects({"in": b"1\n2\nbad\n4\n"})
    skip = ("-D", "mapreduce.map.skip.maxrecords=1")
    mapper = ("-mapper", "awk '/bad/ { exit 1 } 1'")
    result = cluster.run_streaming(*skip, *build_paths(bucket), *mapper, *MAP_ONLY, env=bucket.env)
    objects = bucket.read_objects("out/")
    assert [data for key, data in objects.items() if "_logs/skip/" in key] == [b"bad\n"]
    assert [data.split() for key, data in objects.items() if "part-" in key] == [[b"1", b"2", b"4"]]
    job_id = re.search(JOB_ID, result.stderr)[1].decode()
    stdin = cluster.run("howdah", "replay", "--input", job_id, env=bucket.env).stdout
    assert stdin == b"1\n2\nbad\n4\n"


def test_directories_for_keys_are_written_and_replaced(cluster, bucket):
    bucket.put_objects({"in/1": b"a/x\t1\nb\t1\na\t1\n", "in/2": b"a\t2\nc\t2\n"})

    def run_job(input_path, *args, **options):
        return cluster.run_streaming(
            *(*bucket.build_options(), "-input", input_path, "-output", f"{bucket.uri}/out"),
            *("-mapper", "cat", "-outputformat", "MultipleValueOutputFormat", *MAP_ONLY, *args),
            **options,
        )

    def read_parts():
        listing = bucket.client.list_objects_v2(Bucket=bucket.name, Prefix="out/")["Contents"]
        return {
            key: bucket.client.get_object(Bucket=bucket.name, Key=key)["Body"].read()
            for key in (entry["Key"] for entry in listing)
            if key != "out/_SUCCESS"
        }

    run_job(f"{bucket.uri}/in/1")
    run_job(f"{bucket.uri}/in/2", "-overwritePartitions")
    expected = {"a/x": b"1\n", "b": b"1\n", "a": b"2\n", "c": b"2\n"}
    assert read_parts() == {f"out/{key}/part-00000": text for key, text in expected.items()}
    rejected = run_job(f"s3://{bucket.name}/o?t/b", "-overwrite", check=False)
    assert b"contains, the job's input" in rejected.stderr
    run_job(f"{bucket.uri}/in/2", "-overwrite")
    assert read_parts() == {"out/a/part-00000": b"2\n", "out/c/part-00000": b"2\n"}


def test_credentials_are_masked_and_erased(cluster, bucket):
    bucket.put_objects({"in": b"a\n"})
    mapper = "sh -c 'env | grep -i -e s3a -e aws >&2; printenv AWS_SECRET_ACCESS_KEY >&2; exit 1'"
    result = cluster.run_streaming(
        *build_paths(bucket), "-mapper", mapper, env=bucket.env, check=False
    )
    assert result.returncode == 1
    assert "_secret_key=••••••" in result.stderr.decode()
    assert not re.search(f"{ACCESS_KEY}|{SECRET_KEY}", result.stderr.decode())
    assert find_files_with_keys(cluster) == []


@pytest.mark.parametrize("ending", ["failure", "kill", "changed input"])
def test_unsuccessful_job_leaves_no_object_or_upload(cluster, bucket, tmp_path, ending):
    bucket.put_objects({"in/a": b"a\n"})
    options = bucket.build_options({"mapreduce.map.maxattempts": "1"})
    options += [*build_paths(bucket), "-mapper", GATED_WRITER, *MAP_ONLY]
    options += ["-cmdenv", f"STATUS={int(ending == 'failure')}"]
    with BackgroundJob(cluster, tmp_path, *options) as job:
        job.wait_for_attempts(1)
        wait_until(bucket.list_uploads)
        assert bucket.list_keys() == ["in/a"]
        if ending == "kill":
            cluster.run("mapred", "job", "-kill", job.id)
        elif ending == "changed input":
            bucket.put_objects({"in/a": b"b\n"})
        assert job.wait_for_exit() != 0
        assert ending != "changed input" or b"in/a has changed" in job.read_log()
    assert (bucket.list_keys(), bucket.list_uploads()) == (["in/a"], [])


@pytest.mark.parametrize("interference", ["File exists", "is missing"])
def test_commit_fails_after_interference(cluster, bucket, interference):
    bucket.put_objects({"in": b"a\n"})
    objects = {"out/part-00000": b"other"} if interference == "File exists" else {}

    def interfere_before_commit(request):
        if "max-parts" in request:
            bucket.put_objects(objects)
            for upload in () if objects else bucket.list_uploads():
                bucket.client.abort_multipart_upload(
                    Bucket=bucket.name, Key=upload["Key"], UploadId=upload["UploadId"]
                )

    with FaultyProxy(bucket.server) as proxy:
        proxy.choose_fault = interfere_before_commit
        options = bucket.build_options(proxy.properties)
        result = cluster.run_streaming(*options, *build_paths(bucket), check=False)
    assert result.returncode == 1
    assert interference in result.stderr.decode()
    assert (bucket.read_objects(), bucket.list_uploads()) == ({"in": b"a\n"} | objects, [])


def test_failed_commit_removes_completed_objects(cluster, bucket):
    bucket.put_objects({"in": b"a\nb\nc\n"})
    with FaultyProxy(bucket.server) as proxy:
        proxy.choose_fault = lambda r: 403 if re.match("POST .*00001.uploadId", r) else None
        result = cluster.run_streaming(
            *bucket.build_options(proxy.properties),
            *(*build_paths(bucket), "-mapper", "cat", "-numReduceTasks", 3),
            check=False,
        )
    assert result.returncode == 1
    assert b"Cannot commit the output" in result.stderr
    assert (bucket.list_keys(), bucket.list_uploads()) == (["in"], [])


OLD_OUTPUT = dict.fromkeys(["_SUCCESS", "a/old", "a/part-00000", "a/sub/f", "c/old"], b"old")
NEW_OUTPUT = {"_SUCCESS": b"", "a/part-00000": b"1\n", "b/x y/part-00000": b"2\n"}
KEPT_OUTPUT = {"-overwrite": {}, "-overwritePartitions": {"a/sub/f": b"old", "c/old": b"old"}}


def prepare_overwrite(bucket, proxy, option):
    """Store an input and an old output, and return the options of a job that replaces it."""
    bucket.put_objects({f"out/{key}": content for key, content in OLD_OUTPUT.items()})
    bucket.put_objects({"in": b"a\t1\nb/x y\t2\n", "output": b"sibling"})
    options = [*bucket.build_options(proxy.properties), *build_paths(bucket), option]
    return [*options, "-mapper", "cat", "-outputformat", "MultipleValueOutputFormat"]


@pytest.mark.parametrize("option", KEPT_OUTPUT)
def test_overwrite_deletes_old_objects_after_completing_new_ones(cluster, bucket, option):
    with FaultyProxy(bucket.server) as proxy:
        options = prepare_overwrite(bucket, proxy, option)
        failed = cluster.run_streaming(*options, "-reducer", "sh -c 'cat; exit 1'", check=False)
        assert (failed.returncode, bucket.read_objects("out/")) == (1, OLD_OUTPUT)
        listings = []
        proxy.choose_fault = lambda request: (
            listings.append(bucket.list_keys("out/"))
            if re.match("POST .*uploadId", request)
            else None
        )
        cluster.run_streaming(*options)
    assert [("out/a/old" in keys, "out/_SUCCESS" in keys) for keys in listings] == [
        (True, False)
    ] * 2
    assert bucket.read_objects("out/") == NEW_OUTPUT | KEPT_OUTPUT[option]
    assert (bucket.list_keys("output"), bucket.list_uploads()) == (["output"], [])


@pytest.mark.parametrize("old_key", ["a", "a/part-00000/f"], ids=["file", "directory"])
def test_only_overwrite_replaces_an_entry_of_another_type(cluster, bucket, old_key):
    bucket.put_objects({"in": b"a\t1\n", f"out/{old_key}": b"old", "out/_SUCCESS": b""})
    options = [*bucket.build_options(), *build_paths(bucket), "-mapper", "cat", *MAP_ONLY]
    options += ["-outputformat", "MultipleValueOutputFormat"]
    result = cluster.run_streaming(*options, "-overwritePartitions", check=False)
    assert b"replace the whole output with -overwrite" in result.stderr
    assert bucket.read_objects("out/") == {old_key: b"old", "_SUCCESS": b""}
    assert bucket.list_uploads() == []
    cluster.run_streaming(*options, "-overwrite")
    assert bucket.read_objects("out/") == {"a/part-00000": b"1\n", "_SUCCESS": b""}
    with pytest.raises(bucket.client.exceptions.NoSuchKey):  # MinIO's listing would hide it.
        bucket.client.get_object(Bucket=bucket.name, Key=f"out/{old_key}")


def test_overwrite_rejects_output_that_contains_input(cluster, bucket):
    bucket.put_objects({"d/in": b"a\n"})
    args = "-input", f"s3://{bucket.name}/d/in", "-output", f"s3n://{bucket.name}/d/", "-overwrite"
    result = cluster.run_streaming(*args, env=bucket.env, check=False)
    assert b"contains, the job's input" in result.stderr
    assert bucket.list_keys() == ["d/in"]


REJECTIONS = {
    "existing output": ("{uri}/in", "{uri}/in", {}, "already exists"),
    "root as output": ("{uri}/in", "{uri}", {}, "Name a new directory"),
    "missing input": ("{uri}/none", "{uri}/out", {}, "Input path does not exist: s3a://"),
    "mistyped bucket": ("{uri}/in", "{uri}x/out", {}, "does not exist. Check its name"),
    "wrong key": ("{uri}/in", "{uri}/out", {"fs.s3a.secret.key": "wrong"}, "SignatureDoesNotMatch"),
}


@pytest.mark.parametrize("case", REJECTIONS.values(), ids=REJECTIONS)
def test_submission_error_names_cause(cluster, bucket, case):
    source, output, overrides, message = case
    bucket.put_objects({"in/a": b"a\n"})
    result = cluster.run_streaming(
        *bucket.build_options(overrides),
        *("-input", source.format(uri=bucket.uri), "-output", output.format(uri=bucket.uri)),
        check=False,
    )
    assert result.returncode != 0
    assert message in result.stderr.decode()
    assert b"Traceback" not in result.stderr


@pytest.mark.parametrize(
    ("fault", "method", "message"),
    [("reset", "", "Cannot reach s3a://"), (403, "POST", "was denied")],
)
def test_unusable_output_store_fails_submission(cluster, bucket, fault, method, message):
    bucket.put_objects({"in": b"a\n"})
    with FaultyProxy(bucket.server) as proxy:
        proxy.choose_fault = lambda request: fault if request.startswith(method) else None
        options = bucket.build_options(proxy.properties)
        result = cluster.run_streaming(*options, *build_paths(bucket), check=False, timeout=40)
    assert result.returncode != 0
    assert message in result.stderr.decode()
    assert b"Running job" not in result.stderr


@pytest.mark.slow
def test_job_fails_if_store_stays_unavailable_to_tasks(private_cluster, bucket):
    bucket.put_objects({"in": b"a\n"})
    with FaultyProxy(bucket.server) as proxy:
        proxy.choose_fault = lambda request: 500 if re.match("GET [^?]*/in$", request) else None
        options = bucket.build_options(proxy.properties)
        result = private_cluster.run_streaming(*options, *build_paths(bucket), check=False)
    assert result.returncode == 1
    assert b"/in failed: Injected (InternalError)" in result.stderr


def kill_daemon(cluster, role):
    """Kill one daemon of `role`. The supervisor restarts it."""
    daemon = psutil.Process(cluster.list_daemons(role)[0]["pid"])
    daemon.kill()


@pytest.mark.slow
def test_restart_finishes_interrupted_overwrite(private_cluster, bucket, tmp_path):
    is_deleting, has_restarted = threading.Event(), threading.Event()

    def hold_deletion_of_old_objects(request):
        is_complete = "out/b/x y/part-00000" in bucket.list_keys("out/b")
        if request.endswith("?delete") and is_complete and not is_deleting.is_set():
            is_deleting.set()
            has_restarted.wait(100)
            return "reset"
        return None

    with FaultyProxy(bucket.server) as proxy:
        proxy.choose_fault = hold_deletion_of_old_objects
        options = prepare_overwrite(bucket, proxy, "-overwrite")
        with BackgroundJob(private_cluster, tmp_path, *options) as job:
            assert is_deleting.wait(100)
            kill_daemon(private_cluster, "jobtracker")
            has_restarted.set()
            assert job.wait_for_exit() == 0
    assert bucket.read_objects("out/") == NEW_OUTPUT


@pytest.mark.slow
def test_job_survives_losing_worker_and_jobtracker(private_cluster, bucket, tmp_path):
    private_cluster.run("howdah", "start", "--workers", 2, "--slots", 1)
    bucket.put_objects({"in/a": b"a\n", "in/b": b"b\n"})
    is_committing, may_commit, completions = threading.Event(), threading.Event(), count()

    def hold_second_completion(request):
        if re.match("POST .*uploadId", request) and next(completions) == 1:
            is_committing.set()
            may_commit.wait(100)
            return "reset"
        return None

    with FaultyProxy(bucket.server) as proxy:
        proxy.choose_fault = hold_second_completion
        options = bucket.build_options(proxy.properties | {"mapreduce.job.maps": "2"})
        options += [*build_paths(bucket), "-mapper", GATED_WRITER, *MAP_ONLY]
        with BackgroundJob(private_cluster, tmp_path, *options) as job:
            job.wait_for_attempts(2)
            wait_until(lambda: len(bucket.list_uploads()) == 2)
            kill_daemon(private_cluster, "tasktracker")
            kill_daemon(private_cluster, "jobtracker")
            assert bucket.list_keys("out") == []
            job.open_gate()
            assert is_committing.wait(100)
            assert len(wait_until(lambda: bucket.list_keys("out"))) == 1
            kill_daemon(private_cluster, "jobtracker")
            may_commit.set()
            assert job.wait_for_exit() == 0
    assert bucket.read_objects("out/") == {
        "_SUCCESS": b"",
        "part-00000": b"a\t\n" + GATED_PADDING,
        "part-00001": b"b\t\n" + GATED_PADDING,
    }
    assert bucket.list_uploads() == []
    assert find_files_with_keys(private_cluster) == []
