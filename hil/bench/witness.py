"""Gathers the facts of an attempt. It also watches the product's processes, whose ends a test may never notice."""

import signal
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from hil.agent.base import Agent
from hil.agent.journal import CallContext
from hil.agent.operations import Command, Event, Paused, Put, Signalled
from hil.board.base import Board, Source
from hil.board.process import Process, Signal
from hil.verdict.facts import Called, Crash, Evidence, Fact, FaultStarted, Killed, OutOfMemory, Raised, Symptom

_CRASHES = {128 + signal.Signals[f"SIG{name}"] for name in ("ILL", "TRAP", "ABRT", "BUS", "FPE", "SEGV", "SYS")}
_FROM_OUTSIDE = {128 + signal.Signals[f"SIG{name}"] for name in ("HUP", "INT", "KILL", "TERM")}


class Witness:
    def __init__(self, boards: Sequence[Board], calls: CallContext) -> None:
        self._boards, self._calls = boards, calls
        self.on_alarm: Callable[[Evidence], object] = lambda _: None
        self._began = time.monotonic()
        self._facts: list[Fact] = []
        self._running: dict[Process, Agent | None] = {}
        self._allocated: dict[tuple[str, int], int] = {}
        """For each process that was killed from outside: how many KiB the test had allocated in it."""
        for board in boards:
            board.on_command = partial(self._note_command, board.name)
            board.on_put = partial(self._note_put, board.name)
            board.on_event = self._note_event

    def report(self, fact: Fact) -> None:
        self._facts.append(fact)

    def alarm(self, fact: Fact) -> None:
        """At once, on another thread, for what a console shows. The fact is reported later, once it is checked."""
        excuses = [known for known in self._facts if isinstance(known, FaultStarted)]
        self.on_alarm(Evidence(self._began, (*excuses, fact)))

    def watch(self, process: Process, agent: Agent | None = None) -> None:
        self._running[process] = agent
        process.on_signal, process.on_pause = partial(self._note_signal, process), partial(self._note_pause, process)

    def overlook(self, process: Process) -> None:
        """One that never got as far as the product's code."""
        del self._running[process]

    def begin_attempt(self) -> None:
        """Facts from bringing the bench up stay, so that a panic at boot counts against the next test."""
        self._began = time.monotonic()
        self._calls.begin_journal()

    def evidence(self) -> Evidence:
        return Evidence(self._began, tuple(map(self._with_owner, self._facts)))

    def forget(self) -> None:
        """Once the attempt is judged."""
        self._facts, self._allocated = [], {}
        alive = {process for board in self._boards for process in board.processes}
        self._running = {process: agent for process, agent in self._running.items() if process in alive}

    def note_last_call(self) -> None:
        call = next((call for call in reversed(self._calls.journal.latest_calls()) if not call.helper), None)
        commands = [board.commands[-1] for board in self._boards if board.commands]
        ended_at, status = max(commands, default=(0, 0))
        if ended_at > (call.started_at if call else self._began):
            self.report(Called(f"a command -> {status}", status == 0, at=ended_at))
        elif call:
            self.report(Called(f"{call} -> {call.result}", call.succeeded, call.function, at=call.started_at))

    def note_ended_processes(self) -> None:
        for process in [process for process in self._running if process.ended]:
            agent, status = self._running.pop(process), process.returncode
            if agent and agent.hang:
                self.report(Raised(Symptom.HANG, agent.hang))
            if process.asked_to_end and status not in _CRASHES:
                continue
            text = agent.describe_end() if agent else process.describe_end()
            if status in _FROM_OUTSIDE:
                self._allocated[process.board, process.pid] = agent.heap.reserved // 1024 if agent else 0
                self.report(Killed(process.board, text, process.pid, at=self._began))
            elif status in _CRASHES or agent:  # any other program's status is for the test to judge
                self.report(Crash(process.board, text, by_signal=status in _CRASHES))

    def _note_command(self, board: str, line: str, has_output: bool) -> None:
        self._calls.journal.record(Command(None, board, line, has_output), len(line))

    def _note_put(self, board: str, content: Source, path: str) -> None:
        self._calls.journal.record(Put(None, board, path, content), len(content) if isinstance(content, bytes) else 0)

    def _note_signal(self, process: Process, name: Signal) -> None:
        self._calls.journal.record(Signalled(process, f"send SIG{name} to the {process.name} on {process.board}", name))

    def _note_pause(self, process: Process, seconds: float) -> None:
        text = f"pause the {process.name} on {process.board} for {seconds:g} s"
        self._calls.journal.record(Paused(process, text, seconds))

    def _note_event(self, text: str) -> None:
        self._calls.journal.record(Event(None, text))

    def _with_owner(self, fact: Fact) -> Fact:
        if isinstance(fact, OutOfMemory) and (fact.board, fact.pid) in self._allocated:
            return replace(fact, ours=True, allocated_by_test=self._allocated[fact.board, fact.pid])
        return fact
