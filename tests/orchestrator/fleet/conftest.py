from tests.orchestrator.deploy.conftest import new_fleet, until  # noqa: F401
