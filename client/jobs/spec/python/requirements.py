"""Turns an `EnvironmentRequest` into uv's input files and options.

uv parses the requirements, from copies in which this module adapts what uv handles differently from
pip: relative paths, text that is not UTF-8, and options that uv takes only on its command line. It
also collects the secrets that uv's messages must not show.
"""

import codecs
import os
import re
import tempfile
import tomllib
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import parse_qsl, unquote

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from .....common.errors import UsageError
from . import pip_settings
from .request import EnvironmentRequest
from .scripts import BLOCK_START, InlineMetadata

MAX_FILE_BYTES = 16 << 20
# mrjob ships its own code, which imports modules that have left the standard library.
MRJOB_REQUIREMENTS = """\
setuptools; python_version >= "3.12"
standard-pipes; python_version >= "3.13"
"""
PROJECT_SUFFIXES = (".toml", ".cfg", ".py")  # uv also reads the dependencies of a project's file.
# Each has two groups: the option, and its value.
INCLUDE_LINE = r"(-[rc]|--requirement|--constraint)[ \t=]*(?!\w+://)(.+)"
FIND_LINKS_LINE = r"(-f|--find-links)[ \t=]*(?!\w+:)(.+)"
LOCAL_PACKAGE_LINE = (
    r"(-e[ \t]*|--editable[ \t=]+|[\w.\[\],-]+[ \t]*@[ \t]*|)"
    r"([^\[;]+?)(?=\s*(?:[\[;]|$| --))"
)


@dataclass
class Requirements:
    """The input of one resolution. `description` names its sources in messages."""

    description: str
    files: list[str] = field(default_factory=list)
    options: list[str] = field(default_factory=list)
    variables: dict[str, str] = field(default_factory=dict)
    python: SpecifierSet = field(default_factory=SpecifierSet)
    requires_only_python: bool = False  # Any interpreter that satisfies `python` will do.
    secrets: set[str] = field(default_factory=set)
    texts: list[str] = field(default_factory=list)  # Everything that the user wrote.
    names_by_copy: dict[str, str] = field(default_factory=dict)  # By a copy's path or project name.


class RequirementsLoader:
    """Loads requests. Their temporary files are in `directory`, which must be private."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._texts: dict[str, str] = {}  # By path, because a pipe can be read only once.

    def load_requirements(self, request: EnvironmentRequest) -> Requirements | None:
        """Return the requirements of `request`, or None if its metadata requires nothing."""
        names = [request.requirements_file, *(script.name for script in request.scripts)]
        result = Requirements(" and ".join(filter(None, names)))
        result.requires_only_python = not request.requirements_file
        if path := request.requirements_file:
            if not os.path.exists(path):
                path = os.path.expanduser(path.removeprefix("file://"))
            result.files.append(self._copy_file(path, result, ()))
        for script in request.scripts:
            self._add_script(script, result)
        if not result.files:
            return None
        if request.python_version:
            result.python &= f"=={request.python_version}.*"
        if request.is_mrjob:
            result.texts.append(MRJOB_REQUIREMENTS)
            result.files.append(self._write_copy("mrjob", MRJOB_REQUIREMENTS, result))
        self._add_pip_settings(result)
        for name, value in sorted(os.environ.items()):
            if name.startswith("UV_"):
                result.texts.append(f"{name}={value}")
                result.secrets.update([value] if "PASSWORD" in name else [])
        for text in result.texts:
            result.secrets.update(find_url_secrets(os.path.expandvars(text)))
            for url in re.findall(r"https?://\S+", text):
                result.secrets.update(os.getenv(name, "") for name in re.findall(r"\${(\w+)}", url))
        return result

    def _add_pip_settings(self, result: Requirements) -> None:
        """Make the indexes in pip's configuration the defaults of `result`."""
        if text := pip_settings.build_uv_configuration(result.texts):
            result.texts.append(text)
            path = Path(self._write_copy("pip.conf", text, result, "uv/uv.toml"))
            directories = [str(path.parent.parent), *pip_settings.list_system_directories()]
            result.variables["XDG_CONFIG_DIRS"] = os.pathsep.join(directories)

    def _copy_file(self, path: str, result: Requirements, ancestors: tuple[str, ...]) -> str:
        """Return the path at which uv reads the requirements file `path`.

        `ancestors` are the real paths of the files that include it.
        """
        if path not in self._texts:
            self._texts[path] = _read_text(path)
        result.texts.append(text := self._texts[path])
        if path.endswith(PROJECT_SUFFIXES):
            return os.path.abspath(path)
        lines = []
        for line in re.sub(r"(?m)(?:^|[ \t])#.*", "", text).replace("\\\n", "").split("\n"):
            if match := re.fullmatch(INCLUDE_LINE, line := line.strip()):
                included = os.path.join(os.path.dirname(path), _expand_path(match[2]))
                chain = (*ancestors, os.path.realpath(path))
                if os.path.realpath(included) not in chain:
                    lines.append(f"{match[1]} {self._copy_file(included, result, chain)}")
            elif line == "--pre":
                result.options.append("--prerelease=allow")
            elif match := re.fullmatch(r"--trusted-host[ \t=]+(\S+)", line):
                result.options.append(f"--allow-insecure-host={os.path.expandvars(match[1])}")
            else:
                lines.append(_resolve_relative_path(line, os.path.dirname(path)))
        return self._write_copy(path, "\n".join(lines), result)

    def _add_script(self, script: InlineMetadata, result: Requirements) -> None:
        """Add `script` to `result` as a project, because only there `uv pip` reads `[tool.uv]`."""
        try:
            metadata = tomllib.loads(script.text)
            result.python &= SpecifierSet(str(metadata.get("requires-python", "")))
        except (tomllib.TOMLDecodeError, InvalidSpecifier) as error:
            raise _make_metadata_error(script, str(error)) from None
        if not isinstance(dependencies := metadata.get("dependencies", []), list):
            raise _make_metadata_error(script, f"dependencies is {dependencies!r}, and not a list")
        for dependency in dependencies:
            try:
                Requirement(str(dependency))
            except InvalidRequirement:
                raise _make_metadata_error(script, f"{dependency!r} is not a requirement") from None
        if not (dependencies or "requires-python" in metadata):
            return
        result.requires_only_python &= not (dependencies or script.uses_uv)
        text = re.sub(
            r"""(\bpath\s*=\s*)(?:"([^"\\\n]*)"|'([^'\n]*)')""",
            lambda match: match[1] + _quote_path(script.directory, match[2] or match[3] or ""),
            script.text,
        )
        result.texts.append(text)
        result.names_by_copy[name := f"howdah-script-{len(result.files):03}"] = script.name
        project = f'[project]\nname = "{name}"\nversion = "0"\n{text}'
        result.files.append(
            path := self._write_copy(script.name, project, result, "pyproject.toml")
        )
        if re.search(r"(?m)^\s*\[\[?tool\.uv(?:\]|\.index)", text):  # Settings, such as indexes.
            if any(option.startswith("--project=") for option in result.options):
                raise UsageError(
                    f"{result.description} share a command, and so an environment, but several "
                    "have [tool.uv] settings. Keep them in one script."
                )
            result.options.append(f"--project={os.path.dirname(path)}")

    def _write_copy(
        self, name: str, text: str, result: Requirements, file_name: str = "requirements.txt"
    ) -> str:
        """Write `text`, which messages call `name`, to a new `file_name`, and return its path."""
        path = Path(tempfile.mkdtemp(dir=self._directory), file_name)
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")
        result.names_by_copy[str(path)] = name
        return str(path)


