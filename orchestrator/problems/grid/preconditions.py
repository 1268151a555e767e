"""Why an algorithm cannot run on a grid, found before it starts."""

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.algorithms.grid.admm import Admm
from node_agent.algorithms.grid.bases.objective import Descent
from node_agent.algorithms.grid.tree_wls import TreeWls
from node_agent.runtime.plan import Job
from orchestrator.problems.grid.areas import tie_links
from orchestrator.problems.grid.case import some
from orchestrator.problems.grid.division import Division

MAX_BYTES = 4e9  # over all nodes, since the simulator holds them together
MAX_BORDER = 1000  # buses at either end of one area's ties


def refusals(division: Division, ids: list[str], algorithm: Algorithm, job: Job) -> list[str]:
    if isinstance(algorithm, TreeWls):
        return _long_borders(division, ids)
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


def _long_borders(division: Division, ids: list[str]) -> list[str]:
    """An area's message is dense in the buses at both ends of its ties."""
    ends = division.case.ends[division.case.closed]
    ties = ends[division.owner[ends[:, 0]] != division.owner[ends[:, 1]]]
    area_and_bus = np.column_stack([division.owner[ties].repeat(2, axis=1).ravel(), np.tile(ties, 2).ravel()])
    border = np.bincount(np.unique(area_and_bus, axis=0)[:, 0], minlength=1)
    return [
        f"the ties of area {ids[area]} end at {border[area]:,} buses, and the limit is {MAX_BORDER:,}; "
        "set problem.areas to a count to get compact areas"
        for area in np.flatnonzero(border > MAX_BORDER)[:3]
    ]
