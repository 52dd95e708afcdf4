"""How many nodes a linklist may have. The limit comes from the user's headers."""

import pytest

from hil.apis.cascade import Cascade, Err
from hil.apis.cascade.codes import BAD_ARGUMENT
from hil.suites.cascade.dma import Move, Transfer

TOO_LONG = BAD_ARGUMENT | {Err.NOBUF, Err.NOMEM}


@pytest.mark.requirement("CAS-DMA-003", "CAS-DMA-005")
@pytest.mark.parametrize("length", ["1", "2", "max-1", "max"])
def test_every_node_is_carried_out(cascade: Cascade, transfer: Transfer, length: str) -> None:
    most = cascade.max_nodes
    count = {"1": 1, "2": min(2, most), "max-1": max(most - 1, 1), "max": most}[length]

    transfer.run(transfer.scatter(count))


@pytest.mark.requirement("CAS-DMA-004")
def test_one_node_too_many_is_refused(cascade: Cascade, transfer: Transfer) -> None:
    """The extra node is a valid one, so firmware that does not check comes to no harm."""
    moves = transfer.scatter(cascade.max_nodes + 1)

    with cascade.refuses(TOO_LONG):
        transfer.send(transfer.linklist(moves))

    transfer.run(moves[:-1])


@pytest.mark.requirement("CAS-DMA-004")
def test_huge_count_is_refused(cascade: Cascade, transfer: Transfer) -> None:
    """Tried only on firmware that has shown a check. Some counts are 1 once their high bits are cut off."""
    most = cascade.max_nodes
    linklist = cascade.reusable(transfer.linklist(transfer.scatter(most + 1)))

    for count in (most + 1, *(count for count in (2**8 + 1, 2**16 + 1, 2**31 + 1, 2**32 - 1) if count > most)):
        linklist.u32LinklistCount = count
        with cascade.refuses(TOO_LONG):
            transfer.send(linklist)


@pytest.mark.requirement("CAS-DMA-006")
def test_nodes_beyond_the_count_are_ignored(transfer: Transfer) -> None:
    moves = transfer.scatter(2)

    transfer.expect(moves[:1], transfer.send(transfer.linklist(moves, count=1)))


@pytest.mark.requirement("CAS-DMA-009")
def test_empty_linklist_moves_nothing(cascade: Cascade, transfer: Transfer) -> None:
    with cascade.may_refuse("an empty linklist"):
        transfer.send(transfer.linklist([Move(0, 0, transfer.size)], count=0))

    transfer.expect()
