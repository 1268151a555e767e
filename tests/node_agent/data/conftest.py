from tests.orchestrator.data.conftest import *  # noqa: F403
