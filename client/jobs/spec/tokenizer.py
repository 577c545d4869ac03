"""Tokenizers for option values: command lines, comma-separated lists and escapes."""

import os
import re

# A quote that is never closed runs to the end, as in Hadoop.
SEGMENT = r"""'[^']*'?|"[^"]*"?|[^ '"]+"""
# The same by a shell's rules, where a backslash escapes and every quote is closed.
SHELL_SEGMENT = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\\.|[^ '"\\]""", re.DOTALL)
SHELL_OPERATORS = {"|", "||", "&&", ">", ">>", "<", ";"}
ESCAPE = rb"\\(?:([tnr])|([0-3][0-7]{2})|x([0-9a-fA-F]{2})|u((?![dD][89a-fA-F])[0-9a-fA-F]{4}))"


def split_command(command: str) -> list[str]:
    r"""Split at spaces. Quotes group as in a shell.

    A backslash is literal, as in Hadoop, unless the command escapes a quote (mrjob writes
    '\''). Such a command was quoted for a shell, so a shell's rules apply to all its backslashes.
    """
    words = _split_quoted(command)
    if _has_escaped_quote(command):
        return [unquote_shell_word(word) for word in words]
    return ["".join(map(_unquote_segment, re.findall(SEGMENT, word))) for word in words]


def _split_quoted(command: str) -> list[str]:
    """Return the words of `command`, with their quotes."""
    segment = SHELL_SEGMENT.pattern if _has_escaped_quote(command) else SEGMENT
    return re.findall(f"(?s)(?:{segment})+", command)


def _has_escaped_quote(command: str) -> bool:
    if SHELL_SEGMENT.sub("", command).strip(" "):  # A shell would reject it: tr -d "\"
        return False
    return any(
        segment in ("\\'", '\\"') or (segment[0] == '"' and '"' in segment[1:-1])
        for segment in SHELL_SEGMENT.findall(command)
    )


def unquote_shell_word(word: str) -> str:
    """Remove the quotes and escapes of `word` as a shell does, without expanding anything."""
    return SHELL_SEGMENT.sub(_unquote_shell_segment, word)


def _unquote_shell_segment(match: re.Match[str]) -> str:
    segment = match[0]
    if segment[0] == '"':
        return re.sub(r'\\(?:\n|([$`"\\]))', r"\1", segment[1:-1])
    if segment[0] == "\\":
        return segment[1:].strip("\n")
    return segment[1:-1] if segment[0] == "'" else segment


def split_command_as_hadoop(command: str) -> list[str]:
    """Split `command` as Hadoop does: a quote also ends a word, and empty words are dropped."""
    return [word for segment in re.findall(SEGMENT, command) if (word := _unquote_segment(segment))]


def _unquote_segment(segment: str) -> str:
    return segment[1:].removesuffix(segment[0]) if segment[0] in "'\"" else segment


def find_shell_operator(command: str) -> str:
    """Return an unquoted shell operator in `command`, or "".

    An operator that appears to be a literal argument, as in `cut -d | -f1`, is ignored.
    """
    words = _split_quoted(command)
    for before, word, after in zip(words, words[1:], words[2:], strict=False):
        if word in SHELL_OPERATORS and words[0] != "tr" and not after.startswith("-"):
            return "" if before in ("-d", "-t", "-F") else word
    return ""


def split_paths(text: str) -> list[str]:
    """Split a list of globs at each comma that is not escaped or inside braces."""
    paths = []
    depth = start = 0
    for match in re.finditer(r"\\.|[{},]", text):
        depth = max(0, depth + (match[0] == "{") - (match[0] == "}"))
        if match[0] == "," and not depth:
            paths.append(text[start : match.start()])
            start = match.end()
    return [path for path in (*paths, text[start:]) if path]


def decode_escapes(text: str) -> bytes:
    r"""Return the bytes of a separator, in which \t, \001, \x01 and \u0001 are escapes."""
    raw = os.fsencode(text)
    return re.sub(ESCAPE, _decode_escape, raw) if b"\\" in raw else raw


def _decode_escape(escape: re.Match[bytes]) -> bytes:
    letter, octal, hexadecimal, code_point = escape.groups()
    if letter:
        return {b"t": b"\t", b"n": b"\n", b"r": b"\r"}[letter]
    if code_point:
        return chr(int(code_point, 16)).encode()
    return bytes([int(octal, 8) if octal else int(hexadecimal, 16)])
