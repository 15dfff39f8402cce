"""Relaxation, correlation and transition, against formulas and against long simulations."""

import numpy as np

import probflux as pf
from benchmarks.driven import driven
from benchmarks.tables import HERE, PEERS, answers, header, row, run


def double_well(diffusion):
    return pf.SDE.parse(f"dx = (x - x^3) dt + sqrt({2 * diffusion}) dW")


def oscillator(friction):
    return pf.SDE.parse(f"dx = v dt; dv = (-4x - {friction}v) dt + dW")


def slanted_well(diffusion):
    """The double well along a direction u off the axes, which drives the other and makes a current."""
    text = """u = a*x + b*y; along = u - u^3; across = u/2 - (b*x - a*y)
        dx = (a*along + b*across) dt + s dW1; dy = (b*along - a*across) dt + s dW2"""
    return pf.SDE.parse(text, {"a": np.cos(0.5), "b": np.sin(0.5), "s": np.sqrt(2 * diffusion)})


def eigenvalues(sde, exact):
    found = pf.relaxation(sde, len(exact))
    return found, f"{np.abs(found.eigenvalues / exact - 1).max():.3%}"


def rate(sde, name, exact):
    found = pf.transition(sde, f"{name} < -0.8", f"{name} > 0.8")
    return found, f"{abs(found.rate / exact - 1):.3%}"


def peak():
    found = pf.correlation(oscillator(0.1), "x")
    return found, f"{abs(found.spectrum(2) / 25 - 1):.3%}"


def gene_noise():
    """Thattai and van Oudenaarden (2001): a protein's correlation is the sum of two exponentials."""
    text = "dm = (50 - m) dt + 10 dW1; dp = (2m - 0.1p) dt + sqrt(200) dW2"
    found, omega = pf.correlation(pf.SDE.parse(text), "p"), np.array([0, 0.1, 1])
    exact = (200 + 400 / (1 + omega**2)) / (0.01 + omega**2)
    return found, f"{np.abs(found.spectrum(omega) / exact - 1).max():.3%}"


def hopf():
    """The Stuart–Landau oscillator. With little noise its phase diffuses at the rate s²/2, to about s²."""
    text = "r = 1 - x^2 - y^2; dx = (r*x - 3y) dt + 0.1 dW1; dy = (r*y + 3x) dt + 0.1 dW2"
    return eigenvalues(pf.SDE.parse(text), [-0.005 + 3j, -0.005 - 3j])


WRIGHT_FISHER = pf.SDE.parse("dx = (0.3 - 0.7x) dt + sqrt(x*(1 - x)) dW", domain={"x": (0, 1)})
BESSEL = pf.SDE.parse("dr = (1/r - r) dt + dW", domain={"r": {"lower": 0}})
KNOWN = {
    "double well, 3 modes": lambda: eigenvalues(double_well(0.1), [-0.0335453, -0.927372, -1.680263]),
    "double well, 40 kT, 1 mode": lambda: eigenvalues(double_well(1 / 160), [-2 / 1.05590e18]),
    "double well, rate": lambda: rate(double_well(0.025), "x", 9.79427e-6),
    "oscillator, 2 modes": lambda: eigenvalues(oscillator(0.1), -0.05 + 3.9975**0.5 * np.array([1j, -1j])),
    "oscillator, the spectrum's peak": peak,
    "slanted well, 10 kT, rate": lambda: rate(slanted_well(0.025), "u", 9.79427e-6),
    "slanted well, 30 kT, rate": lambda: rate(slanted_well(1 / 120), "u", 1 / 4.80975e13),
    # Nothing was tuned on the rest.
    "Wright–Fisher, 3 modes": lambda: eigenvalues(WRIGHT_FISHER, [-0.7, -2.4, -5.1]),
    "Rayleigh process, 3 modes": lambda: eigenvalues(BESSEL, [-2, -4, -6]),
    "gene expression, spectrum": gene_noise,
    "Stuart–Landau, 2 modes": hopf,
}


def time_scales(options):
    answers(KNOWN, options.only)


def escape(dim, barrier):
    sde, alone, direction = driven(dim, "u - u^3", 0.25 / barrier)
    found = pf.first_passage(sde, pf.Point(-direction), "u > 0.8", 0.05, max_seconds=180)
    return found, f"{abs(found.mean_time / pf.first_passage(alone, {'u': -1}, 'u > 0.8').mean_time - 1):.1%}"


def crossing(dim, barrier):
    sde, alone, direction = driven(dim, "u - u^3", 0.25 / barrier)
    found, exact = (
        pf.transition(own, "u < -0.8", "u > 0.8", tol, max_seconds=180)
        for own, tol in ((sde, 0.05), (alone, 1e-3))
    )
    u = np.linspace(-0.9, 0.9, 91)
    gap = np.abs(found.committor(u[:, None] * direction) - exact.committor(u)).max()
    return found, f"{abs(found.rate / exact.rate - 1):.1%}; committor {gap:.3f}"


def long_passage():
    sde, alone, direction = driven(4, "-u", 1)
    found = pf.first_passage(sde, pf.Point(0 * direction), "u > 4", 0.02, max_seconds=180)
    return found, f"{abs(found.mean_time / pf.first_passage(alone, {'u': 0}, 'u > 4').mean_time - 1):.1%}"


def slowest_mode():
    sde, alone, _ = driven(4, "u - u^3", 0.05)
    found = pf.relaxation(sde, 1, 0.05, max_seconds=180)
    return found, f"{abs(found.eigenvalues[0] / pf.relaxation(alone, 1).eigenvalues[0] - 1):.1%}"


