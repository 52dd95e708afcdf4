"""Publishing inputs and receiving results. The Tensor's layout is not documented, so results are counted, not read."""

import pytest

from hil.apis.hiva import Hiva
from hil.apis.hiva.binding import OUTPUT

SECOND_OUTPUT = "/hil/out2"


def serve(hiva: Hiva, blocks: int, *, shared: bool = False, queue: int = 16) -> list[str]:
    """Returns the output topics."""
    engines = [hiva.engine(input_queue=queue)]
    engines += [hiva.engine("second", name="hil_other", priority=7, outputs=[SECOND_OUTPUT])] if shared else []
    for engine in engines:
        hiva.create(engine)
        hiva.call("subscribe", *engine.outputs)
    hiva.make_pool(hiva.bench.model("first"), blocks)
    return [OUTPUT, SECOND_OUTPUT][: len(engines)]


@pytest.mark.requirement("HIVA-002")
def test_each_input_gives_one_result(hiva: Hiva) -> None:
    serve(hiva, blocks=8)
    assert hiva.received() == 0

    for count in range(1, 4):
        hiva.send()
        hiva.expect_results(count)

    assert hiva.received_in_the_end() == 3


@pytest.mark.requirement("HIVA-009")
def test_two_engines_share_an_input(hiva: Hiva) -> None:
    topics = serve(hiva, blocks=8, shared=True)

    hiva.send()

    for topic in topics:
        hiva.expect_results(1, topic)


@pytest.mark.requirement("HIVA-010")
@pytest.mark.parametrize("shared", [False, True], ids=["one-engine", "two-engines"])
def test_pool_serves_more_inputs_than_it_has_blocks(hiva: Hiva, shared: bool) -> None:
    topics = serve(hiva, blocks=2, shared=shared)

    for count in range(1, 8):
        hiva.send()
        for topic in topics:
            hiva.expect_results(count, topic)


@pytest.mark.requirement("HIVA-013", "HIVA-010")
def test_burst_on_a_short_queue_loses_inputs_but_no_buffers(hiva: Hiva) -> None:
    serve(hiva, blocks=4, queue=1)

    for _ in range(20):
        hiva.send()

    assert hiva.bench.clock.wait_until(hiva.received, hiva.bench.config.call_timeout), (
        "no input of the burst gave a result"
    )
    hiva.bench.measure("results of a burst of 20", survivors := hiva.received_in_the_end(), "results")
    assert survivors <= 20
