from tests.broker.conftest import *  # noqa: F403
