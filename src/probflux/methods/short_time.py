"""A start at a point has no density. A moment later it is Gaussian, and the solve begins there."""

from math import factorial

import jax
import numpy as np

from probflux.arrays import Array
from probflux.errors import ModelError
from probflux.model.checks import field_at, require_finite
from probflux.model.initial import Gaussian
from probflux.model.sde import SDE


def spread_out(sde: SDE, law: Gaussian, first: float, precision: float) -> tuple[float, Gaussian, float]:
    """An early time, the linearised model's law then, and the L1 error that it leaves by time `first`."""
    require_finite(sde, law.mean[None])
    drift, noise = (
        field_at(part, law.mean[None])[0] for part in (sde.dynamics.ito_drift, sde.dynamics.noise)
    )
    slope = np.asarray(jax.jit(jax.jacfwd(sde.dynamics.ito_drift, 1))(0.0, law.mean))
    if not np.isfinite(slope).all():
        raise ModelError("the drift must be smooth at a point start")
    nodes, weights = np.polynomial.legendre.leggauss(8)
    t = min(first, 10 / (np.abs(np.linalg.eigvals(slope)).max() + 1 / first)) / 100
    for _ in range(12):
        flows, shares = np.stack([_flow(slope * s) for s in t * (nodes + 1) / 2]), t * weights / 2
        whole, kicks = _flow(slope * t), flows @ noise
        covariance = whole @ law.cov @ whole.T + np.tensordot(shares, kicks @ kicks.mT, 1)
        later = Gaussian(law.mean + shares @ (flows @ drift)[..., 0], covariance)
        if later.singular:
            raise ModelError(
                "from this start the noise does not reach every variable at once: give each one an sd"
            )

        # What the linearisation left out, in units of this law's own width. Diffusion then smooths it away.
        x, whitening = (
            later.draw(512, np.random.default_rng(0)),
            np.linalg.inv(np.linalg.cholesky(covariance)),
        )
        bend = field_at(sde.dynamics.ito_drift, x, t) - drift - slope @ (x - law.mean)[..., None]
        own, frozen = whitening @ field_at(sde.dynamics.noise, x, t), whitening @ noise
        sizes = (
            np.linalg.norm(part, axis=(1, 2)).mean()
            for part in (whitening @ bend, own @ own.mT - frozen @ frozen.T)
        )
        error = float(np.fmin(t * sum(sizes), 2) * np.sqrt(t / first))
        if error <= precision:
            return t, later, error
        t /= 4
    raise ModelError("the model changes too fast near this point start: give each variable an sd")


def _flow(a: Array) -> Array:
    """exp(a), for a small `a`. The series keeps tiny entries exact, whatever the variables' units."""
    return sum(np.linalg.matrix_power(a, k) / factorial(k) for k in range(10))
