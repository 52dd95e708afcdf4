"""A simulated NNIE: MMZ memory behind a cache, tasks that finish later, and a list of task buffers."""

import struct
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from hil.agent.abi import array
from hil.agent.view import View, address_of, assign, cast, type_of
from hil.apis.nnie import digits
from hil.apis.nnie.binding import ERROR
from hil.apis.nnie.headers import declare
from hil.bench.api import Api
from hil.bench.simulated import SimBench
from hil.sim.memory import DeviceMemory
from hil.sim.memory import Mapping as CacheMapping
from hil.sim.process import SimProcess
from hil.sim.refusal import Refusal, require

IMAGE = {"enType": 1, "unShape": {"stWhc": {"u32Width": digits.SIDE, "u32Height": digits.SIDE, "u32Chn": 1}}}
SCORES = {"enType": 4, "unShape": {"stWhc": {"u32Width": digits.CLASSES, "u32Height": 1, "u32Chn": 1}}}
SAMPLE_DIGIT, MAX_BATCH, TASK_BUFFERS = 7, 256, 32
TASK_TIME, QUERY_TIMEOUT = 0.003, 0.002


@dataclass
class Engine:
    alignment: int
    memory: DeviceMemory = field(default_factory=lambda: DeviceMemory(0x8800_0000, 2**26))


