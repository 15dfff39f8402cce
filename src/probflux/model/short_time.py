"""The short-time Gaussian approximation, which replaces a start at a point.

Such a start has no density. A moment later it is nearly Gaussian, and the solve begins there. A uniform start
has its edges blurred instead.
"""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import takewhile
from math import factorial

import numpy as np

from probflux.errors import ModelError
from probflux.model.checks import require_finite
from probflux.model.events import total_rate
from probflux.model.generator import Generator
from probflux.model.initial import Gaussian, Uniform
from probflux.numerics.arrays import TINY, Array, Mask, Points


@dataclass(frozen=True)
class ShortTimeSettings:
    """How the time of the Gaussian is chosen. A later one is wider and easier to solve, but less exact."""

    lead: float = 1.5  # it is earlier by at least this factor than the first time that the result covers
    relaxation: float = 0.1  # and at most this share of the drift's fastest time scale
    ratio: float = 4.0  # of one time that is tried to the next, which halves the width of a diffusion
    tries: int = 30  # before the start is refused
    open_tries: int = 120  # if the result has no first time, so that the latest time may be far too late
    open_lead: float = 100  # the error is then taken at this multiple of the first time tried
    samples: int = 512  # of the Gaussian, at which its clearance and its error are measured
    clearance: float = 2.5  # it must keep off the walls even when it is this many times wider
    most_in_region: float = 0.01  # the share that may lie in the region, if the start has a width of its own
    nodes: int = 8  # of Gauss's rule for its mean and covariance, whose integrands are nearly polynomials
    edge_divisor: float = 10  # a blur is under the start's width over this, and its distance from a wall
    bare_edge: float = (
        5  # times the precision may go to an edge that no noise blurs, which is dear to resolve
    )
    series_terms: int = 10  # of the matrix exponential, which `relaxation` keeps small


SHORT_TIME = ShortTimeSettings()


class SingularStart(ModelError):
    """The law from this start has no density, not even a moment later. Paths can still be run from it."""


def short_time_gaussian(
    generator: Generator,
    law: Gaussian,
    first: float,
    precision: float,
    region: Callable[[Points], Mask] | None = None,
) -> tuple[float, Gaussian, float]:
    """Return an early time, the Gaussian that a singular `law` has become by then, and the error of that.

    The Gaussian is that of the model linearised at the start. The error is what it leaves in L1 by `first`,
    the first time that the result covers, which may be infinite. The time is the latest of those tried whose
    error is within `precision`, and whose Gaussian keeps clear of `region` and of every wall that the start
    does not lie on.
    """
    require_finite(generator, law.mean[None])
    domain = generator.domain
    [noise] = generator.noise_at(law.mean[None])
    [jacobian], [drift] = generator.linearised(law.mean[None], np.ones(generator.dim))
    drift = drift[:, None]
    if not np.isfinite(jacobian).all():
        raise ModelError("the drift must be smooth at a point start")
    exact = np.diag(law.cov) == 0  # the variables that start at one value
    avoided = (exact & ~domain.periodic)[:, None] & (domain.bounds != law.mean[:, None])
    on_wall = (domain.bounds == law.mean[:, None]).any(1) & ~domain.periodic
    nodes, weights = np.polynomial.legendre.leggauss(SHORT_TIME.nodes)
    normals = np.random.default_rng(0).standard_normal((SHORT_TIME.samples, generator.dim))

    def law_at(t: float) -> Gaussian:
        flows, shares = _expm(jacobian * (t * (nodes + 1) / 2)[:, None, None]), t * weights / 2
        whole, kicks = _expm(jacobian * t), flows @ noise
        covariance = whole @ law.cov @ whole.T + np.tensordot(shares, kicks @ kicks.mT, 1)
        return Gaussian(law.mean + shares @ (flows @ drift)[..., 0], covariance)

    def is_clear(t: float) -> bool:
        """Say whether the Gaussian avoids the walls and the region, and does not reach round a period."""
        if not (domain.bounded or region):
            return True
        later = law_at(t)
        steps = normals * np.sqrt(np.diag(later.cov))
        wide = np.concatenate([later.mean + steps * np.where(exact, k, 1) for k in (1, SHORT_TIME.clearance)])
        beyond = np.stack([wide.min(0) < domain.bounds[:, 0], wide.max(0) > domain.bounds[:, 1]], 1)
        round_trip = exact & (np.ptp(steps, axis=0) > np.ptp(domain.bounds, axis=1))
        met = region is not None and region(wide).mean() > (0 if exact.all() else SHORT_TIME.most_in_region)
        return not ((beyond & avoided).any() or round_trip.any() or met)

    def error_rate(t: float, later: Gaussian) -> float:
        """Return the size of what the linearisation leaves out, in units of the Gaussian's own width."""
        x = later.draw(SHORT_TIME.samples, np.random.default_rng(0))
        x = np.where(domain.periodic, x, domain.fold(x))
        whitening = np.linalg.inv(np.linalg.cholesky(later.cov))
        present = generator.seeing(x, t=t)  # the linearisation also leaves out that the population changes
        nonlinear = present.drift_at(x, t)[..., None] - drift - jacobian @ (x - law.mean)[..., None]
        own, frozen = whitening @ present.noise_at(x, t), whitening @ noise
        left_out = [whitening @ nonlinear, own @ own.mT - frozen @ frozen.T]
        if on_wall.any():  # the drift piles mass on it, and a bounce moves the variables that are tied to it
            sds = np.sqrt(np.diag(later.cov))
            correlations = (later.cov / sds / sds[:, None] - np.eye(generator.dim))[on_wall]
            left_out += [(whitening @ drift)[None], correlations[None] / t]
        return sum(np.linalg.norm(part, axis=(1, 2)).mean() for part in left_out)

    fastest = np.abs(np.linalg.eigvals(jacobian)).max() + 1e-40
    latest = min(first / SHORT_TIME.lead, SHORT_TIME.relaxation / fastest)
    tries = SHORT_TIME.tries if np.isfinite(first) else SHORT_TIME.open_tries
    times = latest / SHORT_TIME.ratio ** np.arange(tries)[::-1]
    for t in reversed(list(takewhile(is_clear, times))):
        if (later := law_at(t)).singular:
            raise SingularStart(
                "from this start the noise does not reach every variable at once. Give each one an sd, "
                "or move the start off a wall where the noise vanishes"
            )
        first = SHORT_TIME.open_lead * t if np.isinf(first) else first
        # An L1 error is at most 2, and diffusion smooths it away as the density widens.
        error = float(np.fmin(t * error_rate(t, later), 2) * np.sqrt(t / first))
        error += (
            2
            * t
            * float(np.mean(total_rate(generator, t, later.mean + normals * np.sqrt(np.diag(later.cov)))))
        )
        if error <= precision:
            return t, later, error
    raise ModelError("the model changes too fast near this point start: give each variable an sd")


