"""The tables for models from the literature, for deep wells, and for the simulator under them."""

import time
from subprocess import CalledProcessError

import diffrax
import jax
import matplotlib.pyplot as plt
import numpy as np

from benchmarks.literature import MODELS, TRANSIENTS, UNSEEN
from benchmarks.tables import HERE, PEERS, PICTURES, header, label, row, run
from probflux.numerics.calls import float64
from probflux.numerics.chunks import on_all_cores
from probflux.simulation.splitting import BLOCK, Legs, follow

# The barrier in kT, the tilt, the stiffness across, the rate of rotation, and the diffusion.
WELLS = [(12, 0.5, 1, 1, 0.25), (14, 0.2, 3, 5, 0.05), (15, 0.8, 2, 3, 0.1)]


def measured(kind, *arguments):
    return run("-m", "benchmarks.against_simulation", kind, *arguments)


def usual(name, r):
    return label(name, [r]), r["method"], f"{r['claimed']:.2%}", f"{r['seconds']:.0f}", f"{r['gib']:.1f}"


def literature(options):
    header(
        "model",
        "method",
        "claimed",
        "seconds",
        "GiB",
        "tol",
        "on cells",
        "kernels",
        "mixture",
        "gain in log p",
    )
    names = options.only or MODELS
    rows = -(-len(names) // 5)
    figure, panels = plt.subplots(
        rows, 5, figsize=(15, 3 * rows), sharex=True, sharey=True, squeeze=False, layout="constrained"
    )
    for panel, name in zip(panels.flat, names, strict=False):
        r = measured("steady", name)
        seconds, errors = np.transpose(r["curve"])
        r["curve"] = np.column_stack([seconds, np.minimum.accumulate(errors)])  # the best so far
        rivals = (
            "{1:.1%} in {0:.1f} s".format(*min(r[k], key=lambda p: p[1])) for k in ("kernels", "mixtures")
        )
        row(*usual(name, r), f"{r['tol']}", f"{r['cells']:.2%}", *rivals, f"{r['log_gain']:.4f}")
        for key, legend in (
            ("curve", "probflux, claimed"),
            ("kernels", "kernels"),
            ("mixtures", "Gaussian mixture"),
        ):
            panel.loglog(*np.transpose(r[key]), "o-", label=legend)
        panel.axhline(r["tol"], color="grey", linewidth=0.5)
        panel.set_title(name)
    panels[0, 0].legend(frameon=False)
    figure.supxlabel("seconds")
    figure.supylabel("L1 error")
    figure.savefig(PICTURES / "literature.png", dpi=70)


def unseen(options):
    header("model", "method", "claimed", "seconds", "GiB", "tol", "on cells")
    for name in options.only or UNSEEN:
        try:
            row(*usual(name, r := measured("steady", name)), f"{r['tol']}", f"{r['cells']:.2%}")
        except CalledProcessError:  # whose message has gone to standard error
            row(f"{name} (no result)", *[""] * 6)


def pairs(options):
    header("model", "method", "claimed", "seconds", "GiB", "variables")
    for name in options.only or MODELS:
        row(*usual(name, measured("pair", name)), ", ".join(MODELS[name].pair))


def transients(options):
    header("model", "method", "claimed", "seconds", "GiB", "t_end", "on cells")
    for name in options.only or TRANSIENTS:
        row(*usual(name, r := measured("evolve", name)), f"{TRANSIENTS[name].t_end}", f"{r['cells']:.2%}")


def wells(options):
    header("barrier, tilt, k, w, D", "method", "claimed", "seconds", "GiB", "true L1")
    for numbers in WELLS:
        row(*usual(", ".join(map(str, numbers)), r := measured("wells", *numbers)), f"{r['true']:.2%}")


def dumbbell(options):
    header("solver", "seconds", "the larger error of the two moments")
    for name, python in (("probflux", {}), ("fpcross", {"python": PEERS})):
        [(seconds, error)] = run(HERE / "peers.py", name, "dumbbell", **python)
        row(name, f"{seconds:.1f}", f"{error:.1e}")


@float64
def simulator(options):
    """Millions of steps in a second, after compilation. NumPy takes Euler's steps, and diffrax Heun's."""
    header("model", "probflux", "diffrax", "NumPy")
    rng, steps, dt = np.random.default_rng(0), 200, 1e-3
    for name in options.only or (
        "lorenz-63",
        "gene-ring",
        "molecule-counts",
        "hodgkin-huxley",
        "lorenz-96-40",
    ):
        generator = MODELS[name].sde().generator
        x = rng.uniform(0.2, 0.8, (8 * BLOCK, generator.dim))
        rates = []
        for simulate in (
            _ours(generator, steps, dt),
            _diffrax(generator, steps, dt),
            _numpy(generator, steps, dt),
        ):
            simulate(x)
            began = time.perf_counter()
            simulate(x)
            rates.append(f"{len(x) * steps / (time.perf_counter() - began) / 1e6:.1f}")
        row(name, *rates)


def _ours(generator, steps, dt):
    legs = Legs(np.zeros(1), np.full(1, steps * dt), np.full(1, steps))

    def block(seed, x):
        return next(follow(generator, x, legs, seed))

    return lambda x: on_all_cores(block, enumerate(x.reshape(-1, BLOCK, generator.dim).mT), np.asarray)


def _diffrax(generator, steps, dt):
    sources = generator.noise_at(np.ones((1, generator.dim))).shape[2]

    def one_path(x, key):
        path = diffrax.UnsafeBrownianPath((sources,), key)
        drift = diffrax.ODETerm(lambda t, y, _: generator.drift(t, y))
        terms = diffrax.MultiTerm(
            drift, diffrax.ControlTerm(lambda t, y, _: generator.diffusion.noise(t, y), path)
        )
        return diffrax.diffeqsolve(
            terms, diffrax.Heun(), 0, steps * dt, dt, x, adjoint=diffrax.ForwardMode()
        ).ys

    solve = jax.jit(jax.vmap(one_path))
    return lambda x: solve(x, jax.random.split(jax.random.key(0), len(x))).block_until_ready()


def _numpy(generator, steps, dt):
    rng = np.random.default_rng(0)

    def simulate(x):
        x = np.asfortranarray(x)
        for _ in range(steps):
            noise = generator.noise_at(x[:1]) if generator.diffusion.additive else generator.noise_at(x)
            normals = rng.standard_normal((noise.shape[2], len(x)))
            kicks = noise[0] @ normals if len(noise) == 1 else np.einsum("nik,kn->in", noise, normals)
            x = x + dt * generator.drift_at(x) + dt**0.5 * kicks.T

    return simulate
