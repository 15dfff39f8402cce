"""Writing files, whole or not at all."""

import os
import secrets
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from probflux.errors import ModelError


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch file that takes the place of `path` only once it is whole."""
    path = path.resolve()
    scratch = path.with_name(f".{secrets.token_hex(8)}{path.suffix}")
    try:
        yield scratch
        with scratch.open("r+b") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        scratch.unlink(missing_ok=True)


def require_writable(path: Path, suffixes: list[str]) -> None:
    """Find out before the work, not after it, that a file can't be written."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise ModelError(f"{path}: the output must be a file that ends in {' or '.join(suffixes)}")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise ModelError(f"{path}: can't be written: {error.strerror}") from None
