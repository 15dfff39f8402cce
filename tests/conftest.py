import os

# Two workers share the cores, and idle BLAS threads would spin in each other's way.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

import subprocess
import sys
from functools import cache
from importlib.resources import files

import jax
import matplotlib
import numpy as np
import pytest
from hypothesis import settings

import probflux as pf
from benchmarks import problems
from probflux.numerics import budget

matplotlib.use("agg")
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a solve go to one worker."""
    for item in items:
        shared = {"ring", "solved"} & set(item.fixturenames)
        item.add_marker(pytest.mark.xdist_group("solved" if shared else item.path.stem))


@pytest.fixture
def x64():
    """For tests of the inner pieces. Tests of public calls run in float32, as users do."""
    with jax.enable_x64(True):
        yield


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def no_deadline(monkeypatch):
    """Let a solve whose time has run out finish its first, poor result."""
    monkeypatch.setattr(budget, "GRACE_SECONDS", np.inf)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def example():
    return lambda name, **changes: pf.SDE.from_file(files("probflux") / f"examples/{name}.toml", changes)


@pytest.fixture(scope="session", params=["score", "grid"])
def duffing(solved, request):
    return solved("duffing", request.param)


@pytest.fixture(scope="session")
def solved(example):
    return cache(lambda name, method="auto": pf.steady(example(name), method=method))


@pytest.fixture(scope="session")
def ring():
    problem = problems.stirred(problems.ring())
    return problem, pf.steady(problem.sde())


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture(scope="session")
def python(home):
    """Run a new interpreter, away from the checkout and from the user's cache."""

    def run(*arguments):
        environment = {**os.environ, "XDG_CACHE_HOME": str(home)}
        command = [sys.executable, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, cwd=home, env=environment, timeout=600)

    return run
