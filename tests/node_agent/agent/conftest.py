import pytest

from broker.local import LocalBroker
from node_agent.processes import Children


@pytest.fixture
def children():
    with Children() as children:
        yield children


@pytest.fixture
def broker(children):
    return LocalBroker(children)
