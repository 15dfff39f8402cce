"""The losses of the score method, each a batch of residuals with their Jacobian, for Gauss-Newton."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from probflux.numerics.arrays import TINY, Array, Points, apply, dot
from probflux.numerics.gauss_newton import Batch
from probflux.numerics.jacobian import Jacobian
from probflux.numerics.mixture import GaussianMixture
from probflux.solvers.meshfree.operator import Coefficients
from probflux.solvers.score.networks.base import (
    Network,
    derivatives,
    sensitivities,
    value_sensitivities,
    values,
)

CEILING_STIFFNESS = 0.3  # the weight of a rise above a ceiling, beside the score residual's weight of 1
LEVELLING_QUANTILE = 0.75  # a score that is steeper than this share of the others counts for less
TRUSTED_CURRENT = 4  # |v|²/|D∇u|², in the D⁻¹ norm, at which the drift and the guess are trusted equally


@dataclass(frozen=True)
class Loss(ABC):
    """Weighted residuals at the points `z`, which depend on u only through its derivatives.

    A small change δ of u changes each residual by its weight times w·∇δ − D:∇²δ.
    """

    z: Points
    weights: Array
    probes: Array  # a random direction at each point

    @abstractmethod
    def residuals(self, network: Network) -> Array:
        """Return the weighted residual at each point."""

    @abstractmethod
    def linearised(self, network: Network) -> tuple[Array, Array]:
        """Return w and D at each point."""

    def jacobian(self, network: Network, terms: Network | None = None) -> Jacobian:
        """Return the Jacobian in the network's parameters, or in those of `terms` that it might gain."""
        return sensitivities(terms or network, self.z, self.weights, *self.linearised(network))

    def metric(self, network: Network) -> Jacobian:
        """Return the Jacobian of the score along the probes, by which Gauss-Newton damps its steps.

        A step is then short if it moves the score little, however far it moves the parameters.
        """
        no_diffusion = 0 * self.linearised(network)[1]
        return sensitivities(network, self.z, np.ones(len(self.z)), self.probes, no_diffusion)


@dataclass(frozen=True)
class ScoreLoss(Loss):
    """The score residual, divided by the operator's local size so that a steep drift doesn't rule the fit."""

    coefficients: Coefficients

    @classmethod
    def at(cls, z: Points, coefficients: Coefficients, importance: Array, rng: np.random.Generator) -> Self:
        """Return the loss at the points `z`, each weighted by its `importance`."""
        speed = dot(coefficients.transport, coefficients.transport)
        size = np.sqrt(speed + np.median(speed) + (coefficients.diffusion**2).sum((1, 2)))
        return cls(z, importance / size, rng.standard_normal(z.shape) / np.sqrt(z.shape[1]), coefficients)

    def residuals(self, network: Network) -> Array:
        score, laplacian = derivatives(network, self.z, self.coefficients.diffusion)
        return self.weights * self.coefficients.residual(score, laplacian)

    def linearised(self, network: Network) -> tuple[Array, Array]:
        diffusion = self.coefficients.diffusion
        return self.coefficients.advection(derivatives(network, self.z, diffusion)[0]), diffusion


@dataclass(frozen=True)
class UpwindLoss(ScoreLoss):
    """The score loss, changed in the tails so that no solution has probability flowing in from afar.

    Under a steep drift the residual is a parabola in the tail's slope, with a false root near 0. There,
    characteristics run inwards. Mirroring the parabola on that side leaves only the true root.
    """

    normals: Array  # pointing inwards; 0 where the residual is left as it is

    def residuals(self, network: Network) -> Array:
        score, laplacian = derivatives(network, self.z, self.coefficients.diffusion)
        speed, shortfall = self._inflow(score)
        return self.weights * (self.coefficients.residual(score, laplacian) + speed * shortfall)

    def linearised(self, network: Network) -> tuple[Array, Array]:
        diffusion = self.coefficients.diffusion
        score = derivatives(network, self.z, diffusion)[0]
        mirrored = 4 * self._inflow(score)[1][:, None] * apply(diffusion, self.normals)
        return self.coefficients.advection(score) - mirrored, diffusion

    def _inflow(self, score: Array) -> tuple[Array, Array]:
        """Return the characteristics' inward speed, and how much steeper u must be to stop them."""
        speed = np.maximum(dot(self.normals, self.coefficients.advection(score)), 0)
        return speed, speed / (2 * dot(self.normals, apply(self.coefficients.diffusion, self.normals)) + TINY)


