"""Checks and steps that several Cascade tests share."""

from contextlib import suppress
from typing import Any

from hil.apis.cascade import Cascade, Channel
from hil.apis.cascade.reader import Reader
from hil.bench.model import Model
from hil.errors import Unsupported

QUEUES: dict[str, Any] = {"u32InputBufDepth": 2, "u32OutputBufDepth": 2}
"""As in the document's example. A library may have no remote buffers for a channel without queues."""


def expect_working(cascade: Cascade, channel: Channel) -> None:
    cascade.infer(channel).expect_right()


def working_reader(cascade: Cascade, model: Model) -> Reader:
    """The document does not say whether a read function returns 0 or the size, so the library may want either."""
    with cascade.may_refuse("a read function that returns 0"):
        cascade.static_info(model, reader := Reader(cascade, model))
        return reader
    return Reader(cascade, model, returns_size=True)


def runnable_models(cascade: Cascade) -> list[Model]:
    """The listed models for which the bench has enough EPs. The main one comes first."""
    found = []
    for name in dict.fromkeys(["cascade", *cascade.bench.models]):
        if name != "foreign":
            with suppress(Unsupported):
                cascade.buffer_sizes(model := cascade.bench.model(name))
                found.append(model)
    return found


def widest_model(cascade: Cascade) -> Model:
    return max(runnable_models(cascade), key=lambda model: cascade.static_info(model).soc_count)


def neighbour_of(cascade: Cascade, model: Model) -> Model:
    """Another model that can share a device with this one, or else the same."""
    socs = cascade.static_info(model).soc_count
    others = (each for each in runnable_models(cascade) if each != model)
    return next((each for each in others if cascade.static_info(each).soc_count == socs), model)


def cut_model(cascade: Cascade, model: Model) -> str:
    """The path of a file that has only the start of it."""
    return cascade.bench.model_prefix(model, min(cascade.bench.model_size(model) // 2, 4096))


def longest_wait(cascade: Cascade, model: Model) -> float:
    """For an inference that may have to wait for the heartbeats to run out."""
    return model.config.timeout + cascade.bench.config.call_timeout
