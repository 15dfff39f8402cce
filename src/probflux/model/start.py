"""The fitting of a start to a model's domain: it is wrapped round the periods, and cut off at the walls."""

from collections.abc import Callable

import numpy as np

from probflux.errors import ModelError
from probflux.model.domain import SIDES, Domain
from probflux.model.generator import Generator
from probflux.model.initial import Gaussian, InitialLaw, is_of_gaussians
from probflux.model.terms.walls import AbsorbingWall, ResettingWall
from probflux.numerics.arrays import AnyArray, Array, Mask, Points
from probflux.numerics.lazy_jax import jax, jnp

MOST_OUTSIDE = 2e-3  # the share of a start that may be cut off before it is refused
SAMPLES = 2**15  # that measure the share cut off: enough for dozens to fall in a share of MOST_OUTSIDE
MOST_IMAGES = 81  # periodic copies of a law that are summed, each of which costs an evaluation


class TruncatedLaw(InitialLaw):
    """A law wrapped round the periodic axes, and cut off at the walls."""

    law: InitialLaw
    domain: Domain
    shifts: Array  # (images, d): the shifts by whole periods at which the law has mass
    log_mass: Array  # the logarithm of the law's mass within the walls

    def log_density(self, x: AnyArray) -> AnyArray:
        images = jax.vmap(self.law.log_density)(self.domain.wrap(x) + self.shifts)
        return jax.nn.logsumexp(jnp.maximum(images, -1e300)) - self.log_mass

    def log_densities(self, x: Points) -> Array:
        images = [self.law.log_densities(self.domain.wrap(x) + shift) for shift in self.shifts]
        return np.logaddexp.reduce(images) - self.log_mass

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        kept = np.zeros((0, len(self.domain.ends)))
        while len(kept) < count:
            x = self.domain.wrap(self.law.draw(count, rng))
            kept = np.concatenate([kept, x[self.domain.contains(x)]])
        return kept[:count]

    def cover(self, count: int, rng: np.random.Generator) -> Points:
        x = self.domain.wrap(self.law.cover(count, rng))
        return x[self.domain.contains(x)]

    @property
    def rarest_share(self) -> float:
        return self.law.rarest_share


def require_inside(generator: Generator, law: InitialLaw) -> None:
    """Refuse a start of which more than MOST_OUTSIDE lies beyond the walls, or on an absorbing one."""
    domain = generator.domain
    if not domain.bounded:
        return
    x = domain.wrap(_samples(law))
    beyond = np.stack([x < domain.bounds[:, 0], x > domain.bounds[:, 1]], -1)
    for wall in (*generator.terms(AbsorbingWall), *generator.terms(ResettingWall)):
        beyond[:, wall.axis, wall.side] |= wall.depth(x) == 0
    if (share := beyond.any((1, 2)).mean()) > MOST_OUTSIDE:
        axis, side = np.unravel_index(beyond.sum(0).argmax(), (generator.dim, 2))
        raise ModelError(
            f"{'the start' if share == 1 else f'{share:.1%} of the start'} lies outside the domain, at or "
            f"beyond the {SIDES[side]} wall of {generator.names[axis]} ({domain.bounds[axis, side]:g}). "
            "Move it inside, or make it narrower"
        )


def share_outside(law: InitialLaw, domain: Domain, region: Callable[[Points], Mask] | None = None) -> float:
    """Return the share of a start that the walls or `region` cut off."""
    if not (domain.bounded or region):
        return 0.0
    x = domain.wrap(_samples(law))
    return float(np.mean(~domain.contains(x) | (region(x) if region else False)))


def truncated(law: InitialLaw, domain: Domain) -> InitialLaw:
    """Return the law as a `TruncatedLaw` on the domain, or as it is if the domain has no bounds."""
    if not domain.bounded:
        return law
    x = _samples(law)
    log_mass = np.log(domain.contains(domain.wrap(x)).mean())
    lower, upper = np.where(domain.periodic, domain.bounds.T, [[0], [1]])
    if is_of_gaussians(law):  # tails reach further periods than samples do
        x = np.concatenate([x, 2 * x - x.mean(0)])
    if not domain.periodic.any():
        return TruncatedLaw(law, domain, np.zeros((1, len(domain.ends))), log_mass)
    turns, counts = np.unique((x - lower) // (upper - lower) * domain.periodic, axis=0, return_counts=True)
    return TruncatedLaw(law, domain, turns[np.argsort(-counts)[:MOST_IMAGES]] * (upper - lower), log_mass)


def _samples(law: InitialLaw) -> Points:
    """Return the points by which the share outside a domain is measured. A `Point` needs just one."""
    return law.draw(
        1 if isinstance(law, Gaussian) and not law.cov.any() else SAMPLES, np.random.default_rng(0)
    )