class Driver:
    """HI_MPI_..._X is the method X. It succeeds unless it raises Refusal."""

    def __init__(self, engine: Engine, process: SimProcess) -> None:
        self.engine, self.process = engine, process
        self.mappings: dict[int, CacheMapping] = {}
        self.models: dict[int, bytes] = {}
        self.task_buffers: set[int] = set()
        self.finished: list[bool] = []
        self.not_instant: set[int] = set()
        process.at_exit.append(lambda: [engine.memory.free(address) for address in self.mappings])

    def __getattr__(self, name: str) -> Callable[..., int]:
        if not name.startswith("HI_MPI_"):
            raise AttributeError(name)
        return partial(self.enter, name.removeprefix("HI_MPI_SVP_NNIE_").removeprefix("HI_MPI_SYS_"))

    def enter(self, function: str, *arguments: Any) -> int:
        try:
            require(function.startswith("MmzAlloc") or None not in arguments, "NULL_PTR")
            getattr(self, function)(*arguments)
        except Refusal as refusal:
            return self.process.memory.abi.constants[ERROR + refusal.code]
        return 0

    def reach(self, address: int, size: int) -> memoryview:
        if (window := self.engine.memory.window(address, size)) is None:
            raise Refusal("BADADDR")
        return window

    def Init(self) -> None:
        """There is nothing to set up."""

    def MmzAlloc_Cached(
        self, physical: View, virtual: View, _name: View, _zone: View, size: int, cached: bool = True
    ) -> None:
        require(address := self.engine.memory.allocate(size) or 0, "NOMEM")
        self.mappings[address] = mapping = CacheMapping(self.process.memory, self.reach(address, size), cached=cached)
        self.process.mappings.append(mapping)
        physical.value, virtual.value = address, mapping.address

    def MmzAlloc(self, physical: View, virtual: View, name: View, zone: View, size: int) -> None:
        self.MmzAlloc_Cached(physical, virtual, name, zone, size, False)

    def MmzFlushCache(self, _physical: int, virtual: View, size: int) -> None:
        require(found := [each for each in self.mappings.values() if each.covers(address_of(virtual), size)], "BADADDR")
        found[0].flush(address_of(virtual), size)

    def MmzFree(self, physical: int, _virtual: View) -> None:
        require(physical in self.mappings, "BADADDR")
        self.process.mappings.remove(mapping := self.mappings.pop(physical))
        mapping.close()
        self.engine.memory.free(physical)

    def LoadModel(self, buffer: View, model: View) -> None:
        if not (parsed := digits.parse(bytes(self.reach(buffer.u64PhyAddr, buffer.u32Size)))):
            raise Refusal("ILLEGAL_PARAM")
        count, self.models[buffer.u64PhyAddr] = parsed
        segments = [
            {"enNetType": at, "u16SrcNum": 1, "u16DstNum": 1, "astSrcNode": [IMAGE], "astDstNode": [SCORES]}
            for at in range(count)
        ]
        assign(model, {"u32TmpBufSize": 8192, "u32NetSegNum": count, "astSeg": segments, "stBase": buffer})

    def UnloadModel(self, model: View) -> None:
        require(self.models.pop(model.stBase.u64PhyAddr, None), "UNEXIST")

    def check_batch(self, count: int) -> None:
        require(1 <= count <= MAX_BATCH, "ILLEGAL_PARAM")

    def check_segment_count(self, model: View, count: int) -> None:
        require(count == model.u32NetSegNum, "ILLEGAL_PARAM")

    def task_size(self, images: int) -> int:
        return 256 + 64 * images

    def GetTskBufSize(self, images: int, boxes: int, model: View, sizes: View, count: int) -> None:
        self.check_batch(images)
        self.check_segment_count(model, count)
        assign(cast(sizes, array(type_of(sizes), count)), [self.task_size(images + boxes)] * count)

    def AddTskBuf(self, buffer: View) -> None:
        require(buffer.u32Size, "ILLEGAL_PARAM")
        require(buffer.u64PhyAddr not in self.task_buffers, "EXIST")
        require(len(self.task_buffers) < TASK_BUFFERS, "NOMEM")
        self.task_buffers.add(buffer.u64PhyAddr)

    def RemoveTskBuf(self, buffer: View) -> None:
        require(buffer.u64PhyAddr in self.task_buffers, "UNEXIST")
        self.task_buffers.remove(buffer.u64PhyAddr)

    def check_counts(self, control: View) -> None:
        require((control.u32SrcNum, control.u32DstNum) == (1, 1), "ILLEGAL_PARAM")

    def check_shape(self, blob: View, node: dict[str, Any]) -> None:
        shape = {name: getattr(blob.unShape.stWhc, name) for name in node["unShape"]["stWhc"]}
        require((blob.enType, shape) == (node["enType"], node["unShape"]["stWhc"]), "ILLEGAL_PARAM")

    def check_alignment(self, blob: View) -> None:
        require(not (blob.u64PhyAddr | blob.u32Stride) % self.engine.alignment, "ILLEGAL_PARAM")

    def stride(self, blob: View) -> int:
        return int(blob.u32Stride)

    def images(self, blob: View) -> list[bytes]:
        stride, side = self.stride(blob), digits.SIDE
        data = self.reach(blob.u64PhyAddr, blob.u32Num * side * stride)
        return [
            b"".join(data[(item * side + row) * stride :][:side] for row in range(side)) for item in range(blob.u32Num)
        ]

    def infer(self, weights: bytes, image: bytes) -> tuple[int, ...]:
        return digits.scores(weights, image)

    def submit(self, handle: View, images: list[bytes], model: View, output: View, control: View) -> None:
        require(weights := self.models.get(model.stBase.u64PhyAddr, b""), "ILLEGAL_PARAM")
        require(
            control.stTskBuf.u32Size >= 256 + 64 * len(images) and control.stTmpBuf.u32Size >= model.u32TmpBufSize,
            "ILLEGAL_PARAM",
        )
        self.check_shape(output, SCORES)
        self.check_alignment(output)
        rows = [
            self.reach(output.u64PhyAddr + at * self.stride(output), 4 * digits.CLASSES) for at in range(len(images))
        ]
        handle.value = number = len(self.finished)
        self.finished.append(False)

        def finish() -> None:
            for row, image in zip(rows, images, strict=True):
                row[:] = struct.pack(f"<{digits.CLASSES}i", *self.infer(weights, image))
            self.finished[number] = True

        self.process.clock.after(self.task_time(), finish)

    def task_time(self) -> float:
        return TASK_TIME

    def source_images(self, source: View, control: View) -> list[bytes]:
        self.check_counts(control)
        self.check_batch(source.u32Num)
        self.check_shape(source, IMAGE)
        self.check_alignment(source)
        return self.images(source)

    def Forward(self, handle: View, source: View, model: View, output: View, control: View, instant: int) -> None:
        self.submit(handle, self.source_images(source, control), model, output, control)
        if not instant:
            self.not_instant.add(handle.value)

    def ForwardWithBbox(
        self, handle: View, source: View, boxes: View, model: View, output: View, control: View, _instant: int
    ) -> None:
        require(0 < control.u32NetSegId < model.u32NetSegNum, "ILLEGAL_PARAM")
        require((boxes.unShape.stWhc.u32Width, boxes.unShape.stWhc.u32Chn) == (4, 1), "ILLEGAL_PARAM")
        self.submit(
            handle, self.source_images(source, control)[:1] * boxes.unShape.stWhc.u32Height, model, output, control
        )

    def is_finished(self, handle: int) -> bool:
        return self.finished[handle]

    def Query(self, _core: int, handle: int, done: View, block: int) -> None:
        require(0 <= handle < len(self.finished), "ILLEGAL_PARAM")
        done.value = self.process.clock.wait_until(partial(self.is_finished, handle), QUERY_TIMEOUT if block else 0)
        require(done.value or not block, "QUERY_TIMEOUT")


def simulate(api: Api, settings: Mapping[str, int]) -> SimBench:
    files = {"digit.wk": digits.model_file(1), "digit.y": digits.picture(SAMPLE_DIGIT), "roi.wk": digits.model_file(2)}
    models = {"digit": {"file": "digit.wk", "input": "digit.y"}} | (
        {} if settings["nnie_least_bench"] else {"roi": {"file": "roi.wk"}}
    )
    own = {"digit": SAMPLE_DIGIT, "alignment": settings["nnie_alignment"]}
    return SimBench(
        api, declare(), partial(Driver, Engine(settings["nnie_alignment"])), files=files, models=models, settings=own
    )
