"""Which properties get a warning."""

import pytest

SILENT = """
    my.own.setting myapp.job.name mapreduce.myapp.threshold stream.name day job.name map.size
    mapreduce.map.java.opts mapred.child.java.opts yarn.app.mapreduce.am.resource.mb io.sort.factor
    mapreduce.job.jvm.numtasks mapreduce.reduce.shuffle.parallelcopies mapred.compress.map.output
    mapreduce.job.user.classpath.first mapred.mapoutput.key.class mapred.output.value.class tmpjars
    mapred.job.name mapred.reduce.tasks stream.jobconf.truncate.limit mapreduce.map.env.A
    stream.num.map.output.key.fields stream.reduce.output.field.separator dumbo.mapper
    fs.s3a.bucket.my.data.endpoint
"""


@pytest.mark.parametrize(
    "assignment",
    [
        *(f"{name}=1" for name in SILENT.split()),
        "mapreduce.task.profile=false",
        "mapred.job.queue.name=default",
    ],
)
def test_property_is_silent(plan, assignment):
    assert plan("-D", assignment).warnings == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("mapreduce.job.reduce", "Did you mean mapreduce.job.reduces?"),
        ("mapred.reduce.task", "Did you mean mapreduce.job.reduces?"),
        ("mapreduce.reduce.tasks", "Did you mean mapreduce.job.reduces?"),
        ("mapred.job.reduces", "Did you mean mapreduce.job.reduces?"),
        ("mapreduce_job_reduces", "Did you mean mapreduce.job.reduces?"),
        ("mapredcue.map.memory.mb", "Did you mean mapreduce.map.memory.mb?"),
        ("stream.num.map.output.key.field", "Did you mean stream.num.map.output.key.fields?"),
        ("stream.map.input.ignorekey", "Did you mean stream.map.input.ignoreKey?"),
        ("mapreduce.task.profile.maps", "mapreduce.task.profile.maps has no effect"),
        ("mapred.job.queue.name", "There are no queues"),
        ("yarn.nodemanager.vmem-check-enabled", "has no effect"),
    ],
)
def test_property_gets_one_warning(plan, name, expected):
    (warning,) = plan("-D", f"{name}=1").warnings
    assert expected in warning


def test_daemon_settings_in_site_files_are_silent(plan, tmp_path, monkeypatch):
    names = ("dfs.namenode.name.dir", "mapreduce.jobhistory.address", "mapreduce.task.profile")
    entries = "".join(f'<property name="{name}" value="true"/>' for name in names)
    (tmp_path / "mapred-site.xml").write_text(f"<configuration>{entries}</configuration>")
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    assert [warning.split()[0] for warning in plan().warnings] == ["mapreduce.task.profile"]
