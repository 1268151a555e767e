"""Whether a node's readings fit the others', as far as it can tell from the network's `Summary`.

Faulty nodes widen the spread that each of them is compared with, and so could hide each other. A node that
stands out a little therefore also adds its rows to the summary's `outer` part, and is compared with the rest.
"""

from typing import NamedTuple

import numpy as np

from node_agent.arrays import Floats
from node_agent.data.summary import Summary

#: A node is suspect this many of the others' standard deviations from their mean, and clear at half of it.
SUSPECT, LEAST_NODES = 5.0, 4
#: With more than this share of all rows, a node has too few others to be compared with.
MOST_SHARE = 0.4
#: An outer node is this many of the others' standard deviations from their mean, as each of a faulty third
#: would be, and `CLEAR` of its own. It takes as many of the rest's to make it suspect.
OUTER, CLEAR = 1.4, 2 * SUSPECT


class Misfit(NamedTuple):
    score: float = 0.0
    column: int = 0
    outer: bool = False


def misfit_of(told: Summary | None, rows: Floats, network: Summary) -> Misfit:
    """`told` is the part of `network` that came from the node, whose window has these `rows`."""
    if told is None or not told.rows:
        scores = _scores(Summary.of(rows), network)
        return Misfit(float(scores.max()), int(scores.argmax()))
    if told.rows > MOST_SHARE * network.rows:
        return Misfit()
    others = network.without(told)
    scores = _scores(told, others)
    stands_out = (scores > OUTER) & (np.abs(told.mean - others.mean) > CLEAR * told.spread)
    outer = network.nodes >= 6 and bool(stands_out.any())  # so that two are at most a third
    if outer and told.outer and network.outer and _are_few(network.outer, network):
        scores = np.maximum(scores, _scores(told, network.without(network.outer)) * SUSPECT / CLEAR)
    return Misfit(float(scores.max()), int(scores.argmax()), outer)


def _are_few(part: Summary, network: Summary) -> bool:
    return 3 * part.nodes <= network.nodes and 2 * part.rows < network.rows


def _scores(own: Summary, others: Summary) -> Floats:
    varied = others.spread > 1e-9 * np.abs(others.mean)
    return np.abs(own.mean - others.mean) / np.where(varied, others.spread, np.inf)
