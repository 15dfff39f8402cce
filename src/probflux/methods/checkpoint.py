"""Saving the best result so far, so that a solve that is killed can resume."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from probflux.errors import ModelError
from probflux.fitting.budget import Budget
from probflux.results.loading import load

INTERVAL = 20.0  # seconds


class Checkpoint:
    def __init__(self, path: str | Path | None, budget: Budget) -> None:
        self.path, self._budget, self._saved = None if path is None else Path(path), budget, 0.0
        if self.path:
            require_writable(self.path, [".pflux"])

    def earlier(self, kind: type) -> Any:
        """What an earlier solve left, if anything."""
        return self.path and earlier_result(self.path, kind)

    def offer(self, result: Callable[[], Any]) -> None:
        if self.path and self._budget.elapsed - self._saved > INTERVAL:
            result().save(self.path)
            self._saved = self._budget.elapsed

    def finish(self, result: Any) -> None:
        if self.path:
            result.save(self.path)


def earlier_result(path: Path, kind: type) -> Any:
    if not path.exists():
        return None
    if not isinstance(result := load(path), kind):
        raise ModelError(f"{path}: holds another kind of result, and would be overwritten. Move or delete it")
    return result


def require_writable(path: Path, suffixes: list[str]) -> None:
    """Find out before the work, not after it, that a file can't be written."""
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise ModelError(f"{path}: the output must be a file that ends in {' or '.join(suffixes)}")
    try:
        tempfile.TemporaryFile(dir=path.resolve().parent).close()
    except OSError as error:
        raise ModelError(f"{path}: can't be written: {error.strerror}") from None
