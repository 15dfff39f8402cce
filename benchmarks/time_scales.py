"""Relaxation, correlation and transition, against formulas and against long simulations."""

import numpy as np

import probflux as pf
from benchmarks.tables import header, row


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
    return found, np.abs(found.eigenvalues / exact - 1).max()


def rate(sde, name, exact):
    found = pf.transition(sde, f"{name} < -0.8", f"{name} > 0.8")
    return found, abs(found.rate / exact - 1)


def peak():
    found = pf.correlation(oscillator(0.1), "x")
    return found, abs(found.spectrum(2) / 25 - 1)


def gene_noise():
    """Thattai and van Oudenaarden (2001): a protein's correlation is the sum of two exponentials."""
    text = "dm = (50 - m) dt + 10 dW1; dp = (2m - 0.1p) dt + sqrt(200) dW2"
    found, omega = pf.correlation(pf.SDE.parse(text), "p"), np.array([0, 0.1, 1])
    return found, np.abs(found.spectrum(omega) * (0.01 + omega**2) / (200 + 400 / (1 + omega**2)) - 1).max()


def maier_stein():
    """Maier and Stein (1993), with no potential. The truth is a count of crossings, good to about 2%."""
    text = "dx = (x - x^3 - 10x*y^2) dt + sqrt(0.1) dW1; dy = -(1 + x^2)*y dt + sqrt(0.1) dW2"
    found = pf.transition(sde := pf.SDE.parse(text), "x < -0.7", "x > 0.7")
    x = sde.simulate(200, 2048, pf.steady(sde), times=1001).x[..., 0]
    sides = [np.sign(path[np.abs(path) > 0.7]) for path in x]
    return found, abs(
        found.frequency / (sum(np.count_nonzero(np.diff(own)) for own in sides) / 2 / 200 / len(x)) - 1
    )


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
    "Maier–Stein, against simulation": maier_stein,
    "Stuart–Landau, 2 modes": hopf,
}


def time_scales(options):
    header("question", "true error", "claimed", "seconds")
    for name, ask in KNOWN.items():
        try:
            found, true = ask()
            row(name, f"{true:.3%}", f"{found.error:.3%}", f"{found.report.seconds:.2f}")
        except (pf.NotConverged, pf.ModelError) as miss:
            row(name, f"refused: {miss}", "", "")
