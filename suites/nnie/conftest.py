"""Fixtures of the NNIE suite."""

import pytest

from hil.agent.view import View
from hil.apis.nnie import Nnie


@pytest.fixture
def model(nnie: Nnie) -> View:
    """The digit model, loaded."""
    return nnie.load(nnie.bench.model("digit"))


@pytest.fixture
def image(nnie: Nnie) -> bytes:
    return nnie.bench.model("digit").input_file.read_bytes()
