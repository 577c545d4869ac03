"""The namespace's rules, on a database in memory."""

import errno

import apsw
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from howdah.common import paths
from howdah.common.conf.properties import Properties
from howdah.common.errors import HowdahError
from howdah.namenode.config import NameNodeConfig
from howdah.namenode.namespace import block_lifecycle, inodes, job_commit
from howdah.namenode.namespace.database import read_schema
from howdah.namenode.namespace.editor import NamespaceEditor
from howdah.protos.generated import namenode_pb2 as pb

CONFIG = NameNodeConfig.from_properties(Properties())
SCHEMA = read_schema()


class Namespace:
    """An in-memory namespace, with methods named after the shell commands."""

    def __init__(self):
        self.db = apsw.Connection(":memory:")
        self.db.execute(SCHEMA)
        inodes.create_roots(self.db, "hdfs", 0o755)
        self.user = "hdfs"

    @property
    def editor(self):
        return NamespaceEditor(self.db, CONFIG, self.user, "upload")

    def apply_edit(self, path, **kind):
        with self.db:
            self.editor.apply_edit(pb.Edit(path=path, **kind))

    def allocate_blocks(self, count=1):
        ids = block_lifecycle.allocate_blocks(self.db, "upload", count)
        return [pb.WrittenBlock(id=block, length=10, nodes=["a"]) for block in ids]

    def put(self, path, count=1, **options):
        blocks = self.allocate_blocks(count)
        self.apply_edit(path, create_file={"blocks": blocks, "parents": True, **options})
        return [block.id for block in blocks]

    def mkdir(self, path, parents=True, **attributes):
        self.apply_edit(path, make_directory={"parents": parents, "attributes": attributes})

    def rm(self, path, recursive=True):
        self.apply_edit(path, remove={"recursive": recursive})

    def mv(self, path, target, overwrite=False):
        self.apply_edit(path, rename={"target": target, "overwrite": overwrite})

    def set_attributes(self, path, **attributes):
        self.apply_edit(path, set_attributes=attributes)

    def ls(self, path):
        return [
            entry.name for entry in self.editor.list_directory(pb.ListRequest(path=path)).entries
        ]

    def list_block_ids(self, path):
        return [
            block for block, _ in inodes.list_blocks(self.db, self.editor.resolve_inode(path).id)
        ]

    def commit_job(self, attempts, output="/out", **options):
        request = {"output_path": output, "attempt_ids": attempts, "success_marker": True}
        with self.db:
            job_commit.commit_job(
                self.editor, pb.CommitJobRequest(job_id="job", **request | options)
            )

    def collect_garbage(self):
        tombstoned = set()
        while block_lifecycle.has_garbage(self.db):
            tombstoned.update(block_lifecycle.collect_garbage(self.db))
        return tombstoned


@pytest.fixture
def ns():
    namespace = Namespace()
    namespace.put("/d/f")
    yield namespace
    namespace.db.close()


INVALID_EDITS = {
    "mkdir of a directory": (lambda ns: ns.mkdir("/d", parents=False), errno.EEXIST),
    "mkdir -p of a file": (lambda ns: ns.mkdir("/d/f"), errno.EEXIST),
    "mkdir below a file": (lambda ns: ns.mkdir("/d/f/x"), errno.ENOTDIR),
    "mkdir with no parent": (lambda ns: ns.mkdir("/x/y", parents=False), errno.ENOENT),
    "a long name": (lambda ns: ns.mkdir("/" + "é" * 128), errno.ENAMETOOLONG),
    "a deep path": (lambda ns: ns.mkdir("/x" * 1001), errno.ENAMETOOLONG),
    "put on a file": (lambda ns: ns.put("/d/f"), errno.EEXIST),
    "put -f on a directory": (lambda ns: ns.put("/d", overwrite=True), errno.EISDIR),
    "rm of the root": (lambda ns: ns.rm("/"), errno.EPERM),
    "rm of a full directory": (lambda ns: ns.rm("/d", recursive=False), errno.ENOTEMPTY),
    "mv into itself": (lambda ns: ns.mv("/d", "/d/e"), errno.EINVAL),
    "mv of a file onto its directory": (lambda ns: ns.mv("/d/f", "/d", True), errno.EISDIR),
    "mv with no parent": (lambda ns: ns.mv("/d/f", "/x/f"), errno.ENOENT),
    "no replicas": (lambda ns: ns.set_attributes("/d/f", replication=0), errno.EINVAL),
    "too many replicas": (lambda ns: ns.set_attributes("/d/f", replication=513), errno.EINVAL),
    "a long owner": (lambda ns: ns.set_attributes("/d/f", owner="x" * 256), errno.EINVAL),
    "a stale append": (
        lambda ns: ns.apply_edit("/d/f", replace_tail={"keep_length": 10}),
        errno.EBUSY,
    ),
    "concat with itself": (
        lambda ns: ns.apply_edit("/d/f", concat={"sources": ["/d/f"]}),
        errno.EINVAL,
    ),
    "staging with no job": (lambda ns: ns.put("/.staging/job/a/part"), errno.ENOENT),
}


