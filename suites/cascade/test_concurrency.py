"""Each pair of operations at the same time. The document is silent on that, so only a refusal is excused."""

from abc import ABC, abstractmethod
from itertools import combinations_with_replacement

import pytest

from hil.apis.cascade import Cascade, Err
from hil.apis.cascade.side_by_side import rehearsal, run_side_by_side
from hil.bench.model import Model
from hil.suites.cascade.checks import QUEUES, neighbour_of
from hil.suites.cascade.dma import DIRECTIONS, PAGE, no_buffers, transfer_beside
from hil.suites.cascade.volume import BUDGET, Effort, efforts

LEAST_TIME, LEAST_ROUNDS = 0.08, 15
"""For one pair: so many seconds, or so many rounds of the slower one."""
TRIES = 5
"""A refusal ends a thread's loop, and the next race may give wrong data instead."""


class Work(ABC):
    """What one thread does again and again, on a channel of its own."""

    def __init__(self, cascade: Cascade, model: Model, side: int) -> None:
        self.cascade, self.model, self.side = cascade, model, side

    @abstractmethod
    def once(self) -> None: ...

    def check_the_last(self) -> None:  # noqa: B027
        """That what the last round left is still there. A board cannot compare by tolerance, so that comes here."""


class Invoke(Work):
    def __init__(self, cascade: Cascade, model: Model, side: int) -> None:
        super().__init__(cascade, model, side)
        self.channel = cascade.create_channel(model)
        self.tensors = cascade.tensors(self.channel, room=2 * PAGE)
        self.positions = {0: (1 + side) * PAGE}
        with cascade.may_refuse("positions") as attempt:
            cascade.invoke(self.channel, self.tensors, self.positions)
        self.positions = self.positions if attempt.accepted else {}
        self.tensors.load(2 * side + 1)
        cascade.invoke(self.channel, self.tensors)
        self.tensors.expect_right()

    def once(self) -> None:
        """The two sides differ in every parameter."""
        for variant, positions in ((2 * self.side, self.positions), (2 * self.side + 1, {})):
            self.tensors.load(variant)
            self.cascade.invoke(self.channel, self.tensors, positions, s32TaskPrio=10 * self.side)
            if not self.model.config.compare:
                self.tensors.expect_right(positions)

    def check_the_last(self) -> None:
        self.tensors.expect_right()


class CreateAndDestroy(Invoke):
    def __init__(self, cascade: Cascade, model: Model, side: int) -> None:
        super().__init__(cascade, model, side)
        cascade.destroy_channel(self.channel.id)

    def once(self) -> None:
        self.tensors.clear_outputs()
        self.cascade.invoke(channel := self.cascade.create_channel(self.model), self.tensors)
        if not self.model.config.compare:
            self.tensors.expect_right()
        self.cascade.destroy_channel(channel.id)


class SetAndGet(Work):
    def __init__(self, cascade: Cascade, model: Model, side: int) -> None:
        super().__init__(cascade, model, side)
        if not (transfer := transfer_beside(cascade, model)):
            raise no_buffers(cascade)
        self.transfer, self.moves = transfer, transfer.scatter(min(3 + side, cascade.max_nodes))

    def once(self) -> None:
        for self.transfer.direction in DIRECTIONS:
            self.transfer.renew()
            self.transfer.run(self.moves)

    def check_the_last(self) -> None:
        self.transfer.expect()


class Query(Work):
    def __init__(self, cascade: Cascade, model: Model, side: int) -> None:
        super().__init__(cascade, model, side)
        cascade.require_version_1_1("QueryRemoteInputBufInfo")
        self.channel = cascade.create_channel(model, **QUEUES)
        self.buffers = cascade.remote_inputs(self.channel.id)

    def once(self) -> None:
        assert self.cascade.remote_inputs(self.channel.id) == self.buffers
        self.cascade.static_info(self.model)  # a loop holds its result to the first round's


KINDS: dict[str, type[Work]] = {"invoke": Invoke, "transfer": SetAndGet, "query": Query, "channel": CreateAndDestroy}


def work_side_by_side(works: dict[str, Work], effort: Effort) -> bool:
    """Returns whether all was accepted. After a refusal, a round may be half done."""
    bench = next(iter(works.values())).cascade.bench
    with rehearsal(*(work.cascade for work in works.values())) as rehearse:
        jobs = [rehearse(name, work.cascade, work.once) for name, work in works.items()]
        seconds = max(LEAST_TIME, LEAST_ROUNDS * max(job.round.seconds for job in jobs))
        refusals: set[str] = set()
        for _ in range(TRIES):
            outcomes = run_side_by_side(jobs, effort.times * min(seconds, BUDGET / 4))
            refusals |= (found := {each.name for each in outcomes if isinstance(each, Err)})
            if not found:
                break
    bench.record(" beside ".join(works), f"refused with {', '.join(sorted(refusals))}" if refusals else "accepted")
    for (name, work), outcome in zip(works.items(), outcomes, strict=True):
        bench.covered(name, f"refused with {outcome!r}" if isinstance(outcome, Err) else f"{outcome:,} rounds")
        if not isinstance(outcome, Err):
            work.check_the_last()
    for work in works.values() if not refusals else ():
        work.once()
    return not refusals


@pytest.mark.requirement("CAS-RUN-015")
@efforts()
@pytest.mark.parametrize(("first", "second"), list(combinations_with_replacement(KINDS, 2)))
def test_two_threads_keep_apart(cascade: Cascade, model: Model, first: str, second: str, effort: Effort) -> None:
    """With two models, if the bench has them."""
    require_threads(cascade)
    cascade.create_device(model, other := neighbour_of(cascade, model))

    works = {first: KINDS[first](cascade, model, 0), f"another {second}": KINDS[second](cascade, other, 1)}

    work_side_by_side(works, effort)


@pytest.mark.requirement("CAS-RUN-015")
@efforts()
def test_two_threads_with_one_model_keep_apart(cascade: Cascade, model: Model, effort: Effort) -> None:
    require_threads(cascade)
    cascade.create_device(model)

    work_side_by_side({"invoke": Invoke(cascade, model, 0), "another invoke": Invoke(cascade, model, 1)}, effort)


@pytest.mark.requirement("CAS-DEV-016")
@efforts()
def test_two_processes_keep_apart(cascade: Cascade, model: Model, effort: Effort) -> None:
    """The second may be refused, or take the EPs from the first. Then it leaves, and the first works on."""
    cascade.create_device(model, other := neighbour_of(cascade, model))
    cascade.services.disturbed, second = True, cascade.another()
    kinds = ["invoke", "transfer"] if all(has_buffers(cascade, each) for each in (model, other)) else ["invoke"]

    with cascade.may_refuse("two processes with a device each"):
        second.create_device(other)
        firsts = [KINDS[kind](cascade, model, 0) for kind in kinds]
        for kind, first in zip(kinds, firsts, strict=True):
            if not work_side_by_side({kind: first, f"another {kind}": KINDS[kind](second, other, 1)}, effort):
                first.once()
        second.close()
        for first in reversed(firsts):
            first.check_the_last()
            first.once()


def has_buffers(cascade: Cascade, model: Model) -> bool:
    found = transfer_beside(cascade, model)
    for channel_id in sorted(cascade.channels):
        cascade.destroy_channel(channel_id)
    return found is not None


def require_threads(cascade: Cascade) -> None:
    if cascade.bench.settings.single_threaded:
        pytest.skip("not applicable: the bench says that the library is single-threaded")
