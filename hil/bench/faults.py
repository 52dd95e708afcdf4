"""Start and stop the `faults` of boards.yaml. A note on disk outlives a run that is killed while one is on."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from hil.bench.locks import open_shared
from hil.board.host import run_on_host
from hil.board.real import RealBoard
from hil.config.schema import FaultConfig
from hil.errors import LabError, LinkLost

# Shared by the host's users, and kept when it restarts. A note holds names only, so it can make nobody run anything.
NOTE_FOLDER = Path("/var/tmp")


class Faults:
    def __init__(
        self, listed: Mapping[str, FaultConfig], boards: Mapping[str, RealBoard], bench_key: str, folder: Path
    ) -> None:
        """Commands for the host run in `folder`."""
        self._listed, self._boards, self._folder = listed, boards, folder
        self._note = NOTE_FOLDER / f"hil-{bench_key}.faults"

    @property
    def left_on(self) -> dict[str, str | None]:
        """By name. For a fault on a board, the value is the id of the boot in which it started."""
        try:
            return dict(json.loads(self._note.read_text() or "{}"))
        except FileNotFoundError:
            return {}
        except (OSError, ValueError, TypeError) as error:
            raise LabError(f"cannot read {self._note}, which lists the faults that are on", self._by_hand) from error

    def start(self, name: str) -> None:
        board = self._listed[name].board
        self._write(self.left_on | {name: self._boards[board].boot_id if board else None})
        self._run(name, "start")

    def stop(self, name: str) -> None:
        on, board = self.left_on, self._listed[name].board
        try:
            self._run(name, "stop")
        except LabError as error:
            # A reboot may have cleared it, and have left nothing for the command to undo.
            has_rebooted = board is not None and on.get(name) not in (None, self._boards[board].boot_id)
            if isinstance(error, LinkLost) or not has_rebooted:
                raise
        self._write({other: boot_id for other, boot_id in on.items() if other != name})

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
        return f"clear it by hand, and empty {self._note}"

    def _run(self, name: str, action: str) -> None:
        fault = self._listed[name]
        command = fault.start if action == "start" else fault.stop
        if fault.board:
            self._boards[fault.board].run_listed(command, f"check faults.{name}.{action}")
        else:
            run_on_host(command, self._folder, f"{name} fault's {action}")

    def _write(self, on: Mapping[str, str | None]) -> None:
        with suppress(PermissionError):  # another user's file can only be emptied
            if not on:
                self._note.unlink(missing_ok=True)
                return
        try:
            with open(open_shared(self._note), "w") as file:
                json.dump(on, file)
                file.truncate()
                os.fsync(file)
        except OSError as error:
            raise LabError(f"cannot write {self._note}: {error.strerror}", "check the host's disk") from error
