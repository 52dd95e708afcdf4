"""Files that hil keeps on the host."""

import errno
import getpass
import hashlib
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from hil.errors import ConfigError


def cache_folder() -> Path:
    """What can be made again, such as compiled agents."""
    return _own_folder("XDG_CACHE_HOME", ".cache")


def state_folder() -> Path:
    """What hil has learnt, such as host keys."""
    return _own_folder("XDG_STATE_HOME", ".local/state")


def _own_folder(variable: str, default: str) -> Path:
    folder = Path(os.environ.get(variable) or home_folder() / default) / "hil"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def home_folder() -> Path:
    """A user with no home, as in a container that is started with a bare uid, gets a private temporary one."""
    home = Path(os.path.expanduser("~"))
    if home.is_absolute() and (os.access(home, os.W_OK) or (home / ".ssh").exists()):
        return home
    home = Path(tempfile.gettempdir(), f"hil-home-{os.getuid()}")
    home.mkdir(0o700, exist_ok=True)
    if home.lstat().st_uid != os.getuid():
        raise ConfigError(f"you have no home folder, and {home} is another user's", "set HOME to a writable folder")
    return home


def user_name() -> str:
    try:
        return getpass.getuser()
    except KeyError, OSError:  # the uid has no entry in /etc/passwd
        return f"uid{os.getuid()}"


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary name, which becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".hil-part-{os.urandom(6).hex()}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def is_lack_of_space(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")
