"""Models from the literature in three variables and more. None has a formula for its density."""

from typing import NamedTuple

import numpy as np

import probflux as pf
from benchmarks.peers import DUMBBELL


class Model(NamedTuple):
    text: str
    tol: float  # for the steady density of all the variables
    seconds: float  # within which that is wanted
    pair: tuple[str, str]  # the variables of the marginal that is asked for
    domain: dict | None = None

    def sde(self, **options):
        return pf.SDE.parse(self.text, domain=self.domain, **options)


# The squid axon, with V in mV and t in ms.
HODGKIN_HUXLEY = """
am = 0.1*(V + 40)/(1 - exp(-(V + 40)/10)); bm = 4*exp(-(V + 65)/18)
ah = 0.07*exp(-(V + 65)/20); bh = 1/(1 + exp(-(V + 35)/10))
an = 0.01*(V + 55)/(1 - exp(-(V + 55)/10)); bn = 0.125*exp(-(V + 65)/80)
dV = (8 - 120*m^3*h*(V - 50) - 36*n^4*(V + 77) - 0.3*(V + 54.387)) dt + 3 dW
dm = (am*(1 - m) - bm*m) dt; dh = (ah*(1 - h) - bh*h) dt; dn = (an*(1 - n) - bn*n) dt
"""
LORENZ_96 = "dx[i] = ((x[i+1] - x[i-2])*x[i-1] - x[i] + 4) dt + 2 dW[i] for i in ring 1..{}"

MODELS = {
    "gene-ring": Model(
        "dx[i] = (6/(1 + x[i-1]^4) - x[i]) dt + 0.25 dW[i] for i in ring 1..3", 0.01, 60, ("x1", "x2")
    ),
    "molecule-counts": Model(
        """b[i] = 1 + 60/(1 + (n[i-1]/10)^4) for i in ring 1..3
        dn[i] = (b[i] - n[i]) dt + sqrt(b[i] + n[i]) dW[i] for i in ring 1..3""",
        *(0.01, 60, ("n1", "n2"), {"n": {"lower": 0}}),
    ),
    "harvester": Model(
        "dx = v dt; dv = (x - x^3 - 0.3v - 0.3u) dt + 0.5 dW; du = (v - u) dt", 0.01, 60, ("x", "u")
    ),
    "three-well-harvester": Model(
        "dx = v dt; dv = (-x + 2.5x^3 - x^5 - 0.2v - 0.3u) dt + 0.5 dW; du = (v - u) dt", 0.01, 60, ("x", "v")
    ),
    "lorenz-63": Model(
        "dx = 10(y - x) dt + dW1; dy = (x*(28 - z) - y) dt + dW2; dz = (x*y - 8z/3) dt + dW3",
        *(0.02, 60, ("x", "z")),
    ),
    "two-temperatures": Model(
        """dx = v dt; dv = (x - x^3 - 0.5v + 0.5(y - x)) dt + 0.4 dW1
        dy = u dt; du = (-y - y^3 - 0.5u + 0.5(x - y)) dt + dW2""",
        *(0.02, 180, ("x", "y")),
    ),
    "van-der-pol-pair": Model(
        """dx = v dt; dv = (0.5(1 - x^2)v - x + 0.3(y - x)) dt + 0.7 dW1
        dy = u dt; du = (0.5(1 - y^2)u - 1.2y + 0.3(x - y)) dt + 0.7 dW2""",
        *(0.02, 180, ("x", "y")),
    ),
    "hodgkin-huxley": Model(HODGKIN_HUXLEY, 0.05, 180, ("V", "n"), dict.fromkeys("mhn", (0, 1))),
    "gene-ring-mrna": Model(
        """dm[i] = (20/(1 + p[i-1]^2) + 0.2 - m[i]) dt + 0.4 dW[i] for i in ring 1..3
        dp[i] = (m[i] - p[i]) dt + 0.2 dWp[i] for i in ring 1..3""",
        *(0.05, 300, ("p1", "p2")),
    ),
    "lorenz-96-5": Model(LORENZ_96.format(5), 0.05, 300, ("x1", "x3")),
    "lorenz-96-40": Model(LORENZ_96.format(40), 0.05, 300, ("x1", "x3")),
}

