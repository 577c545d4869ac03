r"""Finds secrets in text, and replaces them with a placeholder.

A secret is found by its syntax (`password=...`, `-u user:password`), or because it equals a value
that the caller has declared secret. The same patterns apply to an argv, which is joined with NUL
for that purpose: a value that starts after a NUL extends to the next one, whatever it contains.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple
from urllib.parse import quote, quote_plus

PLACEHOLDER = "••••••"
# A shorter value occurs in any text by chance, so only its syntax can identify it.
MIN_VALUE_LENGTH = 4
# A shorter value is replaced only where it is a whole word.
MIN_SUBSTRING_LENGTH = 6
COMMON_VALUES = frozenset({"true", "false", "none", "null"})

_KEYWORD = (
    r"secret|passw(?:or)?d?|passphrase|token(?!i[sz]|s\b)|credential"
    r"|(?:access|api|account|private)[._-]?key"
)
_SUFFIX = "pass|pwd?|auth|authorization"
# After these words, `key` means a record's key.
_RECORD_KEY_PREFIXES = "sort partition primary foreign join group row map reduce input output"
_KEY = "".join(f"(?<!{prefix}[._-])" for prefix in _RECORD_KEY_PREFIXES.split()) + "key"
_SECRET_NAME = re.compile(rf"(?i){_KEYWORD}|(?:^|[._-])(?:{_KEY}|{_SUFFIX})$")

# The end of a secret's name in text, where a bare `key` is more often a sort key.
_PASS_NUMBER = r"(?<![._-])pass=[0-9]{1,3}(?![^\s\0,;)])"  # As in `bad pass=2`.
_NAME = (
    rf"(?:(?:{_KEYWORD})[\w.-]{{0,40}}|(?<![a-z0-9])(?!{_PASS_NUMBER})(?:{_SUFFIX})"
    rf"|(?<=\w[._-]){_KEY})"
)
_QUOTED = r"""(?:"(?:\\.|[^"\\\n\0]){0,4096}+"|'[^'\n\0]{0,4096}+'|\\{1,7}"[^"\n\0]{0,4096}+")"""
_UNQUOTED = r"""[^\s\0&;'"]"""
_VALUE = rf"""(?<=\0)[^\0]+|{_QUOTED}(?:{_QUOTED}|[^\s\0&;,)}}'"])*+|['"]?{_UNQUOTED}+"""
_OPTION_START = r"""(?<![^\s\0'"])"""
_USER_OPTION = rf"{_OPTION_START}(?-i:-[a-zA-Z]{{0,8}}[uU]|--(?:proxy-)?user)"
_USER = r"[\w.@$\\{}-]{0,200}:"
_AUTH_SCHEME = "(?:basic|bearer|token|digest|negotiate|ntlm) "
# It ends at the quote that closes the header, and includes parameters such as response="...".
_HEADER_VALUE = (
    rf"[ ]*+(?:{_AUTH_SCHEME})?"
    r"""((?:\\.|(?<=\w=)"(?![\s;|)])[^"\n\0]{0,4096}+"|[^\n\0'"])++)"""
)
# As in `invalid authorization: denied for table t`.
_SENTENCE = rf"(?<=[a-z] )(?-i:[a-z]+: (?!{_AUTH_SCHEME})[a-z]{{1,12}}(?: [a-z]+\b|[.,]?(?:\n|$)))"
_URL_USER = r"[^\s\0/:@\[]"


class _Rule(NamedTuple):
    """A pattern whose last group is a secret, and one lowercase prefix that a match can have."""

    prefix: bytes
    pattern: re.Pattern[str]


def _compile_rules(prefixes: str, *patterns: str) -> list[_Rule]:
    return [
        _Rule(prefix.encode(), re.compile(pattern, re.IGNORECASE))
        for pattern in patterns
        for prefix in prefixes.split()
    ]


_RULES = (
    # One argument, unless it is a script.
    *_compile_rules("\0", rf"(?<!-c)\0[\w.-]{{0,80}}?{_NAME}=([^\0]+)"),
    *_compile_rules(
        "secret pass token credential acc api private key pw auth",
        rf"{_NAME}=(?![=\0])({_VALUE})",
        # JSON, which may be inside a quoted string, or source code.
        rf"""{_NAME}(?:\\{{0,7}}['"])?[ ]{{0,8}}[:=][ ]{{0,8}}({_QUOTED})""",
        rf"""{_NAME}\\{{0,7}}['"]:[ ]{{0,8}}([0-9]+)""",
    ),
    *_compile_rules(
        "-",
        rf"(?:--|{_OPTION_START}-)(?=[\w-]{{1,80}}+[ \0])[\w-]*?{_NAME}(?:[ ]+|\0)(?!--)({_VALUE})",
    ),
    # A header, or YAML.
    *_compile_rules(
        "password secret _token -token api",
        r"""(?:password|secret|[_-]token|api[_-]?key): ?([^\s\0'"]+)""",
    ),
    *_compile_rules(
        "authorization cookie",
        rf"""(?!{_SENTENCE})(?:authorization|cookie)(?:\\?['"])?:[ ]*+(?:\\?['"])?"""
        + _HEADER_VALUE,
    ),
    *_compile_rules(
        "-key -auth -pass -cred -sig -session",
        rf"(?<=\w)-(?:{_NAME}|signature|session(?:-?id)?):{_HEADER_VALUE}",
    ),
    *_compile_rules(
        "-h --header",
        rf"""(?-i:-H|--header)[ =\0]{{0,8}}['"]?[\w-]{{0,80}}?{_NAME}:{_HEADER_VALUE}""",
    ),
    *_compile_rules(
        "-b --cookie",
        rf"""{_OPTION_START}(?-i:-b|--cookie)(?:(\0|[ =]{{0,8}}['"])|[ =]{{1,8}})"""
        rf"""\w[\w.-]{{0,80}}=((?(1)[^\n\0'"]+|{_UNQUOTED}+))""",
    ),
    *_compile_rules("bearer", r"\bbearer[ \0]([\w.~+/=-]{8,})"),
    *_compile_rules(
        "://",
        rf"://{_URL_USER}{{0,200}}:([^\s\0/]{{1,999}})@",
        # A password with a slash, unless it reads as a port and a path.
        rf"""://{_URL_USER}{{0,200}}:(?![0-9]{{1,5}}[/?#,])([^\s\0@'"]{{1,999}}+)@""",
    ),
    # A token in place of the user's name.
    *_compile_rules(
        "http redis nats",
        rf"(?:https?|rediss?|nats)://({_URL_USER}{{8,999}}+)(?::|:x-oauth-basic)?@",
    ),
    *_compile_rules(
        "key= sig= signature=", rf"(?:(?<=[?&])(?:key|sig)|(?<=[?&-])signature)=({_UNQUOTED}+)"
    ),
    *_compile_rules(
        "-",
        rf"""{_USER_OPTION}(?:\0|[ =]{{0,8}}(['"])?){_USER}"""
        # The password extends to the closing quote, if there is an opening one.
        rf"((?(1)(?:(?!\1)[^\n\0])+|(?:{_VALUE})))",
    ),
    *_compile_rules("\0-", rf"\0{_USER_OPTION}\0{_USER}([^\0]+)"),
    *_compile_rules("mysql mariadb", rf"(?:mysql|mariadb)[^\n|;]{{0,200}}?[ \0](?-i:-p)({_VALUE})"),
    *_compile_rules("sshpass", rf"sshpass[ \0]-p[ \0]?({_VALUE})"),
)


def is_secret_name(name: str) -> bool:
    """Return whether a property or variable called `name` is likely to hold a secret."""
    return bool(_SECRET_NAME.search(name))


def find_secrets(argv: Sequence[str]) -> Iterator[str]:
    """Yield the values in `argv` whose syntax marks them as secrets, without their quotes."""
    text = _join_argv(argv)
    for start, end in _find_secret_spans(text):
        value = text[start:end].strip("\\'\"")
        if not value.startswith("$"):  # That is a reference to a variable, not its value.
            yield value


class Redactor:
    """Replaces each of `secret_values`, and whatever has the syntax of a secret."""

    def __init__(self, secret_values: Iterable[str]) -> None:
        encodings = {encoding for value in secret_values for encoding in _list_encodings(value)}
        self._values = [
            value
            for value in encodings
            if len(value) >= MIN_VALUE_LENGTH and value.lower() not in COMMON_VALUES
        ]

    def redact_text(self, text: str, *, truncated: bool = False) -> str:
        """Redact `text`. If it may be `truncated`, also redact part of a value at either end."""
        spans = [*_find_secret_spans(text), *self._find_value_spans(text)]
        if truncated:
            for value in self._values:
                spans.append((0, _measure_overlap(value, text)))
                suffix_length = _measure_overlap(value[::-1], text[: -len(value) - 1 : -1])
                spans.append((len(text) - suffix_length, len(text)))
        segments: list[str] = []
        position = 0
        for start, end in sorted(span for span in spans if span[0] < span[1]):
            if start > position or not segments:  # Overlapping spans share one placeholder.
                segments += [text[position:start], PLACEHOLDER]
            position = max(position, end)
        return "".join([*segments, text[position:]])

    def redact_argv(self, argv: Sequence[str]) -> list[str]:
        return self.redact_text(_join_argv(argv)).split("\0")[1:]

    def _find_value_spans(self, text: str) -> Iterator[tuple[int, int]]:
        for value in self._values:
            end = 0
            while (start := text.find(value, end)) >= 0:
                end = start + len(value)
                neighbors = text[max(0, start - 1) : start] + text[end : end + 1]
                if len(value) >= MIN_SUBSTRING_LENGTH or not any(map(str.isalnum, neighbors)):
                    yield start, end


def _join_argv(argv: Sequence[str]) -> str:
    return "".join(f"\0{argument}" for argument in argv)


def _find_secret_spans(text: str) -> Iterator[tuple[int, int]]:
    # `find` is far faster than a pattern's own search, and this runs on every attempt's stderr.
    lowercase = text.encode("ascii", errors="replace").lower()  # One byte for each character.
    for prefix, pattern in _RULES:
        position = 0
        while (position := lowercase.find(prefix, position)) >= 0:
            if match := pattern.match(text, position):
                yield match.span(pattern.groups)
            position = match.end() if match else position + 1


def _list_encodings(value: str) -> list[str]:
    """Return the forms in which programs commonly print `value`, and each of its long lines."""
    raw = value.encode(errors="surrogateescape")
    lines = [line.strip() for line in value.splitlines() if len(line) >= 2 * MIN_SUBSTRING_LENGTH]
    return [
        value.strip(),
        repr(value)[1:-1],
        repr(raw)[2:-1],
        json.dumps(value)[1:-1],
        quote(raw),
        quote_plus(raw),
        value.replace("'", "'\\''"),
        value.replace("'", "'\"'\"'"),
        *lines,
    ]


def _measure_overlap(value: str, text: str) -> int:
    """Return the length of the longest suffix of `value` that starts `text`, or 0 if short."""
    prefix, index = text[:MIN_SUBSTRING_LENGTH], -1
    while len(prefix) == MIN_SUBSTRING_LENGTH and (index := value.find(prefix, index + 1)) >= 0:
        if text.startswith(value[index:]):
            return len(value) - index
    return 0