def covariance():
    sde, alone, _ = driven(6, "u - u^3", 0.1)
    found, exact = pf.correlation(sde, "u", tol=0.03, max_seconds=60), pf.correlation(alone, "u", tol=1e-3)
    gap = np.abs(found.at(t := exact.times(500)) - exact.at(t)).max() / exact.at(0)
    return found, f"C {gap:.2%}; the spectrum {exact.solution.distance(found.solution):.1%}"


def coloured_oscillator():
    """A resonator under coloured noise (Hänggi and Jung, 1995), whose spectrum is a product."""
    found = pf.correlation(pf.SDE.parse("dx = v dt; dv = (y - 4x - 0.4v) dt; dy = -y dt + dW"), "x", tol=0.05)
    omega = np.array([0, 1, 2, 2.2, 3])
    exact = 1 / (1 + omega**2) / ((4 - omega**2) ** 2 + 0.16 * omega**2)
    return found, f"{np.abs(found.spectrum(omega) / exact - 1).max():.1%}"


def rouse_chain():
    """Rouse's (1953) polymer, of five beads with both ends held."""
    sde = pf.SDE.parse("x[0] = 0; x[6] = 0; dx[i] = (x[i+1] - 2x[i] + x[i-1]) dt + dW[i] for i in 1..5")
    found, first = pf.relaxation(sde, 2, 0.05), 4 * np.sin(np.pi / 12) ** 2
    return found, f"{np.abs(found.eigenvalues / [-first, -2 * first] - 1).max():.1%}"


def spherical_trap():
    """Escape from a harmonic trap through a sphere (Grebenkov, 2015), against the radius's own equation."""
    sde = pf.SDE.parse("dx[i] = -x[i] dt + dW[i] for i in 1..3")
    found = pf.first_passage(sde, {"x": 0.3}, "x1^2 + x2^2 + x3^2 > 12", 0.05)
    radius = pf.SDE.parse("dr = (1/r - r) dt + dW", domain={"r": {"lower": 0}})
    exact = pf.first_passage(radius, {"r": 0.27**0.5}, "r > 12^0.5").mean_time
    return found, f"{abs(found.mean_time / exact - 1):.1%}"


def with_idle_variable(text, edge, exact):
    """A rate in two variables is the truth for the same model with a third that it drives."""
    sde = pf.SDE.parse(text + "; dz = (x - z) dt + 0.3 dW3")
    found = pf.transition(sde, f"x < -{edge}", f"x > {edge}", 0.1, max_seconds=180)
    return found, f"{abs(found.rate / exact - 1):.1%}"


def maier_stein():
    text = "dx = (x - x^3 - 10x*y^2) dt + sqrt(0.05) dW1; dy = -(1 + x^2)*y dt + sqrt(0.05) dW2"
    return with_idle_variable(text, 0.7, pf.transition(pf.SDE.parse(text), "x < -0.7", "x > 0.7", 0.02).rate)


def kramers():
    """Between even wells, the rate is half the slowest eigenvalue."""
    text = "dx = v dt; dv = (x - x^3 - v) dt + 0.25 dW1"
    return with_idle_variable(text, 0.8, 0.5 / pf.relaxation(pf.SDE.parse(text), 1, 0.02).timescales[0])


MANY = {
    "escape over 15 kT, 4 variables": lambda: escape(4, 15),
    "the same in 10": lambda: escape(10, 15),
    "rate over 15 kT, 4 variables": lambda: crossing(4, 15),
    "rate in 10": lambda: crossing(10, 15),
    "a passage of 2,000 relaxation times, 4 variables, `tol=0.02`": long_passage,
    "slowest eigenvalue over 5 kT, 4 variables": slowest_mode,
    "correlation, 6 variables, `tol=0.03`": covariance,
    # Nothing was tuned on the rest.
    "resonator under coloured noise, spectrum": coloured_oscillator,
    "Rouse chain, 2 modes": rouse_chain,
    "escape through a sphere": spherical_trap,
    "Maier–Stein and a third variable, `tol=0.1`": maier_stein,
    "Kramers's inertial well and a third, `tol=0.1`": kramers,
}


def many_variables(options):
    answers(MANY, options.only)


def markov_model(options):
    """Maier and Stein's model: our rate, spectrum and eigenvalues, beside plain simulation and deeptime."""
    sde = pf.SDE.parse("dx = (x - x^3 - 10x*y^2) dt + sqrt(0.1) dW1; dy = -(1 + x^2)*y dt + sqrt(0.1) dW2")
    flips, modes = pf.transition(sde, "x < -0.7", "x > 0.7"), pf.relaxation(sde, 2)
    spectrum, theirs = pf.correlation(sde, "x"), run(HERE / "markov_peer.py", python=PEERS)
    header("quantity", "ours", "seconds", "from simulation", "seconds", "seconds for 1%, by the root law")
    for name, found, value in (
        ("crossings per unit of time", flips, flips.frequency),
        ("spectrum at ω = 0.5", spectrum, spectrum.spectrum(0.5)),
        ("first eigenvalue, by deeptime", modes, modes.eigenvalues[0].real),
        ("second eigenvalue, by deeptime", modes, modes.eigenvalues[1].real),
    ):
        mean, error, seconds = theirs.pop(0)
        needed = seconds * (2 * error / mean / 0.01) ** 2
        row(
            name,
            f"{value:.5g}",
            f"{found.report.seconds:.1f}",
            f"{mean:.5g} ± {2 * error:.1g}",
            f"{seconds:.0f}",
            f"{needed:.0f}",
        )
