"""Run the tests on each build that the search asks for, and keep every result so that a search can be continued."""

import random
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import ValidationError

from hil.bisect.rounds import Round, rounds_of
from hil.bisect.search import Obstacle
from hil.config.build import Build
from hil.errors import ConfigError
from hil.results.model import Record, Run
from hil.run_request import Rounds, RunRequest
from hil.runner.side_by_side import run_each
from hil.storage import write_text
from hil.verdict.parties import INTERRUPTED, Party

PROGRESS_FILE = "bisect.json"


class _Tried(Record):
    stamp: str
    rounds: list[Round] = []
    obstacle: Obstacle | None = None
    """Only one that is the build's own, and so will still be there."""


class Progress(Record):
    question: str
    """Equal for two commands that ask the same."""
    seed: int
    """One for all builds, because a test that draws at random may fail only for some seeds."""
    build_before: str = ""
    """The folder of the build that the bench had, until it has been put back."""
    tried: dict[str, _Tried] = {}


class BenchTrials:
    def __init__(
        self, request: RunRequest, builds: Sequence[Build], stamps: Sequence[str], folder: Path, question: str
    ) -> None:
        """`stamps`, if any, say what each folder must hold."""
        self._stamps = stamps
        self._request, self._builds, self._file = request, builds, folder / PROGRESS_FILE
        seed = random.randrange(10**6) if request.seed is None else request.seed
        self.progress = self._read(question) or Progress(question=question, seed=seed)
        self._current: dict[int, _Tried] = {}

    def rounds(self, build: int) -> Sequence[Round]:
        return self._tried(build).rounds

    def add_rounds(self, build: int, wanted: Rounds) -> Obstacle | None:
        tried, chosen = self._tried(build), self._builds[build]
        if tried.obstacle:
            return tried.obstacle
        out = self._file.parent / f"{len(list(self._file.parent.iterdir())):03}-{chosen.name}"
        request = replace(self._request, build=chosen.folder, rounds=wanted, seed=self.progress.seed, out=out)
        self.save()
        result = run_each({chosen.name: request}, errors_only=True)[chosen.name]
        if not result.run and result.exit_code != INTERRUPTED:
            raise ConfigError(f"the run on {chosen.name} did not start", "correct what it has said above")
        obstacle = _obstacle_in(result.run) if result.run else None
        tried.rounds += rounds_of(result.run) if result.run else []
        tried.obstacle = obstacle if result.run and result.run.build_failed else None
        self.save()
        if result.exit_code == INTERRUPTED:
            raise KeyboardInterrupt
        if result.run and not result.run.selected:  # no build would do better
            raise ConfigError(result.run.problem or "no test was selected")
        return obstacle

    def save(self) -> None:
        write_text(self._file, self.progress.model_dump_json())

    def finish(self) -> None:
        """The same command now starts afresh. The runs stay."""
        self._file.unlink(missing_ok=True)

    def _tried(self, build: int) -> _Tried:
        """What a build showed counts only while its files are the same."""
        if build in self._current:
            return self._current[build]
        chosen = self._builds[build]
        folder, tried = str(chosen.folder), _Tried(stamp=chosen.stamp())
        if not chosen.folder.is_dir():
            tried.obstacle = Obstacle(reason="its folder has gone", party=Party.SETUP)
        elif self._stamps and self._stamps[build] != tried.stamp:
            tried.obstacle = Obstacle(reason="its folder has changed since that night", party=Party.SETUP)
        elif folder in self.progress.tried and self.progress.tried[folder].stamp == tried.stamp:
            tried = self.progress.tried[folder]
        else:
            self.progress.tried[folder] = tried
        return self._current.setdefault(build, tried)

    def _read(self, question: str) -> Progress | None:
        if not self._file.exists():
            return None
        try:
            progress = Progress.model_validate_json(self._file.read_bytes())
        except ValidationError:
            raise ConfigError(f"{self._file} is damaged", "remove it, to start afresh") from None
        if progress.question == question:
            return progress
        return Progress(question=question, seed=self._request.seed or progress.seed, build_before=progress.build_before)


def _obstacle_in(run: Run) -> Obstacle | None:
    if run.problem:
        return Obstacle(reason=run.problem, party=run.problem_blame)
    for attempt in reversed(run.tests):
        if attempt.outcome == "error":
            return Obstacle(reason=attempt.message, party=attempt.party or Party.LAB)
    if skipped := [attempt for attempt in run.tests if attempt.outcome == "skipped"]:
        return Obstacle(reason=f"{skipped[0].id} is skipped: {skipped[0].message}", party=Party.SETUP)
    return None if run.complete else Obstacle(reason="the run did not finish", party=Party.LAB)