def _make_metadata_error(script: InlineMetadata, reason: str) -> UsageError:
    return UsageError(
        f"The `{BLOCK_START}` block in {script.name} is invalid: {reason}. Its form is\n"
        '# requires-python = ">=3.11"\n# dependencies = ["numpy>=2", "requests"]'
    )


def _quote_path(directory: str, path: str) -> str:
    """Return the TOML string for `path`, which is relative to `directory`."""
    return '"' + re.sub(r'["\\]', r"\\\g<0>", os.path.abspath(os.path.join(directory, path))) + '"'


def _expand_path(text: str) -> str:
    return os.path.expanduser(os.path.expandvars(text.strip("'\"")))


def _resolve_relative_path(line: str, directory: str) -> str:
    """Return `line`, of a file in `directory`, with its path as a URI if it has one that exists.

    As in pip, -f looks in `directory` first, and a package in the working directory first.
    """
    if match := re.fullmatch(FIND_LINKS_LINE, line):
        option, roots = "-f ", (directory, "")
    elif (match := re.match(LOCAL_PACKAGE_LINE, line)) and (
        match[1] or re.search(r"^\.|/|\.(?:whl|zip|tar\.gz)$", match[2])
    ):
        option, roots = match[1], ("", directory)
    else:
        return line
    for root in roots:
        if os.path.exists(path := os.path.join(root, _expand_path(match[2]))):
            suffix = line[match.end() :].replace(";", " ;", 1)  # A URI may contain a semicolon.
            return option + Path(os.path.abspath(path)).as_uri() + suffix
    return line


def _read_text(path: str) -> str:
    """Return the text of `path`. Bytes that are not UTF-8, as in a comment, are replaced."""
    try:
        with open(path, "rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UsageError(
            f"Cannot read the requirements file {path}: {error.strerror}. "
            "Name a file on this machine."
        ) from None
    if len(content) > MAX_FILE_BYTES:
        raise UsageError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB. Name a requirements file.")
    is_utf16 = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = content.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    return re.sub("\r\n?", "\n", text)


def find_url_secrets(text: str) -> set[str]:
    """Return the passwords, tokens and query values in the URLs of `text`."""
    secrets = set()
    for user_info in re.findall(r"https?://([^\s/]+)@", text):
        user, _, password = user_info.partition(":")
        secrets |= {password or user, unquote(password or user)}
    for query in re.findall(r"""https?://[^\s?]+\?([^\s#"']+)""", text):
        secrets.update(value for _, value in parse_qsl(query))
    return secrets
