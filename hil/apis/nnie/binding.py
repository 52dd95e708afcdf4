"""An NNIE application. It flushes the cache after it writes, and before it reads."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from typing import Annotated, Any, NamedTuple

from pydantic import Field

from hil.agent.abi import Interface, array
from hil.agent.claims import mismatch
from hil.agent.pattern import Pattern
from hil.agent.view import View
from hil.bench.base import Bench
from hil.bench.model import Model
from hil.bench.status_calls import CODE_BITS, StatusCalls
from hil.config.schema import Section, Variable
from hil.errors import Hung, ProductFailure, Unsupported, WrongData

PREFIX, ERROR = "HI_MPI_SVP_NNIE_", "HI_ERR_SVP_NNIE_"
CALLS = (
    "LoadModel",
    "GetTskBufSize",
    "Forward",
    "ForwardWithBbox",
    "Query",
    "UnloadModel",
    "AddTskBuf",
    "RemoveTskBuf",
)
CODES = (
    *("ILLEGAL_PARAM", "EXIST", "UNEXIST", "NULL_PTR", "NOT_SURPPORT", "NOT_PERM", "NOMEM", "NOTREADY"),
    *("BADADDR", "BUSY", "SYS_TIMEOUT", "QUERY_TIMEOUT", "CFG_ERR", "INVALID_DEVID", "INVALID_CHNID", "NOT_CONFIG"),
    *("NOBUF", "BUF_EMPTY", "BUF_FULL", "OPEN_FILE", "READ_FILE", "WRITE_FILE"),
)
NO_DRIVER = "HI_ERR_SYS_NOTREADY"
INTERFACE = Interface(
    headers=("hi_comm_svp.h", "hi_nnie.h", "mpi_nnie.h", "mpi_sys.h"),
    libraries=("nnie", "mpi"),
    functions=(
        *(PREFIX + name for name in CALLS),
        "HI_MPI_SYS_MmzAlloc_Cached",
        "HI_MPI_SYS_MmzFlushCache",
        "HI_MPI_SYS_MmzFree",
    ),
    types=("SVP_MEM_INFO_S", "SVP_BLOB_S", "SVP_NNIE_MODEL_S", "SVP_NNIE_HANDLE", "HI_U32", "HI_BOOL"),
    constants=(
        *(ERROR + name for name in CODES),
        NO_DRIVER,
        "SVP_BLOB_TYPE_U8",
        "SVP_BLOB_TYPE_S32",
        "SVP_NNIE_NET_TYPE_ROI",
        "SVP_NNIE_ID_0",
    ),
)
PAGE = 4096
ONE = 4096
"""In the fixed point of scores and coordinates."""
_UNWRITTEN = 0xA5  # four of these are -370,085.6, which no network gives


class Settings(Section):
    digit: Annotated[int, Field(ge=0, le=9)] | None = None
    """The digit in the input of the model `digit`."""
    alignment: Annotated[int, Field(ge=16, le=256)] = 16
    """Of addresses and strides: 16 with DDR3, 32 with DDR4."""
    task_buffers: Annotated[int, Field(ge=1, le=1024)] = 32
    """The module's nnie_max_tskbuf_num."""
    start_with: list[Variable] = []
    """Functions without arguments that each process calls first, such as HI_MPI_SYS_Init."""


class Memory(NamedTuple):
    physical: int
    virtual: int
    size: int

    @property
    def info(self) -> dict[str, int]:
        return {"u64PhyAddr": self.physical, "u64VirAddr": self.virtual, "u32Size": self.size}


class Blob(NamedTuple):
    memory: Memory
    fields: dict[str, Any]
    row_size: int
    rows: int
    """Of one image."""


@dataclass
class Task:
    """The buffers and arguments of one segment's Forward."""

    model: View
    sources: list[Blob]
    outputs: list[Blob]
    buffer: Memory
    control: dict[str, Any] = field(default_factory=dict)


