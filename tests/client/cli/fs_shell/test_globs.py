import fnmatch
import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from howdah.client.fs.glob import glob, walk
from howdah.client.fs.local import LocalFileSystem
from howdah.common import globs

ATOMS = st.sampled_from(["a", "b", ".c", "*", "?", "[ab]", "[!a]", "[a-c]"])
PLAIN = st.lists(ATOMS, min_size=1, max_size=5).map("".join)
TREE = ["a/a/a", "a/b", "a/.c", "a.c/b", "ab/a/b", "b", "ba/.c/ab"]


def make_alternation(choices):
    texts, expansions = zip(*choices, strict=True)
    return "{" + ",".join(texts) + "}", list(itertools.chain(*expansions))


def make_sequence(parts):
    texts, expansions = zip(*parts, strict=True)
    return "".join(texts), ["".join(each) for each in itertools.product(*expansions)]


# A pattern with braces and slashes, paired with its brace-free expansions.
BRACED = st.recursive(
    st.one_of(ATOMS, st.just("/")).map(lambda text: (text, [text])),
    lambda inner: (
        st.lists(inner, min_size=1, max_size=3).map(make_alternation)
        | st.lists(inner, min_size=2, max_size=4).map(make_sequence)
    ),
    max_leaves=10,
)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("tree")
    for name in TREE:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    return root


@given(PLAIN, st.text("abc.\n", max_size=8))
def test_name_matcher_agrees_with_fnmatch(pattern, name):
    assert bool(globs.compile_name_matcher([pattern])(name)) == fnmatch.fnmatchcase(name, pattern)


@given(BRACED)
def test_glob_agrees_with_reference_model(root, braced):
    pattern, expansions = braced

    def is_match(path, plain):
        names, parts = path.relative_to(root).parts, [part for part in plain.split("/") if part]
        return len(names) == len(parts) and all(map(fnmatch.fnmatchcase, names, parts))

    all_paths = [root, *root.rglob("*")]
    expected = [str(path) for path in all_paths if any(is_match(path, m) for m in expansions)]
    assert [status.path for status in glob(LocalFileSystem(), f"{root}/{pattern}")] == sorted(
        expected
    )


@given(st.text("ab*?[]{},\\^!-\n", min_size=1))
def test_escaped_name_matches_only_itself(name):
    pattern = globs.escape_glob(name)
    assert globs.get_literal_name(pattern) == name
    assert globs.compile_name_matcher([pattern])(name)
    assert not globs.compile_name_matcher([pattern])(name + "a")


@pytest.mark.filterwarnings("error")
@given(st.text("az*?[]{},\\^!-&|/", max_size=12))
def test_glob_matches_or_raises_syntax_error(root, text):
    try:
        matches = glob(LocalFileSystem(), f"{root}/{text}")
    except globs.GlobSyntaxError:
        return
    assert all(status.path.startswith(str(root)) for status in matches)


@pytest.mark.parametrize(
    ("pattern", "matching", "non_matching"),
    [
        ("[^_]*", "part-0", "_SUCCESS"),
        (r"a\*", "a*", "ab"),
        (r"[\]-]", "]", "a"),
        ("[a-]", "-", "b"),
        ("{a,[,}]}", ",", "b"),
        ("a{,b}", "a", "b"),
        ("a},(+)", "a},(+)", "a"),
    ],
)
def test_name_matcher_handles_edge_cases(pattern, matching, non_matching):
    matches = globs.compile_name_matcher([pattern])
    assert matches(matching)
    assert not matches(non_matching)


@pytest.mark.parametrize(
    ("pattern", "reason"),
    [
        ("[20", "not closed"),
        ("{a,b", "not closed"),
        ("a\\", "escapes nothing"),
        ("[z-a]", "z-a is in descending order"),
        ("[]", "empty character class"),
        ("{a,b}" * 60, "10000 alternatives"),
        ("{" * 33 + "}" * 33, "32 deep"),
        ("{a,b}" * 13 + "x" * 1000, "2000000 characters"),
        ("[" * 100_000, "not closed"),
    ],
    ids=lambda text: text[:20],
)
def test_glob_rejects_malformed_and_oversized_patterns(root, pattern, reason):
    with pytest.raises(globs.GlobSyntaxError, match=reason):
        glob(LocalFileSystem(), f"{root}/missing/{pattern}")


def test_many_stars_do_not_backtrack():
    assert not globs.compile_name_matcher(["*a" * 100 + "*b"])("a" * 255)


def test_glob_lists_directory_once_for_maximum_alternatives(root):
    listed = []

    class RecordingFileSystem(LocalFileSystem):
        def listdir(self, path):
            listed.append(path)
            return super().listdir(path)

    matches = glob(RecordingFileSystem(), f"{root}/" + "{,a,b,c,d,e,f,g,h,i}" * 4 + "*")
    assert [status.name for status in matches] == ["a", "a.c", "ab", "b", "ba"]
    assert listed == [str(root)]


def test_walk_is_depth_first_by_name(root):
    names = [status.path.removeprefix(f"{root}/") for status in walk(LocalFileSystem(), str(root))]
    assert names[:7] == ["a", "a/.c", "a/a", "a/a/a", "a/b", "a.c", "a.c/b"]


@pytest.mark.parametrize("name", ["a[1]", "a{1}", "a?", "a[", "a\\1"])
def test_head_and_tail_do_not_expand_globs(dfs, store, name):
    store("a1", b"other")
    store(name, b"literal")
    assert dfs("-head", f"$D/{name}") == dfs("-tail", f"$D/{name}") == (0, "literal", "")
