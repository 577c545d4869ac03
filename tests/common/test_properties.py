import pytest

from howdah.common.conf.keys import DEPRECATED_KEYS
from howdah.common.conf.properties import Properties
from howdah.common.errors import UsageError


def test_deprecated_name_aliases_current_name():
    properties = Properties({"mapreduce.job.reduces": "1", "mapred.reduce.tasks": "3"})
    assert dict(properties) == {"mapreduce.job.reduces": "3"}
    assert properties["mapred.reduce.tasks"] == "3"


def test_current_names_are_not_deprecated():
    assert not DEPRECATED_KEYS.keys() & DEPRECATED_KEYS.values()


def test_references_expand_when_read(monkeypatch):
    monkeypatch.setenv("HADOOP_USER_NAME", "ann")
    monkeypatch.setenv("COLOUR", "red")
    properties = Properties(
        {"a": "${b}/${user.name}/${env.COLOUR}/${env.NONE:-x}/${unset}", "b": "early"}
    )
    properties["b"] = "late"
    assert properties["a"] == "late/ann/red/x/${unset}"


@pytest.mark.parametrize(
    "settings", [{"a": "x${a}"}, {"a": "${b}" * 30_000, "b": "x" * 100_000}], ids=["loop", "huge"]
)
def test_unbounded_expansion_is_rejected(settings):
    with pytest.raises(UsageError, match="circular reference"):
        Properties(settings)["a"]


def test_unknown_howdah_property_is_rejected():
    with pytest.raises(UsageError, match=r"Did you mean howdah\.sort\.values"):
        Properties({"howdah.sort.value": "true"})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_xml_loads_with_bom_and_crlf(tmp_path, encoding):
    text = (
        "<configuration>\r\n<property><name> a </name><value>é</value></property></configuration>"
    )
    (tmp_path / "job.xml").write_text(text, encoding=encoding)
    properties = Properties()
    properties.load_file(str(tmp_path / "job.xml"))
    assert dict(properties) == {"a": "é"}