@dataclass(frozen=True)
class ProjectionLoss(Loss):
    """A loss that matches the score to a target, along one random direction at each point.

    It gives the first guess, because from a plain Gaussian the score loss stalls in false minima. This one is
    quadratic in u and has none.
    """

    targets: Array
    no_diffusion: Array  # zeros in the shape of D, since this loss has no second derivatives

    @classmethod
    def at(
        cls, z: Points, coefficients: Coefficients, guess: GaussianMixture, rng: np.random.Generator
    ) -> Self:
        """Return the loss |b − D∇u| in the D⁻¹ norm, as a start for a steady state.

        Over points from p its minimiser is log p, since a steady current is orthogonal to gradients. But a
        current makes it noisy. So if that is strong, or D is singular, the target leans on the score of
        `guess`, a mixture fitted to the simulated points.
        """
        dim, score = z.shape[1], guess.score(z)
        size = np.median(np.trace(coefficients.diffusion, axis1=1, axis2=2)) / dim
        diffusion, transport = coefficients.diffusion / size, coefficients.transport / size
        trust = _trust(diffusion, transport, score)
        root = np.linalg.cholesky(trust * diffusion + (1 - trust) * np.eye(dim))
        target = apply(np.linalg.inv(root), trust * transport + (1 - trust) * score)
        normals = rng.standard_normal(z.shape) / np.sqrt(dim)
        return cls(z, levelling(target), apply(root, normals), dot(normals, target), 0 * diffusion)

    @classmethod
    def exact(
        cls, z: Points, coefficients: Coefficients, importance: Array, rng: np.random.Generator
    ) -> Self:
        """Return the zero-flux loss of a model in detailed balance, whose score is D⁻¹b itself."""
        target = coefficients.balancing_score()
        normals = rng.standard_normal(z.shape) / np.sqrt(z.shape[1])
        speed = dot(target, target)
        weights = importance / np.sqrt(1 + speed / np.median(speed))
        return cls(z, weights, normals, dot(normals, target), 0 * coefficients.diffusion)

    def residuals(self, network: Network) -> Array:
        score = derivatives(network, self.z, self.no_diffusion)[0]
        return self.weights * (dot(self.probes, score) - self.targets)

    def linearised(self, network: Network) -> tuple[Array, Array]:
        return self.probes, self.no_diffusion


@dataclass(frozen=True)
class CeilingPenalty:
    """A penalty on how far u rises above `heights` at the points `z`, which keeps mass out of voids."""

    z: Points
    heights: Array

    def residuals(self, network: Network) -> Array:
        return CEILING_STIFFNESS * np.maximum(values(network, self.z) - self.heights, 0)

    def jacobian(self, network: Network) -> Jacobian:
        return value_sensitivities(network, self.z, CEILING_STIFFNESS * (self.residuals(network) > 0))


@dataclass(frozen=True)
class JointLoss:
    """Two losses that are fitted at once. Steps are damped by the metric of the `main` one."""

    main: Batch
    other: Loss | CeilingPenalty

    def residuals(self, network: Network) -> Array:
        return np.concatenate([self.main.residuals(network), self.other.residuals(network)])

    def jacobian(self, network: Network) -> Jacobian:
        return Jacobian.stack([self.main.jacobian(network), self.other.jacobian(network)])

    def metric(self, network: Network) -> Jacobian:
        return self.main.metric(network)


def levelling(scores: Array) -> Array:
    """Return weights that keep the steepest `scores` from ruling a projection."""
    speed = dot(scores, scores)
    return (1 + speed / np.quantile(speed, LEVELLING_QUANTILE)) ** -0.5


def _trust(diffusion: Array, transport: Array, score: Array) -> float:
    """Return the drift's share in the target: near 1 for a weak current, 0 for a strong one or singular D."""
    velocity = transport - apply(diffusion, score)
    current = dot(velocity, apply(np.linalg.inv(diffusion + 1e-12 * np.eye(score.shape[1])), velocity))
    signal = dot(score, apply(diffusion, score))
    return float((1 - 1e-9) / (1 + (np.median(current) / np.median(TRUSTED_CURRENT * signal)) ** 2))
