"""Commands from boards.yaml that run on a board. What their variables hold is shown nowhere."""

from shlex import quote

from hil.board.base import failed_command
from hil.board.session import Session
from hil.config.written import as_written, without_values
from hil.errors import CommandTimeout
from hil.transport.base import Completed, Overdue

TIMEOUT = 600
_KEPT_LINES = 200


def run_in(session: Session, board: str, workdir: str, command: str, timeout: float, then: str = ":") -> Completed:
    """The end of all that it printed is the result's stdout. `then` runs if it succeeds."""
    # Its output goes to a file, so that a daemon that it starts is not tied to this connection.
    script = (
        f'mkdir -p {quote(workdir)};log={quote(workdir)}/.listed-$$;(umask 77;:>"$log")\n'
        f'(eval {quote(command)}) >"$log" 2>&1\n'  # before `&&`, a `set -e` in it would do nothing
        f'(exit $?)&&{then};status=$?;tail -n {_KEPT_LINES} "$log";rm -f "$log";exit $status'
    )
    try:
        done = session.run_unseen(script, timeout)
    except Overdue:
        cause = f"`{as_written(command)}` did not end within {timeout:g} s, and was killed"
        raise CommandTimeout(cause, "try it with `hil exec`", board=board) from None
    return Completed(done.returncode, done.stdout_bytes + done.stderr_bytes, b"")


def require_success(board: str, command: str, done: Completed, remedy: str) -> None:
    if done.returncode:
        shown = Completed(done.returncode, without_values(done.stdout, command).encode(), b"")
        raise failed_command(board, as_written(command), shown, remedy)
