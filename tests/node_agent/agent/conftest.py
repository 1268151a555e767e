import pytest

from broker.children import Children
from broker.local import LocalBroker


@pytest.fixture
def children():
    with Children() as children:
        yield children


@pytest.fixture
def broker(children):
    return LocalBroker(children)
