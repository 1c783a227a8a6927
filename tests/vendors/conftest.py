import pytest

from tests.interop.callers import Clients


@pytest.fixture(scope="module")
def clients():
    with Clients() as clients:
        yield clients