# Others of their kinds, on which no setting was tuned.
UNSEEN = {
    "rossler": Model(
        "dx = (-y - z) dt + 0.2 dW1; dy = (x + 0.2y) dt + 0.2 dW2; dz = (0.2 + z*(x - 3.5)) dt + 0.1z dW3",
        *(0.02, 60, ("x", "y"), {"z": {"lower": 0}}),
    ),
    "coloured-duffing": Model(
        "dx = v dt; dv = (x - x^3 - 0.4v + e) dt; de = -2e dt + 1.2 dW", 0.01, 60, ("x", "v")
    ),
    "thomas": Model(
        "dx[i] = (sin(x[i+1]) - 0.2x[i]) dt + 0.25 dW[i] for i in ring 1..3", 0.01, 60, ("x1", "x2")
    ),
    "lorenz-84": Model(
        """dx = (2 - y^2 - z^2 - 0.25x) dt + 0.15 dW1
        dy = (x*y - 4x*z - y + 1) dt + 0.15 dW2; dz = (4x*y + x*z - z) dt + 0.15 dW3""",
        *(0.01, 60, ("x", "y")),
    ),
    "moore-spiegel": Model(
        "dx = y dt; dy = z dt; dz = (-z - (1 + 5x^2)y - 3x) dt + 2 dW", 0.02, 60, ("x", "y")
    ),
    "shimizu-morioka": Model(
        "dx = y dt + 0.1 dW1; dy = (x - 0.8y - x*z) dt + 0.1 dW2; dz = (x^2 - 0.45z) dt + 0.1 dW3",
        *(0.01, 60, ("x", "z")),
    ),
    "wilson-cowan-adapting": Model(
        """de = (1/(1 + exp(2 - 10e + 8i + 3a)) - e) dt + 0.08 dW1
        di = (1/(1 + exp(4 - 10e)) - i) dt + 0.08 dW2; da = 0.2(e - a) dt""",
        *(0.01, 60, ("e", "i")),
    ),
    "kuramoto-triple": Model(
        """da = (0.5 + sin(b - a) + sin(c - a) - 0.4sin(a)) dt + 0.8 dW1
        db = (sin(a - b) + sin(c - b)) dt + 0.8 dW2; dc = (-0.3 + sin(a - c) + sin(b - c)) dt + 0.8 dW3""",
        *(0.01, 60, ("a", "b"), {name: {"periodic": True} for name in "abc"}),
    ),
    "fitzhugh-nagumo-pair": Model(
        """dv = (v - v^3/3 - w + 0.3 + 0.1(u - v)) dt + 0.3 dW1; dw = 0.08(v + 0.7 - 0.8w) dt
        du = (u - u^3/3 - z + 0.4 + 0.1(v - u)) dt + 0.3 dW2; dz = 0.08(u + 0.7 - 0.8z) dt""",
        *(0.02, 180, ("v", "u")),
    ),
    "heat-chain": Model(
        """dx = v dt; dv = (-x - x^3 + (y - x) - 0.5v) dt + 1.2 dW1
        dy = u dt; du = (-y - y^3 + (x - y) + (z - y)) dt
        dz = w dt; dw = (-z - z^3 + (y - z) - 0.5w) dt + 0.5 dW2""",
        *(0.05, 300, ("y", "u")),
    ),
}


class Transient(NamedTuple):
    """An evolution over a few periods, from a Gaussian with these means and one sd."""

    model: Model
    t_end: float
    mean: list[float]
    sd: float | list[float]

    def sde(self):
        return self.model.sde(initial=pf.Gaussian(self.mean, np.square(self.sd)))


TRANSIENTS = {
    "dumbbell": Transient(Model(DUMBBELL, 0.02, 120, ("x", "y")), 10, [0, 0, 0], 1),
    "gene-ring": Transient(MODELS["gene-ring"], 15, [3, 1, 0.5], 0.2),
    "molecule-counts": Transient(MODELS["molecule-counts"], 15, [30, 10, 10], 2),
    "harvester": Transient(MODELS["harvester"], 15, [1.5, 0, 0], 0.2),
    "three-well-harvester": Transient(MODELS["three-well-harvester"], 12, [1, 0, 0], 0.2),
    "lorenz-63": Transient(MODELS["lorenz-63"], 2, [-5, -7, 20], 1),
    "van-der-pol-pair": Transient(MODELS["van-der-pol-pair"], 18, [2, 0, -1, 0], 0.2),
    "hodgkin-huxley": Transient(MODELS["hodgkin-huxley"], 40, [-65, 0.05, 0.6, 0.32], [1, 0.005, 0.02, 0.02]),
    "gene-ring-mrna": Transient(MODELS["gene-ring-mrna"], 30, [5, 2, 1, 3, 2, 1], 0.2),
    "lorenz-96-40": Transient(MODELS["lorenz-96-40"], 4, [5] + [4] * 39, 0.5),
}
