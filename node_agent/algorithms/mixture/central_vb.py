"""Plain variational Bayes on the pooled rows."""

from typing import ClassVar

from node_agent.algorithms.mixture.bases.central import Central
from node_agent.algorithms.mixture.maths.local_data import Concentration, Settings
from node_agent.arrays import Plain


class CentralVB(Central, frozen=True, kw_only=True):
    """Safarinejadian and Estahbanati (2016), with the updates of `inference.Variational`.

    It sends nothing. No iteration lowers the free energy.
    """

    name: ClassVar[str] = "central-vb"

    concentration: Concentration | None = None

    def prior(self, data: Plain) -> float | None:
        return Settings.of(data).concentration(self.concentration)
