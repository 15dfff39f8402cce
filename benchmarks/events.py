"""Models with events and reactions, against formulas and against simulations that owe nothing to probflux."""

import numpy as np
from scipy import integrate

import probflux as pf
from benchmarks.tables import answers

THRESHOLD = {"v": {"upper": 1}}
SPIKE = {"at": "v.upper", "set": {"v": 0, "w": "w + 0.15"}, "delay": 0.1}
NEURON = pf.SDE.parse(
    "dv = (0.8 - v) dt + 0.3 dW", domain=THRESHOLD, events=[SPIKE | {"set": {"v": 0}}], initial={"v": 0}
)
SEARCHER = pf.SDE.parse("dx = dW", events=[{"rate": 1, "set": {"x": 0}}], initial={"x": 0})
BURSTS = pf.SDE.parse(
    "dx = -x dt", domain={"x": {"lower": 0}}, events=[{"rate": 2.5, "set": {"x": "x + exponential(10)"}}]
)
MERTON = pf.SDE.parse(
    "dx = 0.05 dt + 0.2 dW", events=[{"rate": 1, "set": {"x": "x + normal(-0.1, 0.2)"}}], initial={"x": 0}
)
KILLED = pf.SDE.parse("dx = dW", events=[{"rate": "x^2/2", "end": True}], initial={"x": 0})
DIMERS = pf.SDE.parse("2P -> Q @ 0.0005*P*(P - 1); Q -> 2P @ 0.01*Q", initial={"P": 100, "Q": 0})
ADAPTIVE = pf.SDE.parse("dv = (1.3 - v - w) dt + 0.3 dW; dw = -0.2w dt", domain=THRESHOLD, events=[SPIKE])
SYNAPTIC = pf.SDE.parse(
    "dv = (1.3 - v - w + s) dt + 0.2 dW1; dw = -0.2w dt; ds = -2s dt + 0.5 dW2",
    domain=THRESHOLD,
    events=[SPIKE],
)


def simulated_neuron(noise, synaptic, paths=20_000, dt=2e-3, span=80):
    """Return the firing rate, and points (v, w), by Euler's steps with a Brownian bridge at the threshold."""
    rng, (v, w, s, wait) = np.random.default_rng(0), np.zeros((4, paths))
    spikes, points, settling = 0, [], round(20 / dt)
    for step in range(settling + round(span / dt)):
        free = np.clip(1 - wait / dt, 0, 1) * dt
        later = v + (1.3 - v - w + s) * free + noise * np.sqrt(free) * rng.standard_normal(paths)
        met = rng.exponential(size=paths) * noise**2 * free > 2 * (1 - v) * (1 - later)
        v, w, wait = (
            np.where(met, 0, later),
            w * np.exp(-0.2 * dt) + 0.15 * met,
            np.where(met, 0.1 - dt / 2, wait - dt),
        )
        s = s * (1 - 2 * dt) + 0.5 * np.sqrt(dt) * rng.standard_normal(paths) if synaptic else s
        spikes += met.sum() * (step >= settling)
        points += [np.column_stack([v, w])[wait <= 0]] if step >= settling and step % 200 == 0 else []
    return spikes / paths / span, np.concatenate(points)


def against_simulation(sde, tol, *simulated):
    p, (rate, x) = pf.steady(sde, tol, max_seconds=120), simulated_neuron(*simulated)
    edges = np.quantile(x, np.linspace(0, 1, 9)[1:-1], 0).T
    cells = (
        np.searchsorted(edges[0], own[:, 0]) * 8 + np.searchsorted(edges[1], own[:, 1])
        for own in (x, p.sample(len(x)))
    )
    gap = np.abs(np.subtract(*(np.bincount(own, minlength=64) for own in cells))).sum() / len(x)
    return p, f"rate {abs(p.event_rates[0] / rate - 1):.2%}; 64 cells, {gap:.2%}"


def steady(sde, ask, exact):
    p = pf.steady(sde)
    return p, f"{abs(ask(p) / exact - 1):.3%}"


def evolved(sde, ask, exact, t=1):
    e = pf.evolve(sde, t)
    return e, f"{abs(ask(e.at(t)) / exact - 1):.3%}"


