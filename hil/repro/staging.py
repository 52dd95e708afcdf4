"""What a test did besides the calls of the process that failed, and how programs and steps can act that out."""

from dataclasses import replace

from hil.agent.operations import AsUsual, Call, Command, Event, FaultSwitched, Operation, Paused, Put, Signalled
from hil.board.process import Process
from hil.repro.failure import Failure

_MOST_TOLD = 5


def what_else_was_done(failure: Failure) -> str:
    found = [text for each in _others(failure) if (text := _describe(each))]
    return "; ".join(
        sorted(dict.fromkeys(found), key=lambda text: "SIGKILL" in text)[:_MOST_TOLD]
    )  # kills mostly tidy up


def has_several_threads(failure: Failure) -> bool:
    return len({each.lane for each in failure.operations if isinstance(each, Call)}) > 1


def staged(failure: Failure) -> Failure | None:
    """With a program for each service that the test has started or signalled, its own pauses, and steps by hand.

    None if it has done more than that.
    """
    own, others = failure.process, _others(failure)
    if not own or has_several_threads(failure):
        return None
    serving = {
        each.board: each.process for each in failure.record if isinstance(each, Call) and each.board != own.board
    }
    steps, touched = set[Operation](), set[Process]()
    for each in others:
        process = each.process
        if process and process.board != own.board and serving.get(process.board) not in (process, None):
            continue  # one that was replaced
        if process and process is serving.get(process.board):
            touched.add(process)
            steps |= {each} if isinstance(each, Signalled) else set()
            if not isinstance(each, Call | Signalled):
                return None
        elif (isinstance(each, Paused) and process is own) or (isinstance(each, FaultSwitched) and each.is_on):
            steps.add(each)
        else:
            return None
    services = {
        each.board: [step for step in failure.record if step.process is each and not isinstance(step, Event)]
        for each in touched
    }
    if not (steps or services) or not all(_only_serves(failure, each) for each in services.values()):
        return None
    wanted = {*failure.operations, *steps}
    operations = [each for each in failure.record if each in wanted]
    return replace(failure, operations=operations, services=dict(sorted(services.items())), is_staged=True)


def _only_serves(failure: Failure, operations: list[Operation]) -> bool:
    """Its calls come before the RC's, and the last of them, alone on its thread, is the one that serves."""
    *first, last = (each for each in operations if isinstance(each, Call))
    return all(call.lane != last.lane and call.result for call in first) and failure.record.index(last) < _start(
        failure
    )


def _start(failure: Failure) -> int:
    """Where the process makes its first call that counts."""
    own = (isinstance(each, Call) and each.process is failure.process and not each.helper for each in failure.record)
    return next((at for at, is_own in enumerate(own) if is_own), len(failure.record))


def _others(failure: Failure) -> list[Operation]:
    """Since the bench was last as usual. A process on the RC that was over before this one set to work is left out."""
    record, own = failure.record, failure.process
    if not own:
        return []
    usual = max((at for at, each in enumerate(record) if isinstance(each, AsUsual)), default=-1)
    kills = (each for each in record[: _start(failure)] if isinstance(each, Signalled) and each.name == "KILL")
    gone = {each.process for each in kills if each.process and each.process.board == own.board}
    return [
        each
        for each in record[usual + 1 :]
        if each.process not in gone
        and (
            isinstance(each, Event)
            or (isinstance(each, Command | Put) and each.board != own.board)
            or (isinstance(each, Call) and each.process is not own and not each.helper)
        )
    ]


def _describe(operation: Operation) -> str:
    if isinstance(operation, Call) and operation.process:
        return f"calls in a second process, the {operation.process.name} on {operation.board}"
    if isinstance(operation, Command | Put):
        return f"a command or a file on {operation.board}"
    return operation.text if isinstance(operation, Event) else ""
