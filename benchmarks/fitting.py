"""Likelihoods and fits: beside PyDDM, against exact maxima, and by their intervals' coverage."""

import time

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import optimize, stats

import probflux as pf
from benchmarks.measure import peak_memory
from benchmarks.tables import HERE, PEERS, header, row, run

# Roitman and Shadlen's first monkey: a point with its exact log-likelihood, the best one, and the ranges.
POINT = {"k": 9.649262, "leak": 0.253203, "B": 2.27, "c": 2.124669, "t0": 0.170556}
AT_POINT, AT_BEST = 313.7953, 321.876
RANGES = {"k": (0, 20), "leak": (-5, 5), "B": (0.5, 10), "c": (0.1, 10), "t0": (0, 0.5)}
POOR = {"k": 2, "leak": -3, "B": 6, "c": 6, "t0": 0.45}
WALLS = {1: "x.upper", 0: "x.lower"}


def between(lower, upper):
    return {"x": {"lower": lower, "upper": upper, "lower_wall": "absorbing", "upper_wall": "absorbing"}}


DECISION = pf.SDE.parse("dx = v dt + dW", {"v": 1, "a": 0.8, "t0": 0.3}, between("-a", "a"), initial={"x": 0})
CIR = pf.SDE.parse("dv = k*(m - v) dt + s*sqrt(v) dW", {"k": 1.5, "m": 0.04, "s": 0.25}, {"v": {"lower": 0}})
GAMMA = pf.SDE.parse("dx = (m - x) dt + s*sqrt(x) dW", {"m": 1.5, "s": 1}, {"x": {"lower": 0}})
FREE = {
    DECISION: {"v": (-5, 5), "a": (0.2, 3), "t0": (0, 1)},
    CIR: {"k": (0.01, 20), "m": (0.001, 1), "s": (0.01, 2)},
    GAMMA: {"m": (0.1, 10), "s": (0.1, 3)},
}


def decision_density(t, v, a):
    """Return the density of exit times at the upper of the walls ±a, by the method of images."""
    t, distances = np.asarray(t)[..., None], a * (1 + 4 * np.arange(-30, 31))
    images = distances / np.sqrt(2 * np.pi * t**3) * np.exp(-(distances**2) / (2 * t))
    return (np.exp(v * a - v**2 * t / 2) * images).sum(-1)


def trials(count, rng, v=1, a=0.8, t0=0.3):
    """Draw exact trials of DECISION. Between even walls, the time does not depend on the wall."""
    t = np.geomspace(1e-3, 30, 20_001) * a**2
    shares = np.r_[0, np.cumsum(decision_density(np.sqrt(t[1:] * t[:-1]), v, a) * np.diff(t))]
    times = np.interp(rng.random(count) * shares[-1], shares, t)
    return {"rt": t0 + times, "upper": 1 * (rng.random(count) < 1 / (1 + np.exp(-2 * v * a)))}


def cir_law(before, gaps, k, m, s):
    scale = s**2 * -np.expm1(-k * gaps) / (4 * k)
    return stats.ncx2(4 * k * m / s**2, before * np.exp(-k * gaps) / scale, scale=scale)


def cir_series(count, gap, rng, s=0.25):
    t, v = np.r_[0, rng.exponential(gap, count - 1).cumsum()], [0.04]
    for own in np.diff(t):
        scale = s**2 * -np.expm1(-1.5 * own) / 6
        v.append(scale * rng.noncentral_chisquare(0.24 / s**2, v[-1] * np.exp(-1.5 * own) / scale))
    return {"t": t, "v": np.array(v)}


def cir_loglikelihood(series, k, m, s):
    return cir_law(series["v"][:-1], np.diff(series["t"]), k, m, s).logpdf(series["v"][1:]).sum()


def gamma_loglikelihood(x, m, s):
    return stats.gamma(2 * m / s**2, scale=s**2 / 2).logpdf(x).sum()


