"""What a grid algorithm declares of itself, as its class's `traits`.

One that may run short of memory also has a method `numbers_held`, as `Descent` does.
"""

from typing import NamedTuple

from node_agent.algorithm import Algorithm


class GridTraits(NamedTuple):
    exact: bool = False  # follows a series, handles switches and bad data, and reports `SnapshotResult`s
    needs_tie_links: bool = False  # exchanges with exactly the areas that it has ties to


def traits_of(algorithm: Algorithm) -> GridTraits:
    """A plug-in need declare none."""
    return getattr(algorithm, "traits", GridTraits())
