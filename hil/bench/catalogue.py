"""The requirements that an API's document sets."""

import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Requirement:
    id: str
    section: str
    kind: Literal["stated", "implied", "observed"]
    text: str
    since: str | None = None
    """The API version that brought it, unless that is the first."""
    untestable: str = ""
    """Why no black-box test exists."""

    def __str__(self) -> str:
        return f"{self.id} (section {self.section}, {self.kind}): {self.text}"


def read_catalogue(path: Path) -> dict[str, Requirement]:
    with path.open("rb") as file:
        return {key: Requirement(key, **entry) for key, entry in tomllib.load(file).items()}
