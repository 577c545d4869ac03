import shlex

import pytest

from howdah.client.cli.mapred.streaming_options import build_invocation, parse_arguments
from howdah.client.connection import Connection
from howdah.client.jobs.spec.builder import plan_job


@pytest.fixture
def plan(tmp_path, monkeypatch):
    """Plan a command line from inside an empty directory. No cluster is involved."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOWDAH_HOME", str(tmp_path / ".home"))
    monkeypatch.delenv("HADOOP_CONF_DIR", raising=False)

    def plan_command_line(line="", *args, paths="-input in -output out"):
        properties, options, warnings = build_invocation(
            parse_arguments([*shlex.split(f"{paths} {line}"), *args])
        )
        planned = plan_job(Connection(properties, user="ann", auto_start=False), options)
        return planned._replace(warnings=warnings + planned.warnings)

    return plan_command_line
