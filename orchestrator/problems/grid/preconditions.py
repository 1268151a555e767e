"""Why an algorithm cannot run on a grid, found before it starts."""

from collections.abc import Sequence

import numpy as np

from node_agent.algorithm import Algorithm
from node_agent.algorithms.grid.bases.traits import traits_of
from node_agent.runtime.plan import Job
from orchestrator.problems.grid.areas import tie_links
from orchestrator.problems.grid.case import some
from orchestrator.problems.grid.division import Division

MAX_BYTES = 4e9  # over all nodes, since the simulator holds them together
MAX_BORDER = 1000  # buses at either end of one area's ties


def refusals(division: Division, algorithm: Algorithm, job: Job) -> list[str]:
    traits, ids, case = traits_of(algorithm), division.ids, division.case
    if traits.exact:
        return [] if algorithm.central else _long_borders(division, ids)
    if not (numbers_held := getattr(algorithm, "numbers_held", None)):
        return []
    reasons, topology = [], job.topology
    if len(division.measurements.value) > 1:
        reasons.append("it estimates one snapshot; tree-wls and central-wls follow a series")
    if (case.is_switch & case.usable).any():
        reasons.append(f"{case.name} has switches, which only tree-wls and central-wls can model")
    states, largest = 2 * len(division.owner), 2 * np.bincount(division.owner + 1)[1:].max()
    needed = 8 * topology.size * numbers_held(states, int(largest))
    if needed > MAX_BYTES:
        reasons.append(
            f"it would need about {needed / 1e9:,.0f} GB of memory for {states:,} states at {topology.size} "
            f"nodes, and the limit is {MAX_BYTES / 1e9:.0f} GB; tree-wls needs far less"
        )
    if traits.needs_tie_links:
        receivers = np.repeat(np.arange(topology.size), np.diff(topology.offsets))
        links = set(zip(receivers.tolist(), topology.senders.tolist(), strict=True))
        ties = tie_links(division.case, division.owner).tolist()
        if missing := [f"{ids[one]}–{ids[other]}" for one, other in ties if (one, other) not in links]:
            reasons.append(f"it needs a link wherever there is a tie, and the network lacks {some(missing)}")
    return reasons


def _long_borders(division: Division, ids: Sequence[str]) -> list[str]:
    """An area's message is dense in the buses at both ends of its ties."""
    ends = division.case.ends[division.case.usable]
    ties = ends[division.owner[ends[:, 0]] != division.owner[ends[:, 1]]]
    area_and_bus = np.column_stack([division.owner[ties].repeat(2, axis=1).ravel(), np.tile(ties, 2).ravel()])
    border = np.bincount(np.unique(area_and_bus, axis=0)[:, 0], minlength=1)
    return [
        f"the ties of area {ids[area]} end at {border[area]:,} buses, and the limit is {MAX_BORDER:,}; "
        "set problem.areas to a count to get compact areas"
        for area in np.flatnonzero(border > MAX_BORDER)[:3]
    ]
