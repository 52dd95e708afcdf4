"""The whole job: the document's call sequence, and its two example programs."""

import re

import pytest

from hil.agent.abi import Pointer
from hil.apis.cascade import Cascade
from hil.apis.cascade.answers import read_subnets
from hil.apis.cascade.services import ServiceLeft
from hil.bench.model import Model
from hil.board.process import describe_exit
from hil.errors import Hung, ProductFailure
from hil.text import last_lines

DESCRIBE = "MI_IPU_GetInOutTensorDesc"
NO_DEVICE_YET = "Fail to Create Device"
"""What the example client prints, also when an EP is not yet ready again after its last client."""


@pytest.mark.requirement("CAS-FLOW-001", "CAS-INFO-001", "CAS-DEV-001", "CAS-CHN-001")
def test_documented_sequence_gives_the_golden_output(cascade: Cascade, model: Model) -> None:
    cascade.create_device(model)
    channel = cascade.create_channel(model)
    # The document names this call without a prototype, so it is made only where the header shows the plain one.
    prototype = cascade.abi.function(DESCRIBE).parameters
    if len(prototype) == 2 and isinstance(prototype[1], Pointer):
        cascade.helper(DESCRIBE, channel.id, description := cascade.agent.new_for(DESCRIBE, 1))
        assert read_subnets(cascade.agent, [description]) == cascade.subnets(channel)[:1]

    cascade.infer(channel).expect_golden()

    cascade.destroy_channel(channel.id)
    cascade.destroy_device()


def run_client(cascade: Cascade, model: Model, path: str, loops: int) -> tuple[int, list[int], str]:
    """Its status, the loops that it says it completed, and its output. A status of 0 alone proves nothing."""
    cascade.require_service()
    cascade.buffer_sizes(model)
    assert model.input_file
    clock, config = cascade.bench.clock, cascade.bench.config
    timeout, deadline = config.call_timeout + (1 + loops) * model.config.timeout, clock.now() + config.ready_timeout
    while True:
        client = cascade.bench.start_program(
            cascade.board, "client", "-m", path, "-i", model.input_path, "-l", f"{loops:x}"
        )
        if not client.ended_within(timeout):
            raise Hung(f"the client did not end within {timeout:g} s. It printed:\n{last_lines(client.log)}")
        cascade.bench.check_started(cascade.board, "client", client)
        if NO_DEVICE_YET not in client.log or clock.now() > deadline:
            return client.wait(), [int(loop) for loop in re.findall(r" loop(\d+) success", client.log)], client.log
        clock.sleep(1)


def expect_client_completes(cascade: Cascade, model: Model) -> None:
    status, loops, output = run_client(cascade, model, model.path, 3)

    if (status, loops) != (0, [0, 1, 2]) or "cycles=" not in output:
        raise ProductFailure(
            f"the client {describe_exit(status)} after {len(loops)} of 3 inferences. It printed:\n{last_lines(output)}"
        )


@pytest.mark.requirement("CAS-FLOW-002")
def test_client_completes_every_inference(cascade: Cascade, any_model: Model) -> None:
    expect_client_completes(cascade, any_model)


@pytest.mark.requirement("CAS-FLOW-003")
@pytest.mark.parametrize("options", [(), ("-t", "2")], ids=["default", "two-threads"])
def test_service_program_serves_the_client(cascade: Cascade, model: Model, options: tuple[str, ...]) -> None:
    cascade.require_version_1_1("the example service")
    cascade.bench.require_program("service")
    for service in cascade.services.take():
        service.run_program(*options)
    try:
        cascade.services.await_ready()
        expect_client_completes(cascade, model)
    except ServiceLeft, ProductFailure:
        # The example stops its service as soon as RunService returns, which the document allows it to do at once.
        if any(service.process and service.process.returncode == 0 for service in cascade.services.all):
            for service in cascade.services.all:
                service.end()
            pytest.skip("not applicable: RunService does not block here, so the example service ends by itself")
        raise


@pytest.mark.requirement("CAS-FLOW-004")
def test_client_runs_nothing_without_a_model(cascade: Cascade, model: Model) -> None:
    status, loops, output = run_client(cascade, model, f"{model.path}.missing", 1)

    assert not loops, f"the client reported an inference on a model that does not exist:\n{last_lines(output)}"
    assert status not in (128 + 4, 128 + 6, 128 + 7, 128 + 8, 128 + 11), f"the client {describe_exit(status)}"
