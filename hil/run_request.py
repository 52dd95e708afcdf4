"""What a run is asked to do."""

import json
from argparse import Namespace
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

from hil.results.model import Run
from hil.run_options import RUN_OPTIONS


@dataclass(frozen=True)
class Rounds:
    """Go through the tests again and again, until one fails."""

    most: int
    watched: tuple[str, ...] = ()
    """The tests whose failures count. None means all."""
    restarts_first: bool = True
    """Whether an install restarts the bench even if it has the build, as a failure may last."""


@dataclass(frozen=True)
class RunRequest:
    tests: tuple[str, ...] = ()
    """Suites, test ids and paths. None means every suite that the bench can run."""
    pytest_arguments: tuple[str, ...] = ()

    # One for each of RUN_OPTIONS.
    boards: Path | None = None
    bench: tuple[str, ...] = ()
    via: str | None = None
    build: Path | None = None
    sim: bool = False
    no_sim: bool = False
    out: Path | None = None
    requirement: tuple[str, ...] = ()
    soak: bool = False
    shuffle: bool = False
    seed: int | None = None
    rerun_failures: bool = False
    known_failures: Path | None = None
    fault: str | None = None
    sim_setting: tuple[str, ...] = ()

    rounds: Rounds | None = None
    certifying: bool = False
    resumes: Run | None = None
    """An earlier run to go on with. Its attempts are kept, and a test that it has decided does not run again."""

    def with_options(self, options: Namespace, prefix: str = "") -> Self:
        """Changed by whichever of RUN_OPTIONS were given on a command line."""
        changes = {}
        for name in (name.replace("-", "_") for name in RUN_OPTIONS):
            value = getattr(options, prefix + name, None)
            if value is not None and value is not False:
                changes[name] = tuple(dict.fromkeys(value)) if isinstance(value, list) else value
        return replace(self, **changes)  # type: ignore[arg-type]

    @property
    def selection(self) -> str:
        """Equal for two requests that ask for the same tests. Empty for a bench's whole suite."""
        parts = [sorted(self.tests), sorted(self.requirement), self.pytest_arguments, self.soak]
        return json.dumps(parts) if any(parts) else ""