@pytest.mark.parametrize(("action", "code"), INVALID_EDITS.values(), ids=INVALID_EDITS)
def test_invalid_edit_is_rejected(ns, action, code):
    with pytest.raises(OSError, match=rf"\[Errno {code}\]"):
        action(ns)
    assert (ns.ls("/"), ns.ls("/d")) == (["d"], ["f"])


DENIED_OPERATIONS = {
    "mkdir": (
        lambda ns: ns.mkdir("/d/x"),
        'user=bob, access=WRITE, inode="/d":hdfs:supergroup:drwxr-xr-x',
    ),
    "another's home": (lambda ns: ns.mkdir("/user/eve"), 'access=WRITE, inode="/user"'),
    "overwrite": (lambda ns: ns.put("/tmp/foreign", overwrite=True), "access=WRITE"),
    "sticky directory": (lambda ns: ns.rm("/tmp/foreign"), "not the owner"),
    "chmod": (lambda ns: ns.set_attributes("/d/f", mode=0o777), "not the owner"),
    "chown": (lambda ns: ns.set_attributes("/tmp/bobs", owner="eve"), "not a superuser"),
    "traversal": (lambda ns: ns.ls("/tmp/bobs/private/x"), "access=EXECUTE"),
    "rm -r of another's files": (lambda ns: ns.rm("/tmp/bobs"), 'inode="/tmp/bobs/private"'),
    "du of another's files": (
        lambda ns: ns.editor.get_content_summary("/tmp"),
        "access=READ_EXECUTE",
    ),
}


@pytest.mark.parametrize(("action", "message"), DENIED_OPERATIONS.values(), ids=DENIED_OPERATIONS)
def test_permission_is_denied(ns, action, message):
    ns.put("/tmp/foreign")
    ns.mkdir("/tmp/bobs", owner="bob")
    ns.mkdir("/tmp/bobs/private", mode=0o700)
    ns.put("/tmp/bobs/private/x")
    ns.user = "bob"
    with pytest.raises(PermissionError, match=message):
        action(ns)


def test_implicit_directories_are_usable(ns):
    ns.user = "bob"
    assert ns.ls("/user/bob") == ns.ls("/tmp") == []
    assert ns.ls("/") == ["d"]
    ns.put("/user/bob/input", parents=False)
    ns.mkdir("/tmp/x")
    assert ns.ls("/") == ["d", "tmp", "user"]
    assert [ns.editor.resolve_inode(path).owner for path in ("/user", "/user/bob")] == [
        "hdfs",
        "bob",
    ]


def test_implicit_directories_can_be_created(ns):
    ns.mkdir("/user", parents=False)
    ns.mkdir("/user/hdfs", parents=False)
    assert ns.ls("/user") == ["hdfs"]


def test_listing_is_paged_in_byte_order(ns):
    names = ["B", "a", "z", "é", "\uffee", "\U0001f600"]
    for name in reversed(names):
        ns.mkdir(f"/p/{name}")
    first = ns.editor.list_directory(pb.ListRequest(path="/p", limit=4, count=True))
    rest = ns.editor.list_directory(pb.ListRequest(path="/p", limit=4, after="é"))
    assert [entry.name for entry in (*first.entries, *rest.entries)] == names
    assert (first.has_more, first.remaining, rest.has_more) == (True, 2, False)


