"""$HOWDAH_HOME: where the local cluster keeps its state.

NAME/       one directory for each daemon: namenode, datanode-1, ...
logs/       NAME.log, and in NAME.out its stdout and stderr
run/        the daemons' sockets
secret      the secret from which the web token is derived
stopped     exists from `howdah stop` until the next start
"""

import json
import os
import stat
import sys
import zlib
from pathlib import Path
from urllib.parse import quote

from ..errors import HowdahError
from ..storage import atomic_files

USER_DATA = "~/.local/share"  # On macOS too, where the conventional directory has a space.
MACOS_USER_DATA = "~/Library/Application Support"  # Used if it holds a home from version 0.1.0.
MAX_SOCKET_DIRECTORY_LENGTH = 70  # macOS allows 103 bytes for the whole path.


def get_home_directory() -> Path:
    home = os.environ.get("HOWDAH_HOME") or f"{_get_user_data_directory()}/howdah"
    return Path(home).expanduser().resolve()  # Canonical: it determines the socket directory.


def _get_user_data_directory() -> str:
    if configured := os.environ.get("XDG_DATA_HOME"):
        return configured
    if sys.platform == "darwin" and Path(MACOS_USER_DATA, "howdah").expanduser().is_dir():
        return MACOS_USER_DATA
    return USER_DATA


def get_socket_directory() -> Path:
    """Return `run` in the home directory, or a directory in /tmp if that path is too long."""
    run = get_home_directory() / "run"
    if len(bytes(run)) > MAX_SOCKET_DIRECTORY_LENGTH:
        return Path(f"/tmp/howdah-{os.geteuid()}-{zlib.crc32(bytes(run)):08x}")
    return run


def get_socket_path(daemon_name: str) -> Path:
    return get_socket_directory() / f"{daemon_name}.sock"


def get_socket_address(daemon_name: str) -> str:
    return f"unix:{quote(bytes(get_socket_path(daemon_name)))}"


def get_log_path(daemon_name: str) -> Path:
    return get_home_directory() / "logs" / f"{daemon_name}.log"


def get_stop_marker_path() -> Path:
    return get_home_directory() / "stopped"


def was_stopped() -> bool:
    return get_stop_marker_path().exists() or not get_home_directory().exists()


def read_web_urls() -> dict[str, str]:
    """Return the URLs that the gateway bound when it last started."""
    try:
        return dict(json.loads((get_home_directory() / "web" / "urls.json").read_bytes()))
    except FileNotFoundError:
        return {}


def create_directories() -> None:
    """Create the home, log and socket directories, accessible only to this user."""
    home = get_home_directory()
    atomic_files.make_directory(home)
    if not any(home.iterdir()):  # An existing directory with other content keeps its mode.
        home.chmod(0o700)
    (home / "logs").mkdir(mode=0o700, exist_ok=True)
    if not make_private_directory(sockets := get_socket_directory()):
        raise HowdahError(
            f"{sockets} is not a directory owned by this user, and access to it controls the "
            "cluster. Set HOWDAH_HOME to a directory that you own."
        )


def make_private_directory(path: Path) -> bool:
    """Give `path` mode 0700, creating it. Return False if it is not a directory of this user's."""
    path.mkdir(mode=0o700, exist_ok=True)
    status = path.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid():
        return False
    path.chmod(0o700)
    return True


def read_secret() -> bytes:
    """Return the local cluster's secret, creating it atomically on first use."""
    path = get_home_directory() / "secret"
    if not path.exists():
        create_directories()
        temp_path = path.with_name(f"secret-{os.urandom(8).hex()}")
        atomic_files.write_file_atomically(temp_path, os.urandom(32).hex().encode())
        try:
            path.hardlink_to(temp_path)  # Unlike a rename, this cannot replace an existing secret.
        except FileExistsError:
            pass
        finally:
            temp_path.unlink()
    return path.read_bytes()
