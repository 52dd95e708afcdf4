"""Fixtures of the Cascade suite."""

import pytest

from hil.apis.cascade import API, Cascade, Channel
from hil.bench.model import Model
from hil.fixtures.activation import activate
from hil.suites.cascade.dma import DIRECTIONS, Transfer


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "any_model" in metafunc.fixturenames:
        listed = activate(metafunc.config).bench(API).models
        names = dict.fromkeys(["cascade", "remote", *(name for name in listed if name != "foreign")])
        metafunc.parametrize("any_model", names, indirect=True)
    if "transfer" in metafunc.fixturenames:
        metafunc.parametrize("transfer", DIRECTIONS, indirect=True)


@pytest.fixture
def model(cascade: Cascade) -> Model:
    """The bench's main model."""
    return cascade.bench.model("cascade")


@pytest.fixture
def any_model(cascade: Cascade, request: pytest.FixtureRequest) -> Model:
    """Each model that the bench can run, under whatever name."""
    return cascade.bench.model(request.param)


@pytest.fixture
def channel(cascade: Cascade, model: Model) -> Channel:
    """A device, and a channel for subnet 0 of the main model, made as the example client makes them."""
    return cascade.open(model)


@pytest.fixture
def transfer(cascade: Cascade, model: Model, request: pytest.FixtureRequest) -> Transfer:
    """Each direction between local memory and the largest input buffer of the first EP."""
    return Transfer.open(cascade, model, request.param)
