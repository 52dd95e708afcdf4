"""Acceptance runs on BusyBox boards with an independent SDK. They need root and the folder that tools/rig.py names."""

from contextlib import ExitStack

import pytest

from tools.rig import VM, build_sdk, running_rig


@pytest.fixture(scope="session")
def sdk(tmp_path_factory):
    return build_sdk(tmp_path_factory.mktemp("sdk"))


@pytest.fixture
def start_rig():
    with ExitStack() as stack:
        yield lambda *options: stack.enter_context(running_rig(*options))


@pytest.fixture
def start_vm():
    with ExitStack() as stack:
        yield lambda *options: stack.enter_context(running_rig(*options, control=VM))
