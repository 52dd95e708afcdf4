"""What hil must know of an API. A package registers an instance under the entry point group `hil.apis`."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from functools import cache, cached_property
from pathlib import Path

from hil.agent.effects import Effect
from hil.bench.base import ApiOnBench, Bench
from hil.bench.catalogue import Requirement, read_catalogue
from hil.bench.simulated import SimBench
from hil.errors import ConfigError
from hil.registry import api_entries
from hil.sim.mutant import Mutant
from hil.text import did_you_mean
lazy from hil.sim.native.sdk import NativeSdk
lazy from hil.sim.native.server import Admit

BUNDLED_SUITES = Path(__file__).parent.parent / "suites"


class Api(ApiOnBench):
    """Adds its suite and its simulator."""

    title: str
    suite: Path
    """The folder of its tests. An API that is only a binding leaves this and the next unset."""
    catalogue_file: Path
    asserts_only_on_data = False
    """True if its binding checks every code itself, so that no lab trouble can make an `assert` of its suite fail."""
    codes: Mapping[str, str] = {}
    """Each documented return code, and how a lab can get to see it."""
    model_names: tuple[str, ...] = ()
    """The models that the suite asks for by name."""
    sim_settings: Mapping[str, int] = {}
    """The simulator's limits, and their defaults."""
    effects: Mapping[str, Effect] = {}
    """Of each function that changes only what it is given. A reproducer keeps every call of the others."""
    trouble_only_harms = False
    """True if no call needs a command, a signal or a second process in order to succeed."""

    @property
    def has_suite(self) -> bool:
        return hasattr(self, "suite")

    @cached_property
    def catalogue(self) -> dict[str, Requirement]:
        return read_catalogue(self.catalogue_file) if self.has_suite else {}

    @cached_property
    def documented_names(self) -> set[str]:
        """The C names that the API's document gives, as its simulator declares them."""
        with self.sim_bench() as bench:
            return bench.abi.names()

    def serve_as_usual(self, bench: Bench) -> None:
        """Start what a program on the RC needs besides itself."""

    def await_served(self, bench: Bench) -> None:
        """Wait for services that a reproducer has brought in place of the usual ones."""

    def least_bench(self, version: str) -> Mapping[str, int]:
        """Settings for the least simulated bench that can be certified. What passes there is required."""
        return {}

    def applies(self, requirement: Requirement, version: str) -> bool:
        return not requirement.since or self.versions.index(requirement.since) <= self.versions.index(version)

    def sim_bench(self, changes: Mapping[str, int] = {}) -> SimBench:
        """`changes` replace defaults of `sim_settings`. Those meant for other APIs are ignored."""
        return self.simulate({name: changes.get(name, default) for name, default in self.sim_settings.items()})

    @abstractmethod
    def simulate(self, settings: Mapping[str, int]) -> SimBench:
        """`settings` has a value for each of `sim_settings`."""

    def native_sdk(self) -> NativeSdk:
        """The headers and libraries that `hil sim sdk` writes."""
        return NativeSdk()

    def serve_natively(self, bench: SimBench) -> Admit:
        """Make a simulated bench ready for real programs."""
        return lambda _process, _function: True

    def mutants(self) -> Sequence[Mutant]:
        """Faults and lawful variations that can be seeded into the simulator, to prove the suite."""
        return ()


@cache
def find_api(name: str) -> Api:
    if name not in api_entries():
        raise ConfigError(f"there is no API or suite called '{name}'", did_you_mean(name, list(api_entries())))
    api: Api = api_entries()[name].load()
    return api


def all_apis() -> list[Api]:
    """Those that have a suite."""
    return [api for name in api_entries() if (api := find_api(name)).has_suite]
