"""A start at a point has no density. A moment later it is Gaussian, and the solve begins there."""

from collections.abc import Callable
from itertools import takewhile
from math import factorial

import numpy as np

from probflux.errors import ModelError
from probflux.model.checks import require_finite
from probflux.model.generator import Generator
from probflux.model.initial import Gaussian
from probflux.numerics.arrays import Array


def spread_out(
    generator: Generator,
    law: Gaussian,
    first: float,
    precision: float,
    region: Callable[[Array], Array] | None = None,
) -> tuple[float, Gaussian, float]:
    """An early time, the linearised model's law then, and the L1 error that it leaves by time `first`.

    The law keeps clear of `region`, and of every wall that the start does not lie on.
    """
    require_finite(generator, law.mean[None])
    domain, [noise] = generator.domain, generator.noise_at(law.mean[None])
    [slope], [drift] = generator.linearised(law.mean[None], np.ones(generator.dim))
    drift = drift[:, None]
    if not np.isfinite(slope).all():
        raise ModelError("the drift must be smooth at a point start")
    exact = np.diag(law.cov) == 0
    watched = (exact & ~domain.periodic)[:, None] & (domain.bounds != law.mean[:, None])
    on_wall = (domain.bounds == law.mean[:, None]).any(1) & ~domain.periodic
    nodes, weights = np.polynomial.legendre.leggauss(8)
    normals = np.random.default_rng(0).standard_normal((512, generator.dim))

    def law_at(t: float) -> tuple[Gaussian, Array]:
        """The law, and steps from its mean to points that follow it."""
        flows, shares = _flow(slope * (t * (nodes + 1) / 2)[:, None, None]), t * weights / 2
        whole, kicks = _flow(slope * t), flows @ noise
        covariance = whole @ law.cov @ whole.T + np.tensordot(shares, kicks @ kicks.mT, 1)
        later = Gaussian(law.mean + shares @ (flows @ drift)[..., 0], covariance)
        return later, normals * np.sqrt(np.diag(covariance))

    def is_clear(t: float) -> bool:
        later, steps = law_at(t)
        wide = np.concatenate([later.mean + steps * np.where(exact, k, 1) for k in (1, 2.5)])
        beyond = np.stack([wide.min(0) < domain.bounds[:, 0], wide.max(0) > domain.bounds[:, 1]], 1)
        round_trip = exact & (np.ptp(steps, axis=0) > np.ptp(domain.bounds, axis=1))
        met = region is not None and region(wide).mean() > 0.01 * (not exact.all())
        return not ((beyond & watched).any() or round_trip.any() or met)

    latest = min(first / 1.5, 0.1 / (np.abs(np.linalg.eigvals(slope)).max() + 1e-40))
    times = latest / 4.0 ** np.arange(30 if np.isfinite(first) else 120)[::-1]
    for t in reversed(list(takewhile(is_clear, times))):
        if (later := law_at(t)[0]).singular:
            raise ModelError(
                "from this start the noise does not reach every variable at once. Give each one an sd, "
                "or move the start off a wall where the noise vanishes"
            )
        first = 100 * t if np.isinf(first) else first

        # What the linearisation left out, in units of this law's own width. Diffusion then smooths it away.
        x = later.draw(512, np.random.default_rng(0))
        x = np.where(domain.periodic, x, domain.fold(x))
        whitening = np.linalg.inv(np.linalg.cholesky(later.cov))
        bend = generator.drift_at(x, t)[..., None] - drift - slope @ (x - law.mean)[..., None]
        own, frozen = whitening @ generator.noise_at(x, t), whitening @ noise
        left_out = [whitening @ bend, own @ own.mT - frozen @ frozen.T]
        if on_wall.any():  # the drift piles mass on it, and a bounce moves the variables that are tied to it
            sds = np.sqrt(np.diag(later.cov))
            ties = (later.cov / sds / sds[:, None] - np.eye(generator.dim))[on_wall]
            left_out += [(whitening @ drift)[None], ties[None] / t]
        size = sum(np.linalg.norm(part, axis=(1, 2)).mean() for part in left_out)
        if (error := float(np.fmin(t * size, 2) * np.sqrt(t / first))) <= precision:
            return t, later, error
    raise ModelError("the model changes too fast near this point start: give each variable an sd")


def _flow(a: Array) -> Array:
    """exp(a), for a small `a`. The series keeps tiny entries exact, whatever the variables' units."""
    return sum((np.linalg.matrix_power(a, k) / factorial(k) for k in range(10)), np.zeros(()))
