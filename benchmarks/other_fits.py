"""Fits of models from the literature, on which nothing was tuned. Each has a likelihood in closed form."""

import numpy as np
from scipy import linalg, stats

import probflux as pf
from benchmarks.fitting import judge
from benchmarks.tables import header


def prices(rng):
    """Samuelson's (1965) geometric Brownian motion, over a thousand trading days."""
    steps = rng.normal(0.05 / 250, 0.3 / 250**0.5, 1000)
    data = pf.TimeSeries({"t": np.arange(1001) / 250, "x": 100 * np.exp(np.r_[0, steps.cumsum()])})
    sde = pf.SDE.parse("dx = m*x dt + s*x dW", {"m": 0, "s": 1}, {"x": {"lower": 0}})

    def exact(m, s):
        return stats.norm.logpdf(steps, (m - s**2 / 2) / 250, s / 250**0.5).sum()

    return sde, data, exact, {"m": (-2, 2), "s": (0.01, 2)}


def spikes(rng):
    """Gerstein and Mandelbrot's (1964) neuron, whose intervals have an inverse Gaussian law."""
    t, wall = rng.wald(1 / 40, 1 / 9, 2000), {"v": {"upper": 1, "upper_wall": "absorbing"}}
    sde = pf.SDE.parse("dv = m dt + s dW", {"m": 1, "s": 1}, wall, initial={"v": 0})

    def exact(m, s):
        return stats.invgauss.logpdf(t, s**2 / m, scale=1 / s**2).sum()

    return sde, pf.ExitTimes({"rt": t}), exact, {"m": (1, 200), "s": (0.3, 20)}


def alleles(rng):
    """Wright's (1931) steady law of gene frequencies, which is infinite at one wall."""
    x = rng.beta(0.6, 2.4, 1000)
    sde = pf.SDE.parse("dx = (u*(1 - x) - v*x) dt + sqrt(x*(1 - x)) dW", {"u": 1, "v": 1}, {"x": (0, 1)})
    free = {"u": (0.05, 5), "v": (0.05, 5)}
    return sde, pf.Snapshots({"x": x}), lambda u, v: stats.beta.logpdf(x, 2 * u, 2 * v).sum(), free


def bead(rng):
    """A trapped bead with inertia (Nørrelykke and Flyvbjerg, 2011), whose position and velocity are seen."""

    def step(k, g, s):
        mean, steady = linalg.expm(0.1 * np.array([[0, 1], [-k, -g]])), np.diag([1 / k, 1]) * s**2 / (2 * g)
        return mean, steady - mean @ steady @ mean.T

    (mean, cov), z = step(4, 1, 1), [np.zeros(2)]
    for kick in rng.multivariate_normal([0, 0], cov, 500):
        z.append(mean @ z[-1] + kick)
    z = np.array(z)

    def exact(*parameters):
        mean, cov = step(*parameters)
        return stats.multivariate_normal(cov=cov).logpdf(z[1:] - z[:-1] @ mean.T).sum()

    sde = pf.SDE.parse("dx = v dt; dv = (-k*x - g*v) dt + s dW", {"k": 1, "g": 1, "s": 1})
    data = pf.TimeSeries({"t": np.arange(501) / 10, "x": z[:, 0], "v": z[:, 1]})
    return sde, data, exact, {"k": (0.5, 10), "g": (0.1, 5), "s": (0.1, 3)}


def bursts(rng):
    """Protein levels of single cells (Taniguchi and others, 2010), which give the bursts' rate and size."""
    x, burst = rng.gamma(4, 12, 1000), {"rate": "a", "set": {"x": "x + exponential(b)"}}
    sde = pf.SDE.parse("dx = -x dt", {"a": 1, "b": 1}, {"x": {"lower": 0}}, events=[burst])
    free = {"a": (1, 12), "b": (2, 40)}
    return sde, pf.Snapshots({"x": x}), lambda a, b: stats.gamma.logpdf(x, a, scale=b).sum(), free


def other_fits(options):
    header("data", "off the exact maximum, in standard errors", "seconds", "GiB")
    for make in (prices, spikes, alleles, bead, bursts):
        if make.__name__ in (options.only or [make.__name__]):
            judge(make.__name__, *make(np.random.default_rng(0)))
