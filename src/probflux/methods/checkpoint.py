"""Saving the best result so far, so that a solve that is killed can resume."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from probflux.errors import ModelError
from probflux.fitting.budget import Budget
from probflux.methods.request import Outcome, Request
from probflux.results.files import require_writable
from probflux.results.loading import load
from probflux.results.report import Report

INTERVAL = 20.0  # seconds


class Checkpoint:
    """Turns a solve's outcomes into results of one `kind`, and keeps them at `path`, if there is one."""

    def __init__(
        self,
        path: str | Path | None,
        kind: type,
        make: Callable[[Outcome, Report], Any],
        request: Request,
        budget: Budget,
    ) -> None:
        self.path, self._make, self._request, self._budget = path and Path(path), make, request, budget
        self._saved = 0.0
        self.earlier = earlier_result(Path(path), kind) if path else None

    def keep(self, outcome: Callable[[], Outcome]) -> None:
        if self._budget.elapsed - self._saved > INTERVAL and self.path:
            self._result(outcome(), finished=False)
            self._saved = self._budget.elapsed

    def finish(self, outcome: Outcome) -> Any:
        return self._request.deliver(self._result(outcome, finished=True), self._budget)

    def _result(self, outcome: Outcome, finished: bool) -> Any:
        result = self._make(outcome, self._request.report(outcome, self._budget, finished))
        if self.path:
            result.save(self.path)
        return result


def earlier_result(path: Path, kind: type) -> Any:
    """What an earlier solve left, if anything."""
    require_writable(path, [".pflux"])
    if not path.exists():
        return None
    if not isinstance(result := load(path), kind):
        raise ModelError(f"{path}: holds another kind of result, and would be overwritten. Move or delete it")
    return result
