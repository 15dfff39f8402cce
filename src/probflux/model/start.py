"""An initial law, placed in a model's domain."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from probflux.errors import ModelError
from probflux.model.domain import SIDES, Domain
from probflux.model.generator import Generator
from probflux.model.initial import InitialLaw, is_of_gaussians
from probflux.model.terms.walls import AbsorbingWall
from probflux.numerics.arrays import AnyArray, Array

OUTSIDE = 2e-3  # the mass beyond walls that a start may lose without a word
MOST_IMAGES = 81


class TruncatedLaw(InitialLaw):
    """A law wrapped round the periodic axes, and cut off at the walls."""

    law: InitialLaw
    domain: Domain
    shifts: Array  # (images, d): the whole periods over which the law is spread
    log_mass: Array  # within the walls

    def log_density(self, x: AnyArray) -> AnyArray:
        images = jax.vmap(self.law.log_density)(self.domain.wrap(x) + self.shifts)
        return jax.nn.logsumexp(jnp.maximum(images, -1e300)) - self.log_mass

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        kept = np.zeros((0, len(self.domain.ends)))
        while len(kept) < count:
            x = self.domain.wrap(self.law.draw(count, rng))
            kept = np.concatenate([kept, x[self.domain.contains(x)]])
        return kept[:count]

    def cover(self, count: int, rng: np.random.Generator) -> Array:
        x = self.domain.wrap(self.law.cover(count, rng))
        return x[self.domain.contains(x)]

    @property
    def rarest_share(self) -> float:
        return self.law.rarest_share


def require_inside(generator: Generator, law: InitialLaw) -> None:
    if not generator.domain.bounded:
        return
    x, domain = generator.domain.wrap(law.draw(2**15, np.random.default_rng(0))), generator.domain
    beyond = np.stack([x < domain.bounds[:, 0], x > domain.bounds[:, 1]], -1)
    for wall in generator.terms(AbsorbingWall):
        beyond[:, wall.axis, wall.side] |= wall.depth(x) == 0
    if (share := beyond.any((1, 2)).mean()) > OUTSIDE:
        axis, side = np.unravel_index(beyond.sum(0).argmax(), (generator.dim, 2))
        raise ModelError(
            f"{'the start' if share == 1 else f'{share:.1%} of the start'} lies outside the domain, at or "
            f"beyond the {SIDES[side]} wall of {generator.names[axis]} ({domain.bounds[axis, side]:g}). "
            "Move it inside, or make it narrower"
        )


def share_outside(law: InitialLaw, domain: Domain, region: Callable[[Array], Array] | None = None) -> float:
    """Return the share of a start that the walls or `region` cut off."""
    if not (domain.bounded or region):
        return 0.0
    x = domain.wrap(law.draw(2**15, np.random.default_rng(0)))
    return float(np.mean(~domain.contains(x) | (region(x) if region else False)))


def truncated(law: InitialLaw, domain: Domain) -> InitialLaw:
    if not domain.bounded:
        return law
    x = law.draw(2**15, np.random.default_rng(0))
    log_mass = np.log(domain.contains(domain.wrap(x)).mean())
    lower, upper = np.where(domain.periodic, domain.bounds.T, [[0], [1]])
    if is_of_gaussians(law):  # tails reach further periods than samples do
        x = np.concatenate([x, 2 * x - x.mean(0)])
    turns, counts = np.unique((x - lower) // (upper - lower) * domain.periodic, axis=0, return_counts=True)
    return TruncatedLaw(law, domain, turns[np.argsort(-counts)[:MOST_IMAGES]] * (upper - lower), log_mass)
