"""The cache of resolved directories: it saves queries, and changes no result."""

import apsw
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from howdah.common import paths
from howdah.common.conf.properties import Properties
from howdah.common.errors import UsageError
from howdah.namenode.config import NameNodeConfig
from howdah.namenode.namespace import inodes
from howdah.namenode.namespace.database import read_schema
from howdah.namenode.namespace.editor import NamespaceEditor
from howdah.protos.generated import namenode_pb2 as pb

SCHEMA = read_schema()
PATHS = st.lists(st.sampled_from(["a", "ab", "tmp"]), max_size=4).map(lambda n: "/" + "/".join(n))
EDIT_KINDS = st.one_of(
    st.just({"make_directory": pb.MakeDirectory(parents=True)}),
    st.just({"create_file": pb.CreateFile(parents=True, overwrite=True)}),
    st.just({"remove": pb.Remove(recursive=True)}),
    PATHS.map(lambda target: {"rename": pb.Rename(target=target, overwrite=True)}),
    st.sampled_from([0, 0o777]).map(lambda m: {"set_attributes": pb.INodeAttributes(mode=m)}),
)


def create_editor(db=None):
    if db is None:
        db = apsw.Connection(":memory:")
        db.execute(SCHEMA)
        inodes.create_roots(db, "alice", 0o777)
    return NamespaceEditor(db, NameNodeConfig.from_properties(Properties()), "alice", "")


def resolve_path(editor, path):
    try:
        inodes_in_path, missing = editor.resolve_prefix(path)
    except OSError as error:
        return str(error)
    return (
        [(entry.id, entry.name, entry.mode) for entry in inodes_in_path],
        inodes_in_path[-1],
        missing,
    )


@settings(max_examples=300)
@given(st.lists(st.tuples(PATHS, EDIT_KINDS, PATHS), min_size=5, max_size=20))
def test_cached_resolution_equals_uncached_after_edits(steps):
    editor = create_editor()
    for path, kind, lookup_path in steps:
        try:
            editor.apply_edit(pb.Edit(path=path, **kind))
        except OSError:
            continue
        expected = resolve_path(create_editor(editor.db), lookup_path)
        assert resolve_path(editor, lookup_path) == expected


def test_query_count_of_a_walk_is_linear_in_depth():
    depth = 500
    editor = create_editor()
    queries = []
    editor.db.exec_trace = lambda _, sql, __: queries.append(sql) or True
    directories = ["/d" * level for level in range(1, depth + 1)]
    for path in directories:
        editor.apply_edit(pb.Edit(path=path, make_directory=pb.MakeDirectory()))
    for path in directories + directories[::-1]:
        editor.list_directory(pb.ListRequest(path=path))
    assert len(queries) < 20 * depth


@given(st.lists(st.sampled_from(["", ".", "..", "...", "a", ".a"]), max_size=4))
def test_check_path_accepts_exactly_the_normalized_paths(names):
    path = "/" + "/".join(names)
    if path == paths.normalize_path(path):
        paths.check_path(path)
    else:
        with pytest.raises(UsageError):
            paths.check_path(path)