def blurred(generator: Generator, law: Uniform, first: float, precision: float) -> tuple[Uniform, float]:
    """Return a uniform start with its sharp edges and exact values blurred, and the L1 error of that.

    A blur keeps the mean. So once the noise has spread the density by w, one of sd s costs about (s/w)²/2.
    The error is for the time `first`, which may be infinite.
    """
    domain, middle, widths = generator.domain, (law.lower + law.upper) / 2, law.upper - law.lower
    require_finite(generator, middle[None])
    [noise], [jacobian] = (
        generator.noise_at(middle[None]),
        generator.linearised(middle[None], np.ones(len(middle)))[0],
    )
    jacobian = np.nan_to_num(jacobian, posinf=0, neginf=0)
    gaps = np.abs(np.column_stack([law.lower, law.upper]) - domain.bounds)
    mirrored = (gaps == 0) & ((widths > 0) & ~domain.periodic)[:, None]
    room = np.where((gaps == 0) | domain.periodic[:, None], np.inf, gaps).min(1)
    if np.isinf(first):  # an exit's density is settled long after the noise has crossed the start
        first = (np.minimum(widths, room) ** 2 / ((noise**2).sum(1) + TINY))[
            widths > 0
        ].min() / SHORT_TIME.open_lead
    t = min(first, 1 / (np.abs(np.linalg.eigvals(jacobian)).max() + 1e-40))
    kicks = np.array([_expm(jacobian * t * share) @ noise for share in (0.2, 0.8)])
    spread = np.sqrt(t * (kicks**2).sum(2).mean(0))
    sds = np.minimum(
        np.sqrt(precision) * spread, np.where(widths > 0, widths, np.inf) / SHORT_TIME.edge_divisor
    )
    sds = np.where(
        law.sds > 0,
        0,
        np.minimum(
            np.maximum(sds, SHORT_TIME.bare_edge * precision * widths), room / SHORT_TIME.edge_divisor
        ),
    )
    if not (sds + law.sds > 0).all():
        raise SingularStart(
            "from this start the noise does not reach every variable at once. Give each one a spread"
        )
    with np.errstate(all="ignore"):
        errors = np.fmin((sds / np.hypot(spread, law.sds)) ** 2 / 2, sds / widths)
    return Uniform(law.lower, law.upper, sds + law.sds, mirrored), float(np.hypot.reduce(errors))


def _expm(a: Array) -> Array:
    """Return exp(a) for small matrices, by the series, which keeps tiny entries exact in any units."""
    terms = (np.linalg.matrix_power(a, k) / factorial(k) for k in range(SHORT_TIME.series_terms))
    return sum(terms, np.zeros(()))
