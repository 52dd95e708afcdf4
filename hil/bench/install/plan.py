"""The steps that install one build on one bench, checked before any board is touched."""

import hashlib
from collections.abc import Mapping

from hil.bench.install.needs import files_read_by, missing_file
from hil.bench.install.notes import own_salt
from hil.board.real import RealBoard
from hil.config.build import Build, fingerprint_of
from hil.config.load import Lab
from hil.config.schema import InstallStep
from hil.config.written import variables_of
from hil.errors import ConfigError

_IF_IT_IS_MADE = "; for a file that the step itself makes, write $HIL_BUILD without braces"


class Plan:
    def __init__(self, lab: Lab, bench: str, boards: Mapping[str, RealBoard]) -> None:
        """Raises ConfigError if the install could not start."""
        assert lab.build
        self.build, self.folder, self._document, self._bench = lab.build, lab.folder, lab.document, bench
        self.steps = {boards[name]: board.install for name, board in lab.benches[bench].boards.items() if board.install}
        lab.require_variables(bench, installing=True)
        for board in self.steps:
            self._check_ways_in(board)
            self.check_files(board)
        of_build = self.build.fingerprint() if self.steps else ""
        self.fingerprints = {board: _fingerprint(self.build, of_build, steps) for board, steps in self.steps.items()}
        """For each board: equal for two installs that leave it the same."""

    def preparations(self, board: RealBoard) -> int:
        """How many steps for the host come before the others. Steps that are all for the host may flash the board."""
        return next((number for number, step in enumerate(self.steps[board]) if not step.host), 0)

    def needs_it_to_boot(self, board: RealBoard) -> bool:
        """Whether the first step that is not for the host needs a login."""
        return next((not step.loader for step in self.steps.get(board, []) if not step.host), False)

    def check_files(self, board: RealBoard, done: int = 0) -> None:
        """Of the steps that remain once so many are done."""
        steps = self.steps[board]
        for number in range(done, len(steps)):
            if file := missing_file(steps[number], steps[done:number], self.build.folder, self.folder):
                cause = f"names {file}, which {'cannot be read' if file.exists() else 'does not exist'}"
                may_be_an_output = steps[number].host and file.is_relative_to(self.build.folder)
                raise self._mistake(
                    board, number, cause, f"check that path{_IF_IT_IS_MADE if may_be_an_output else ''}"
                )

    def _check_ways_in(self, board: RealBoard) -> None:
        for number, step in enumerate(self.steps[board]):
            if step.loader and not board.config.serial:
                raise self._mistake(board, number, f"needs a console, and {board.name} has no serial", "add serial")
            if (step.board or step.put) and not board.config.has_login:
                raise self._mistake(board, number, f"needs a login, and {board.name} has none", "add ssh or serial")

    def _mistake(self, board: RealBoard, number: int, cause: str, remedy: str) -> ConfigError:
        return self._document.mistake(("benches", self._bench, "boards", board.name, "install", number), cause, remedy)


def _fingerprint(build: Build, of_build: str, steps: list[InstallStep]) -> str:
    files = fingerprint_of(file for step in steps for file in files_read_by(step, build.folder))
    commands = [(str(step.command), step.put and step.put.to) for step in steps]
    # Other users can read the result, so they must not be able to try passwords against it.
    salt = own_salt() if any(variables_of(step.command) for step in steps) else ""
    return hashlib.sha256(repr((salt, of_build, files, commands)).encode()).hexdigest()
