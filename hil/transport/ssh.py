"""A board's shell over SSH. It needs neither sftp nor scp."""

import os
import re
import selectors
import shlex
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress

import paramiko

from hil.config.schema import BoardConfig, SshConfig
from hil.errors import LabError, LinkLost
from hil.text import last_lines
from hil.transport.base import GRACE, MAX_OUTPUT, Completed, Overdue, Pipe, Sink, exports, too_much_output
from hil.transport.marks import JOB_AND_SESSION, signal_marked
from hil.transport.refusals import refusal
from hil.transport.ssh_login import SSH_ERRORS, log_in
from hil.transport.ssh_route import route

# The script comes on stdin: dropbear limits a command's length, and anyone on the board can read one.
_READ_SCRIPT = """exec sh -c 'IFS= read -r script; eval "$(printf %b "$script")"'"""
_RECEIVE_WINDOW = 16 * 2**20  # what a board's processes can print while the host attends to another board
_READ_SIZE = 2**20
_KEPT_CHATTER = 4096
_PACKET = 32704  # the most that paramiko sends at once


class SshShell:
    boot_id: str | None = None

    def __init__(self, board: str, config: BoardConfig, ssh: SshConfig, timeout: float, *, is_reflashed: bool) -> None:
        self._board, self._silence, self._exports = board, config.silence_timeout, exports(config.env)
        self._has_run_a_command = False
        self._transports = log_in(board, route(ssh), timeout, self._silence, is_reflashed=is_reflashed)

    def close(self) -> None:
        for transport in reversed(self._transports):
            transport.close()

    def execute(
        self, command: str, timeout: float, tag: str, stdin: Iterable[bytes] = (), stdout: Sink | None = None
    ) -> Completed:
        deadline = time.monotonic() + timeout
        # Marks cut off what start-up files print, and end the wait while a background child holds the pipes.
        mark = os.urandom(12).hex()
        script = (
            f"printf {mark}$$:; printf {mark}0: >&2; exec 3>&2 2>/dev/null; {JOB_AND_SESSION}\n"
            "trap : TERM\n"  # this shell must outlive a command's `kill 0`
            f"(HIL_JOB={tag}.$job exec sh -c {shlex.quote(command)} 2>&3 3>&-)\n"
            f"printf {mark}$?:; printf {mark}0: >&3"
        )
        out, err = bytearray(), bytearray()
        streams = _Marked(mark, stdout or out.extend), _Marked(mark, err.extend)
        with closing(self._open(script, min(self._silence, timeout + GRACE))) as channel:
            for chunk in stdin:
                if not self._send(channel, chunk):
                    break
            with suppress(*SSH_ERRORS):
                channel.shutdown_write()
            try:
                for _ in self._follow(channel, streams, deadline):
                    if len(out) + len(err) > MAX_OUTPUT:
                        raise too_much_output(self._board)
            except LinkLost:
                if self._has_run_a_command or not streams[0].chatter.strip() or streams[0].first is not None:
                    raise
                raise self._runs_no_command(streams[0].chatter) from None
            except BaseException as error:
                if streams[0].first is None:
                    raise self._no_shell(streams[0].chatter) if isinstance(error, Overdue) else error from None
                self._ask(signal_marked(f"{tag}.{streams[0].first}"), GRACE)
                channel.status_event.wait(GRACE)
                raise Overdue(bytes(out + err)) if isinstance(error, Overdue) else error from None
            # dropbear may drop the next command if a channel is closed before its exit status.
            channel.status_event.wait(GRACE)
        if streams[0].first is None:
            raise self._runs_no_command(streams[0].chatter + streams[1].chatter)
        self._has_run_a_command, status = True, streams[0].last
        return Completed(128 + 9 if status is None else status, bytes(out), bytes(err))

    def open_hub(self, path: str, prefix: str, tag: str) -> Pipe | None:
        channel = self._open(
            f"{JOB_AND_SESSION}; HIL_JOB={tag}.$job exec {prefix} {shlex.quote(path)} {tag} 2>&1", self._silence
        )
        pipe = _ChannelPipe(self, channel)
        chatter = b""
        try:
            while tag.encode() not in chatter or chatter.partition(tag.encode())[2] == b"":
                if not (data := channel.recv(_READ_SIZE)):
                    channel.status_event.wait(GRACE)
                    channel.close()
                    return None
                chatter = chatter[-_READ_SIZE:] + data
        except SSH_ERRORS as error:
            raise self._no_shell(chatter) from error
        pipe.early = chatter.partition(tag.encode())[2]
        return pipe

    def _ask(self, command: str, timeout: float) -> None:
        """Run a command that takes no time. paramiko's own keep-alive asks for no answer."""
        with closing(self._open(command, timeout)) as channel:
            if not channel.status_event.wait(timeout) or not self._transports[-1].is_active():
                raise self._lost("it does not answer")

    def _follow(self, channel: paramiko.Channel, streams: tuple[_Marked, _Marked], deadline: float) -> Iterator[None]:
        with selectors.DefaultSelector() as selector:
            selector.register(channel, selectors.EVENT_READ)
            while any(stream.last is None for stream in streams):
                if (left := deadline - time.monotonic()) <= 0:
                    raise Overdue(b"")
                ended = channel.eof_received or channel.closed
                if channel.recv_ready():
                    streams[0].feed(channel.recv(_READ_SIZE))
                elif channel.recv_stderr_ready():
                    streams[1].feed(channel.recv_stderr(_READ_SIZE))
                elif ended:
                    self._ask(":", GRACE)  # either the link went, or the command killed the shell around it
                    return
                elif not selector.select(min(left, self._silence / 2)) and left > self._silence / 2:
                    self._ask(":", min(self._silence, left - self._silence / 2 + GRACE))
                yield

    def _open(self, script: str, timeout: float) -> paramiko.Channel:
        line = (self._exports + script).replace("\\", "\\\\").replace("\n", "\\n") + "\n"
        try:
            with self._closing_after(timeout):  # exec_command has no timeout of its own
                channel = self._transports[-1].open_session(window_size=_RECEIVE_WINDOW)
                with suppress(paramiko.SSHException):  # it also raises if the server has answered and closed at once
                    channel.exec_command(_READ_SCRIPT)
        except paramiko.ChannelException as error:
            raise self._runs_no_command(error.text.encode()) from error
        except SSH_ERRORS as error:
            raise self._lost("it does not answer") from error
        channel.settimeout(self._silence)
        self._send(channel, line.encode(errors="surrogateescape"))
        return channel

    def _send(self, channel: paramiko.Channel, data: bytes) -> bool:
        """False if the command has stopped reading."""
        sent, deadline = 0, time.monotonic() + self._silence
        while sent < len(data):
            try:
                if not (count := channel.send(data[sent : sent + _PACKET])):
                    raise EOFError
            except SSH_ERRORS as error:
                # A channel has one timeout for both ways, and a reader may have shortened it.
                if isinstance(error, TimeoutError) and time.monotonic() < deadline:
                    continue
                if channel.closed and self._transports[-1].is_active():
                    return False
                raise self._lost("it takes no more data") from error
            sent, deadline = sent + count, time.monotonic() + self._silence
        return True

    @contextmanager
    def _closing_after(self, timeout: float) -> Iterator[None]:
        watchdog = threading.Timer(timeout, self.close)
        watchdog.start()
        try:
            yield
        finally:
            watchdog.cancel()

    def _no_shell(self, chatter: bytes) -> LabError:
        """A command has not started in time."""
        return self._runs_no_command(chatter) if chatter.strip() else self._lost("it does not answer")

    def _runs_no_command(self, chatter: bytes) -> LabError:
        said = last_lines(((self._transports[-1].get_banner() or b"") + chatter).decode(errors="replace"))
        self.close()
        cause = f"the SSH server accepts the login, but runs no command. It said:\n{said}"
        return refusal(self._board, cause, "give ssh.user a shell and no forced command; `ssh HOST true` must work")

    def _lost(self, sign: str) -> LinkLost:
        self.close()
        return LinkLost(f"lost the SSH link: {sign}", "check the board's power and network cable", board=self._board)


