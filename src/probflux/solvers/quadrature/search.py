"""The search of the whole line for the stretch that holds any mass, and the potential on that stretch."""

from dataclasses import dataclass

import numpy as np

from probflux.model.checks import require_continuous_noise
from probflux.model.features import Features, boxes_between, find_features
from probflux.model.generator import Generator
from probflux.solvers.quadrature.potential import (
    DEPTH,
    MOST_PANELS,
    ROUNDING,
    Potential,
    adaptive_potential,
    whole_line,
    with_features,
)


@dataclass(frozen=True)
class SearchSettings:
    """How exactly the potential is integrated, and where the model is inspected."""

    tol_divisor: int = 30  # the error of log p is aimed this far under `tol`, since that costs little
    loosest_aim: float = 1e-4  # whatever `tol` is
    tightest_aim: float = 1000 * ROUNDING  # since rounding would defeat a smaller one
    rough_aim: float = 0.1  # for the first pass, which only finds where the mass lies
    rough_feature_edges: int = MOST_PANELS // 40  # that narrow features may add in the first pass
    feature_edges: int = MOST_PANELS // 4  # and in the second
    bulk: float = 30.0  # e-folds under the heaviest place, which hold all that an L1 error can show
    bulk_edges: int = 65  # of the even boxes in which the bulk is searched for jumps in the noise
    noise_dip: float = 35  # e-folds: the noise counts as vanishing where the diffusion dips by more
    rise_rounding: float = 1e-15  # the relative error of each panel's integral, which adds up over barriers
    samples: int = 64  # quantiles of the result, at which the model is tested for rounding
    narrow_divisor: int = 20  # of that width: a narrower feature makes the model rough


SEARCH = SearchSettings()


def integrate(generator: Generator, aim: float) -> tuple[Potential, Features]:
    """Return the potential where there is mass, and the model's features there. Refuse noise that jumps."""
    # The whole line is searched roughly, and then the stretch that has any mass with care.
    edges, _ = with_features(generator, whole_line(generator), aim, SEARCH.rough_feature_edges)
    ends = adaptive_potential(generator, edges, SEARCH.rough_aim).above(-DEPTH).edges[[0, -1]]
    edges = np.union1d(edges[(ends[0] < edges) & (edges < ends[1])], ends)
    edges, features = with_features(generator, edges, aim, SEARCH.feature_edges)
    potential = adaptive_potential(generator, edges, aim)
    # Even boxes, since a jump in the noise would look harmless between the crowded edges at the origin.
    heavy = potential.above(-SEARCH.bulk).edges
    boxes = boxes_between(np.linspace(heavy[0], heavy[-1], SEARCH.bulk_edges), np.zeros(1))
    for found in (features, find_features(generator, *boxes, np.ones(1))):
        require_continuous_noise(generator, found)
    return potential, features


def aim_for(tol: float) -> float:
    """Return the error of log p at which to aim."""
    return float(np.clip(tol / SEARCH.tol_divisor, SEARCH.tightest_aim, SEARCH.loosest_aim))
