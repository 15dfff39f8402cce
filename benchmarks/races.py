"""Error against time, beside the alternatives."""

import time

import matplotlib.pyplot as plt
import numpy as np
from scipy.stats import gaussian_kde

import probflux as pf
from benchmarks import problems
from benchmarks.bundled import example
from benchmarks.tables import HERE, PEERS, PICTURES, header, row, run

PAPERS_BEST = 0.0384
TORCH = {
    "recipe": ("the paper's recipe, PyTorch", 60),
    "tffn": ("TFFN", 40),
    "pinn": ("PINN with a penalty", 40),
}


def rivals(options):
    ring = {
        "probflux, in a new process": [],
        "probflux, a second solve": [second_solve()],
        "paths and a KDE": list(kernels()),
    }
    for tol in (0.04, 0.001):
        found = run("-m", "benchmarks.measure", "steady", "ring", 0, f"tol-{tol}")
        ring["probflux, in a new process"].append((found["seconds"], found["true"]))
    ring |= {
        name: run(HERE / "torch_rivals.py", rival, seconds, python=PEERS)
        for rival, (name, seconds) in TORCH.items()
    }
    races = {("ring, 4-D", PAPERS_BEST): ring}
    races["ring, 3-D", 0.01] = {
        "probflux": run(HERE / "peers.py", "probflux", "ring-3"),
        **{
            f"fplanck, given the {given}": run(
                HERE / "peers.py", "fplanck", "ring-3", 0.01, given, python=PEERS
            )
            for given in ("drift", "potential")
        },
    }
    races["linear, 5-D", 0.01] = {
        "probflux": run(HERE / "peers.py", "probflux", "linear"),
        "fpcross": run(HERE / "peers.py", "fpcross", "linear", python=PEERS),
    }
    header("problem", "solver", "target", "seconds to it", "least error", "after, seconds")
    figure, panels = plt.subplots(1, 3, figsize=(12, 4), layout="constrained")
    for panel, ((title, target), curves) in zip(panels, races.items(), strict=True):
        for name, curve in curves.items():
            first = next((f"{s:.1f}" for s, error in curve if error <= target), "never")
            best = min(curve, key=lambda p: p[1])
            row(title, name, f"{target:.2%}", first, f"{best[1]:.2%}", f"{best[0]:.1f}")
            panel.loglog(*np.transpose(curve), "o-" if len(curve) < 14 else "-", label=name)
        panel.axhline(target, color="grey", linewidth=0.5)
        panel.set(title=title, xlabel="seconds", ylabel="true L1 error", xlim=(0.03, 100))
        panel.legend(fontsize="x-small", frameon=False, loc="lower left")
    figure.savefig(PICTURES / "rivals.png", dpi=80)


def ring_error(pdf):
    x = (exact := problems.ring()).sample(np.random.default_rng(0), 2000)
    return float(np.abs(pdf(x) / np.exp(exact.exact(x)) - 1).mean())


def second_solve():
    pf.steady((sde := example("ring")).with_parameters(s=1.1), tol=0.04)
    started, density = time.perf_counter(), pf.steady(sde, tol=0.04)
    return time.perf_counter() - started, ring_error(density.pdf)


def kernels():
    """Timed without the cost of evaluating it. The bandwidth is the best of three."""
    for paths in (1000, 4000, 16_000):
        started = time.perf_counter()
        x = example("ring").simulate(6, paths, pf.Gaussian(np.zeros(4), 0.3), 13).x[:, 3:].reshape(-1, 4).T
        seconds, usual = time.perf_counter() - started, x.shape[1] ** -0.125
        estimates = (gaussian_kde(x, share * usual) for share in (0.5, 0.7, 1))
        yield seconds, min(ring_error(lambda y, kde=kde: kde(y.T)) for kde in estimates)
