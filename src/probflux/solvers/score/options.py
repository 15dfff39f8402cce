"""The options of `steady` that choose the score-loss paper's networks and its recipe."""

from dataclasses import dataclass
from typing import Any

from probflux.errors import ModelError, unknown
from probflux.numerics.adam import Adam

MANY = 31  # the number of variables from which the sparse fit takes over from the dense one
CONSTANTS = ("importance", "quadrature", "uniform")
MOST_CONSTANT_POINTS = 10**7  # they are held in memory at once. The message below gives this in words


@dataclass(frozen=True)
class SoftplusNetwork:
    """The score-loss paper's softplus network, to pass to `steady` as `network=`.

    The density is p = Σⱼ fⱼ(x), where the fⱼ are the softplus outputs of one tanh network. `layers` are the
    widths of its layers, and the last is the number of terms.
    """

    layers: tuple[int, ...] = (20, 20, 20, 20)


@dataclass(frozen=True)
class TensorNetwork:
    """The score-loss paper's tensor network, to pass to `steady` as `network=`.

    The density is a sum of products, p = Σⱼ Πᵢ fᵢⱼ(xᵢ). Each variable has its own tanh network, with the
    inputs xᵢ, …, xᵢ^order. `layers` are the widths of its layers, and the last is the number of products.
    """

    order: int = 8
    layers: tuple[int, ...] = (64, 128)


@dataclass(frozen=True)
class PaperRecipe:
    """The user's choice of network, optimiser and way to normalise. The defaults are our own method."""

    network: Any = None  # one of the two above, or an equinox module
    optimizer: Adam | None = None
    constant: str = "importance"
    constant_points: int = 20_000

    def __post_init__(self) -> None:
        if self.constant not in CONSTANTS:
            raise ModelError(unknown("constant", self.constant, CONSTANTS))
        if not 0 < self.constant_points <= MOST_CONSTANT_POINTS:
            raise ModelError("constant_points must be from 1 to ten million")
        if not isinstance(self.optimizer, Adam | None):
            raise ModelError("optimizer must be an Adam(...), or left out for Gauss-Newton")
        if self.constant == "quadrature" and not (isinstance(self.network, TensorNetwork) and self.optimizer):
            raise ModelError('constant="quadrature" needs network=TensorNetwork(...) and optimizer=Adam(...)')

    @property
    def stated(self) -> bool:
        """Whether the user chose anything but the defaults."""
        return self.network is not None or self.optimizer is not None or self.constant != "importance"
