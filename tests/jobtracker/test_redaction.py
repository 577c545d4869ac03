"""Secrets in text, in a job's spec, and in the history of release 0.1.0."""

import asyncio
import shlex
import sqlite3
import tarfile
from contextlib import closing
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from howdah.client.jobs.spec.builder import build_default_job_name
from howdah.common.redaction import PLACEHOLDER, Redactor
from howdah.jobtracker.journal import history
from howdah.jobtracker.journal.environment_store import EnvironmentStore, restore_spec
from howdah.jobtracker.journal.journal import Journal, build_database_spec
from howdah.jobtracker.journal.redaction import JobRedactor
from howdah.protos.generated.job_pb2 import JobSpec
from howdah.protos.generated.jobtracker_pb2 import JobEvent, JobReport, JobStatus
from howdah.protos.generated.journal_pb2 import StoredPlan
from howdah.protos.generated.task_pb2 import AttemptResult, Counter, Progress

TEXT_CASES = {
    "+ login swordfish": "+ login *",
    "pin 4711, not 147112": "pin *, not 147112",
    "jdbc:x?user=a&password=b&ssl=true": "jdbc:x?user=a&password=*&ssl=true",
    "run --api-key 'a b' --fast": "run --api-key * --fast",
    "AWS_SECRET_ACCESS_KEY=abc next": "AWS_SECRET_ACCESS_KEY=* next",
    'DB_PW="a \\" b" OPENAI_KEY=c next': "DB_PW=* OPENAI_KEY=* next",
    "token='never closed": "token=* closed",
    "{'password': 'a b', \"api_key\": \"c\", 'n': 1}": "{'password': *, \"api_key\": *, 'n': 1}",
    'connect(password = "a b")': "connect(password = *)",
    "https://ada:p@w@host:80/path": "https://ada:*@host:80/path",
    "https://host/a?sv=1&sig=abc&x=2": "https://host/a?sv=1&sig=*&x=2",
    "curl -H 'Authorization: Basic YTpi' url": "curl -H 'Authorization: Basic *' url",
    'curl -H "X-Api-Key: abc" -H "Cookie: a=b; c=d"': 'curl -H "X-Api-Key: *" -H "Cookie: *"',
    "curl -u ada:pw url; curl -sSu :pw url": "curl -u ada:* url; curl -sSu :* url",
    "curl --user 'ada:a b' url": "curl --user 'ada:*' url",
    "İ é \udcff TOKEN=abc next": "İ é \udcff TOKEN=* next",
    "mysql -h db -pabc sales": "mysql -h db -p* sales",
    "unexpected token: } in http://host:80/ is true": None,
    "sort -u --key=2; date -u +%H:%M; sorted(tokens, key=len); max_tokens=5; bypass=1": None,
    'File "tokenizer.py", line 3': None,
    r'-d "{\"password\": \"a b\", \"n\": 1}"': r'-d "{\"password\": *, \"n\": 1}"',
    '{"api_key": 1234}': '{"api_key": *}',
    "keytool -password abc -v": "keytool -password * -v",
    '-H "X-Auth-Key: abc" -H "Auth: d e" url': '-H "X-Auth-Key: *" -H "Auth: *" url',
    "> Ocp-Apim-Subscription-Key: abc\n> Host: h": "> Ocp-Apim-Subscription-Key: *\n> Host: h",
    "https://ghp_abcdefgh@host/ ssh://git@host/": "https://*@host/ ssh://git@host/",
    "postgres://ada:a/b@host/db": "postgres://ada:*@host/db",
    'curl -b "session=a; b=c" -b id=d url': 'curl -b "session=*" -b id=* url',
    r'-H "Authorization: Digest u=\"x\", response=\"a\"" url': '-H "Authorization: Digest *" url',
    """-H 'Authorization: Digest response="a"' url""": "-H 'Authorization: Digest *' url",
    '-H "Authorization: Basic YWI=" "url"': '-H "Authorization: Basic *" "url"',
    "sent authorization: basic abc": "sent authorization: basic *",
    "DB_PASS=123 pass=12345": "DB_PASS=* pass=*",
    "bad pass=2, sort_key=abcd, invalid authorization: denied for table t": None,
    "http://host:80/users/@ada; sort -b --key=2 --sort-key name; find -name token x": None,
}


@pytest.mark.parametrize(("text", "expected"), TEXT_CASES.items(), ids=ascii)
def test_text_is_redacted(text, expected):
    redacted = Redactor(["swordfish", "true", "4711"]).redact_text(text)
    assert redacted.replace(PLACEHOLDER, "*") == (expected or text)


ARGV_CASES = {
    "env 'API_TOKEN=a b' run": "env|API_TOKEN=*|run",
    "run --password 'a b' '--secret=c d' -v": "run|--password|*|--secret=*|-v",
    "curl -u 'ada:a b' -H 'Authorization: c d' url": "curl|-u|ada:*|-H|Authorization: *|url",
    "sh -c \"TOKEN='a b' run; cat\" ''": "sh|-c|TOKEN=* run; cat|",
    "python3 -u mapper.py": "python3|-u|mapper.py",
}


@pytest.mark.parametrize(("command", "expected"), ARGV_CASES.items())
def test_argv_is_redacted(command, expected):
    argv = Redactor([]).redact_argv(shlex.split(command))
    assert "|".join(argv).replace(PLACEHOLDER, "*") == expected


