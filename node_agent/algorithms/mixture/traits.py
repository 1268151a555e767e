"""What a mixture algorithm declares of itself, so that it is scored against the right answer and theory."""

from enum import Enum, auto
from typing import ClassVar

from node_agent.arrays import Plain


class Theory(Enum):
    """The analysis that predicts an algorithm's rate of convergence, and the method that it linearises."""

    CENTRAL = auto()  # `iterate`
    RING = auto()  # `update`
    DIFFUSION = auto()  # `adapt`


class MixtureTraits:
    """An algorithm without these has the defaults."""

    __slots__ = ()

    theory: ClassVar[Theory | None] = None
    #: It searches for the optimum itself and stops at a fixed point, so a scorer need not search too.
    searches: ClassVar[bool] = False

    def prior(self, data: Plain) -> float | None:
        """The Dirichlet concentration under variational Bayes, and None under EM."""
        return None


def traits_of(algorithm: object) -> MixtureTraits:
    return algorithm if isinstance(algorithm, MixtureTraits) else MixtureTraits()
