"""A job's properties, with the warnings that parsing them produces."""

import os
from collections.abc import Mapping
from typing import TypeVar

from ....common.conf import keys
from ....common.conf.properties import Properties
from ....common.errors import UsageError
from .tokenizer import decode_escapes

HADOOP_PACKAGE = "org.apache.hadoop."
BOOLEAN_SYNONYMS = {"1": True, "yes": True, "on": True, "0": False, "no": False, "off": False}

Value = TypeVar("Value")


class JobConf(Properties):
    """A copy of `properties` with Hadoop's lenient parsing, which collects `warnings`."""

    def __init__(self, properties: Properties) -> None:
        super().__init__(properties)
        self.warnings: list[str] = []

    def add_warning(self, text: str) -> None:
        """Add `text` to `warnings`, unless it is already there."""
        if text not in self.warnings:
            self.warnings.append(text)

    def get_bool(self, name: str, default: bool | None = None) -> bool:
        """Return property `name` as a boolean. As in Hadoop, an invalid value is not an error."""
        if (text := self.get_first(name).lower()) in ("", "true", "false"):
            return super().get_bool(name, default)
        if default is None:
            default = keys.DEFAULTS.get(name) == "true"
        value = BOOLEAN_SYNONYMS.get(text, default)
        self.add_warning(
            f"{name}={self[name]} is read as {str(value).lower()}. Write true or false."
        )
        return value

    def get_separator(self, name: str, default: bytes = b"\t") -> bytes:
        """Return property `name` with its escapes decoded, or `default` if it is empty."""
        text = self.get(name, "")
        separator = decode_escapes(text)
        if separator != os.fsencode(text):
            self.add_warning(
                f"{name}={text} is read as {repr(separator)[1:]}. Hadoop would take the "
                r"backslash literally; write \x5c for that."
            )
        return separator or default

    def get_first(self, *names: str) -> str:
        """Return the first non-empty value among the properties `names`, or ""."""
        return next((value for name in names if (value := self.get(name, "").strip())), "")

    def get_choice(self, name: str, choices: Mapping[str, Value]) -> Value:
        """Return the entry of `choices` that property `name` selects, ignoring case."""
        text = self.get_trimmed(name).upper()
        if text not in choices:
            raise UsageError(f"{name} must be one of {', '.join(choices)}, not {self[name]!r}.")
        return choices[text]


def get_simple_name(java_class: str) -> str:
    """Return `java_class` without its package if it is a Hadoop class, of either API."""
    name = java_class.strip()
    return name.rpartition(".")[2] if name.startswith(HADOOP_PACKAGE) else name


def find_class(java_class: str, classes: Mapping[str, Value], option: str) -> Value:
    """Return the entry of `classes` for `java_class`. The error names `option` as its source."""
    if (name := get_simple_name(java_class)) not in classes:
        raise UsageError(
            f"{option} : class not found : {java_class}\n"
            f"Howdah runs no Java. The classes built in for this are {', '.join(classes)}."
        )
    return classes[name]