@given(st.text(), st.text(min_size=1))
def test_variable_is_redacted_in_its_printed_forms(context, infix):
    secret = f"hunter{infix}hunter"
    redactor = Redactor([secret])
    for printed in (secret, repr(secret), repr(secret.encode()), shlex.quote(secret)):
        assert "hunter" not in redactor.redact_text(context + printed)


def build_spec(command, **fields):
    spec = JobSpec(mapper={"command": {"argv": map(str.encode, shlex.split(command))}}, **fields)
    spec.name = build_default_job_name(spec)
    return spec


def test_properties_are_redacted_by_name():
    secret = {"fs.s3a.access.key", "my.apiKey", "DB_PASS", "mapreduce.map.env", "x.credentials"}
    public = {"stream.num.map.output.key.fields", "stream.map.input.ignoreKey", "author"}
    spec = JobSpec(properties=dict.fromkeys(secret | public, b"v"))
    redacted = JobRedactor(spec, {}).redact_spec(spec).properties
    assert {name for name, value in redacted.items() if value != b"v"} == secret


@pytest.mark.parametrize("padding", [0, 70])
def test_redacted_spec_can_be_restored(padding):
    spec = build_spec(
        f"run {'x' * padding} --password 'my hunter2 is longer'",
        command_environment={"PLAIN": b"hunter3"},
        properties={"db": b"pg://ada:hunter4@db"},
        files=[{"name": ".env", "content": b"hunter5"}],
    )
    redacted = JobRedactor(spec, {}).redact_spec(spec)
    assert b"hunt" not in redacted.SerializeToString()
    restore_spec(redacted, spec)
    assert redacted == spec


def test_report_keeps_paths_and_counter_names_but_no_part_of_a_secret():
    variables = {"DSN": b"0123456789abcdef", "PYTHONPATH": b"/opt/lib", "STAGE": b"output"}
    redactor = JobRedactor(JobSpec(command_environment=variables), {"PWD": b"/opt/lib"})
    counters = [Counter(group="Stages", name="output")]
    progress = Progress(stderr_tail=b"89abcdef /opt/lib \xff 012345678", counters=counters)
    redactor.redact_report(progress)
    assert progress.stderr_tail.replace(PLACEHOLDER.encode(), b"*") == b"* /opt/lib \xff *"
    assert list(progress.counters) == counters


def test_program_and_shipped_file_names_are_not_redacted():
    variables = {"MODE": b"python3", "F": b"k.py", "OTHER": b"other.py"}
    spec = build_spec("python3 k.py", command_environment=variables, files=[{"name": "k.py"}])
    text = JobRedactor(spec, {}).redact_text("python3 k.py other.py")
    assert text == f"python3 k.py {PLACEHOLDER}"


def test_variable_in_counter_name_is_replaced_unless_it_is_a_label():
    variables = {"A": b"Zq1abcdefg", "B": b"Zq2abcdefg", "DAY": b"2024-01-31", "STEP": b"clean_v2"}
    counters = [Counter(group="g", name=value.decode()) for value in variables.values()]
    JobRedactor(JobSpec(command_environment=variables), {}).redact_counters(counters)
    assert [counter.name for counter in counters] == ["$A", "$B", "2024-01-31", "clean_v2"]


def test_migration_removes_secrets_from_the_files_and_keeps_an_open_job(tmp_path):
    with tarfile.open(Path(__file__).parents[1] / "stored_data/0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    directory = tmp_path / "jobtracker"
    spec = build_spec("curl -u ada:hunter2-command", command_environment={"A": b"hunter2-variable"})
    result = AttemptResult(stderr=b"failed with hunter2-variable")
    with closing(sqlite3.connect(directory / "jobs.db")) as db, db:
        db.execute("PRAGMA secure_delete = OFF")
        closed_id, open_id = (job_id for (job_id,) in db.execute("SELECT id FROM jobs"))
        for query, message in {
            "UPDATE reports SET report = ?": JobReport(spec=spec),
            "UPDATE jobs SET status = ?": JobStatus(name=spec.name, failure="hunter2-command"),
            "UPDATE results SET result = ?": result,
            "UPDATE events SET event = ?": JobEvent(failed_attempt={"stderr": result.stderr}),
        }.items():
            assert db.execute(query, (message.SerializeToString(),)).rowcount
        plan = StoredPlan(spec=spec).SerializeToString()
        rows = [(open_id, plan), (closed_id, plan * 1000)]
        db.executemany("INSERT INTO open_jobs (job_id, plan) VALUES (?, ?)", rows)
        db.commit()
        db.execute("DELETE FROM open_jobs WHERE job_id = ?", (closed_id,))  # Leaves free pages.

    journal = Journal(build_database_spec(directory).open_database())
    assert not [path for path in directory.glob("jobs.db*") if b"hunter2" in path.read_bytes()]
    with journal.database.read_transaction() as db:
        assert history.get_status(db, closed_id).name == f"curl -u ada:{PLACEHOLDER}"
        stderrs = {result.stderr for _, result in history.iter_attempts(db, closed_id)}
        assert stderrs == {f"failed with {PLACEHOLDER}".encode()}
    [saved] = journal.load_open_jobs()
    restore_spec(saved.plan.spec, EnvironmentStore(directory).load_job(open_id).spec)
    assert saved.plan.spec == spec
    asyncio.run(journal.database.close())
