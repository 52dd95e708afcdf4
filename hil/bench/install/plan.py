"""The steps that install one build on one bench, checked before any board is touched."""

import glob
import hashlib
import os
import re
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from hil.bench.install.notes import own_salt
from hil.board.real import RealBoard
from hil.config.build import BUILD_VARIABLE, fingerprint_of
from hil.config.document import Location
from hil.config.load import Lab
from hil.config.schema import InstallStep
from hil.config.written import as_written, variables_of

_MARK = "\0"
_BEFORE_AN_OUTPUT = (">", ">>", "-o", "-O", "--output", "tee", "touch", "mkdir")
_MAY_BE_MISSING = ("[", "test", "rm")


class Plan:
    def __init__(self, lab: Lab, bench: str, boards: Mapping[str, RealBoard]) -> None:
        """Raises ConfigError if the install could not start."""
        assert lab.build
        self.build, self.folder, self._lab = lab.build, lab.folder, lab
        self.steps = {boards[name]: board.install for name, board in lab.benches[bench].boards.items() if board.install}
        lab.require_variables(bench, installing=True)
        for board, steps in self.steps.items():
            self._check(board, steps, ("benches", bench, "boards", board.name, "install"))
        of_build = self.build.fingerprint() if self.steps else ""
        self.fingerprints = {board: _fingerprint(of_build, steps) for board, steps in self.steps.items()}
        """For each board: equal for two installs that leave it the same."""

    def needs_it_to_boot(self, board: RealBoard) -> bool:
        """Whether the first step that is not for the host needs a login."""
        return next((not step.loader for step in self.steps.get(board, []) if not step.host), False)

    def _check(self, board: RealBoard, steps: list[InstallStep], where: Location) -> None:
        mistake, config = self._lab.document.mistake, board.config
        earlier_commands = ""
        for number, step in enumerate(steps):
            if step.loader and not config.serial:
                raise mistake((*where, number), f"needs a console, and {board.name} has no serial", "add serial")
            if (step.board or step.put) and not config.has_login:
                raise mistake((*where, number), f"needs a login, and {board.name} has none", "add ssh or serial")
            needed = [step.put.file] if step.put else list(self._inputs(step.host or ""))
            for file in needed:
                is_made_earlier = file.name in earlier_commands
                if not (is_made_earlier or os.access(file, os.R_OK) or (step.host and self._matches(file))):
                    cause = "cannot be read" if file.exists() else "does not exist"
                    remedy = "check the build; for a file that the step itself makes, write $HIL_BUILD without braces"
                    raise mistake((*where, number), f"names {file}, which {cause}", remedy if step.host else "check it")
            earlier_commands += f"{step.host or ''}\n"

    def _matches(self, pattern: Path) -> bool:
        return bool(glob.glob(str(pattern.relative_to(self.build.folder)), root_dir=self.build.folder))

    def _inputs(self, command: str) -> Iterator[Path]:
        """The files of the build that a command for the host plainly reads."""
        words = shlex.shlex(
            as_written(command).replace(f"${{{BUILD_VARIABLE}}}", _MARK), posix=True, punctuation_chars=True
        )
        words.whitespace_split = True
        try:
            split = list(words)
        except ValueError:  # the shell will say what is wrong with it, or knows better
            return
        if {*split} & {*_MAY_BE_MISSING, "||"}:
            return
        outputs: list[str] = []
        for before, word in zip(["", *split], split, strict=False):
            option, _, inside = word.partition(f"{_MARK}/")
            if before in _BEFORE_AN_OUTPUT or option in ("of=", "--output="):
                outputs.append(inside)
            elif inside and inside not in outputs and not re.search(r"[$`{\0]|\s|[:,]", inside):
                yield self.build.folder / inside.lstrip("/")


def _fingerprint(of_build: str, steps: list[InstallStep]) -> str:
    files = fingerprint_of(step.put.file for step in steps if step.put)
    commands = [(str(step.command), step.put and step.put.to) for step in steps]
    # Other users can read the result, so they must not be able to try passwords against it.
    salt = own_salt() if any(variables_of(step.command) for step in steps) else ""
    return hashlib.sha256(repr((salt, of_build, files, commands)).encode()).hexdigest()
