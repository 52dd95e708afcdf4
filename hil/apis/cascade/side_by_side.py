"""Two loops at the same time, each on a thread of its own, in one process or in two."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from hil.agent.differences import OtherResult
from hil.agent.loop import Round, first_round
from hil.agent.operations import Event
from hil.apis.cascade.binding import Cascade
from hil.apis.cascade.names import Err
from hil.errors import ProductFailure


@dataclass(frozen=True)
class Job:
    """Work that has been done once, and that the board can repeat."""

    name: str
    application: Cascade
    round: Round


@contextmanager
def rehearsal(*applications: Cascade) -> Iterator[Callable[[str, Cascade, Callable[[], object]], Job]]:
    """Gives a function that does some work once, and makes a Job of it. The work must allocate no device memory."""

    def rehearse(name: str, application: Cascade, work: Callable[[], object]) -> Job:
        with first_round(application.agent) as body:
            work()
        return Job(name, application, Round(application.agent, body))

    with ExitStack() as stack:
        for application in applications:
            stack.enter_context(application.agent.heap.frozen())
        yield rehearse


def run_side_by_side(jobs: Sequence[Job], seconds: float) -> list[int | Err]:
    """For each job, how many rounds it did, or the code of a call that was refused."""
    names = " beside ".join(job.name for job in jobs)
    jobs[0].application.bench.journal.record(Event(None, f"on several threads at once: {names}"))
    *first, last = jobs
    with last.application.agent.together():  # they leave with the last, so that they overlap however slow the link
        loops = [job.round.start(job.application.agent.new_lane(), None, seconds) for job in first]
    loops.append(last.round.start(last.application.agent.new_lane(), None, seconds))
    outcomes: list[int | Err] = []
    try:
        for job, loop in zip(jobs, loops, strict=True):
            try:
                outcomes.append(job.round.finish(loop).rounds)
            except OtherResult as other:
                outcomes.append(job.application.refusal_in(other))
    except ProductFailure as failure:
        failure.claim = None  # a program of one thread would not show it
        failure.add_note(f"  with {names}, at the same time")
        raise
    return outcomes
