"""What the JobTracker and the workers both need to decide whether a map's output is reusable."""

import hashlib
import re
from collections.abc import Iterable, Mapping

from ..protos.generated.job_pb2 import JobSpec

KEY_BYTES = 16
SCRIPT_SUFFIXES = (
    *(b".py", b".sh", b".bash", b".rb", b".pl", b".awk", b".sed"),
    *(b".r", b".js", b".mjs", b".php", b".lua", b".jl", b".jq"),
)
# These differ between terminals, logins, scheduled runs and starts of a daemon.
SESSION_VARIABLES = re.compile(
    rb"_|PWD|OLDPWD|SHLVL|TMPDIR|COLUMNS|LINES|DISPLAY|WINDOW|WINDOWID|STY|GPG_TTY|XAUTHORITY"
    rb"|(SSH|TMUX|TERM|ITERM|KITTY|WEZTERM|VSCODE|GNOME_TERMINAL|KONSOLE|XDG_SESSION)(_.*)?"
    rb"|SECURITYSESSIONID|DBUS_SESSION_BUS_ADDRESS|PYTEST_CURRENT_TEST|JPY_PARENT_PID"
    rb"|INVOCATION_ID|JOURNAL_STREAM|SYSTEMD_EXEC_PID|NOTIFY_SOCKET|WATCHDOG_PID"
    rb"|AWS_(ACCESS_KEY_ID|SECRET_ACCESS_KEY|SESSION_TOKEN|CREDENTIAL_EXPIRATION)"
)


def hash_values(values: Iterable[bytes | str | int]) -> bytes:
    """Return a hash of the sequence `values`. It is cryptographic, as they may include secrets."""
    digest = hashlib.blake2b(digest_size=KEY_BYTES)
    for value in values:
        data = value if isinstance(value, bytes) else str(value).encode(errors="surrogateescape")
        digest.update(b"%d:%b" % (len(data), data))
    return digest.digest()


def split_words(arguments: Iterable[bytes]) -> list[bytes]:
    """Return each of `arguments`, and the words in it, since it may be a shell command."""
    return [
        word
        for argument in arguments
        for word in (argument, *re.findall(rb"""[^\s|;&<>()'"`=]+""", argument))
    ]


class MapSource:
    """The text of the mapper and the combiner of `spec`: commands, variables and inline files.

    The file `excluded_name` is not part of it.
    """

    def __init__(self, spec: JobSpec, excluded_name: str) -> None:
        commands = spec.mapper.command, spec.combiner.command
        self.words = split_words(argument for command in commands for argument in command.argv)
        files = [f for f in spec.files if f.name != excluded_name and not f.HasField("python")]
        self.is_complete = all(f.HasField("content") and not f.extract for f in files)
        self._text = b"\0".join(
            [
                *self.words,
                *(value for command in commands for value in command.environment.values()),
                *spec.command_environment.values(),
                *(file.content for file in files),
            ]
        )

    def contains_text(self, text: bytes) -> bool:
        return text in self._text

    def mentions_name(self, name: bytes) -> bool:
        """Return whether the variable or property `name` occurs as a word, in either spelling."""
        pattern = b"[._]".join(map(re.escape, re.split(rb"[^A-Za-z0-9]", name)))
        return len(name) > 1 and bool(re.search(rb"%b\b(?<!\w%b)" % (pattern, pattern), self._text))

    def select_variables(self, variables: Mapping[bytes, bytes]) -> list[bytes]:
        """Return `variables` as sorted assignments, without unmentioned SESSION_VARIABLES."""
        return sorted(
            b"%b=%b" % (name, value)
            for name, value in variables.items()
            # Each task gets its own PWD and TMPDIR.
            if name not in (b"PWD", b"TMPDIR")
            and (not SESSION_VARIABLES.fullmatch(name) or self.mentions_name(name))
        )
