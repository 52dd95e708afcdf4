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


@pytest.fixture
def scores(nnie: Nnie, model: View, image: bytes) -> list[int]:
    """What the image gives in a plain run. Comparing with scores that name no digit would prove nothing."""
    (given,) = nnie.run(nnie.task(model), [image])
    assert len(set(given)) > 1, f"every score is {given[0]}"
    return given
