"""Removes a job's secrets from its spec and its diagnostics.

The JobTracker redacts a spec at submission, and a worker's report on arrival. So the journal, the
log and every reply hold only redacted text. Workers get the original spec: see
environment_store.py.
"""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from urllib.parse import quote_plus, unquote_plus

from ...client.jobs.spec.builder import build_default_job_name
from ...common.conf import keys
from ...common.counter_names import STANDARD_COUNTERS
from ...common.redaction import (
    MIN_VALUE_LENGTH,
    PLACEHOLDER,
    Redactor,
    find_secrets,
    is_secret_name,
)
from ...protos.generated.job_pb2 import CacheFile, Command, JobSpec
from ...protos.generated.jobtracker_pb2 import AttemptReport
from ...protos.generated.task_pb2 import AttemptResult, Counter, Progress

ENVIRONMENT_PROPERTY = re.compile(r"(?i)(?:[._]env|addenvironment)$")
# Their values are the paths and encodings that a traceback must show.
PUBLIC_VARIABLE = re.compile(
    r"(?:|PYTHON|CLASS|LD_LIBRARY_)PATH|(?:OLD)?PWD|HOME|TMPDIR|TZ|LANG|LC_\w+|PYTHONIOENCODING"
)
# Words, numbers and short codes, such as `clean_up`, `2024-01-31` or `Q3 v2`.
LABEL = re.compile(r"(?:(?:[A-Z]?[a-z]{1,20}|[A-Z]{1,20}|[0-9]{1,14}|[^\W_]{1,4})(?:[ ._/-]+|$))*+")
CREDENTIAL_FILE = re.compile(r"(?i)\.(?:env|netrc|pgpass|pem|p12|pfx|jks|keytab)$")
STDERR_GAP = re.compile(r"(\n\[[0-9]+ bytes left out\]\n)")


