"""Passes the package indexes in pip's configuration to uv, which does not read it.

They become uv's system-level configuration, so each of uv's own settings takes precedence, and no
credential is on a command line.
"""

import configparser
import json
import os
import re
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from .....common.errors import UsageError

PIP_OPTIONS = ("index-url", "extra-index-url", "find-links", "no-index", "trusted-host")
INDEX_OPTION_LINE = r"(?m)^\s*(-i|--index-url)"


def build_uv_configuration(requirement_texts: list[str]) -> str:
    """Return pip's indexes as a uv.toml, without one that `requirement_texts` replace."""
    system_files = [Path(path, "uv/uv.toml") for path in (*list_system_directories(), "/etc")]
    if any(map(os.path.exists, system_files)):  # uv reads only one system-level file.
        return ""
    options = _read_pip_options()
    settings: dict[str, str | bool | list[str]] = {
        "extra-index-url": _list_locations(options.get("extra-index-url", "")),
        "find-links": _list_locations(options.get("find-links", "")),
        "allow-insecure-host": options.get("trusted-host", "").split(),
        "no-index": options.get("no-index", "").lower() in ("1", "y", "yes", "t", "true", "on"),
    }
    if not any(re.search(INDEX_OPTION_LINE, text) for text in requirement_texts):
        settings["index-url"] = _resolve_location(options.get("index-url", ""))
    return "".join(
        f"{name} = {json.dumps(value, ensure_ascii=False)}\n"
        for name, value in settings.items()
        if value
    )


def list_system_directories() -> list[str]:
    return (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)


def _read_pip_options() -> dict[str, str]:
    """Return the values that `pip install` would have for PIP_OPTIONS."""
    sections: dict[str, dict[str, str]] = {"global": {}, "install": {}}
    for path in _list_pip_files():
        parser = configparser.RawConfigParser()
        try:
            parser.read(path, encoding="utf-8-sig")
        except (configparser.Error, UnicodeDecodeError):  # Its message may quote a password.
            raise UsageError(
                f"Cannot parse pip's configuration file {path}. Correct it, or ignore it with "
                f"PIP_CONFIG_FILE={os.devnull}."
            ) from None
        for section in filter(parser.has_section, sections):
            for name, value in parser.items(section):
                sections[section][name.replace("_", "-")] = value
    options = sections["global"] | sections["install"]
    for name in PIP_OPTIONS:
        if value := os.environ.get(f"PIP_{name.upper().replace('-', '_')}", ""):
            options[name] = value
    return options


def _list_pip_files() -> list[str]:
    """Return pip's configuration files, from the lowest precedence to the highest."""
    if (explicit := os.environ.get("PIP_CONFIG_FILE", "")) == os.devnull:
        return []
    directories = [*(f"{path}/pip" for path in list_system_directories()), "/etc"]
    if sys.platform == "darwin":
        directories.append("/Library/Application Support/pip")
    if not os.path.exists(explicit):
        directories += ["~/.pip", f"{os.environ.get('XDG_CONFIG_HOME') or '~/.config'}/pip"]
        if sys.platform == "darwin":
            directories.append("~/Library/Application Support/pip")
    if python := shutil.which("python3"):  # Its prefix, which may be a virtual environment.
        directories.append(str(Path(python).parent.parent))
    return [*(os.path.expanduser(f"{path}/pip.conf") for path in directories), explicit]


def _list_locations(text: str) -> list[str]:
    """Return the URLs in `text`. As in pip, a local directory that is missing is ignored."""
    return [
        url
        for url in map(_resolve_location, text.split())
        if not url.startswith("file:") or os.path.exists(unquote(urlsplit(url).path))
    ]


def _resolve_location(text: str) -> str:
    """Return the URL or the local path `text` as a URL."""
    if not text or re.match(r"\w+:", text):
        return text
    return Path(os.path.abspath(os.path.expanduser(text))).as_uri()
