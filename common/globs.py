r"""Hadoop's file patterns: `*`, `?`, `[a-c]`, `[^a]`, `[!a]`, `{x,y}`, and `\` to escape.

Braces may hold slashes, so they are expanded first. The result is matched per path component.
"""

import re
from collections.abc import Callable, Iterable

from .errors import UsageError

MAX_ALTERNATIVES = 10_000
MAX_BRACE_DEPTH = 32
MAX_EXPANDED_CHARACTERS = 2_000_000

# An escaped character, a whole [class], a run of plain characters, or any other character.
TOKEN = r"(?s)\\.|\[(?:\\.|[^\]\\])*+\]|[^\\\[{},*?]+|."


class GlobSyntaxError(UsageError):
    """A pattern is malformed or exceeds a limit."""

    def __init__(self, pattern: str, reason: str) -> None:
        excerpt = pattern if len(pattern) <= 200 else f"{pattern[:200]}..."
        super().__init__(f"Illegal file pattern: {reason} in `{excerpt}'")


def is_pattern(text: str) -> bool:
    """Return whether `text` contains a glob metacharacter."""
    return any(special in text for special in "*?[{\\")


def escape_glob(text: str) -> str:
    """Return the pattern that matches only `text`."""
    return re.sub(r"[*?\[\]{},\\]", r"\\\g<0>", text) if is_pattern(text) else text


def get_literal_name(pattern: str) -> str | None:
    """Return the only name that `pattern` can match, or None if it has wildcards."""
    tokens = _tokenize_glob(pattern)
    if any(token[0] in "*?[{" for token in tokens):
        return None
    return "".join(token.removeprefix("\\") for token in tokens)


def expand_braces(pattern: str) -> list[str]:
    """Return the patterns without braces that together match what `pattern` does."""
    # For each open brace: the texts before it, and its alternatives so far.
    open_braces: list[tuple[list[str], list[str]]] = []
    texts = [""]
    for token in _tokenize_glob(pattern):
        if token == "{":
            if len(open_braces) == MAX_BRACE_DEPTH:
                raise GlobSyntaxError(pattern, f"braces nest more than {MAX_BRACE_DEPTH} deep")
            open_braces.append((texts, []))
            texts = [""]
        elif token == "," and open_braces:
            open_braces[-1][1].extend(texts)
            _check_alternative_count(len(open_braces[-1][1]), pattern)
            texts = [""]
        elif token == "}" and open_braces:
            prefixes, alternatives = open_braces.pop()
            texts = _concatenate_pairs(prefixes, alternatives + texts, pattern)
        else:
            texts = _concatenate_pairs(texts, [token], pattern)
    if open_braces:
        raise GlobSyntaxError(pattern, "a { is not closed")
    return list(dict.fromkeys(texts))


def compile_name_matcher(
    patterns: Iterable[str], *, ignore_case: bool = False
) -> Callable[[str], object]:
    """Return a predicate for whether a name matches any of `patterns`."""
    regexes = [
        _translate_pattern(plain) for pattern in patterns for plain in expand_braces(pattern)
    ]
    flags = re.DOTALL | (re.IGNORECASE if ignore_case else 0)
    return re.compile("|".join(regexes), flags).fullmatch


def _tokenize_glob(pattern: str) -> list[str]:
    tokens = []
    for match in re.finditer(TOKEN, pattern):
        if match[0] == "[":
            raise GlobSyntaxError(pattern, r"a [ is not closed (write \[ for the character itself)")
        if match[0] == "\\":
            raise GlobSyntaxError(pattern, r"a \ escapes nothing")
        tokens.append(match[0])
    return tokens


def _check_alternative_count(alternatives: int, pattern: str) -> None:
    if alternatives > MAX_ALTERNATIVES:
        raise GlobSyntaxError(
            pattern, f"braces expand to more than {MAX_ALTERNATIVES} alternatives"
        )


def _concatenate_pairs(prefixes: list[str], suffixes: list[str], pattern: str) -> list[str]:
    """Return each of `prefixes` followed by each of `suffixes`, within the expansion limits."""
    _check_alternative_count(len(prefixes) * len(suffixes), pattern)
    characters = sum(map(len, prefixes)) * len(suffixes) + sum(map(len, suffixes)) * len(prefixes)
    if characters > MAX_EXPANDED_CHARACTERS:
        raise GlobSyntaxError(
            pattern, f"braces expand to more than {MAX_EXPANDED_CHARACTERS} characters"
        )
    return [prefix + suffix for prefix in prefixes for suffix in suffixes]


def _translate_pattern(pattern: str) -> str:
    """Return the regular expression for `pattern`, which has no braces."""
    segments = [""]  # The regular expressions between the stars.
    for token in _tokenize_glob(pattern):
        if token == "*":
            segments.append("")
        elif token == "?":
            segments[-1] += "."
        elif token[0] == "[":
            segments[-1] += _translate_character_class(token, pattern)
        else:
            segments[-1] += re.escape(token.removeprefix("\\"))
    if len(segments) == 1:
        return segments[0]
    # Middle segments are atomic groups, so `*a*a*a*a*b` cannot backtrack exponentially.
    first, *middle, last = segments
    return first + "".join(f"(?>.*?{segment})" for segment in middle if segment) + f".*{last}"


def _translate_character_class(token: str, pattern: str) -> str:
    """Return the regular expression for `token`, a [class] in `pattern`."""
    is_negated = token[1] in "^!"
    ranges = []
    for low, high in re.findall(r"(?s)\\?(.)(?:-\\?(.))?", token[1 + is_negated : -1]):
        if high and high < low:
            raise GlobSyntaxError(pattern, f"the range {low}-{high} is in descending order")
        ranges.append(f"{re.escape(low)}-{re.escape(high)}" if high else re.escape(low))
    if not ranges:
        raise GlobSyntaxError(pattern, f"{token} is an empty character class")
    return f"[{'^' * is_negated}{''.join(ranges)}]"
