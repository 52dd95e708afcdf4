"""The must-pass lists of each released suite. They ship with hil, so a later release can check an earlier package."""

from pathlib import Path

from hil.bench.api import Api
from hil.results.model import Record


class Release(Record):
    hil_version: str
    title: str
    suite_hash: str
    tests: list[str]
    conditional: dict[str, list[str]]
    """For each API version: the tests that need more than the least bench, or do not apply."""
    per_model: list[str] = []
    """Tests, without their case, that run once more for each model beyond `models`."""
    models: list[str] = []
    unchanged_in: list[str] = []
    """The later versions of hil that have the same suite."""

    def came_with(self, hil_version: str) -> bool:
        return hil_version in (self.hil_version, *self.unchanged_in)


def release_file(api: Api, suite_hash: str) -> Path:
    digits = "".join(filter(str.isalnum, suite_hash.partition(":")[2][:16]))
    return api.catalogue_file.with_name("releases") / f"{digits}.json"


def find_release(api: Api, suite_hash: str) -> Release | None:
    if not (path := release_file(api, suite_hash)).is_file():
        return None
    release = Release.model_validate_json(path.read_bytes())
    return release if release.suite_hash == suite_hash else None
