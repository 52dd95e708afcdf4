"""What the nodes of SetRemoteInputBuf and GetRemoteInputBuf do to memory."""

import pytest

from hil.apis.cascade import Cascade, Err
from hil.apis.cascade.codes import BAD_ADDRESS
from hil.suites.cascade.dma import PAGE, Move, Transfer


@pytest.mark.requirement("CAS-DMA-001", "CAS-DMA-002")
def test_whole_buffer_is_copied(cascade: Cascade, transfer: Transfer) -> None:
    seconds = sorted(transfer.run([Move(0, 0, transfer.size)]).seconds for _ in range(3))[1]

    if seconds:
        cascade.bench.measure(f"throughput of {transfer.function}", transfer.size / seconds / 1e6, "MB/s")


@pytest.mark.requirement("CAS-DMA-005")
def test_node_moves_exactly_its_bytes(transfer: Transfer) -> None:
    unit = transfer.unit()
    last, half = transfer.size // unit * unit - unit, transfer.size // (2 * unit) * unit

    for move in (Move(0, last, unit), Move(last, 0, unit), Move(unit, 0, last), Move(0, half, half)):
        transfer.renew()
        transfer.run([move])


@pytest.mark.requirement("CAS-DMA-005", "CAS-DMA-003")
def test_nodes_of_different_sizes_keep_them(cascade: Cascade, transfer: Transfer) -> None:
    unit = transfer.unit(64)
    moves = [Move(5 * unit, 0, 3 * unit), Move(0, 4 * unit, unit), Move(2 * unit, 6 * unit, 2 * unit)]
    if 8 * unit > transfer.size:
        pytest.skip("the EP's buffers are too small for this; use a main model with larger tensors")

    transfer.run(moves[: cascade.max_nodes])


@pytest.mark.requirement("CAS-DMA-007")
def test_later_node_wins_an_overlap(cascade: Cascade, transfer: Transfer) -> None:
    unit = transfer.unit()
    moves = [Move(0, 0, 2 * unit), Move(0, unit, unit)][: cascade.max_nodes]

    transfer.try_to_run(moves, "overlapping destinations")


@pytest.mark.requirement("CAS-DMA-008")
def test_descriptor_can_be_used_again(cascade: Cascade, transfer: Transfer) -> None:
    """Also with another size in the same place."""
    unit = transfer.unit()
    linklist = cascade.reusable(transfer.linklist([Move(0, 0, transfer.size)]))

    for size in (transfer.size, transfer.size, unit, 2 * unit):
        if size != transfer.size:
            linklist.astTransferLinklist[0].u64TransferSize = size
        transfer.renew()
        transfer.expect([Move(0, 0, size)], transfer.send(linklist))


@pytest.mark.requirement("CAS-DMA-009")
def test_empty_node_is_refused_or_passed_over(cascade: Cascade, transfer: Transfer) -> None:
    moves = [Move(0, 0, 0), *transfer.scatter(1)][: cascade.max_nodes]

    transfer.try_to_run(moves, "a node of no bytes")


@pytest.mark.requirement("CAS-DMA-010")
def test_unaligned_node_is_refused_or_exact(transfer: Transfer) -> None:
    size = min(transfer.size // 2, 256)
    cases = {
        "source": Move(1, 0, size),
        "destination": Move(0, 3, size),
        "size": Move(0, 0, size - 1),
        "single byte": Move(5, 7, 1),
    }

    for name, move in cases.items():
        transfer.renew()
        transfer.try_to_run([move], f"an unaligned {name}")


@pytest.mark.requirement("CAS-DMA-011")
@pytest.mark.destructive
@pytest.mark.parametrize("where", ["past-the-end", "source-zero", "destination-zero", "top-of-memory"])
def test_stray_node_is_survived(cascade: Cascade, transfer: Transfer, where: str) -> None:
    node = transfer.node(Move(0, 0, min(transfer.size, PAGE)))
    far = "destination" if transfer.to_ep else "source"
    change = {
        "past-the-end": {far: transfer.remote.address + transfer.remote.size - node.size // 2},
        "source-zero": {"source": 0},
        "destination-zero": {"destination": 0},
        "top-of-memory": {far: 2**64 - node.size // 2},
    }[where]
    cascade.services.disturbed = True

    with cascade.may_refuse("an address that nobody allocated"):
        transfer.send(cascade.linklist([node._replace(**change)]))


@pytest.mark.requirement("CAS-DMA-012")
@pytest.mark.destructive
def test_size_beyond_4_gib_is_refused(cascade: Cascade, transfer: Transfer) -> None:
    with cascade.refuses(BAD_ADDRESS | {Err.NOMEM, Err.TIMEOUT}):
        transfer.send(transfer.linklist([Move(0, 0, 2**32 + transfer.size)]))
