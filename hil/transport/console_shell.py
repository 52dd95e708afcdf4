"""A board's shell over a noisy console, with nothing but BusyBox on the board.

One typed command starts a loop that reads requests. A request holds its text twice and its length, an answer
its text three times, and each counts only if these agree, so no checksum tool is needed. Every request can be
repeated without harm. A request is a comment with no space in it, so one that reaches the interactive shell runs
nothing. The loop ends after 9 s without a request, which gives the console back even if the host was killed.
"""

import base64
import itertools
import os
import re
import shlex
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from hil.config.schema import BoardConfig
from hil.errors import LabError, LinkLost
from hil.transport.base import (
    DRAIN_TIME,
    FULL_WORKDIR_REMEDY,
    GRACE,
    MAX_OUTPUT,
    READ_BOOT_ID,
    Completed,
    Overdue,
    Pipe,
    Sink,
    exports,
    too_much_output,
)
from hil.transport.board_state import Event
from hil.transport.console import Console
from hil.transport.console_login import Login
from hil.transport.console_pipe import ConsolePipe
from hil.transport.marks import JOB_AND_SESSION
from hil.transport.terminal import INTERRUPT

_LOOP = 'while IFS=: read -rt9 a b;do [ "$a:${#a}" = "$b" ]&&eval "$(printf "$a")";done'
# dash's `read` has no time limit.
_START_LOOP = (
    f"""for s in sh bash "busybox sh";do echo|$s -c "read -t9 a" 2>&-&&exec $s -c '{_LOOP}';done;echo "$s" lacks"""
)
_NO_FIT_SHELL = "busybox sh lacks"
_LOOP_IDLE_LIMIT = 7.0
_TRIES_TO_END = 8
_LEAST_ALLOWANCE, _MOST_ALLOWANCE = 0.1, 2.0
_ANSWER = 'r(){ echo "<$1:$2:$2:$2:$1>";}'
_NEEDS_ESCAPE = re.compile(rb"[^A-Za-z0-9+/=._,-]")
_UPLOAD_BYTES, _DOWNLOAD_BYTES, _SCRIPT_BYTES = 180, 144, 80  # sized so that most lines survive noise

_ENCODERS = {"base64": "base64", "hexdump": "hexdump -ve '1/1 \"%02x\"'", "od": "od -An -v -tx1"}
# Input lines carry their number, so that one sent twice can be dropped.
_DECODERS = {
    "base64": "uniq|cut -d, -f2|base64 -d",
    "awk": """awk -F, 'NR==1||$1!=p{o="";v=b=0;for(i=1;i<=length($2);i++){
k=index("ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/",substr($2,i,1))
if(k){v=v%256*64+k-1;b+=6;if(b>7){b-=8;d=b==4?16:b?4:1;o=o sprintf("\\\\%o",int(v/d)%256)}}}
print o}{p=$1}'|while read -r l;do printf "$l";done""",
}
_SIZES = "$(wc -c<1),$(wc -c<2)"
# Output goes through pipes, because `>/dev/stderr` would empty a file. Only the command itself heeds its `kill 0`.
_JOB = f"""t=$2;. ./env;cd ./$1;echo $$>pid;{JOB_AND_SESSION};trap "" TERM
c(){{ cat>$1||{{ :>cut;cat>/dev/null;}};}}
{{ {{ {{ [ -e in ]&&. ./decode<in;}}|(set -- "$(cat s*)";cd;trap - TERM;HIL_JOB=$t.$job exec sh -c "$1" 2>&3 3>&-)
echo $?>rc||:>cut;}}|c 1;}} 3>&1|c 2;echo {_SIZES}>end"""
_JOB_STATE = "g= r= e=;read p<pid&&! kill -0 $p&&g=gone;read r<rc;read e<end;[ -e cut ]&&e=cut;echo $g/$r/$e"


