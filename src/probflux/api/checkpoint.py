"""Saving the best result so far, so that a solve that is killed can resume."""

from pathlib import Path
from typing import Any, Generic, TypeVar

import numpy as np

from probflux.api.load import load
from probflux.arguments import as_path
from probflux.errors import ModelError
from probflux.io.files import require_writable
from probflux.io.user_code import AnotherModel
from probflux.model.initial import Gaussian, Uniform, parts_of
from probflux.numerics.budget import Budget
from probflux.results.base import Result, SolvedResult
from probflux.results.evolution import Evolution
from probflux.results.sweep import Sweep
from probflux.sde import SDE

R = TypeVar("R", bound=Result)

INTERVAL = 20.0  # seconds between saves, which trades their cost against the work that a kill can lose


class Checkpoint(Generic[R]):
    """A file that keeps the best result so far. `earlier` is what it held when the solve began, or None."""

    def __init__(self, path: str | Path, kind: type[R], sde: SDE, names: tuple[str, ...]) -> None:
        self.path = as_path(path)
        self._saved_at = 0.0  # seconds into the solve
        self.earlier = earlier_result(self.path, kind, sde, names)

    def is_due(self, budget: Budget) -> bool:
        return budget.elapsed - self._saved_at > INTERVAL

    def save(self, result: SolvedResult) -> None:
        """Save the result, unless the file holds a better one of the same times, from a longer solve."""
        old = self.earlier
        same = getattr(old, "t_end", None) == getattr(result, "t_end", None)
        if not (same and isinstance(old, SolvedResult) and old.error < result.error and not result.trusted):
            result.save(self.path)
        self._saved_at = result.report.seconds


def earlier_result(
    path: Path, kind: type[R], sde: SDE, names: tuple[str, ...], swept: str | None = None
) -> R | None:
    """Return what an earlier solve of `sde` left at `path`, or None.

    Refuse a file that holds another `kind` of result or another model's, since it would be overwritten.
    `names` are the variables that are wanted, and `swept` names the parameter that a sweep varies.
    """
    require_writable(path, [".pflux"])
    if not path.exists():
        return None
    if type(result := load(path)) is not kind:
        raise ModelError(f"{path}: holds another kind of result, and would be overwritten. Move or delete it")
    if isinstance(result, Sweep) and not any(result):  # there is nothing to lose
        return None
    if difference := _difference(path, result, sde, names, swept):
        raise ModelError(
            f"{path}: holds the work on another model ({difference}), and would be overwritten. "
            "Move or delete it, or save under another name"
        )
    return result


def _difference(path: Path, result: Any, sde: SDE, names: tuple[str, ...], swept: str | None) -> str | None:
    """Say how `sde` differs from the model of `result`, or return None. Captions and comments don't count."""
    if result.names != names:
        return f"its variables are {', '.join(result.names)}"
    if isinstance(result, Sweep):
        if result.parameter != swept:
            return f"it is a sweep over {result.parameter}"
        sde = sde.with_parameters(**{result.parameter: result.sde.parameters[result.parameter]})
    if old := result.sde:  # text can be compared exactly
        for name, value in old.parameters.items():
            if sde.parameters.get(name, value) != value:
                return f"its {name} is {value:.12g}, not {sde.parameters[name]:.12g}"
        if sde.equations and _terms(old) != _terms(sde):
            return "the equations differ"
        if (isinstance(result, Evolution) or isinstance(result, Sweep) and not result.is_steady) and _start(
            old
        ) != _start(sde):
            return "the start differs"
    try:
        return None if load(path, sde).sde else "it does not say which"
    except AnotherModel as error:
        return error.difference


def _terms(sde: SDE) -> object:
    """Return a text model's expressions, in a form that can be compared."""
    return sde.equations and (dict(sde.equations.definitions), sde.equations.drift, sde.equations.noise)


def _start(sde: SDE) -> list[Any]:
    """Return the numbers in a model's start, if it is of a kind that files hold."""
    if not sde.initial:
        return []
    if isinstance(law := sde.initial, Uniform):
        return np.r_[law.lower, law.upper, law.sds].tolist()
    weights, parts = parts_of(sde.initial)
    gaussians = [(part.mean.tolist(), part.cov.tolist()) for part in parts if isinstance(part, Gaussian)]
    return [*weights, *gaussians] if len(gaussians) == len(parts) else []
