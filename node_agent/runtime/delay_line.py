"""A batch's payloads on their way. Each is kept once, however many edges it travels on."""

import msgspec
import numpy as np

from node_agent.arrays import Floats, Ints
from node_agent.errors import InputError
from node_agent.runtime.link_faults import LinkFaults

#: The most memory that one host's payloads in flight may take.
MOST_BYTES = 2 * 10**9


class Departure(msgspec.Struct):
    """What left in one round."""

    table: Floats  # (senders, width)
    sent: Ints  # (edges,) the sender's own round


class DelayLine(msgspec.Struct):
    departures: dict[int, Departure] = {}  # by round
    #: By round of arrival, and then by width: the round of the newest departure on each edge, or 0.
    arrivals: dict[int, dict[int, Ints]] = {}

    def put(self, round: int, departure: Departure, edges: Ints, links: LinkFaults) -> None:
        """Send on these edges."""
        self.departures[round] = departure
        copies, due = links.arrivals(round, edges)
        order = np.argsort(due, kind="stable")
        rounds, firsts = np.unique(due[order], return_index=True)
        for arrival, some in zip(rounds.tolist(), np.split(edges[copies[order]], firsts[1:]), strict=False):
            by_width, width = self.arrivals.setdefault(arrival, {}), departure.table.shape[1]
            if width not in by_width:
                by_width[width] = np.zeros(len(departure.sent), np.int64)
            by_width[width][some] = round

    def take(self, round: int, sources: Ints, links: LinkFaults) -> tuple[Floats, Ints]:
        """For each edge the newest payload that is due and fits this round's, and its round or −1."""
        width = self.departures[round].table.shape[1]
        table, sent = np.zeros((len(sources), width)), np.full(len(sources), -1)
        origins = self.arrivals.get(round, {}).get(width, np.zeros(0, np.int64))
        for origin in np.unique(origins[origins > 0]).tolist():
            departure, edges = self.departures[origin], (origins == origin).nonzero()[0]
            table[edges] = links.add_noise(origin, edges, departure.table[sources[edges]])
            sent[edges] = departure.sent[edges]
        self.departures = {left: one for left, one in self.departures.items() if left + links.latest > round}
        self.arrivals = {due: one for due, one in self.arrivals.items() if due > round}
        return table, sent


def check_memory(departure: Departure, rounds: int) -> None:
    """`rounds` of them may be in flight at once."""
    needed = rounds * (departure.table.nbytes + 2 * departure.sent.nbytes)
    if rounds > 1 and needed > MOST_BYTES:
        raise InputError(
            f"faults.delay: the messages in flight would take {needed / 1e9:,.1f} GB of memory, past the "
            f"limit of {MOST_BYTES / 1e9:g} GB; lower the delay, the number of nodes or the size of a message"
        )
