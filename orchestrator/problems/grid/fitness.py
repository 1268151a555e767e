"""Why one of the sources' algorithms cannot run on a grid, found before it starts."""

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.algorithms.grid.admm import Admm
from node_agent.algorithms.grid.objective import Descent
from node_agent.runtime.plan import Job
from orchestrator.problems.grid.areas import tie_links
from orchestrator.problems.grid.case import some
from orchestrator.problems.grid.division import Division

MAX_BYTES = 4e9  # over all nodes, since the simulator holds them together


def refusals(division: Division, ids: list[str], algorithm: Algorithm, job: Job) -> list[str]:
    if not isinstance(algorithm, Descent):
        return []
    reasons, topology = [], job.topology
    if len(division.measurements.labels) > 1:
        reasons.append("it estimates one snapshot; tree-wls and central-wls follow a series")
    states, largest = 2 * len(division.owner), 2 * np.bincount(division.owner + 1)[1:].max()
    needed = 8 * topology.size * algorithm.numbers_held(states, int(largest))
    if needed > MAX_BYTES:
        reasons.append(
            f"it would need about {needed / 1e9:,.0f} GB of memory for {states:,} states at {topology.size} "
            f"nodes, and the limit is {MAX_BYTES / 1e9:.0f} GB; tree-wls needs far less"
        )
    if isinstance(algorithm, Admm):
        receivers = np.repeat(np.arange(topology.size), np.diff(topology.offsets))
        links = set(zip(receivers.tolist(), topology.senders.tolist(), strict=True))
        ties = tie_links(division.case, division.owner).tolist()
        if missing := [f"{ids[one]}–{ids[other]}" for one, other in ties if (one, other) not in links]:
            reasons.append(f"it needs a link wherever there is a tie, and the network lacks {some(missing)}")
    return reasons