def quadratic_neuron():
    """Lindner, Longtin and Bulsara (2003): the rate is a double integral."""
    sde = pf.SDE.parse(
        "dv = (v^2 - 0.3) dt + dW", domain={"v": {"upper": 10}}, events=[{"at": "v.upper", "set": {"v": -10}}]
    )

    def inner(y):
        return integrate.quad(
            lambda s: 2 * np.exp(0.6 * s - 2 * (y**3 - (y - s) ** 3) / 3), 0, 8, points=[0.05, 0.5]
        )[0]

    return steady(sde, lambda p: p.event_rates[0], 1 / integrate.quad(inner, -10, 10, limit=200)[0])


def dividing_cell():
    """Hall and Wake (1989): growth at the rate 1, and halving at the rate 1. The second moment is 16/3."""
    sde = pf.SDE.parse("dx = dt", domain={"x": {"lower": 0}}, events=[{"rate": 1, "set": {"x": "x/2"}}])
    return steady(sde, lambda p: p.expect("x^2"), 16 / 3)


def ruin():
    """Cramér and Lundberg's insurer, with exponential claims: the chance of ruin is exp(−u/3)/1.5."""
    claims = [{"rate": 1, "set": {"x": "x - exponential(1)"}}]
    found = pf.first_passage(
        pf.SDE.parse("dx = 1.5 dt", events=claims), {"x": {"mean": 2, "sd": 0.1}}, "x < 0"
    )
    return found, f"{abs(found.probability() / (np.exp(-2 / 3 + 0.01 / 18) / 1.5) - 1):.3%}"


def kou():
    """Kou (2002): jumps up and down, each exponential. The variance at t = 1 is 0.0256 + 0.6/100 + 1.4/25."""
    jumps = [
        {"rate": 0.3, "set": {"x": "x + exponential(0.1)"}},
        {"rate": 0.7, "set": {"x": "x - exponential(0.2)"}},
    ]
    return evolved(
        pf.SDE.parse("dx = 0.1 dt + 0.16 dW", events=jumps, initial={"x": 0}),
        lambda p: p.cov().item(),
        0.0876,
    )


def self_repressing_gene():
    """Friedman, Cai and Xie (2006): bursts at a rate that the protein lowers."""
    sde = pf.SDE.parse(
        "dx = -x dt",
        domain={"x": {"lower": 0}},
        events=[{"rate": "10/(1 + (x/20)^2) + 0.5", "set": {"x": "x + exponential(5)"}}],
    )
    x = np.linspace(0, 400, 400_001)
    p = x**9.5 * np.exp(-x / 5) * (1 + (x / 20) ** 2) ** -5.0
    return steady(sde, lambda own: own.mean()[0], p @ x / p.sum())


def gene_expression():
    """Thattai and van Oudenaarden (2001): the protein's variance is its mean times 1 + 2/1.1."""
    sde = pf.SDE.parse("-> M @ 50; M -> @ M; M -> M + P @ 2M; P -> @ 0.1P")
    return steady(sde, lambda p: p.cov()[1, 1], 1000 * (1 + 2 / 1.1))


KNOWN = {
    "leaky neuron, rate": lambda: steady(NEURON, lambda p: p.event_rates[0], 0.250231),
    "resetting, p(1)": lambda: steady(SEARCHER, lambda p: p.pdf(1), 0.171909),
    "bursts, P(x > 60)": lambda: steady(BURSTS, lambda p: p.probability("x > 60"), 0.0347878),
    "Merton's jumps, P(x < −0.6)": lambda: evolved(MERTON, lambda p: p.probability("x < -0.6"), 0.0451408),
    "killing, mass": lambda: evolved(KILLED, lambda p: p.mass, 0.805018),
    "dimerisation, sd": lambda: steady(DIMERS, lambda p: p.cov().item() ** 0.5, 2.391),
    "adaptive neuron, two variables": lambda: against_simulation(ADAPTIVE, 0.01, 0.3, False),
    "with a synapse, three variables, `tol=0.03`": lambda: against_simulation(SYNAPTIC, 0.03, 0.2, True),
    # The rest are from the literature.
    "quadratic neuron, rate": quadratic_neuron,
    "dividing cell, second moment": dividing_cell,
    "insurer, chance of ruin": ruin,
    "Kou's jumps, variance": kou,
    "self-repressing gene, mean": self_repressing_gene,
    "gene expression, variance": gene_expression,
}


def events(options):
    answers(KNOWN, options.only)
