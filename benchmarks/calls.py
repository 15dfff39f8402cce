"""The time of every public call and command, and the small solves against their targets.

S is the time that a new Python takes to import the parts of SciPy that any grid solver needs.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import matplotlib
import numpy as np

import probflux as pf
from benchmarks.tables import HERE, PEERS, header, row, run

REPEATS = 5
DUFFING = "dx = v dt; dv = (x - 0.1x^3 - 0.4v) dt + sqrt({}) dW"
# Each is given a noise, which makes the model new to the process. The last number is the target, in S.
SMALL_SOLVES = {
    "1-D steady, to 1e-6": (
        lambda s: pf.steady(pf.SDE.parse(f"dx = (x - x^3 + 0.1) dt + {s} dW"), 1e-6),
        0.06,
    ),
    "1-D passage over 3 kT, to 1e-4": (
        lambda s: pf.first_passage(
            pf.SDE.parse(f"dx = (x - x^3) dt + {0.4 * s} dW"), {"x": -1}, "x > 1", 1e-4
        ),
        0.12,
    ),
    "1-D evolution from a point, to 1e-3": (
        lambda s: pf.evolve(pf.SDE.parse(f"dx = (x - x^3) dt + {0.7 * s} dW"), 3, {"x": 0.3}, 1e-3),
        0.2,
    ),
    "Duffing oscillator to t = 5, to 0.01": (
        lambda s: pf.evolve(pf.SDE.parse(DUFFING.format(0.8 * s)), 5, pf.Gaussian([1, 0], 0.25)),
        2,
    ),
}
# The spruce budworm, a Brusselator and a chain, on which nothing was tuned.
MODELS = {
    1: ("dx = (k*x*(1 - x/5) - x^2/(1 + x^2)) dt + 0.2x dW", {"x": {"lower": 0}}, "x < 2.5"),
    2: ("dx = (1 - (k + 1)*x + x^2*y) dt + 0.1 dW1; dy = (k*x - x^2*y) dt + 0.1 dW2", {}, "x < 0.8"),
    6: ("dx[i] = (k*(x[i-1] - x[i]) - x[i]^3) dt + dW[i] for i in ring 1..6", {}, "x1 < 0"),
}
STARTS = {1: 4, 2: 1, 6: 0.7}


def seconds_of(call, *arguments):
    began = time.perf_counter()
    call(*arguments)
    return time.perf_counter() - began


def python(*arguments):
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)


def small(options):
    def median(call):
        return np.median([seconds_of(call, 1 + k / 100) for k in range(REPEATS)])

    unit = median(lambda _: python("-c", "import scipy.sparse.linalg, scipy.interpolate"))
    model = HERE.parent / "src/probflux/examples/double-well.toml"
    jobs = SMALL_SOLVES | {
        "`probflux steady` in 1-D": (lambda _: python("-m", "probflux", "steady", model), 2)
    }
    header("job", "seconds", f"in S = {unit:.2f} s", "aim")
    for name, (call, aim) in jobs.items():
        row(name, f"{(seconds := median(call)):.3f}", f"{seconds / unit:.2f}", f"{aim}")
    header("problem", "L1 error", "probflux's true error", "seconds", "fplanck's seconds", "ratio")
    for name in ("ring-2", "swirl"):
        theirs = run(HERE / "peers.py", "fplanck", name, 1e-4, python=PEERS)
        for tol in (1e-3, 1e-4):
            [(own, true)] = run(HERE / "peers.py", "probflux", name, tol)
            other = next((seconds for seconds, error in theirs if error < tol), np.inf)
            row(name, f"{tol:g}", f"{true:.0e}", f"{own:.2f}", f"{other:.2f}", f"{other / own:.1f}")


def timed_calls(dim):
    """Yield the name and the seconds of each public call, in the order in which a user might make them."""
    text, domain, until = MODELS[dim]
    found = {}

    def timed(name, call):
        return name, seconds_of(lambda: found.update({name: call()}))

    yield timed("parse", lambda: pf.SDE.parse(text, {"k": 1.2}, domain))
    sde = found["parse"].starting_from(pf.Gaussian(np.full(dim, STARTS[dim]), 0.04**2))
    name, tol = sde.names[0], 0.01 if dim < 3 else 0.05
    yield timed("with_parameters", lambda: sde.with_parameters(k=1))
    yield timed("simulate", lambda: sde.simulate(5, 1000))
    yield timed("steady", lambda: pf.steady(sde, tol))
    yield timed("evolve", lambda: pf.evolve(sde, 1, tol=tol))
    yield timed("first_passage", lambda: pf.first_passage(sde, until=until, tol=tol))
    yield timed(
        "sweep of 20" if dim < 3 else "sweep of 3",
        lambda: pf.sweep(sde, "k", np.linspace(1, 1.4, 20 if dim < 3 else 3), tol),
    )
    p, e, f = found["steady"], found["evolve"], found["first_passage"]
    yield timed("sample 10⁵", lambda: p.sample(10**5))
    x = found["sample 10⁵"]
    queries = {
        "pdf at 10⁵": lambda: p.pdf(x),
        "current at 10⁵": lambda: p.current(x),
        "mean and cov": lambda: (p.mean(), p.cov()),
        "expect": lambda: p.expect(f"{name}^2"),
        "probability": lambda: p.probability(until),
        "marginal and ppf": lambda: p.marginal(name).ppf(0.9),
        "modes": p.modes,
        "entropy": p.entropy,
        "Evolution.at": lambda: e.at(0.5),
        "Passage.sd_time": lambda: f.sd_time,
        "plot": lambda: p.plot().savefig("p.png"),
        "Evolution.plot": lambda: e.plot().savefig("e.png"),
        "Passage.plot": lambda: f.plot().savefig("f.png"),
        "to_xarray": p.to_xarray,
        "save": lambda: p.save("p.pflux"),
        "load": lambda: pf.load("p.pflux"),
    }
    yield from map(timed, queries, queries.values())
    bounds = "".join(f"{key} = {{ lower = 0 }}\n" for key in domain)
    start = "".join(f"{key} = {STARTS[dim]}\n" for key in sde.names)
    Path("m.toml").write_text(
        f'equations = "{text}"\n[parameters]\nk = 1.2\n[domain]\n{bounds}[initial]\n{start}'
    )
    for command in (
        ["check", "m.toml"],
        ["steady", "m.toml", "--tol", tol],
        ["evolve", "m.toml", "--until", 1, "--tol", tol],
        ["passage", "m.toml", "--until", until, "--tol", tol],
        ["sweep", "m.toml", "--over", "k=1:1.4:3", "--tol", tol],
        ["show", "p.pflux", "-o", "p.html"],
        ["plot", "p.pflux", "-o", "p.png"],
        ["sample", "p.pflux", "-o", "p.csv"],
        ["export", "p.pflux", "-o", "p.csv"],
        ["example"],
    ):
        yield f"`probflux {command[0]}`", seconds_of(python, "-m", "probflux", *command)


def calls(options):
    matplotlib.use("agg")
    dims = [int(dim) for dim in options.only or MODELS]
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        columns = [dict(timed_calls(dim)) for dim in dims]
    header("seconds", *(f"{dim}-D" for dim in dims))
    for name in {name: None for column in columns for name in column}:
        row(name, *(f"{column[name]:.2g}" if name in column else "" for column in columns))
