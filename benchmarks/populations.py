"""Mean-field models, each against an answer that is found in another way."""

import time

import numpy as np
from scipy import stats
from scipy.integrate import cumulative_trapezoid, solve_ivp
from scipy.linalg import expm, solve_continuous_lyapunov

import probflux as pf
from benchmarks.tables import header, row

CIRCLE = {"a": {"periodic": True}}
DESAI_ZWANZIG = pf.SDE.parse("dx = (x - x^3 + (mean(x) - x)) dt + s dW", {"s": 0.8})
CRITICAL_NOISE = 0.955978
KURAMOTO = pf.SDE.parse("da = K*mean(sin(a' - a)) dt + dW", {"K": 2}, CIRCLE)
KERNEL = "exp(-((x - x')^2 + (y - y')^2)/2)"
SWARM = pf.SDE.parse(
    f"dx = (-x + 2 mean((x' - x) {KERNEL})) dt + dW1; dy = (-y + 2 mean((y' - y) {KERNEL})) dt + dW2",
    initial=pf.Gaussian([1, 0], [1, 0.3]),
)


def iterated(slope, x, p, rounds=400):
    """The fixed point of p ← exp(∫slope(p)), by damped iteration on an even line of points."""
    for _ in range(rounds):
        logs = cumulative_trapezoid(slope(p / p.sum()), x, initial=0)
        new = np.exp(logs - logs.max())
        p = (p / p.sum() + new / new.sum()) / 2
    return p / (x[1] - x[0])


def distance(density, x, p):
    return np.abs(density.pdf(x) - p).sum() * (x[1] - x[0])


def coherence(density):
    return np.hypot(density.expect("cos(a)"), density.expect("sin(a)"))


def desai_zwanzig():
    x, states = np.linspace(-4, 4, 4001), pf.steady_states(DESAI_ZWANZIG)
    assert [state.stable for state in states] == [True, False, True]
    exact = [
        iterated(lambda p: (p @ x - x**3) / 0.32, x, np.exp(side * x), 400 if side else 40)
        for side in (-1, 0, 1)
    ]
    return max(states, key=lambda state: state.error), max(map(distance, states, [x] * 3, exact))


def kuramoto():
    density = pf.evolve(KURAMOTO, 20, {"a": 1}).at(20)
    return density, abs(coherence(density) / 0.831462 - 1)


def critical_noise():
    found = pf.sweep(DESAI_ZWANZIG, "s", np.linspace(0.5, 1.3, 5))
    [transition] = found.transitions
    return found[0], abs(transition / CRITICAL_NOISE - 1)


def linear_pairs(dim=5, **options):
    """A linear force between pairs leaves the mean alone, and pulls the covariance in."""
    drift = "0.4x[i+1] - 0.5x[i] - 0.3x[i-1] + 1.5 mean(x[i]' - x[i])"
    text = f"dx[i] = ({drift}) dt + dW[i] for i in ring 1..{dim}"
    own = 0.4 * np.roll(np.eye(dim), 1, 1) - 0.5 * np.eye(dim) - 0.3 * np.roll(np.eye(dim), -1, 1)
    mean, cov = np.array([2.0, -1, 0, 1, 3])[:dim], np.diag([1, 0.5, 0.2, 0.7, 0.1][:dim])
    limit = solve_continuous_lyapunov(pulled := own - 1.5 * np.eye(dim), -np.eye(dim))
    evolution, errors = pf.evolve(pf.SDE.parse(text), 2, pf.Gaussian(mean, cov), **options), []
    for t in (0.1, 0.5, 1, 2):
        fade = expm(pulled * t)
        law = stats.multivariate_normal(expm(own * t) @ mean, limit + fade @ (cov - limit) @ fade.T)
        x = law.rvs(4096, random_state=0)
        errors.append(np.abs(np.expm1(evolution.at(t).logpdf(x) - law.logpdf(x))).mean())
    return evolution, max(errors)


def linear_pairs_by_paths():
    return linear_pairs(method="paths", tol=0.03)


def gaussian_kernel():
    flow, grid = pf.evolve(SWARM, 1.5, method="flow"), pf.evolve(SWARM, 1.5)
    return flow, max(flow.at(t).distribution.distance(grid.at(t).distribution) for t in (0.1, 0.5, 1, 1.5))


