from tests.node_agent.agent.conftest import *  # noqa: F403