def test_append_and_concat_preserve_block_order(ns):
    first, last = ns.put("/a", 2)
    (other,) = ns.put("/b")
    (new,) = ns.allocate_blocks()
    ns.apply_edit("/a", replace_tail={"last_block_id": last, "keep_length": 10, "blocks": [new]})
    ns.apply_edit("/a", concat={"sources": ["/b"]})
    assert ns.list_block_ids("/a") == [first, new.id, other]
    assert (ns.editor.resolve_inode("/a").length, ns.ls("/"), ns.collect_garbage()) == (
        30,
        ["a", "d"],
        {last},
    )


def test_pinned_block_is_not_tombstoned(ns):
    blocks = ns.list_block_ids("/d/f")
    for lease in ("reader", "job"):
        block_lifecycle.pin_blocks(ns.db, lease, blocks)
    ns.rm("/d")
    block_lifecycle.release_lease(ns.db, "reader")
    assert ns.collect_garbage() == set()
    block_lifecycle.release_lease(ns.db, "job")
    assert ns.collect_garbage() == set(blocks)


def test_expired_upload_cannot_commit(ns):
    blocks = ns.allocate_blocks()
    block_lifecycle.release_lease(ns.db, "upload")
    with pytest.raises(OSError, match="lease expired"):
        ns.apply_edit("/late", create_file={"blocks": blocks})
    assert ns.collect_garbage() == {blocks[0].id}


def test_large_directory_is_collected_in_batches(ns):
    blocks = {ns.put(f"/big/{n % 3}/{n}")[0] for n in range(50)}
    ns.rm("/big")
    assert ns.ls("/") == ["d"]
    first = block_lifecycle.collect_garbage(ns.db, row_limit=10)
    assert len(first) <= 10
    assert {*first, *ns.collect_garbage()} == blocks


def test_job_commit_merges_successful_attempts(ns):
    job_commit.acquire_job_lease(ns.db, "job", "hdfs")
    for path in ("a/part-0", "a/side/1", "b/part-1", "b/side/2"):
        ns.put(f"/.staging/job/{path}")
    uncommitted = ns.put("/.staging/job/failed/part-0")
    ns.put("/out/side/own")
    assert ns.ls("/") == ["d", "out"]
    ns.commit_job(["a", "no_output", "b"])
    assert ns.ls("/out") == ["_SUCCESS", "part-0", "part-1", "side"]
    assert ns.ls("/out/side") == ["1", "2", "own"]
    block_lifecycle.release_lease(ns.db, "job")
    assert ns.collect_garbage() == set(uncommitted)
    assert job_commit.is_committed(ns.db, "job")


def test_job_commit_rejects_conflict_and_missing_staging(ns):
    with pytest.raises(HowdahError, match="is gone"):
        ns.commit_job([])
    job_commit.acquire_job_lease(ns.db, "job", "hdfs")
    ns.put("/.staging/job/a/f")
    with pytest.raises(FileExistsError, match="/d/f"):
        ns.commit_job(["a"], "/d")


def test_outdated_namespace_keeps_uncommitted_blocks(ns):
    job_commit.acquire_job_lease(ns.db, "job", "hdfs")
    ns.put("/.staging/job/a/part")
    ns.allocate_blocks()
    block_lifecycle.forget_uncommitted_blocks(ns.db)
    assert (ns.collect_garbage(), job_commit.list_leased_jobs(ns.db)) == (set(), [])
    assert list(dict(block_lifecycle.list_live_blocks(ns.db))) == ns.list_block_ids("/d/f")


PATHS = st.lists(st.sampled_from("ab"), min_size=1, max_size=3).map(lambda n: "/" + "/".join(n))
STEPS = st.tuples(st.sampled_from(["put", "mkdir", "rm", "mv"]), PATHS, PATHS)


def apply_model_step(model, action, path, target):
    """Return `model` after `action`, or None if that must fail. A directory maps to None."""
    ancestors = [path[:end] for end in range(2, len(path), 2)]
    subtree = {p for p in model if paths.is_within(p, path)}
    if action in ("put", "mkdir"):
        is_wrong_kind = path in model and (model[path] is None) != (action == "mkdir")
        if is_wrong_kind or any(map(model.get, ancestors)):
            return None
        return model | dict.fromkeys([*ancestors, path])
    if not subtree:
        return None
    if action == "rm":
        return {p: blocks for p, blocks in model.items() if p not in subtree}
    has_no_parent = model.get(paths.get_parent(target), True) is not None
    if target != path and (target in model or has_no_parent or paths.is_within(target, path)):
        return None
    return {target + p[len(path) :] if p in subtree else p: blocks for p, blocks in model.items()}