def timed(work):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def monkey(options):
    """It needs the trials that PyDDM distributes as roitman_rts.csv, whose path is given as --data."""
    if not options.data:
        return print("\nThe monkey's fit needs --data.")
    table = pd.read_csv(options.data).query("monkey == 1 and 0.1 < rt < 1.65")
    walls = between("-B*exp(-c*t)", "B*exp(-c*t)")
    sde = pf.SDE.parse("dx = (k*coh - leak*x) dt + dW", POINT | {"coh": 0}, walls, initial={"x": 0})
    data = pf.ExitTimes(table, "rt", "correct", WALLS, delay="t0", lapse=0.02, horizon=2)
    header("job", "log-likelihood, less the exact one", "seconds")
    value, seconds = min(
        (timed(lambda: pf.loglikelihood(sde, data)) for _ in range(3)), key=lambda own: own[1]
    )
    row("a likelihood", f"{value - AT_POINT:.3f}, claimed {value.error:.3f}", f"{seconds:.3f}")
    fit, seconds = timed(lambda: pf.fit(sde.with_parameters(**POOR), data, RANGES))
    row("the fit", f"{fit.loglikelihood - AT_BEST:.3f}", f"{seconds:.1f}")
    theirs = run(HERE / "ddm_peer.py", options.data, python=PEERS)
    for step in ("0.005", "0.0005"):
        row(
            f"PyDDM's likelihood, steps of {step}",
            f"{theirs[step][0] - AT_POINT:.1f}",
            f"{theirs[step][1]:.3f}",
        )
    there = pf.loglikelihood(sde.with_parameters(**theirs["fit"][0]), data)
    row("PyDDM's default fit, judged exactly", f"{there - AT_BEST:.1f}", f"{theirs['fit'][1]:.1f}")
    return print(fit)


def judge(name, sde, data, exact, free=None):
    """Fit from the middle of the ranges, and print how far that is from the maximum of the `exact` one."""
    free = free or FREE[sde]
    poor = sde.with_parameters(**{key: np.mean(ends) for key, ends in free.items()})
    try:
        fit, seconds = timed(lambda: pf.fit(poor, data, free, max_seconds=300))
    except pf.NotConverged as miss:
        return row(name, f"refused: {miss}", "", "")
    found, errors = (np.array(list(own.values())) for own in (fit.parameters, fit.standard_errors))
    memory, radii = peak_memory(), {"final_tr_radius": 1e-3, "initial_tr_radius": 0.2}
    best = optimize.minimize(lambda z: -exact(*found + errors * z), 0 * found, method="COBYQA", options=radii)
    return row(name, f"{np.abs(best.x).max():.3f}", f"{seconds:.1f}", f"{memory:.2f}")


def fits(options):
    header("data", "off the exact maximum, in standard errors", "seconds", "GiB")
    rng = np.random.default_rng(0)

    for gap, s in ((0.004, 0.25), (0.1, 0.25), (0.05, 0.5)):
        series = cir_series(1500, gap, rng, s)
        name = f"1,500 points of CIR, gaps of about {gap}, s = {s}"
        judge(name, CIR, pf.TimeSeries(series), lambda *own, series=series: cir_loglikelihood(series, *own))
    x = rng.gamma(3, 0.5, 4000)
    judge("4,000 steady draws", GAMMA, pf.Snapshots({"x": x}), lambda *own: gamma_loglikelihood(x, *own))
    for count in (10**4, 10**6):
        table = trials(count, rng)

        def exact(v, a, t0, table=table):
            t = np.geomspace(table["rt"].min() - t0, table["rt"].max(), 100_000)
            logs = np.interp(table["rt"] - t0, t, np.log(decision_density(t, v, a)))
            return (logs - 2 * v * a * (1 - table["upper"])).sum()

        judge(f"{count:,} trials", DECISION, pf.ExitTimes(table, "rt", "upper", WALLS, "t0"), exact)


def covered(kind, seed):
    """Fit one data set, and say which intervals hold the truth: by errors, and by the first's profile."""
    rng, sde = np.random.default_rng(seed), list(FREE)[kind]
    data = (
        lambda: pf.ExitTimes(trials(300, rng), "rt", "upper", WALLS, "t0"),
        lambda: pf.TimeSeries(cir_series(300, 0.5, rng)),
        lambda: pf.Snapshots({"x": rng.gamma(3, 0.5, 300)}),
    )[kind]()
    fit, first = pf.fit(sde, data, FREE[sde], starts=1, progress=False), next(iter(FREE[sde]))
    near = [abs(fit.parameters[k] - sde.parameters[k]) < 1.96 * fit.standard_errors[k] for k in FREE[sde]]
    lower, upper = fit.interval(first)
    return [*near, lower < sde.parameters[first] < upper]


def coverage(options):
    """One start is taken, at the truth, since the search is not what is tested."""
    header("100 sets of", "95% intervals that hold the truth: by standard errors", "by profiles")
    names = ("300 trials", "300 points of CIR", "300 steady draws")
    for kind, (name, free) in enumerate(zip(names, FREE.values(), strict=True)):
        *near, inside = np.sum(Parallel(-1)(delayed(covered)(kind, seed) for seed in range(100)), 0)
        counts = ", ".join(f"{key} {own}" for key, own in zip(free, near, strict=True))
        row(name, counts, f"{next(iter(free))} {inside}")
