"""The builds of past nights, and where among them a search should begin."""

from collections.abc import Collection
from pathlib import Path

from hil.config.build import Build
from hil.errors import ConfigError
from hil.results.compare import standing
from hil.results.history import DATABASE, History
from hil.text import did_you_mean


class Nights:
    def __init__(self, folder: Path, bench: str) -> None:
        if not (folder / DATABASE).is_file():
            raise ConfigError(f"{folder} holds no history", "name the folder that `hil nightly --history` writes")
        history, positions = History(folder), dict[tuple[str, str], int]()
        self._last_pass: dict[str, int] = {}
        self.seeds: dict[str, int] = {}
        """For each test, that of the last night on which it failed."""
        for run in history.runs(bench):
            if not run.build_folder:
                continue
            position = positions.setdefault((run.build_folder, run.build_stamp), len(positions))
            for test, attempt in standing(run).items():
                if attempt.outcome == "passed":
                    self._last_pass[test] = position
                elif attempt.outcome == "failed":
                    self.seeds.pop(test, None)
                    self.seeds[test] = run.seed
        self.builds = [Build(Path(folder)) for folder, _ in positions]
        """In the order in which they were first tested."""
        self.stamps = [stamp for _, stamp in positions]
        """Of each on its night. Its folder may have been used again since."""
        if len(self.builds) < 2:
            others = [name for name in history.benches() if name != bench]
            remedy = f"for another bench, {did_you_mean('', others)}" if others and not self.builds else ""
            cause = f"the nights of {bench} in {folder} have {len(self.builds)} different builds, and two are needed"
            raise ConfigError(cause, remedy or "give `hil nightly` each night's own folder with --build")

    def good_guesses(self, tests: Collection[str]) -> list[int]:
        """The last build on which they all passed. That may have been luck, so ever older ones follow."""
        start = min(self._last_pass.get(test, 0) for test in tests)
        start, guesses, step = min(start, len(self.builds) - 2), [], 1
        while start > 0:
            guesses.append(start)
            start, step = start - step, 2 * step
        return [*guesses, 0]
