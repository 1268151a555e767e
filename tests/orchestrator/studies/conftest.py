from tests.orchestrator.report.conftest import *  # noqa: F403
