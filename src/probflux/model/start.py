"""An initial law, placed in a model's domain."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from probflux.arrays import Array
from probflux.errors import ModelError
from probflux.model.domain import ABSORBING, SIDES, Domain
from probflux.model.initial import InitialLaw, Mixture, is_of_gaussians
from probflux.model.sde import SDE

OUTSIDE = 2e-3  # the mass beyond walls that a start may lose without a word
MOST_IMAGES = 81


class Confined(InitialLaw):
    """A law wrapped round the periodic axes, and cut off at the walls."""

    law: InitialLaw
    domain: Domain
    shifts: Array  # (images, d): the whole periods over which the law is spread
    log_mass: Array  # within the walls

    def log_density(self, x: Array) -> Array:
        images = jax.vmap(self.law.log_density)(self.domain.wrap(x) + self.shifts)
        return jax.nn.logsumexp(jnp.maximum(images, -1e300)) - self.log_mass

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        kept = np.zeros((0, len(self.domain.ends)))
        while len(kept) < count:
            x = self.domain.wrap(self.law.draw(count, rng))
            kept = np.concatenate([kept, x[self.domain.contains(x)]])
        return kept[:count]


def require_inside(sde: SDE, law: InitialLaw) -> None:
    if not sde.domain.bounded:
        return
    x, domain = sde.domain.wrap(law.draw(2**15, np.random.default_rng(0))), sde.domain
    beyond = np.stack([x < domain.bounds[:, 0], x > domain.bounds[:, 1]], -1)
    for axis, side in domain.faces(ABSORBING):
        beyond[:, axis, side] |= x[:, axis] == domain.bounds[axis, side]
    if (share := beyond.any((1, 2)).mean()) > OUTSIDE:
        axis, side = np.unravel_index(beyond.sum(0).argmax(), (sde.dim, 2))
        raise ModelError(
            f"{'the start' if share == 1 else f'{share:.1%} of the start'} lies outside the domain, at or "
            f"beyond the {SIDES[side]} wall of {sde.names[axis]} ({domain.bounds[axis, side]:g}). "
            "Move it inside, or make it narrower"
        )


def share_outside(law: InitialLaw, domain: Domain, region: Callable[[Array], Array] | None = None) -> float:
    """Return the share of a start that the walls or `region` cut off."""
    if not (domain.bounded or region):
        return 0.0
    x = domain.wrap(law.draw(2**15, np.random.default_rng(0)))
    return float(np.mean(~domain.contains(x) | (region(x) if region else False)))


def covering(law: InitialLaw, count: int, rng: np.random.Generator) -> Array:
    """Return points from a start, with as many from each of its parts, however rare that part is."""
    if isinstance(law, Confined):
        x = law.domain.wrap(covering(law.law, count, rng))
        return x[law.domain.contains(x)]
    if isinstance(law, Mixture):
        return rng.permutation(
            np.concatenate(
                [covering(part, max(count // len(law.weights), 64), rng) for part in law.components]
            )
        )
    return law.cover(count, rng)


def rarest_share(law: InitialLaw) -> float:
    """Return the weight of the lightest part of a start."""
    if isinstance(law, Mixture):
        return min(
            weight * rarest_share(part) for weight, part in zip(law.weights, law.components, strict=True)
        )
    return rarest_share(law.law) if isinstance(law, Confined) else 1.0


def confined(law: InitialLaw, domain: Domain) -> InitialLaw:
    if not domain.bounded:
        return law
    x = law.draw(2**15, np.random.default_rng(0))
    log_mass = np.log(domain.contains(domain.wrap(x)).mean())
    lower, upper = np.where(domain.periodic, domain.bounds.T, [[0], [1]])
    if is_of_gaussians(law):  # tails reach further periods than samples do
        x = np.concatenate([x, 2 * x - x.mean(0)])
    turns, counts = np.unique((x - lower) // (upper - lower) * domain.periodic, axis=0, return_counts=True)
    return Confined(law, domain, turns[np.argsort(-counts)[:MOST_IMAGES]] * (upper - lower), log_mass)
