"""What all command lines share: Hadoop's generic options, Unicode dashes and suggestions."""

from collections.abc import Collection, Iterable

from ...common.conf import keys
from ...common.conf.properties import Properties
from ...common.errors import UsageError

# Slides and word processors put these where a hyphen was typed.
DASHES = "-\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
HELP_OPTIONS = ("-h", "-help")
# Each takes a value. The last five concern jobs only, but Hadoop accepts them everywhere.
GENERIC_OPTIONS = (
    "-D",
    "-conf",
    "-fs",
    "-jt",
    "-files",
    "-archives",
    "-libjars",
    "-tokenCacheFile",
)
GENERIC_HELP = """\
Generic options, which come first:
  -D NAME=VALUE   Set a property
  -conf FILE      Load properties from a Hadoop XML file
  -fs URI         Use this cluster (hdfs://HOST:PORT), or local files (file:///)"""


def normalize_option(argument: str) -> str:
    """Return `argument` as `-name` if it is `--name` or starts with a Unicode dash."""
    name = argument.lstrip(DASHES)
    return f"-{name}" if name and 1 <= len(argument) - len(name) <= 2 else argument


def is_help_requested(args: list[str]) -> bool:
    return bool(args) and normalize_option(args[0]) in HELP_OPTIONS


def format_suggestion(argument: str, choices: Iterable[str]) -> str:
    """Return "Did you mean X?" for the choice closest to `argument`, or "" if none is close."""
    import difflib

    by_bare_name = {choice.lstrip(DASHES).lower(): choice for choice in choices}
    close_matches = difflib.get_close_matches(
        argument[:100].lstrip(DASHES).lower(), by_bare_name, n=1
    )
    return f"Did you mean {by_bare_name[close_matches[0]]}?" if close_matches else ""


def make_unknown_error(kind: str, argument: str, choices: Collection[str]) -> UsageError:
    """Return the error for an `argument` that is not in `choices`. `kind` is a noun for it."""
    hint = format_suggestion(argument, choices) or f"Choose from: {', '.join(choices)}."
    return UsageError(f"Unknown {kind} {argument}. {hint}")


def parse_generic_options(args: list[str]) -> tuple[Properties, list[str]]:
    """Return the properties that the leading options of `args` set, and the other arguments."""
    options = []
    remaining_args = list(args)
    while remaining_args:
        option = normalize_option(remaining_args[0])
        if option in GENERIC_OPTIONS:
            if len(remaining_args) < 2:
                raise UsageError(f"{option} needs a value.")
            options.append((option, remaining_args[1]))
            del remaining_args[:2]
        elif option.startswith("-D") and "=" in option:
            options.append(("-D", option[2:]))
            del remaining_args[0]
        else:
            break
    return build_generic_properties(options), remaining_args


def build_generic_properties(options: Iterable[tuple[str, str]]) -> Properties:
    """Return the site files' properties, overridden by -fs and -jt, then -conf, then -D."""
    properties = Properties.from_site_files()
    precedence = {"-conf": 1, "-D": 2}
    for option, value in sorted(options, key=lambda pair: precedence.get(pair[0], 0)):
        if option == "-fs":
            properties[keys.DEFAULT_FS] = value
        elif option == "-jt":
            properties[keys.JOBTRACKER_ADDRESS] = value
        elif option == "-conf":
            properties.load_file(value)
        elif option == "-D":
            name, equals, property_value = value.partition("=")
            if not (name and equals):
                raise UsageError(f"-D takes NAME=VALUE with no space around the =, not {value!r}.")
            properties[name] = property_value
    return properties
