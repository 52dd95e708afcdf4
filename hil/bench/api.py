"""What hil must know of an API. A package registers an instance under the entry point group `hil.apis`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from hil.agent.abi import Interface
from hil.bench.catalogue import Requirement, read_catalogue
from hil.errors import ConfigError
from hil.registry import api_entries
from hil.text import did_you_mean

if TYPE_CHECKING:
    from hil.bench.base import Bench
    from hil.bench.simulated import SimBench
    from hil.config.schema import BenchConfig
    from hil.sim.mutant import Mutant

BUNDLED_SUITES = Path(__file__).parent.parent / "suites"


class Api(ABC):
    name: str
    title: str
    suite: Path
    """The folder of its tests."""
    catalogue_file: Path
    versions: tuple[str, ...] = ("1",)
    """Oldest first."""
    codes: Mapping[str, str] = {}
    """Each documented return code, and how a lab can get to see it."""
    model_names: tuple[str, ...] = ()
    """The models that the suite asks for by name."""
    sim_settings: Mapping[str, int] = {}
    """The simulator's limits, and their defaults."""

    @cached_property
    def catalogue(self) -> dict[str, Requirement]:
        return read_catalogue(self.catalogue_file)

    def interface(self, config: BenchConfig) -> Interface | None:
        """The C names that the agent must be built for, if the API has any."""
        return None

    def check(self, config: BenchConfig) -> None:  # noqa: B027
        """Raise ConfigError if a bench cannot serve this API as it is written."""

    def identity(self, bench: Bench) -> dict[str, str]:
        """What else tells one version of the product from another, besides libraries, programs and models."""
        return {}

    def least_bench(self, version: str) -> Mapping[str, int]:
        """Settings for the least simulated bench that can be certified. What passes there is required."""
        return {}

    def applies(self, requirement: Requirement, version: str) -> bool:
        return not requirement.since or self.versions.index(requirement.since) <= self.versions.index(version)

    @abstractmethod
    def simulate(self, settings: Mapping[str, int] = {}) -> SimBench:
        """`settings` replace some of `sim_settings`."""

    def mutants(self) -> Sequence[Mutant]:
        """Faults and lawful variations that can be seeded into the simulator, to prove the suite."""
        return ()

    @abstractmethod
    def session(self, bench: Bench) -> AbstractContextManager[object]:
        """What the fixture of this name gives one test, from a clean state."""


def find_api(name: str) -> Api:
    if name not in api_entries():
        raise ConfigError(
            f"there is no API or suite called '{name}'", did_you_mean(name, list(api_entries()))
        )
    api: Api = api_entries()[name].load()
    return api


def all_apis() -> list[Api]:
    return [find_api(name) for name in api_entries()]
