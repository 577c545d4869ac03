"""Which endpoint and credentials a bucket gets, from fs.s3a.* and the AWS settings."""

import json
import sys
import time

import pytest

from howdah.client.fs.s3.settings import BucketSettings, export_job_properties
from howdah.common.conf.properties import Properties
from howdah.common.errors import HowdahError
from support.fixtures.s3 import ACCESS_KEY, SECRET_KEY

ANONYMOUS = "org.apache.hadoop.fs.s3a.AnonymousAWSCredentialsProvider"
ENVIRONMENT_KEYS = {"AWS_ACCESS_KEY_ID": "env", "AWS_SECRET_ACCESS_KEY": "dummy"}
PROPERTY_KEYS = {"access.key": "property", "secret.key": "dummy"}
CONFIG = """\
[profile work]
aws_access_key_id = profile
aws_secret_access_key = dummy
region = eu-west-3
endpoint_url = http://127.0.0.1:3
"""
# The properties without their prefix, the variables, and some of what is exported for bucket b.
CASES = {
    "variables": (
        {},
        ENVIRONMENT_KEYS | {"AWS_SESSION_TOKEN": "t", "AWS_REGION": "eu-west-1"},
        {"access.key": "env", "session.token": "t", "endpoint.region": "eu-west-1"},
    ),
    "properties precede variables": (
        PROPERTY_KEYS | {"endpoint": "127.0.0.1:1"},
        ENVIRONMENT_KEYS | {"AWS_SESSION_TOKEN": "t", "AWS_ENDPOINT_URL": "http://127.0.0.1:2"},
        {"access.key": "property", "session.token": "", "endpoint": "https://127.0.0.1:1"},
    ),
    "bucket overrides": (
        PROPERTY_KEYS | {"bucket.b.access.key": "b", "bucket.c.access.key": "c"},
        {},
        {"access.key": "b"},
    ),
    "no TLS": (
        {"endpoint": "127.0.0.1:1", "bucket.b.connection.ssl.enabled": "false"},
        {},
        {"endpoint": "http://127.0.0.1:1", "access.key": None},
    ),
    "profile": (
        {},
        {"AWS_PROFILE": "work"},
        {"access.key": "profile", "endpoint.region": "eu-west-3", "endpoint": "http://127.0.0.1:3"},
    ),
    "anonymous": (
        PROPERTY_KEYS | {"aws.credentials.provider": ANONYMOUS},
        ENVIRONMENT_KEYS,
        {"access.key": None, "aws.credentials.provider": ANONYMOUS},
    ),
    "anonymous as fallback": (
        PROPERTY_KEYS | {"aws.credentials.provider": f"SimpleAWSCredentialsProvider, {ANONYMOUS}"},
        {},
        {"access.key": "property"},
    ),
}


def export_settings(settings):
    properties = Properties({f"fs.s3a.{name}": value for name, value in settings.items()})
    exported = export_job_properties(properties, "b", is_local_cluster=False)
    return {name.removeprefix("fs.s3a.bucket.b."): value for name, value in exported.items()}


@pytest.mark.parametrize(("settings", "variables", "expected"), CASES.values(), ids=CASES)
def test_job_gets_submitters_settings(monkeypatch, tmp_path, settings, variables, expected):
    (tmp_path / "config").write_text(CONFIG)
    for name, value in (variables | {"AWS_CONFIG_FILE": str(tmp_path / "config")}).items():
        monkeypatch.setenv(name, value)
    exported = export_settings(settings)
    assert {name: exported.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"access.key": "a"}, "Set both"),
        ({"aws.credentials.provider": "com.example.Custom"}, "com.example.Custom, a Java class"),
        ({"encryption.algorithm": "SSE-C"}, "must be one of AES256"),
        ({"howdah.profile": "absent"}, "absent"),
    ],
)
def test_invalid_setting_is_rejected(settings, message):
    with pytest.raises(HowdahError, match=message):
        export_settings(settings)


def test_command_in_task_reads_job_properties(monkeypatch):
    monkeypatch.setenv("fs_s3a_bucket_my_bucket_endpoint", "http://127.0.0.1:1")
    assert BucketSettings(Properties(), "my-bucket").get_endpoint_url() is None
    monkeypatch.setenv("mapreduce_task_attempt_id", "attempt_1_0001_m_000000_0")
    assert BucketSettings(Properties(), "my-bucket").get_endpoint_url() == "http://127.0.0.1:1"


def test_anonymous_provider_sends_unsigned_requests(bucket):
    bucket.put_objects({"f": b"data"})
    overrides = {"fs.s3a.aws.credentials.provider": ANONYMOUS}
    with pytest.raises(PermissionError, match="AccessDenied"):
        bucket.open_file_system(overrides).stat("/f")
    statement = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject"}
    statement["Resource"] = f"arn:aws:s3:::{bucket.name}/*"
    policy = json.dumps({"Version": "2012-10-17", "Statement": [statement]})
    bucket.client.put_bucket_policy(Bucket=bucket.name, Policy=policy)
    assert bucket.open_file_system(overrides).open("/f").read() == b"data"


def test_missing_credentials_error_names_settings(bucket):
    fs = bucket.open_file_system({"fs.s3a.access.key": "", "fs.s3a.secret.key": ""})
    with pytest.raises(PermissionError, match=r"No AWS credentials.*AWS_PROFILE"):
        fs.stat("/f")


def test_expiring_keys_are_renewed_from_profile(bucket, tmp_path):
    (tmp_path / "config").write_text(
        f"[default]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
    )
    exported = {"fs.s3a.secret.key": "old", "fs.s3a.howdah.config.file": str(tmp_path / "config")}
    valid, expiring = ({"fs.s3a.howdah.expiry": str(int(time.time()) + s)} for s in (3600, 10))
    with pytest.raises(PermissionError):
        bucket.open_file_system(exported | valid).stat("/")
    assert bucket.open_file_system(exported | expiring).stat("/").is_dir


def test_new_objects_get_configured_parameters(moto_bucket):
    overrides = {"fs.s3a.encryption.algorithm": "SSE-KMS", "fs.s3a.encryption.key": "key-id"}
    overrides |= {"fs.s3a.create.storage.class": "standard_ia"}
    fs = moto_bucket.open_file_system(overrides | {"fs.s3a.acl.default": "BucketOwnerFullControl"})
    fs.create("/f").close()
    head = moto_bucket.client.head_object(Bucket=moto_bucket.name, Key="f")
    actual = head["ServerSideEncryption"], head["SSEKMSKeyId"], head["StorageClass"]
    assert actual == ("aws:kms", "key-id", "STANDARD_IA")


def test_daemons_and_commands_start_without_botocore(cluster):
    modules = "jobtracker.main", "tasktracker.runner.runner", "client.cli.mapred.streaming"
    code = f"import sys, {', '.join(f'howdah.{m}' for m in modules)}; print(*sys.modules)"
    assert b"botocore" not in cluster.run(sys.executable, "-c", code).stdout
