"""Checks and steps that several Cascade tests share."""

from collections.abc import Callable
from typing import Any

from hil.agent.pattern import Pattern
from hil.agent.view import View, address_of, type_of
from hil.apis.cascade import Cascade, Channel
from hil.apis.cascade.reader import Reader
from hil.apis.cascade.tensors import Tensors
from hil.bench.model import Model
from hil.errors import WrongData

JUNK = Pattern.solid(0x5A)
QUEUES: dict[str, Any] = {"u32InputBufDepth": 2, "u32OutputBufDepth": 2}
"""As in the document's example. A library may have no remote buffers for a channel without queues."""
CYCLE_TIME = 20.0
"""Seconds after which a loop of the default selection stops early, for models that load slowly."""


def expect_right(tensors: Tensors) -> None:
    """Against the golden file. Without one, only that something was written can be told."""
    if tensors.model.config.golden and tensors.subnet_id == 0:
        tensors.expect_golden()
        return
    result = tensors.result()
    tensors.clear_outputs()
    if result == tensors.result() and tensors.model.config.input and tensors.subnet_id == 0:
        raise WrongData(f"the inference on model '{tensors.model.name}' succeeded, but wrote no output")


def expect_working(cascade: Cascade, channel: Channel) -> None:
    expect_right(cascade.infer(channel))


def working_reader(cascade: Cascade, model: Model) -> Reader:
    """The document does not say whether a read function returns 0 or the size, so the library may want either."""
    with cascade.may_refuse("a read function that returns 0"):
        cascade.static_info(model, reader := Reader(cascade, model))
        return reader
    return Reader(cascade, model, returns_size=True)


def repeat(cascade: Cascade, count: int, action: Callable[[], object], *, soak: bool = False) -> int:
    """Returns how many rounds were done."""
    begun = cascade.bench.clock.now()
    for done in range(count):
        if not soak and done >= 2 and cascade.bench.clock.now() - begun > CYCLE_TIME:
            return done
        action()
    return count


def guarded(cascade: Cascade, c_type: str) -> tuple[View, Callable[[], None]]:
    """A struct full of junk with guard bytes behind it, and a check of the guard."""
    view = cascade.agent.new(c_type, spare=64)
    size = type_of(view).size
    cascade.agent.fill(address_of(view), size + 64, JUNK)

    def check_guard() -> None:
        cascade.agent.expect(address_of(view) + size, JUNK.take(64), f"the bytes behind {c_type} were overwritten")

    return view, check_guard
