"""Start and stop the `faults` of boards.yaml. A note on disk outlives a run that is killed while one is on."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from hil.bench.locks import note_files, ways_in, write_note
from hil.board.host import run_on_host
from hil.board.real import RealBoard
from hil.config.schema import FaultConfig
from hil.errors import LabError, LinkLost


class Faults:
    def __init__(self, listed: Mapping[str, FaultConfig], boards: Mapping[str, RealBoard], folder: Path) -> None:
        """Commands for the host run in `folder`."""
        self._listed, self._boards, self._folder = listed, boards, folder
        ways = [way for board in boards.values() if board.role == "rc" for way in ways_in(board.config)]
        self._notes = note_files(ways, "faults")  # they hold names only, so they can make nobody run anything

    @property
    def left_on(self) -> list[str]:
        names: set[str] = set()
        for note in self._notes:
            try:
                names.update(note.read_text(errors="replace").splitlines())
            except FileNotFoundError:
                continue
            except OSError as error:
                raise LabError(f"cannot read {note}, which lists the faults that are on", self._by_hand) from error
        return sorted(names)

    def start(self, name: str) -> None:
        self._write([*self.left_on, name])
        self._run(name, "start")

    def stop(self, name: str) -> None:
        self._run(name, "stop")
        self._write([other for other in self.left_on if other != name])

    def clear(self, notify: Callable[[str], object], *, on_boards_too: bool = True) -> None:
        """Raises LabError while any is left on."""
        for name in self.left_on:
            if name not in self._listed:
                raise LabError(
                    f"an earlier run left the fault {name} on, and this bench does not list it", self._by_hand
                )
            if on_boards_too or not self._listed[name].board:
                notify(f"stopping the fault {name}, which was left on")
                try:
                    self.stop(name)
                except LinkLost:
                    raise
                except LabError as error:
                    cause = f"the fault {name} is still on: {error.cause}"
                    raise LabError(cause, f"correct its stop command, or {self._by_hand}") from error

    @property
    def _by_hand(self) -> str:
        return f"clear it by hand, and empty {' and '.join(map(str, self._notes))}"

    def _run(self, name: str, action: str) -> None:
        fault = self._listed[name]
        command = fault.start if action == "start" else fault.stop
        if fault.board:
            self._boards[fault.board].run_listed(command, f"check faults.{name}.{action}")
        else:
            run_on_host(command, self._folder, f"{name} fault's {action}")

    def _write(self, names: list[str]) -> None:
        for note in self._notes:
            with suppress(PermissionError):  # another user's file can only be emptied
                if not names:
                    note.unlink(missing_ok=True)
                    continue
            write_note(note, "".join(f"{name}\n" for name in names))
