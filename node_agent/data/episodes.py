"""Tells a machine's short runs, such as a pump's, from spikes and from events that happen once.

Each is too short to count as a lasting change. But it lasts more than one reading, and comes back.
"""

from collections.abc import Sequence

import msgspec
import numpy as np

from node_agent.data.baseline import Expected

#: A level is ordinary at this visit. This many episodes are remembered.
VISITS, REMEMBERED = 3, 8
#: Two readings are at one level if they differ by less than this share of their distance from the usual.
ALIKE = 0.25


class Episode(msgspec.Struct):
    """Anomalies in a row."""

    values: list[float]  # of the second reading, since the first may be on the way; or of the only one
    lasted: bool = False  # for more than one


class Episodes(msgspec.Struct):
    recent: list[Episode] = []

    def add(self, values: list[float], streak: int) -> None:
        """Of an anomaly that follows `streak` others."""
        if not streak:
            self.recent = [*self.recent[1 - REMEMBERED :], Episode(values)]
        elif streak == 1 and self.recent:
            self.recent[-1] = Episode(values, lasted=True)

    def recurs(self, values: Sequence[float], baseline: Expected) -> bool:
        """Whether an anomaly that continues an episode is at a level where earlier ones also lasted."""
        if len(self.recent) < VISITS:
            return False
        levels = np.array([episode.values for episode in self.recent])
        offsets = np.linalg.norm((levels - values) / baseline.scale, axis=1)
        near = offsets < ALIKE * np.linalg.norm((values - baseline.centre) / baseline.scale)
        earlier = [episode for episode, alike in zip(self.recent[:-1], near, strict=False) if alike]
        return bool(near[-1]) and len(earlier) >= VISITS - 1 and all(episode.lasted for episode in earlier)
