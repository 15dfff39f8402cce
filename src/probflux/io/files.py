"""Writing files atomically, so that a failure never leaves half of one."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from probflux.errors import ModelError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch file, which replaces `path` if the block succeeds, and keeps the old file's mode."""
    path = Path(os.path.realpath(path))
    try:
        old = path.stat() if path.exists() else None
        if old and not stat.S_ISREG(old.st_mode):
            raise ModelError(f"{path}: is a folder or a device, and this needs the name of a file")
        # The old file may be private, so nobody else can read the new one until it has the same rights.
        with _scratch_beside(path, 0o600 if old else 0o666) as scratch:
            yield scratch
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())
            if old:
                _copy_rights(old, scratch)
            scratch.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error


def require_writable(path: Path, suffixes: list[str]) -> None:
    """Refuse a path that can't be written or has none of the `suffixes`, before any work is spent on it."""
    if path.suffix.lower() not in suffixes or os.path.isdir(path):
        raise ModelError(f"{path}: the output must be a file that ends in {' or '.join(suffixes)}")
    try:
        with _scratch_beside(Path(os.path.realpath(path)), 0o600), suppress(FileNotFoundError):
            path.stat()  # the name itself may be at fault, as one that is too long is
    except OSError as error:
        raise ModelError(f"{path}: can't be written: {error.strerror}") from None


@contextmanager
def _scratch_beside(path: Path, mode: int) -> Iterator[Path]:
    """Yield a new empty file in the folder of `path`, and remove it afterwards if it is still there."""
    # On Windows, tempfile takes a refusal for a clash of names, and tries others almost for ever.
    scratch = path.with_name(f".{secrets.token_hex(8)}{path.suffix}")
    scratch.touch(mode, exist_ok=False)
    try:
        yield scratch
    finally:
        scratch.unlink(missing_ok=True)


def _copy_rights(old: os.stat_result, new: Path) -> None:
    """Give a new file the group and mode of an old one, as far as that is allowed."""
    mode = stat.S_IMODE(old.st_mode)
    if new.stat().st_gid != old.st_gid:
        try:
            os.chown(new, -1, old.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG  # these rights were given to another group
    new.chmod(mode)