class Nnie(StatusCalls):
    def __init__(self, bench: Bench) -> None:
        known = bench.abi.constants
        codes = [name for name in (*(ERROR + name for name in CODES), NO_DRIVER) if name in known]
        super().__init__(bench, PREFIX, {known[name] & CODE_BITS: name.removeprefix(ERROR) for name in codes})
        self.settings: Settings = bench.settings
        self._undo: list[tuple[object, ...]] = []
        for function in self.settings.start_with:
            self.call(function)

    def allocate(self, size: int) -> Memory:
        physical, virtual = (self.agent.new_for("HI_MPI_SYS_MmzAlloc_Cached", at) for at in (0, 1))
        self.call("HI_MPI_SYS_MmzAlloc_Cached", physical, virtual, None, None, size)
        self._undo.append(("HI_MPI_SYS_MmzFree", physical.value, virtual.value))
        return Memory(physical.value, virtual.value, size)

    def flush(self, memory: Memory) -> None:
        self.call("HI_MPI_SYS_MmzFlushCache", *memory)

    def read_model(self, model: Model) -> Memory:
        memory = self.allocate(self.bench.model_size(model))
        self.agent.load(memory.virtual, memory.size, model.path)
        self.flush(memory)
        return memory

    def load(self, model: Model) -> View:
        self.call(
            "LoadModel",
            self.read_model(model).info,
            parsed := self.agent.new("SVP_NNIE_MODEL_S"),
            timeout=model.config.timeout,
        )
        self._undo.append(("UnloadModel", parsed))
        return parsed

    def sizes(self) -> View:
        """Room for what GetTskBufSize returns."""
        return self.agent.new(array(self.abi.type("HI_U32"), self.abi.capacity("SVP_NNIE_MODEL_S", "astSeg")))

    def task(
        self, model: View, batch: int = 1, *, segment: int = 0, stride_unit: int | None = None, boxes: int = 0
    ) -> Task:
        self.call("GetTskBufSize", batch, boxes, model, sizes := self.sizes(), model.u32NetSegNum)
        described, unit = model.astSeg[segment], stride_unit or self.settings.alignment
        sources = [self.blob(described.astSrcNode[at], batch, unit) for at in range(described.u16SrcNum)]
        outputs = [self.blob(described.astDstNode[at], boxes or batch, unit) for at in range(described.u16DstNum)]
        buffer, scratch = self.allocate(sizes[segment]), self.allocate(max(model.u32TmpBufSize, PAGE))
        self.flush(buffer)  # as the vendor's sample does: a stale cache line would overwrite the task
        control: dict[str, Any] = {"u32SrcNum": len(sources), "u32DstNum": len(outputs), "u32NetSegId": segment}
        control |= {"enNnieId": self.abi.constant("SVP_NNIE_ID_0"), "stTmpBuf": scratch.info, "stTskBuf": buffer.info}
        return Task(model, sources, outputs, buffer, control)

    def blob(self, node: Any, count: int, stride_unit: int) -> Blob:
        shape = {name: getattr(node.unShape.stWhc, name) for name in ("u32Width", "u32Height", "u32Chn")}
        return self.shaped_blob(node.enType, shape, count, stride_unit)

    def shaped_blob(self, kind: int, shape: dict[str, int], count: int, stride_unit: int) -> Blob:
        row_size = shape["u32Width"] * (1 if kind == self.abi.constant("SVP_BLOB_TYPE_U8") else 4)
        stride, rows = row_size + -row_size % stride_unit, shape["u32Height"] * shape["u32Chn"]
        stride += 256 * (stride_unit == 256 and stride % 512 == 0)  # an odd multiple, as the article advises
        memory = self.allocate(count * rows * stride + stride_unit)
        self.agent.fill(memory.virtual, memory.size)
        self.flush(memory)
        addresses = {"u64PhyAddr": memory.physical, "u64VirAddr": memory.virtual}
        return Blob(
            memory,
            {"enType": kind, "u32Stride": stride, "u32Num": count, "unShape": {"stWhc": shape}, **addresses},
            row_size,
            rows,
        )

    def box(self, left: int, top: int, right: int, bottom: int) -> Blob:
        """In pixels. The layout is that of the vendor's sample."""
        shape = {"u32Width": 4, "u32Height": 1, "u32Chn": 1}
        blob = self.shaped_blob(self.abi.constant("SVP_BLOB_TYPE_S32"), shape, 1, self.settings.alignment)
        corners = (ONE * value for value in (left, top, right, bottom))
        self.agent.write(blob.memory.virtual, struct.pack(self._integers(4), *corners))
        self.flush(blob.memory)
        return blob

    def record_buffer(self, memory: Memory) -> None:
        self.call("AddTskBuf", memory.info)
        self._undo.append(("RemoveTskBuf", memory.info))

    def fill(self, task: Task, images: Sequence[bytes]) -> None:
        blob = task.sources[0]
        if any(len(image) != blob.row_size * blob.rows for image in images):
            raise Unsupported(
                f"the model's input must be a raw image of {blob.row_size * blob.rows} bytes",
                "correct models.digit.input",
            )
        data, stride = b"".join(images), blob.fields["u32Stride"]
        self.agent.write(
            blob.memory.virtual,
            b"".join(data[at : at + blob.row_size].ljust(stride, b"\0") for at in range(0, len(data), blob.row_size)),
        )
        self.flush(blob.memory)

    def spoil_output(self, task: Task) -> None:
        """So that neither zeros nor an earlier run's scores can pass for the next one's."""
        memory = task.outputs[0].memory
        self.agent.fill(memory.virtual, memory.size, Pattern.solid(_UNWRITTEN))
        self.flush(memory)

    def blobs(self, blobs: Sequence[Blob]) -> View:
        return self.agent.new(array(self.abi.type("SVP_BLOB_S"), 17), [blob.fields for blob in blobs])

    def forward_arguments(self, task: Task, *, instant: bool = True) -> list[Any]:
        return [
            self.agent.new("SVP_NNIE_HANDLE"),
            self.blobs(task.sources),
            task.model,
            self.blobs(task.outputs),
            task.control,
            instant,
        ]

    def finished(self, handle: int, *, block: bool) -> bool:
        """A blocking query may time out, and is then to be made again."""
        done = self.agent.new("HI_BOOL")
        pending = self.agent.begin(PREFIX + "Query", self.abi.constant("SVP_NNIE_ID_0"), handle, done, block)
        if (status := pending.result()) and pending.record.result != "QUERY_TIMEOUT":
            raise ProductFailure(mismatch(pending.record, "0 or QUERY_TIMEOUT"))
        return not status and bool(done.value)

    def wait(self, handle: int, *, block: bool = True) -> None:
        if not self.bench.clock.wait_until(
            lambda: self.finished(handle, block=block), timeout := self.bench.config.call_timeout
        ):
            raise Hung(f"Query did not report task {handle} as finished within {timeout:g} s")

    def run(self, task: Task, images: Sequence[bytes], *, block: bool = True) -> list[list[int]]:
        """`block` is for Query. bInstant is always true, as no source says what Query does otherwise."""
        self.fill(task, images)
        self.spoil_output(task)
        self.call("Forward", *(arguments := self.forward_arguments(task)))
        self.wait(arguments[0].value, block=block)
        return self.scores(task)

    def scores(self, task: Task) -> list[list[int]]:
        """The first output, for each image or box. All of it must have been written."""
        blob = task.outputs[0]
        self.flush(blob.memory)
        rows = self.agent.read_many(
            [
                (blob.memory.virtual + row * blob.fields["u32Stride"], blob.row_size)
                for row in range(blob.rows * blob.fields["u32Num"])
            ]
        )
        each = [b"".join(rows[at : at + blob.rows]) for at in range(0, len(rows), blob.rows)]
        scores = [list(struct.unpack(self._integers(len(data) // 4), data)) for data in each]
        unwritten = int.from_bytes(bytes([_UNWRITTEN] * 4), signed=True)
        for item, values in enumerate(scores):
            if unwritten in values:
                raise WrongData(
                    f"the task has finished, but score {values.index(unwritten)} of item {item} is unwritten"
                )
        return scores

    def tear_down(self, *, strictly: bool = True) -> None:
        """In the reverse order of the set-up, which is the documented one."""
        while self._undo:
            function, *arguments = self._undo.pop()
            with nullcontext() if strictly else suppress(ProductFailure):
                self.call(str(function), *arguments)

    def _integers(self, count: int) -> str:
        return f"{'<' if self.abi.byteorder == 'little' else '>'}{count}i"


@contextmanager
def open_nnie(bench: Bench) -> Iterator[Nnie]:
    yield (nnie := Nnie(bench))
    if not nnie.agent.process.ended:
        nnie.tear_down(strictly=False)
