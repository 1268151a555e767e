from tests.node_agent.algorithms.grid.conftest import *  # noqa: F403
