import pytest

from howdah.client.cli.generic_options import build_generic_properties
from howdah.common.conf.properties import Properties
from howdah.common.errors import UsageError

XINCLUDE_TEMPLATE = (
    '<configuration xmlns:xi="http://www.w3.org/2001/XInclude">'
    '<xi:include href="{}"/></configuration>'
)


def test_xinclude_is_loaded(tmp_path):
    (tmp_path / "main.xml").write_text(XINCLUDE_TEMPLATE.format("part.xml"))
    (tmp_path / "part.xml").write_text("<property><name>a</name><value>1</value></property>")
    properties = Properties()
    properties.load_file(str(tmp_path / "main.xml"))
    assert dict(properties) == {"a": "1"}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<configuration>", "no element found"),
        ('<?xml version="1.0" encoding="Shift_JIS"?><configuration/>', "multi-byte"),
        ('<?xml version="1.0" encoding="nope"?><configuration/>', "unknown encoding"),
        (XINCLUDE_TEMPLATE.format("main.xml"), "recursive include"),
        (XINCLUDE_TEMPLATE.format("absent.xml"), "absent.xml"),
    ],
)
def test_invalid_file_is_rejected_with_cause(tmp_path, text, cause):
    (tmp_path / "main.xml").write_text(text)
    with pytest.raises(UsageError, match=cause):
        Properties().load_file(str(tmp_path / "main.xml"))


@pytest.mark.parametrize(
    ("declaration", "expected"),
    [
        ("<property><name>{}</name><value>1</value><final>true</final></property>", "1"),
        ('<property name="{}" value="1" final="true"/>', "1"),
        ("<property><name>{}</name><final> true </final></property>", None),
        ("<property><name>{}</name><value>1</value><final>false</final></property>", "3"),
    ],
)
def test_final_property_overrides_later_files(tmp_path, monkeypatch, capsys, declaration, expected):
    name = "mapreduce.job.reduces"
    (tmp_path / "core-site.xml").write_text(declaration.format("mapred.reduce.tasks"))
    (tmp_path / "mapred-site.xml").write_text(f'<property name="{name}" value="2"/>')
    (tmp_path / "job.xml").write_text(f'<property name="{name}" value="3"/>')
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    options = [("-conf", str(tmp_path / "job.xml"))]
    assert build_generic_properties(options).get(name) == expected
    assert build_generic_properties([*options, ("-D", f"{name}=4")])[name] == "4"  # As in Hadoop.
    warning_count = capsys.readouterr().err.count("core-site.xml declares it final")
    assert warning_count == (0 if expected == "3" else 2)