def active_rotators():
    """Shinomoto and Kuramoto (1986), where the population oscillates. The truth is a Fourier series."""
    sde = pf.SDE.parse("da = (1 - 0.9 sin(a) + mean(sin(a' - a))) dt + sqrt(0.2) dW", domain=CIRCLE)
    k, a = np.arange(1, 81), np.linspace(0, 2 * np.pi, 1001)[:-1]

    def rates(t, z):
        below, above, pull = np.r_[1, z[:-1]], np.r_[z[1:], 0], z[0] + 0.9
        return k * (1j * z + (pull * below - np.conj(pull) * above) / 2) - 0.1 * k**2 * z

    z = solve_ivp(rates, (0, 30), np.exp(1j * k - 0.15 * k**2), rtol=1e-9, atol=1e-11).y[:, -1]
    evolution = pf.evolve(sde, 30, pf.Gaussian(1, 0.3))
    return evolution, distance(
        evolution.at(30), a, (1 + 2 * (np.exp(-1j * np.outer(a, k)) @ z).real) / (2 * np.pi)
    )


def granular_medium():
    """Benedetto, Caglioti, Carrillo and Pulvirenti (1998): velocities that collide inelastically."""
    x = np.linspace(-5, 5, 1501)
    force = (x - x[:, None]) * np.abs(x - x[:, None])
    density = pf.steady(pf.SDE.parse("dv = (mean((v' - v)*abs(v' - v)) - 0.2v) dt + sqrt(2) dW"))
    return density, distance(density, x, iterated(lambda p: force @ p - 0.2 * x, x, np.exp(-(x**2))))


def wealth():
    """Bouchaud and Mézard (2000). The mean is conserved, and the law tends to an inverse gamma."""
    sde = pf.SDE.parse("dw = (mean(w) - w) dt + sqrt(0.8) w dW", domain={"w": {"lower": 0}})
    x = np.linspace(0, 60, 30_001)
    evolution = pf.evolve(sde, 15, {"w": 1})
    return evolution, distance(evolution.at(15), x, stats.invgamma(3.5, scale=2.5).pdf(x))


def order_from_noise():
    """Van den Broeck, Parrondo and Toral (1994): noise alone breaks the symmetry."""
    text = "dx = (-x*(1 + x^2)^2 + 20*(mean(x) - x)) dt + sqrt(4)*(1 + x^2) dW"
    x, states = np.linspace(-20, 20, 20_001), pf.steady_states(pf.SDE.parse(text, calculus="stratonovich"))
    assert [state.stable for state in states] == [True, False, True]
    g = 1 + x**2
    exact = iterated(
        lambda p: (-x * g**2 + 20 * (p @ x - x) - 4 * x * g) / (2 * g**2), x, np.exp(-((x - 1) ** 2)), 3000
    )
    return states[2], distance(states[2], x, exact)


def flock():
    """Barbaro, Cañizo, Carrillo and Degond (2016): velocities in a plane that align in any direction."""
    text = "s = 2*(1 - u^2 - v^2) - 1; du = (s*u + mean(u)) dt + 0.6 dW1; dv = (s*v + mean(v)) dt + 0.6 dW2"
    states = pf.steady_states(pf.SDE.parse(text))
    assert sorted(state.report.stability for state in states) == ["stable family", "unstable"]
    [aligned] = [state for state in states if state.stable]
    x = np.stack(np.meshgrid(*[np.linspace(-2.5, 2.5, 251)] * 2), -1).reshape(-1, 2)
    mean, squares = aligned.mean(), (x**2).sum(1)
    for _ in range(200):
        p = np.exp((squares / 2 - squares**2 / 2 + x @ mean) / 0.18)
        mean = p @ x / p.sum()
    return aligned, np.abs(aligned.pdf(x) * 0.02**2 - p / p.sum()).sum()


KNOWN = [desai_zwanzig, kuramoto, critical_noise, linear_pairs, linear_pairs_by_paths, gaussian_kernel]
UNSEEN = [active_rotators, granular_medium, wealth, order_from_noise, flock]


def populations(options):
    header("model", "method", "true error", "claimed", "seconds, with the comparison")
    for model in KNOWN + UNSEEN:
        if (name := model.__name__.replace("_", "-")) in (options.only or [name]):
            began = time.perf_counter()
            try:
                result, true = model()
                cells = result.report.method, f"{true:.3%}", f"{result.error:.3%}"
            except (pf.NotConverged, pf.NoSteadyState, pf.ModelError) as miss:
                cells = f"refused: {str(miss).splitlines()[0]}", "", ""
            row(name, *cells, f"{time.perf_counter() - began:.1f}")
