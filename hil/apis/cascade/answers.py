"""Reads what the library has written to a struct, and checks that its counts and sizes can be true."""

from dataclasses import dataclass
from typing import NamedTuple

from hil.agent.base import Agent
from hil.agent.claims import Compares, claiming
from hil.agent.traced import ref, source_of
from hil.agent.view import View, place
from hil.agent.watched import for_the_test
from hil.apis.cascade.tensors import Subnet
from hil.errors import WrongData


@dataclass(frozen=True)
class StaticInfo:
    soc_count: int
    model_size: int
    buffer_sizes: tuple[int, ...]
    """One for each SoC."""


class RemoteBuffer(NamedTuple):
    address: int
    size: int


def read_static_info(agent: Agent, info: View) -> StaticInfo:
    sizes = info.au32VariableBufferSize
    places = [
        place(info, "u32SocNum"),
        place(info, "u64OfflineModelSize"),
        *(place(sizes, at) for at in range(len(sizes))),
    ]
    soc_count, model_size, *buffer_sizes = agent.values(places)
    if not 1 <= soc_count <= len(sizes):
        failure = WrongData(f"GetOfflineStaticInfo gave u32SocNum = {soc_count}; expected 1 to {len(sizes)}")
        raise claiming(failure, _between(soc_count, len(sizes)))
    agent.assume(soc_count)
    return StaticInfo(soc_count, model_size, tuple(buffer_sizes[:soc_count]))


def read_subnets(agent: Agent, descriptions: list[View]) -> list[Subnet]:
    sides = [(each, side) for each in descriptions for side in ("Input", "Output")]
    counts = agent.values([place(each, f"u32{side}TensorCount") for each, side in sides])
    places = []
    for (each, side), count in zip(sides, counts, strict=True):
        tensors = place(each, f"astMI_{side}TensorDescs")
        places += [
            place(tensors, at, "s32AlignedBufSize")
            for at in range(within(count, len(tensors), f"u32{side}TensorCount"))
        ]
    if min(found := agent.values(places)) < 1:  # a count may be what is wrong
        agent.assume(*counts)
    sizes = (within(size, 2**31, "s32AlignedBufSize") for size in found)
    lists = [tuple(next(sizes) for _ in range(count)) for count in counts]
    return [Subnet(lists[at], lists[at + 1], (counts[at], counts[at + 1])) for at in range(0, len(lists), 2)]


def read_remote_inputs(agent: Agent, description: View) -> list[RemoteBuffer]:
    each = description.astInputTensroDesc
    count = within(description.u32TensorCount, len(each), "u32TensorCount", least=0)
    agent.assume(count)
    values = agent.values(
        [place(each, at, name) for at in range(count) for name in ("phyTensorAddr", "u64TensorBufSize")]
    )
    return [
        RemoteBuffer(for_the_test(varying(address)), within(size, 2**32, "u64TensorBufSize"))
        for address, size in zip(values[::2], values[1::2], strict=True)
    ]


def within(value: int, most: int, name: str, least: int = 1) -> int:
    if not least <= value <= most:
        failure = WrongData(f"the library gave {name} = {value}; expected {least} to {most}")
        raise claiming(failure, _between(value, most))
    return value


def _between(value: int, most: int) -> Compares:
    return Compares(ref(value), ">=", 1) if value < 1 else Compares(ref(value), "<=", most)


def varying(value: int) -> int:
    """An id, an address or a time, which each round of a loop may get anew."""
    if source := source_of(value):
        source.varies = True
    return value
