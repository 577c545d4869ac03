"""Hadoop-style properties: XML files, old and new names, and ${name} expansion."""

import os
import re
import sys
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Self

from ..errors import UsageError, format_error
from .keys import DEFAULTS, DEPRECATED_KEYS, LIMITS, LONG_MAX, check_property_name

# In increasing order of precedence.
SITE_FILES = ("hadoop-site.xml", "core-site.xml", "hdfs-site.xml", "mapred-site.xml")
REFERENCE_PATTERN = r"\$\{([^}$ ]+)\}"
MAX_EXPANSIONS = 20
MAX_EXPANDED_CHARACTERS = 1 << 20
MAX_USER_CHARACTERS = 255


class Properties(Mapping[str, str]):
    """A Hadoop configuration. Values are expanded when they are read.

    A deprecated name is an alias of its current name, and the last assignment to either wins.
    """

    def __init__(self, values: Mapping[str, str] | None = None) -> None:
        self._values: dict[str, str] = {}
        self._final_sources: dict[str, str] = {}  # The file that declared each name final.
        self.update(values or {})

    @classmethod
    def from_site_files(cls) -> Self:
        """Read the XML files in $HADOOP_CONF_DIR."""
        properties = cls()
        if directory := os.environ.get("HADOOP_CONF_DIR"):
            for name in SITE_FILES:
                if os.path.exists(path := os.path.join(directory, name)):
                    properties.load_file(path)
        return properties

    def load_file(self, path: str) -> None:
        """Read an XML file. As in Hadoop, it cannot override a property already declared final."""
        from xml.etree import ElementInclude, ElementTree  # Most commands read no file.

        try:
            root = ElementTree.parse(path).getroot()
            ElementInclude.include(root, base_url=path)
        except (SyntaxError, ValueError, LookupError) as error:  # The last two: bad encoding.
            raise UsageError(f"{path} is not valid XML: {error}. Correct the file.") from None
        except OSError as error:
            raise UsageError(f"Cannot read the configuration file {format_error(error)}") from None
        for element in root.iter("property"):
            name = (element.findtext("name") or element.get("name", "")).strip()
            value = element.findtext("value") or element.get("value")
            key = DEPRECATED_KEYS.get(name, name)
            if final_source := self._final_sources.get(key):
                if value not in (None, self._values.get(key)):
                    _warn_final_override(name, path, final_source)
                continue
            if name and value is not None:
                self[name] = value
            if (element.findtext("final") or element.get("final", "")).strip() == "true":
                self._final_sources[key] = path

    def update(self, values: Mapping[str, str]) -> None:
        if isinstance(values, Properties):
            values = values._values  # Unexpanded: a referenced property may change later.
        for name, value in values.items():
            self[name] = value

    def __setitem__(self, name: str, value: str) -> None:
        check_property_name(name)
        self._values[DEPRECATED_KEYS.get(name, name)] = value

    def __getitem__(self, name: str) -> str:
        return self.expand_variables(self._values[DEPRECATED_KEYS.get(name, name)])

    def expand_variables(self, text: str) -> str:
        """Replace each ${name} in `text`. A reference to an unset property is left unchanged."""
        if "${" not in text:
            return text
        value = text
        for _ in range(MAX_EXPANSIONS):
            replacements = map(self._resolve_reference, re.finditer(REFERENCE_PATTERN, value))
            if sum(map(len, replacements)) > MAX_EXPANDED_CHARACTERS:
                break
            if (expanded := re.sub(REFERENCE_PATTERN, self._resolve_reference, value)) == value:
                return value
            value = expanded
        raise UsageError(
            f"The references in {text[:100]} nest over {MAX_EXPANSIONS} deep, or expand to over "
            f"{MAX_EXPANDED_CHARACTERS} characters. Check for a circular reference."
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def _resolve_reference(self, reference: re.Match[str]) -> str:
        """Return the value of `reference`: a property, `user.name` or `env.NAME[:-DEFAULT]`."""
        name = reference[1]
        if name.startswith("env."):
            variable, has_default, default = name.removeprefix("env.").partition(":-")
            if has_default:
                return os.environ.get(variable) or default
            return os.environ.get(variable, reference[0])
        fallback = get_current_user() if name == "user.name" else reference[0]
        return self._values.get(DEPRECATED_KEYS.get(name, name), fallback)

    def get_trimmed(self, name: str) -> str:
        """Return the value of `name` without surrounding whitespace or, if empty, its default."""
        return self.get(name, "").strip() or DEFAULTS.get(name, "")

    def get_bool(self, name: str, default: bool | None = None) -> bool:
        """Return the boolean value of `name`. `default` overrides the default in `keys`."""
        text = self.get(name, "").strip().lower()
        if not text:
            return DEFAULTS.get(name) == "true" if default is None else default
        if text not in ("true", "false"):
            raise UsageError(f"{name} must be true or false, not {self[name]!r}.")
        return text == "true"

    def get_int(
        self,
        name: str,
        default: int | None = None,
        *,
        minimum: int | None = None,
        maximum: int | None = None,
    ) -> int:
        """Return the integer value of `name`, which may end in k, m, g or t for powers of 1024.

        `default`, `minimum` and `maximum` override the definition in `keys`.
        """
        text = self.get(name, "").strip().lower()
        if not text:
            return int(DEFAULTS[name]) if default is None else default
        limits = LIMITS.get(name, (0, LONG_MAX))
        minimum = limits[0] if minimum is None else minimum
        maximum = limits[1] if maximum is None else maximum
        if match := re.fullmatch(r"([-+]?[0-9]{1,30})([kmgt]?)", text):
            value: int = int(match[1]) * 1024 ** " kmgt".index(match[2] or " ")
            if minimum <= value <= maximum:
                return value
        bounds = f"from {minimum} to {maximum}" if maximum < LONG_MAX else f"of at least {minimum}"
        raise UsageError(f"{name} must be a whole number {bounds}, not {self[name]!r}.")


@cache  # A command may load the site files several times.
def _warn_final_override(name: str, path: str, final_source: str) -> None:
    print(f"Ignoring {name} in {path}: {final_source} declares it final.", file=sys.stderr)


def validate_user_name(name: str) -> str:
    """Return `name`. Raise if it is too long, or has characters that would break a listing."""
    if len(name) > MAX_USER_CHARACTERS or not name.isprintable():
        raise UsageError(
            f"{name[:100]!r} cannot be a user or group name, which has at most "
            f"{MAX_USER_CHARACTERS} characters, all printable."
        )
    return name


def get_current_user() -> str:
    """Return $HADOOP_USER_NAME, or else the name of the effective user."""
    import pwd

    if name := os.environ.get("HADOOP_USER_NAME"):
        return validate_user_name(name)
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # A container may run under an id that has no account.
        return str(os.geteuid())
