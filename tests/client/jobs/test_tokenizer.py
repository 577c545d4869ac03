import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from howdah.client.jobs.spec.tokenizer import (
    decode_escapes,
    find_shell_operator,
    split_command,
    split_command_as_hadoop,
    split_paths,
)

COMMANDS = {
    "  python3   a.py ": ["python3", "a.py"],
    """sh -c 'tr " " x'""": ["sh", "-c", 'tr " " x'],
    "a --sep=' ' '' b": ["a", "--sep= ", "", "b"],
    r"echo a\ b $HOME * |": ["echo", "a\\", "b", "$HOME", "*", "|"],
    "cut -d\t -f1": ["cut", "-d\t", "-f1"],
    "sh -c 'never closed": ["sh", "-c", "never closed"],
    "": [],
    r"sh -c 'grep '\''a b'\'' | cat'": ["sh", "-c", "grep 'a b' | cat"],
    r"""echo it\'s \"a\ b\" '\t'""": ["echo", "it's", '"a b"', r"\t"],
    r'sh -c "awk \"{print \$1}\" \t"': ["sh", "-c", r'awk "{print $1}" \t'],
    r"tr '\' '/'": ["tr", "\\", "/"],
    r'tr "\" "/"': ["tr", "\\", "/"],
    r'sed "s/\\t/\$/"': ["sed", r"s/\\t/\$/"],
}


@pytest.mark.parametrize(("command", "args"), COMMANDS.items())
def test_split_command_returns_argv(command, args):
    assert split_command(command) == args


OPERATORS = {
    "python3 m.py | sort": "|",
    "sort -n > out": ">",
    "sh -c 'a | b'": "",
    "grep '|' x": "",
    "cut -d | -f1": "",
    "awk -F ; {print}": "",
    "tr | ,": "",
}


@pytest.mark.parametrize(("command", "operator"), OPERATORS.items())
def test_find_shell_operator_ignores_literal_arguments(command, operator):
    assert find_shell_operator(command) == operator


@given(st.lists(st.text("ab '\"\\\t\n$é")))
def test_shell_quoted_arguments_round_trip(args):
    assert split_command(shlex.join(args)) == args


@given(st.lists(st.text("ab '\"\\\t\n$é|")))
def test_backslash_escaped_quotes_round_trip(argv):
    command = " ".join("'" + argument.replace("'", r"'\''") + "'" for argument in argv)
    assert split_command(command) == argv
    assert find_shell_operator(command) == ""


@given(st.text("ab '\""))
def test_hadoop_split_differs_only_in_argument_boundaries(command):
    assert "".join(split_command(command)) == "".join(split_command_as_hadoop(command))


@pytest.mark.parametrize(
    ("text", "paths"),
    [
        ("a,b", ["a", "b"]),
        ("a/{x,{y,z}},b", ["a/{x,{y,z}}", "b"]),
        (r"a\,b,c", [r"a\,b", "c"]),
        ("a},b,", ["a}", "b"]),
    ],
)
def test_split_paths_respects_braces_and_escapes(text, paths):
    assert split_paths(text) == paths


SEPARATORS = {
    r"\t": b"\t",
    r"\r\n": b"\r\n",
    r"\001": b"\1",
    r"\xff": b"\xff",
    r"\u2192": "→".encode(),
    r"\x5ct": rb"\t",
    r"\|": rb"\|",
    r"\ud800": rb"\ud800",
    "\\": b"\\",
    "\udcfe": b"\xfe",
}


@pytest.mark.parametrize(("text", "separator"), SEPARATORS.items(), ids=map(ascii, SEPARATORS))
def test_separator_escapes(text, separator):
    assert decode_escapes(text) == separator
