"""Models that have no formula for their density, or whose solve is too long for a test."""

import sys
import time
from importlib.resources import files

import numpy as np

import probflux as pf
from benchmarks.measure import peak_memory
from benchmarks.tables import row


def example(name):
    return pf.SDE.from_file(files("probflux") / f"examples/{name}.toml")


def timed(solver, *arguments, **options):
    started = time.perf_counter()
    try:
        result = solver(*arguments, **options)
    except pf.NotConverged as miss:
        result = miss.solution
    report, seconds = result.report, time.perf_counter() - started
    return result, [
        report.method + " (not converged)" * (not report.converged),
        f"{result.error:.2%}",
        f"{seconds:.0f}",
    ]


def known_values():
    for name, condition, exact in [
        ("duffing", "abs(x) > 6", 1.43471e-9),
        ("cir", "v < 1e-4", 0.044723),
        ("schlogl", "n < 248.354", 0.220042),
    ]:
        p, figures = timed(pf.steady, example(name), method="score")
        row(name, *figures, f"P({condition}) = {p.probability(condition, rtol=0.003):.5g}, exactly {exact}")
    p, figures = timed(pf.steady, example("washboard"), method="score")
    row("washboard", *figures, f"current {p.current(1.0):.5g}, exactly 0.0413759")
    e, figures = timed(pf.evolve, example("optical-trap"), 1e-4)
    found = np.r_[e.at(1e-4).mean(), np.diag(e.at(1e-4).cov()) ** 0.5]
    worst = np.abs(found / [1.797569e-8, -8.740831e-4, 1.758073e-8, 3.246912e-4] - 1).max()
    row("optical-trap, from a point", *figures, f"means and sds within {worst:.3%}")


def long_evolution():
    sde = example("duffing")
    steady, (e, figures) = pf.steady(sde), timed(pf.evolve, sde, 60, pf.Gaussian([0, 0], 0.25))
    x = steady.sample(20_000)
    gap = np.abs(e.at(60).pdf(x) / steady.pdf(x) - 1).mean()
    row("duffing, to t = 60", *figures, f"{gap:.2%} from the steady state, which claims {steady.error:.2%}")


def three_wells():
    """Independent variables, so the truth is a product of solves on a grid."""
    text = "dx[i] = (x[i] - x[i]^3) dt + 0.7 dW[i] for i in 1..{}"
    e, figures = timed(pf.evolve, pf.SDE.parse(text.format(3)), 3, {"x": 0.2})
    one, gaps = pf.evolve(pf.SDE.parse(text.format(1)), 3, {"x": 0.2}, tol=1e-4), []
    for t in (0.03, 0.3, 1, 2, 3):
        x = one.at(t).sample(60_000).reshape(-1, 3)
        gaps.append(np.abs(e.at(t).pdf(x) / one.at(t).pdf(x).prod(1) - 1).mean())
    row("three double wells, from a point", *figures, f"worst true L1 {max(gaps):.2%}")


def against_long_paths():
    for name, span in [("van-der-pol", 60), ("toggle-switch", 600), ("fitzhugh-nagumo", 400)]:
        sde = example(name)
        p, figures = timed(pf.steady, sde)
        x = sde.simulate(span, 2048, pf.Point([1, 1]), 101).x[:, 50:].reshape(-1, 2)
        sds = np.diag(p.cov()) ** 0.5
        gaps = np.abs((x.mean(0) - p.mean()) / sds).max(), np.abs(x.std(0) / sds - 1).max()
        row(name, *figures, "long paths: means within {:.3f} sd, sds within {:.1%}".format(*gaps))


def ginzburg_landau():
    p, figures = timed(pf.steady, example("ginzburg-landau"), tol=0.05, max_seconds=900)
    memory, second = peak_memory(), p.cov() + np.outer(p.mean(), p.mean())
    gaps = np.diag(second) / 0.6118052 - 1, np.diag(np.roll(second, 1, 1)) / 0.4220512 - 1
    moments = ", ".join(f"{abs(gap.mean()):.2%} (at one site, up to {np.abs(gap).max():.1%})" for gap in gaps)
    constant = f"log constant {-p.logpdf(np.ones(100)):.4f}, exactly 16.1152"
    row(
        "ginzburg-landau, tol = 0.05",
        *figures,
        f"{memory:.1f} GiB; {constant}; the two moments within {moments}",
    )


def many_points():
    p, figures = timed(pf.steady, example("ring"))
    x = np.random.default_rng(0).standard_normal((10**7, 4))
    before = peak_memory()
    started = time.perf_counter()
    p.pdf(x)
    row(
        "ring, pdf at 10⁷ points",
        *figures,
        f"{time.perf_counter() - started:.0f} s, and {peak_memory() - before:.1f} GiB more",
    )


def sweep():
    """Its first point is a cold solve. The ring's density at any s is that at s = 1, to the power 1/s²."""
    started, values = time.perf_counter(), np.linspace(0.8, 1.25, 10)
    found = pf.sweep(example("ring"), "s", values)
    seconds, radii, errors = time.perf_counter() - started, np.linspace(0, 3, 3001), []
    for s, p in zip(values, found, strict=True):
        total = 2 * np.pi**2 * np.trapezoid(radii**3 * np.exp(-2 * (radii**2 - 1) ** 2 / s**2), radii)
        x = p.sample(20_000)
        errors.append(np.abs(np.exp(-2 * ((x**2).sum(1) - 1) ** 2 / s**2) / total / p.pdf(x) - 1).mean())
    cost = f"{seconds / found[0].report.seconds:.1f} cold solves"
    truth = f"true L1 up to {max(errors):.2%}, and at most {max(errors / found.errors):.1f} of its claim"
    row(
        "ring, a sweep of 10 points",
        "score",
        f"{found.errors.max():.2%}",
        f"{seconds:.0f}",
        f"{cost}; {truth}",
    )


PARTS = {
    part.__name__: part
    for part in (
        many_points,
        ginzburg_landau,
        sweep,
        known_values,
        long_evolution,
        three_wells,
        against_long_paths,
    )
}

if __name__ == "__main__":
    PARTS[sys.argv[1]]()