@settings(max_examples=50)
@given(st.lists(STEPS, min_size=10, max_size=30))
def test_random_edits_match_model(script):
    ns, model, written = Namespace(), {"/": None}, set()
    for action, path, target in script:
        expected = apply_model_step(model, action, path, target)
        options = {"mv": {"target": target}, "put": {"overwrite": True}}.get(action, {})
        try:
            blocks = getattr(ns, action)(path, **options)
        except OSError:
            assert expected is None
        else:
            model = expected | ({path: blocks} if blocks else {})
            written.update(blocks or ())
    files = {path: blocks for path, blocks in model.items() if blocks}
    assert {path: ns.list_block_ids(path) for path in files} == files
    summary = ns.editor.get_content_summary("/")
    assert (summary.files, summary.directories) == (len(files), len(model) - len(files))
    assert ns.collect_garbage() == written.difference(*files.values())
    counts = ns.db.execute("SELECT files, directories FROM cluster").fetchone()
    assert counts == (summary.files, summary.directories)
    ns.db.close()


OVERWRITE_OPTIONS = [
    {"overwrite": True},
    {"overwrite_partitions": True, "replaced_directories": [b"a", b"b"]},
]


def stage_overwrite(ns):
    """Create alice's output with the partitions a and b, and a job that rewrites both."""
    ns.mkdir("/data", mode=0o777)
    ns.user = "alice"
    job_commit.acquire_job_lease(ns.db, "job", "alice")
    for name in ("a", "b"):
        ns.put(f"/data/out/{name}/old")
        ns.put(f"/.staging/job/attempt/{name}/new")


@pytest.mark.parametrize("options", OVERWRITE_OPTIONS)
@pytest.mark.parametrize("mode", [0o755, 0o1777], ids=["read-only", "sticky"])
def test_overwrite_that_is_denied_changes_nothing(ns, options, mode):
    stage_overwrite(ns)
    ns.user = "hdfs"
    ns.set_attributes("/data/out/a", owner="bob", mode=mode)
    ns.set_attributes("/data/out/a/old", owner="bob")
    if options.get("overwrite") and mode == 0o1777:  # As in `rm -r`, only the root's is checked.
        ns.set_attributes("/data", mode=mode)
        ns.set_attributes("/data/out", owner="bob", mode=0o777)
    ns.user = "alice"
    with pytest.raises(PermissionError):
        ns.commit_job(["attempt"], "/data/out", **options)
    assert [ns.ls("/data/out/a"), ns.ls("/data/out/b")] == [["old"], ["old"]]


@pytest.mark.parametrize("options", OVERWRITE_OPTIONS)
def test_overwrite_keeps_permissions_and_the_blocks_that_are_being_read(ns, options):
    stage_overwrite(ns)
    ns.set_attributes("/data/out", mode=0o750, group="team")
    pinned, unpinned = (ns.list_block_ids(f"/data/out/{name}/old") for name in ("a", "b"))
    block_lifecycle.pin_blocks(ns.db, "reader", pinned)
    ns.commit_job(["attempt"], "/data/out", **options)
    assert [ns.ls("/data/out/a"), ns.ls("/data/out/b")] == [["new"], ["new"]]
    output = ns.editor.resolve_inode("/data/out")
    assert (output.mode, output.owner, output.owner_group) == (0o750, "alice", "team")
    assert ns.collect_garbage() == set(unpinned)


@pytest.mark.parametrize("name", ["second", "first"], ids=["create", "overwrite"])
def test_each_create_in_a_batch_updates_parent_mtime(name):
    namespace = Namespace()
    namespace.mkdir("/directory")
    editor = namespace.editor
    for path in ("/directory/first", f"/directory/{name}"):
        editor.set_attributes("/directory", pb.INodeAttributes(mtime_ms=1))
        editor.create_file(path, pb.CreateFile(overwrite=True))
        assert namespace.editor.resolve_inode("/directory").mtime_ms == editor.now_ms
