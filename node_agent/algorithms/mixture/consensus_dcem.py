"""Component-wise EM with consensus in the place of the ring."""

from typing import ClassVar

import numpy as np
from msgspec.structs import replace

from node_agent.algorithms.mixture.consensus_em import ConsensusEM, ConsensusState
from node_agent.arrays import Floats, Ints, Mask


class ConsensusDCEM(ConsensusEM, frozen=True, kw_only=True):
    """The thesis's future work. `consensus-em`, where each run of exchanges serves one component in turn.

    It broadcasts its running average of that component's statistics and of the nodes' numbers of rows.
    A lost neighbour's weight goes to oneself.
    """

    name: ClassVar[str] = "consensus-dcem"

    def default_rounds(self, nodes: int) -> int:
        return 400 * self.exchanges

    def chosen(self, phase: Ints, components: int) -> Mask:
        return phase[..., None] % components == np.arange(components)

    def payload(self, state: ConsensusState, phase: int) -> Floats:
        average = state.average
        return np.column_stack([average[:, phase % average.shape[1]], state.rows])

    def taken(self, state: ConsensusState, phase: int, payload: Floats) -> ConsensusState:
        average = state.average.copy()
        average[:, phase % average.shape[1]] = payload[:, :-1]
        return replace(state, average=average, rows=payload[:, -1])
