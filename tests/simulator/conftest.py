from contextlib import closing

import pytest

from rowmill.simulator import running
from tests.simulator.caller import Caller


@pytest.fixture(scope="package")
def sim():
    with running() as simulator:
        yield simulator


@pytest.fixture
def model(request):
    return request.node.name


@pytest.fixture
def connect(sim, model):
    """Opens a connection of its own for each call, so that several requests can be in flight."""
    callers = []

    def connect(name=model):
        callers.append(Caller(sim.url, name))
        return callers[-1]

    yield connect
    for caller in callers:
        caller.close()


@pytest.fixture
def caller(sim, model):
    with closing(Caller(sim.url, model)) as caller:
        yield caller
