"""The shell's pure parts: flags, modes and sizes."""

import shlex

import pytest

from howdah.client.cli.fs_shell.catalog import COMMANDS
from howdah.client.cli.fs_shell.formatting import format_size
from howdah.client.cli.fs_shell.main import parse_arguments
from howdah.client.cli.fs_shell.permission_commands import parse_mode
from howdah.client.cli.generic_options import parse_generic_options
from howdah.common.errors import UsageError


def parse_line(line):
    name, *args = shlex.split(line)
    return parse_arguments(COMMANDS[name], args)


@pytest.mark.parametrize(
    ("line", "flags", "operands"),
    [
        ("-ls -R -h a -t", {"R": "", "h": ""}, ["a", "-t"]),
        ("-rm -- -r", {}, ["-r"]),
        ("-put -t 4 -f - a", {"t": "4", "f": ""}, ["-", "a"]),
        ("-cp -ptx a b", {"p": "tx"}, ["a", "b"]),
        ("-chmod -R -w a", {"R": ""}, ["-w", "a"]),
        ("-mkdir \u2014p \u2013draft", {"p": ""}, ["\u2013draft"]),
        ("-rmdir --ignore-fail-on-non-empty a", {"ignore-fail-on-non-empty": ""}, ["a"]),
    ],
)
def test_parser_separates_flags_and_operands(line, flags, operands):
    assert parse_line(line) == (flags, operands)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("-rm -skiptrash a", "Illegal option -skiptrash\nDid you mean -skipTrash?"),
        ("-rm -rf a", "Illegal option -rf\nDid you mean -r -f?"),
        ("-put -D a=b c", "Illegal option -D\nGeneric options go before the command."),
        ("-tail a b", "Too many arguments: expected 1 but got 2"),
        ("-expunge a", "Too many arguments: expected 0 but got 1"),
        ("-setrep 2", "Not enough arguments: expected 2 but got 1"),
        ("-touch -t", "Option -t needs a value"),
    ],
)
def test_parser_rejects_invalid_arguments(line, message):
    with pytest.raises(UsageError) as caught:
        parse_line(line)
    assert str(caught.value) == message


@pytest.mark.parametrize("name", [name for name, command in COMMANDS.items() if command.example])
def test_help_example_parses(name):
    assert any(parse_line(f"{name} {COMMANDS[name].example}"))


def test_generic_options_have_hadoop_precedence(tmp_path, monkeypatch):
    def write_config(name, *keys):
        settings = (f"<property><name>{k}</name><value>{name}</value></property>" for k in keys)
        (tmp_path / name).write_text(f"<configuration>{''.join(settings)}</configuration>")
        return str(tmp_path / name)

    write_config("hadoop-site.xml", "a", "b", "c")
    monkeypatch.setenv("HADOOP_CONF_DIR", str(tmp_path))
    args = [
        "-Da=x=y",
        "-conf",
        write_config("my.xml", "a", "b"),
        "\u2013D",
        "d=",
        "-ls",
        "-D",
        "e=1",
    ]
    properties, rest = parse_generic_options(args)
    assert dict(properties) == {"a": "x=y", "b": "my.xml", "c": "hadoop-site.xml", "d": ""}
    assert rest == ["-ls", "-D", "e=1"]


@pytest.mark.parametrize(
    ("text", "old", "is_dir", "new"),
    [
        ("640", 0o1777, True, 0o640),
        ("1777", 0, True, 0o1777),
        ("g+rw,u-x", 0o700, False, 0o660),
        ("u+r,u+x", 0, False, 0o500),
        ("go=", 0o1755, True, 0o700),
        ("=r", 0o777, False, 0o444),
        ("-w", 0o666, False, 0o444),
        ("a+X", 0o644, False, 0o644),
        ("a+X", 0o744, False, 0o755),
        ("a+X", 0o600, True, 0o711),
        ("+t", 0o777, True, 0o1777),
        ("u+t", 0o777, True, 0o777),
    ],
)
def test_parse_mode_computes_new_mode(text, old, is_dir, new):
    assert parse_mode(text)(old, is_dir) == new


@pytest.mark.parametrize("text", ["", "64", "888", "2755", "u+s", "rw", "u+"])
def test_parse_mode_rejects_invalid_mode(text):
    with pytest.raises(UsageError, match="does not match the expected pattern"):
        parse_mode(text)


@pytest.mark.parametrize(
    ("size", "text"),
    [(1023, "1023"), (1025, "1.0 K"), (1280, "1.3 K"), (2**20 - 1, "1.0 M"), (3 << 40, "3 T")],
)
def test_format_size_matches_hadoop(size, text):
    assert format_size(size) == text


def test_mkdir_without_a_parent_suggests_p(dfs):
    status, _, stderr = dfs("-mkdir", "$D/a/b")
    error, hint = stderr.splitlines()
    assert status == 1
    assert error.endswith("$D/a': No such file or directory")
    assert "-mkdir -p" in hint