class JobRedactor:
    """Redacts the secrets of one job, found in its `spec` and its submitter's `environment`."""

    def __init__(self, spec: JobSpec, environment: Mapping[str, bytes]) -> None:
        variables = [*spec.command_environment.items()]
        for command in _list_commands(spec):
            variables += command.environment.items()
        secrets = [
            *_find_in_settings([*variables, *environment.items(), *spec.properties.items()]),
            *(value for c in _list_commands(spec) for value in find_secrets(_decode_argv(c))),
        ]
        public_values = set(_list_program_and_file_names(spec))
        names_by_value = {
            os.fsdecode(value): name
            for name, value in sorted(variables)
            if not PUBLIC_VARIABLE.fullmatch(name) and os.fsdecode(value) not in public_values
        }
        self._redactor = Redactor([*secrets, *names_by_value])
        # Programs look up counters by name, and may name one after a variable that holds a label.
        self._counter_redactor = Redactor(secrets)
        self._counter_substitutions = [
            (value, f"${names_by_value[value]}")
            for value in sorted(names_by_value, key=len, reverse=True)
            if len(value) >= MIN_VALUE_LENGTH and not LABEL.fullmatch(value)
        ]

    def redact_text(self, text: str) -> str:
        return text and self._redactor.redact_text(text)

    def redact_spec(self, original: JobSpec) -> JobSpec:
        """Return a copy of `original` without secrets, and without its shipped files' content."""
        spec = JobSpec()
        spec.CopyFrom(original)
        for file in spec.files:
            if file.HasField("content"):
                file.content = b""
        commands = _list_commands(spec)
        for command in commands:
            command.argv[:] = map(os.fsencode, self._redactor.redact_argv(_decode_argv(command)))
        for variables in (spec.command_environment, *(c.environment for c in commands)):
            variables.update(dict.fromkeys(variables, PLACEHOLDER.encode()))
        # The default name has no quotes and is truncated, so it cannot be redacted as text.
        has_default_name = original.name == build_default_job_name(original)
        spec.name = (
            build_default_job_name(spec) if has_default_name else self.redact_text(spec.name)
        )
        for name, value in original.properties.items():
            spec.properties[name] = self._redact_property(name, value)
        steps = {"map": spec.mapper, "combine": spec.combiner, "reduce": spec.reducer}
        for phase, step in steps.items():
            if (name := f"stream.{phase}.streamprocessor") in spec.properties and step.command.argv:
                spec.properties[name] = quote_plus(b" ".join(step.command.argv)).encode()
        if keys.JOB_NAME in spec.properties:
            spec.properties[keys.JOB_NAME] = spec.name.encode()
        return spec

    def redact_for_replay(self, original: JobSpec) -> JobSpec:
        """Return `redact_spec(original)`, with the shipped files and the variables that are public.

        A variable is public if its value would also be left visible in a task's stderr. An inline
        file that has a secret is left with neither `content` nor `stored`.
        """
        spec = self.redact_spec(original)
        del spec.files[:]
        spec.files.extend(original.files)
        for file in spec.files:
            if file.content and self._has_secret(file):
                file.ClearField("content")
        commands = zip(_list_commands(spec), _list_commands(original), strict=True)
        pairs = [(copy.environment, command.environment) for copy, command in commands]
        for redacted, variables in (
            *pairs,
            (spec.command_environment, original.command_environment),
        ):
            for name, value in variables.items():
                text = os.fsdecode(value)
                if not is_secret_name(name) and self.redact_text(text) == text:
                    redacted[name] = value
        return spec

    def _has_secret(self, file: CacheFile) -> bool:
        if is_secret_name(file.source_name) or CREDENTIAL_FILE.search(file.source_name):
            return True
        text = os.fsdecode(file.content)
        return "PRIVATE KEY-----" in text or self._counter_redactor.redact_text(text) != text

    def redact_report(self, report: AttemptResult | AttemptReport | Progress) -> None:
        """Redact, in place, every field of `report` that a user's program can influence."""
        report.status = self._redactor.redact_text(report.status, truncated=True)
        self.redact_counters(report.counters)
        if not isinstance(report, AttemptReport):
            for heavy_key in report.heavy_keys:
                heavy_key.key = self._redact_output(heavy_key.key)
        if isinstance(report, Progress):
            report.stderr_tail = self._redact_output(report.stderr_tail)
            return
        report.stderr = self._redact_output(report.stderr)
        if report.HasField("failure"):
            report.failure.message = self.redact_text(report.failure.message)
            report.failure.command = self._redact_command_line(report.failure.command)
            for excerpt in (report.failure.bad_record.first, report.failure.bad_record.last):
                if excerpt.content:
                    text = os.fsdecode(excerpt.content)
                    excerpt.content = os.fsencode(
                        self._redactor.redact_text(text, truncated=excerpt.is_truncated)
                    )
        if isinstance(report, AttemptResult):
            report.warnings[:] = [self.redact_text(warning) for warning in report.warnings]
        else:
            report.note = self.redact_text(report.note)

    def redact_counters(self, counters: Iterable[Counter]) -> None:
        for counter in counters:
            if counter.group not in STANDARD_COUNTERS:
                counter.group = self._redact_counter_name(counter.group)
                counter.name = self._redact_counter_name(counter.name)

    def _redact_counter_name(self, name: str) -> str:
        """Redact `name`. A variable's value becomes `$VARIABLE`, so that counters stay distinct."""
        name = self._counter_redactor.redact_text(name)
        for value, reference in self._counter_substitutions:
            name = name.replace(value, reference)
        return name

    def _redact_property(self, name: str, value: bytes) -> bytes:
        if is_secret_name(name) or ENVIRONMENT_PROPERTY.search(name):
            return PLACEHOLDER.encode()
        if name.endswith(".streamprocessor"):  # Hadoop URL-encodes a command.
            return quote_plus(
                self.redact_text(unquote_plus(value.decode(errors="replace")))
            ).encode()
        return os.fsencode(self.redact_text(os.fsdecode(value)))

    def _redact_output(self, output: bytes) -> bytes:
        """Redact a program's `output`, which the worker may have cut at its ends or its middle."""
        segments = STDERR_GAP.split(os.fsdecode(output))
        segments[::2] = [self._redactor.redact_text(text, truncated=True) for text in segments[::2]]
        return os.fsencode("".join(segments))

    def _redact_command_line(self, command_line: str) -> str:
        try:
            return shlex.join(self._redactor.redact_argv(shlex.split(command_line)))
        except ValueError:  # A quote is not closed.
            return self.redact_text(command_line)


def _list_commands(spec: JobSpec) -> list[Command]:
    steps = (spec.mapper, spec.combiner, spec.reducer)
    return [step.command for step in steps if step.HasField("command")]


def _list_program_and_file_names(spec: JobSpec) -> Iterator[str]:
    """Yield the names of the programs and shipped files of `spec`, which are never secret."""
    programs = [os.fsdecode(program) for c in _list_commands(spec) for program in c.argv[:1]]
    for path in (*programs, *(file.name for file in spec.files)):
        name = os.path.basename(path)
        yield from (path, name, f"./{name}")


def _decode_argv(command: Command) -> list[str]:
    return [os.fsdecode(argument) for argument in command.argv]


def _find_in_settings(settings: Iterable[tuple[str, bytes]]) -> Iterator[str]:
    """Yield each value whose name is secret, and the secrets inside other values, such as URLs."""
    for name, value in settings:
        # The default job name repeats the commands, without their quotes.
        if PUBLIC_VARIABLE.fullmatch(name) or name == keys.JOB_NAME:
            continue
        if is_secret_name(name):
            yield os.fsdecode(value)
        yield from find_secrets(["-c", os.fsdecode(value)])
