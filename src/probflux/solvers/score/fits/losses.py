"""The least-squares problems of the score method, on batches of points."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Self

import numpy as np

from probflux.numerics.arrays import TINY, Array, apply, dot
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

STIFFNESS = 0.3  # of a ceiling, beside the score residual


@dataclass(frozen=True)
class Loss(ABC):
    """Weighted residuals at the points `z`, which a small change δ of u changes by w·∇δ − D:∇²δ."""

    z: Array
    weights: Array
    probes: Array  # a random direction at each point

    @abstractmethod
    def residuals(self, network: Network) -> Array: ...

    @abstractmethod
    def linearised(self, network: Network) -> tuple[Array, Array]:
        """w and D."""

    def jacobian(self, network: Network, terms: Network | None = None) -> Jacobian:
        """By the network's parameters, or by those of other `terms` that might be added to it."""
        return sensitivities(terms or network, self.z, self.weights, *self.linearised(network))

    def metric(self, network: Network) -> Jacobian:
        """Steps are damped by how far they move the score, not the parameters."""
        return sensitivities(
            network, self.z, np.ones(len(self.z)), self.probes, 0 * self.linearised(network)[1]
        )


@dataclass(frozen=True)
class ScoreLoss(Loss):
    """The score residual, divided by the operator's local size so that steep walls don't rule the fit."""

    coefficients: Coefficients

    @classmethod
    def at(cls, z: Array, coefficients: Coefficients, importance: Array, rng: np.random.Generator) -> Self:
        speed = dot(coefficients.transport, coefficients.transport)
        size = np.sqrt(speed + np.median(speed) + (coefficients.diffusion**2).sum((1, 2)))
        return cls(z, importance / size, rng.standard_normal(z.shape) / np.sqrt(z.shape[1]), coefficients)

    def residuals(self, network: Network) -> Array:
        return self.weights * self.coefficients.residual(
            *derivatives(network, self.z, self.coefficients.diffusion)
        )

    def linearised(self, network: Network) -> tuple[Array, Array]:
        diffusion = self.coefficients.diffusion
        return self.coefficients.advection(derivatives(network, self.z, diffusion)[0]), diffusion


@dataclass(frozen=True)
class UpwindLoss(ScoreLoss):
    """Under a steep drift the residual is a parabola in the tail's slope, with a false root near 0.

    There, characteristics run inwards. Mirroring the parabola on that side leaves only the true root.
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
        """The characteristics' inward speed, and how much steeper u must be to stop them."""
        speed = np.maximum(dot(self.normals, self.coefficients.advection(score)), 0)
        return speed, speed / (2 * dot(self.normals, apply(self.coefficients.diffusion, self.normals)) + TINY)


@dataclass(frozen=True)
class ProjectionLoss(Loss):
    """|b − D∇u| in the D⁻¹ norm, seen along one random direction at each point.

    Over points from p its minimiser is log p, since a steady current is orthogonal to gradients. It has no
    false minima but a current makes it noisy, so it is only the start.
    """

    targets: Array
    no_diffusion: Array

    @classmethod
    def at(
        cls, z: Array, coefficients: Coefficients, guess: GaussianMixture, rng: np.random.Generator
    ) -> Self:
        """Where the drift can't be trusted, the target leans on the score of `guess`, a fit to the cloud."""
        dim, score = z.shape[1], guess.score(z)
        size = np.median(np.trace(coefficients.diffusion, axis1=1, axis2=2)) / dim
        diffusion, transport = coefficients.diffusion / size, coefficients.transport / size
        trust = _trust(diffusion, transport, score)
        root = np.linalg.cholesky(trust * diffusion + (1 - trust) * np.eye(dim))
        target = apply(np.linalg.inv(root), trust * transport + (1 - trust) * score)
        normals = rng.standard_normal(z.shape) / np.sqrt(dim)
        return cls(z, levelling(target), apply(root, normals), dot(normals, target), 0 * diffusion)

    @classmethod
    def exact(cls, z: Array, coefficients: Coefficients, importance: Array, rng: np.random.Generator) -> Self:
        """For a model in detailed balance, whose score is D⁻¹b itself."""
        target, normals = coefficients.balancing_score(), rng.standard_normal(z.shape) / np.sqrt(z.shape[1])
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
    """How far u rises above `heights`, at the points `z`."""

    z: Array
    heights: Array

    def residuals(self, network: Network) -> Array:
        return STIFFNESS * np.maximum(values(network, self.z) - self.heights, 0)

    def jacobian(self, network: Network) -> Jacobian:
        return value_sensitivities(network, self.z, STIFFNESS * (self.residuals(network) > 0))


@dataclass(frozen=True)
class JointLoss:
    """Two losses, fitted at once."""

    main: Batch
    other: Loss | CeilingPenalty

    def residuals(self, network: Network) -> Array:
        return np.concatenate([self.main.residuals(network), self.other.residuals(network)])

    def jacobian(self, network: Network) -> Jacobian:
        return Jacobian.stack([self.main.jacobian(network), self.other.jacobian(network)])

    def metric(self, network: Network) -> Jacobian:
        return self.main.metric(network)


def levelling(scores: Array) -> Array:
    """Weights that keep the steepest places from ruling a projection."""
    speed = dot(scores, scores)
    return (1 + speed / np.quantile(speed, 0.75)) ** -0.5


def _trust(diffusion: Array, transport: Array, score: Array) -> float:
    """Near 1 while the current is weak beside diffusion; 0 if it is strong, or D is singular."""
    velocity = transport - apply(diffusion, score)
    current = dot(velocity, apply(np.linalg.inv(diffusion + 1e-12 * np.eye(score.shape[1])), velocity))
    signal = dot(score, apply(diffusion, score))
    return float((1 - 1e-9) / (1 + (np.median(current) / np.median(4 * signal)) ** 2))