class _Marked:
    """Passes on what lies between two marks, each followed by a number."""

    def __init__(self, mark: str, sink: Sink) -> None:
        self._pattern, self._sink = re.compile(mark.encode() + rb"(\d+):"), sink
        self._mark = mark.encode()
        self._held = b""
        self.chatter = b""
        """What came in place of the first mark."""
        self.first: int | None = None
        self.last: int | None = None

    def feed(self, data: bytes) -> None:
        self._held += data
        if self.first is None:
            self.chatter = (self.chatter + data)[-_KEPT_CHATTER:]
        while self.last is None and (found := self._pattern.search(self._held)):
            if self.first is None:
                self.first = int(found[1])
            else:
                self._sink(self._held[: found.start()])
                self.last = int(found[1])
            self._held = self._held[found.end() :]
        # Hold back only what could be the start of a mark.
        starts = range(max(0, len(self._held) - len(self._mark) - 12), len(self._held))
        cut = next(
            (at for at in starts if self._mark.startswith(self._held[at : at + len(self._mark)])), len(self._held)
        )
        if self.first is not None and self.last is None:
            self._sink(self._held[:cut])
        self._held = self._held[cut:]


class _ChannelPipe:
    chunk = 4 * _PACKET - 32  # four full packets, with room for the message heads
    window = 8
    byte_time = 0.0
    heard_at = None
    remedy = "check the board"

    def __init__(self, shell: SshShell, channel: paramiko.Channel) -> None:
        self._shell, self._channel = shell, channel
        self.early = b""

    def send(self, messages: bytes) -> None:
        if not self._shell._send(self._channel, messages):
            raise self._shell._lost("hil's hub on the board has ended")

    def receive(self, timeout: float) -> bytes:
        if self.early:
            early, self.early = self.early, b""
            return early
        self._channel.settimeout(max(timeout, 0.001))
        try:
            data = self._channel.recv(_READ_SIZE)
        except TimeoutError:
            return b""
        except SSH_ERRORS:
            data = b""
        if not data:
            raise self._shell._lost("the connection was closed")
        return data

    def close(self) -> None:
        self._shell.close()