class ConsoleShell:
    def __init__(self, console: Console, config: BoardConfig, timeout: float) -> None:
        self._console, self._config, self._claim = console, config, console.claim()
        self._folder = f"{config.workdir}/.console"
        self._numbers = itertools.count(int.from_bytes(os.urandom(1)) * 10)
        self._one_at_a_time = threading.RLock()
        self.boot_id: str | None = None
        self._answered_at: float | None = None
        self._has_job_script = False
        self._tools: dict[str, bool] = {}
        """Whether the board has each of those that have been needed."""
        self._deadline = float("inf")
        self._allowance = _LEAST_ALLOWANCE
        """Seconds that the board gets for a request, besides the line's time."""
        self._echoed_at, give_up = 0.0, time.monotonic() + timeout
        self._enter_loop(lambda: give_up)
        self._prepare_folder()

    def close(self) -> None:
        with self._one_at_a_time:
            if self._answered_at and self._console.plugged_in and self._console.state.is_up:
                self._end_loop()
            self._answered_at = None
            self._claim.release()

    def _end_loop(self) -> None:
        """Root's prompt shows that it has ended. Other prompts are not known, so the loop says so too."""
        request = _request(f"cd /;rm -rf {shlex.quote(self._folder)};echo loop ends;exit")
        for _ in range(_TRIES_TO_END):
            self._claim.type(b"\n" + request)
            heard = self._console.hear(lambda heard: b"# " in heard, 0.3 + len(request) * self._console.byte_time)
            if b"# " in heard or b"loop ends" in heard:
                return

    def execute(
        self, command: str, timeout: float, tag: str, stdin: Iterable[bytes] = (), stdout: Sink | None = None
    ) -> Completed:
        with self._one_at_a_time:
            if not self._has_job_script:
                self._write_script("job", _JOB)
                self._has_job_script = True
            job = next(self._numbers)
            self._write_pieces(f"{job}/s", command, first=f"mkdir -p {job}")
            self._upload(job, stdin)
            self._ask(
                f"[ -e {job}/on ]||{{ :>{job}/on;sh -c 'set -m;sh job {job} {tag} </dev/null >/dev/null 2>&1&';}}"
            )
            status, out_size, err_size = self._await(job, timeout)
            if err_size + (0 if stdout else out_size) > MAX_OUTPUT:
                raise too_much_output(self._console.board)
            out = bytearray()
            for chunk in self._download(f"{job}/1", out_size):
                (stdout or out.extend)(chunk)
            err = b"".join(self._download(f"{job}/2", err_size))
            self._ask(f"rm -r {job}")
            return Completed(status, bytes(out), err)

    def open_hub(self, path: str, prefix: str, tag: str) -> Pipe | None:
        if self._ask(f"[ -x {shlex.quote(path)} ]&&echo yes") != "yes":
            return None
        key, baud = int.from_bytes(os.urandom(4)), int(10 / self._console.byte_time)
        launch = f"{prefix} {shlex.quote(path)} {tag} {key} {baud}"
        self._write_script("hub", f". ./env;cd;rm -rf {shlex.quote(self._folder)};exec {launch}")
        pipe = ConsolePipe(self._console, key)
        self._answered_at = None
        try:
            for wait in (0.2, 0.3, 0.5, 1, 1, 2):
                pipe.claim.write(b"\n" + _request(". ./hub"))
                with self._console.changed:
                    if self._console.changed.wait_for(lambda: pipe.heard_at, wait + 100 * self._console.byte_time):
                        return pipe
        except BaseException:
            pipe.close()
            raise
        self._claim = self._console.claim()
        self._prepare_folder()
        return None

    def _prepare_folder(self) -> None:
        self._store("rm -rf ./*;echo>env")
        self._has_job_script = False
        if self._config.env:
            self._write_script("env", exports(self._config.env))

    def _enter_loop(self, give_up: Callable[[], float]) -> None:
        workdir, folder, entered = shlex.quote(self._config.workdir), shlex.quote(self._folder), None
        has_tried = False
        while entered is None:
            if _NO_FIT_SHELL in self._console.last_text() and has_tried:
                raise LabError(
                    "the console needs a shell whose `read` takes -t, and the board's sh does not",
                    "install bash or BusyBox on the board, or use SSH",
                    board=self._console.board,
                )
            login = Login(self._claim, self._config.loader, give_up() - time.monotonic())
            login.run(_START_LOOP, interrupt=has_tried or self.boot_id is not None)
            has_tried = True
            self._echoed_at = time.monotonic()
            greeting = f"{_ANSWER};(umask 22;mkdir -p {workdir});mkdir -pm700 {folder};cd {folder}"
            self._claim.write(_request(greeting))
            entered = self._exchange(f"[ -w . -a ${{PWD##*/}} = .console ]&&{READ_BOOT_ID}", 4, greeting)
        if not entered:
            self._claim.type(INTERRUPT)
            raise self._cannot_write()
        if self.boot_id not in (None, entered):
            self._answered_at = None
            raise LinkLost("the board has rebooted", board=self._console.board)
        self.boot_id = entered

    def _exchange(self, command: str, tries: int, preamble: str = "") -> str | None:
        """Each try has a number of its own, so that a late answer shows how slow the board is."""
        sent_at: dict[int, float] = {}
        for attempt in range(tries):
            if self.boot_id and self._console.state.is_starting:  # any key could stop the boot
                self._answered_at = None
                raise LinkLost("the board has rebooted", board=self._console.board)
            if attempt and preamble:
                self._claim.write(b"\n" + _request(preamble))
            sent_at[number := next(self._numbers)] = time.monotonic()
            request = _request(f'r {number} "$({command})"')
            answer = re.compile(rb"<(%s):([^\s:]*):\2:\2:\1>" % b"|".join(b"%d" % each for each in sent_at))
            # After a lost line end, the board still holds the last request.
            self._claim.type(b"\n" * bool(attempt) + request)
            on_the_line = (len(request) + 600 + 8 * len(preamble)) * self._console.byte_time
            wait = on_the_line + min(self._allowance * 2**attempt, _MOST_ALLOWANCE)
            if found := answer.search(self._console.hear(answer.search, wait)):
                self._answered_at = time.monotonic()
                # On a slow board, requests that are repeated too soon pile up, and make it slower still.
                taken = self._answered_at - sent_at[int(found[1])] - on_the_line
                self._allowance = max(2 * taken, self._allowance / 2, _LEAST_ALLOWANCE)
                self._console.state.note(Event.ANSWERED)
                return found[2].decode()
            if time.monotonic() > self._deadline:
                break
        return None

    def _ask(self, command: str) -> str:
        """What the command prints, which must hold no space or colon. It may run more than once."""
        begun, silence = time.monotonic(), self._config.silence_timeout

        def give_up() -> float:
            """A shell that still echoes is not silent, however many requests the line has damaged."""
            return min(
                max(begun, self._echoed_at) + silence, begun + silence + self._config.connect_timeout, self._deadline
            )

        if not self._answered_at or begun > self._answered_at + _LOOP_IDLE_LIMIT:
            self._enter_loop(give_up)
        while (answer := self._exchange(command, 5)) is None:
            self._answered_at = None
            self._enter_loop(give_up)
        return answer

    def _store(self, command: str) -> None:
        if self._ask(f"{command}&&echo ok") != "ok":
            has_folder = self._ask(f"[ -d {shlex.quote(self._folder)} ]&&echo yes")
            raise self._cannot_write() if has_folder else self._folder_has_gone()

    def _folder_has_gone(self) -> LinkLost:
        """Only a new login makes it again."""
        return LinkLost(
            f"{self._config.workdir} has been removed, and with it the result of hil's last command",
            "keep it out of what is cleared, or set the board's workdir to another folder",
            board=self._console.board,
        )

    def _cannot_write(self) -> LabError:
        return LabError(
            f"cannot write to {self._config.workdir}: it is read-only or full",
            FULL_WORKDIR_REMEDY,
            board=self._console.board,
        )

    def _write_pieces(self, prefix: str, text: str, *, first: str = "", then: str = "") -> None:
        """`first` and `then` go with the first and the last piece, which saves a request each."""
        data = text.encode(errors="surrogateescape")
        starts = range(0, len(data) or 1, _SCRIPT_BYTES)
        for number, start in enumerate(starts):
            piece = data[start : start + _SCRIPT_BYTES].decode("ascii", "surrogateescape")
            # Without the space, a piece of only digits would name a file descriptor.
            write = f"printf %s {shlex.quote(piece)} >{prefix}{number:05}"
            parts = [first if start == 0 else "", write, then if start == starts[-1] else ""]
            self._store("&&".join(filter(None, parts)))

    def _write_script(self, name: str, text: str) -> None:
        self._write_pieces(f"{name}.", text, then=f"cat {name}.*>{name}")

    def _choose(self, choices: dict[str, str]) -> str:
        for name in choices:
            if name not in self._tools:
                use = "awk 1" if name == "awk" else name
                self._tools[name] = self._ask(f"{use} </dev/null >/dev/null 2>&1&&echo yes") == "yes"
            if self._tools[name]:
                return name
        raise LabError(
            f"the console needs one of {', '.join(choices)} on the board",
            "enable one in BusyBox, or use SSH",
            board=self._console.board,
        )

    def _upload(self, job: int, stdin: Iterable[bytes]) -> None:
        lines = (chunk[at : at + _UPLOAD_BYTES] for chunk in stdin for at in range(0, len(chunk), _UPLOAD_BYTES))
        for number, line in enumerate(lines):
            if number == 0:
                self._write_script(f"{job}/decode", _DECODERS[self._choose(_DECODERS)])
            self._store(f"echo {number},{base64.b64encode(line).decode()}>>{job}/in")

    def _await(self, job: int, timeout: float) -> list[int]:
        """Returns its status, and the sizes of its two outputs."""
        deadline = time.monotonic() + timeout
        self._deadline = deadline + GRACE
        try:
            return self._poll(job, deadline)
        except LinkLost:
            raise
        except BaseException:
            self._ask(f"kill -9 -$(cat {job}/pid) 2>&-;rm -r {job}")
            raise
        finally:
            self._deadline = float("inf")

    def _poll(self, job: int, deadline: float) -> list[int]:
        pause, ended_at = 0.01, None
        while state := self._ask(f"exec 2>&-;cd ./{job}||exit;{_JOB_STATE}"):
            is_gone, status, sizes = state.split("/")
            if status or is_gone:
                ended_at = ended_at or time.monotonic()
                self._deadline = float("inf")
                if sizes == "cut":
                    raise self._cannot_write()
                if sizes:
                    return [int(status or 128 + 9), *map(int, sizes.split(","))]
                # It has killed its own group, or a child that it left behind keeps the pipes open.
                if is_gone or time.monotonic() > ended_at + DRAIN_TIME:
                    self._store(f"cd ./{job}&&echo {_SIZES}>end")
            elif time.monotonic() > deadline:
                size = int(self._ask(f"cat {job}/1|wc -c|tr -d ' '"))
                raise Overdue(b"".join(self._download(f"{job}/1", min(size, _DOWNLOAD_BYTES))))
            time.sleep(pause)
            pause = min(2 * pause, 0.25)
        raise self._folder_has_gone()

    def _download(self, path: str, size: int) -> Iterator[bytes]:
        for block, start in enumerate(range(0, size, _DOWNLOAD_BYTES)):
            encoder = self._choose(_ENCODERS)
            text = self._ask(
                f"dd if={path} bs={_DOWNLOAD_BYTES} skip={block} count=1 2>/dev/null|{_ENCODERS[encoder]}|tr -d ' \\n'"
            )
            chunk = (base64.b64decode(text) if encoder == "base64" else bytes.fromhex(text))[: size - start]
            if len(chunk) != min(_DOWNLOAD_BYTES, size - start):
                raise LabError(
                    "cannot read a command's output back", "the board needs dd and tr", board=self._console.board
                )
            yield chunk


def _request(script: str) -> bytes:
    text = _NEEDS_ESCAPE.sub(lambda found: b"\\%03o" % found[0][0], script.encode(errors="surrogateescape"))
    copy = b"#\\n%s\\n" % text
    return b"%s:%s:%d\n" % (copy, copy, len(copy))
