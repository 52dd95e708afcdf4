"""Load boards.yaml. What only matters for a bench in use is checked when that bench is taken."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from pydantic import BaseModel

from hil.config.build import BUILD_VARIABLE, Build
from hil.config.document import Document, Location, read_document
from hil.config.schema import BenchConfig, BoardsFile, Section
from hil.config.validate import validate
from hil.config.written import Expanded
from hil.errors import ConfigError
from hil.text import HIDDEN, did_you_mean, keep_secret, mask

DEFAULT_FILE = Path("boards.yaml")
_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_][A-Za-z0-9_]*)\}")
_SECRET_NAME = re.compile("(^|_)(PASS|PW|SECRET|TOKEN)(_|$)|PASSWORD|PASSWD", re.IGNORECASE)
# While a variable is unset, these keep the rest of its bench checkable. Other keys keep `${NAME}` as text.
_STAND_INS = {"role": "ep", "service": "agent", "dtype": "uint8", "workdir": "/tmp/hil", "on_board": "/unset"}
_DEFAULT = object()
_SHORTEST_HIDDEN = 4  # to hide a shorter value everywhere would garble the logs


@dataclass
class Lab:
    """The benches of one file."""

    document: Document
    build: Build | None = None
    benches: dict[str, BenchConfig] = field(default_factory=dict)
    unset: dict[Location, str] = field(default_factory=dict)
    """Where a `${NAME}` could not be read, and its name."""
    uses_build: list[Location] = field(default_factory=list)
    """Where `${HIL_BUILD}` stands."""

    @property
    def folder(self) -> Path:
        return self.document.path.absolute().parent

    def take(self, name: str) -> BenchConfig:
        """The bench, once its variables are known to be set."""
        if name not in self.benches:
            remedy = did_you_mean(name, list(self.benches)) if self.benches else "`hil init` writes an example"
            raise ConfigError(f"{self.document.path} lists no bench '{name}'", remedy)
        self.require_variables(name)
        return self.benches[name]

    def require_variables(self, bench: str, *, installing: bool = False) -> None:
        """Those in `install` steps matter only to an install. For `${HIL_BUILD}`, see `require_build`."""
        for location, variable in self.unset.items():
            if location[:2] == ("benches", bench) and variable != BUILD_VARIABLE and _installs(location) == installing:
                raise self.document.mistake(
                    location, f"reads ${{{variable}}}, which is not set", f"export {variable}=..."
                )

    def require_build(self, bench: str, *, within: Location = ()) -> None:
        """If this part of the bench reads `${HIL_BUILD}`, outside its `install` steps."""
        start = ("benches", bench, *within)
        for location in self.uses_build if not self.build else ():
            if location[: len(start)] == start and not _installs(location):
                raise self.document.mistake(
                    location, f"reads ${{{BUILD_VARIABLE}}}", "give --build DIR, or run `hil install --build DIR` first"
                )

    def depends_on_build(self, bench: str) -> bool:
        return any(location[:2] == ("benches", bench) for location in self.uses_build)

    def with_build(self, other: Build) -> Lab:
        return _filled(Lab(self.document, other))

    def describe(self, name: str) -> str:
        """The bench as it is written, for a certificate: with no variable's value, password or power command."""
        assert isinstance(self.document.data, dict)
        return json.dumps(_without_secrets(self.document.data["benches"][name]), indent=1, ensure_ascii=False)

    def require_files(self, name: str, *sections: str) -> None:
        """Check that the host has every path that these sections of a bench name."""
        for section in sections:
            value = attrgetter(section)(self.benches[name])
            for location, path in _paths(value, ("benches", name, *section.split("."))):
                if not os.access(path, os.R_OK) and not _installs(location):
                    cause = "cannot be read" if os.path.exists(path) else "does not exist"
                    raise self.document.mistake(
                        location, f"names {path}, which {cause}", f"paths are relative to {self.folder}"
                    )


def load_lab(path: str | os.PathLike[str] | None = None, build: str | os.PathLike[str] | None = None) -> Lab:
    """With no path: boards.yaml in the current folder, or no benches if there is none."""
    if path is None and not os.path.lexists(DEFAULT_FILE):
        return Lab(Document(DEFAULT_FILE))
    return _filled(Lab(read_document(Path(path or DEFAULT_FILE)), None if build is None else Build.at(build)))


def _filled(lab: Lab) -> Lab:
    data = _expand(lab.document.data or {}, (), lab)
    if isinstance(data, dict):  # a key that starts with x- only holds anchors
        data = {key: value for key, value in data.items() if not key.startswith("x-")}
    lab.benches = validate(BoardsFile, data, lab.document).benches
    return lab


def _expand(value: object, location: Location, lab: Lab) -> object:
    if isinstance(value, list):
        return [_expand(item, (*location, index), lab) for index, item in enumerate(value)]
    if isinstance(value, dict):
        entries = {key: _expand(item, (*location, key), lab) for key, item in value.items()}
        if location[-1:] == ("env",):
            return {key: item or "" for key, item in entries.items()}
        return {key: item for key, item in entries.items() if item is not _DEFAULT and not _left_out(key, item)}
    if not isinstance(value, str):
        return value

    variables: dict[str, str] = {}

    def read(found: re.Match[str]) -> str:
        escaped, name = found.groups()
        if escaped:
            return found[0][1:]
        if _is_the_loaders(name, location):
            return found[0]
        if name == BUILD_VARIABLE and (lab.build or name not in os.environ):
            lab.uses_build.append(location)
            if lab.build and _is_a_command(location):
                return lab.build.as_word_after(value[: found.start()])
            if lab.build:
                return str(lab.build.folder)
        if name in os.environ:
            variables[name] = os.environ[name]
        else:
            lab.unset[location] = lab.unset.get(location, name) if name == BUILD_VARIABLE else name
        return os.environ.get(name, found[0])

    text = _VARIABLE.sub(read, value)
    for name, content in variables.items():
        if _SECRET_NAME.search(name):
            keep_secret(content)
        elif _reaches_a_shell(location) and len(content) >= _SHORTEST_HIDDEN:
            keep_secret(content, f"${{{name}}}")
    if location in lab.unset:
        return _stand_in(location, text)
    if location and _SECRET_NAME.search(str(location[-1])):
        keep_secret(text)
    return Expanded.of(text, value, variables) if text != value else text


def _board_key(location: Location) -> object:
    """The key of a board that this is in, if any."""
    return location[4] if len(location) > 4 and location[2] == "boards" else None


def _installs(location: Location) -> bool:
    return _board_key(location) == "install"


def _is_the_loaders(variable: str, location: Location) -> bool:
    """A boot loader's own variables, such as `${loadaddr}`, are in lower case."""
    return variable.islower() and (
        (_installs(location) and location[-1] == "loader") or _board_key(location) == "loader"
    )


def _is_a_command(location: Location) -> bool:
    """Or words that are split as a shell splits them."""
    if location[2:3] == ("sdk",):
        return location[3:4] in (("cc",), ("cflags",), ("libs",))
    return _reaches_a_shell(location) and _board_key(location) != "env"


def _reaches_a_shell(location: Location) -> bool:
    """Nothing tells which of the variables in a command or an environment hold secrets, so none is shown."""
    if len(location) < 4:
        return False
    if _installs(location):
        return location[-1] in ("host", "loader", "board")
    if location[2] == "boards":
        return _board_key(location) in ("setup", "power", "env", "run_prefix", "version")
    return location[-1] in ("start", "stop") if location[2] == "faults" else str(location[-1]).endswith("_command")


def _without_secrets(value: object, key: str = "") -> object:
    if key == "power" or (isinstance(value, str) and _SECRET_NAME.search(key) and not _VARIABLE.fullmatch(value)):
        return HIDDEN
    if isinstance(value, dict):
        return {name: _without_secrets(item, name) for name, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_secrets(item) for item in value]
    return mask(value) if isinstance(value, str) else value


def _fields() -> Iterator[tuple[str, object]]:
    for section in Section.__subclasses__():
        for key, definition in section.model_fields.items():
            yield key, definition.annotation


def _left_out(key: str, item: object) -> bool:
    """A known key with no value means its default. An unknown one stays, to be reported."""
    return item is None and any(key == known for known, _ in _fields())


def _stand_in(location: Location, text: str) -> object:
    key = location[-1]
    if key in _STAND_INS:
        return "rc" if key == "role" and location[-2] == "rc" else _STAND_INS[str(key)]
    if key == "port":
        return _DEFAULT if location[-2] == "ssh" else text
    is_number = any(key == known and kind in (int, float, bool) for known, kind in _fields())
    return _DEFAULT if is_number and location[-2] != "env" else text


def _paths(value: object, location: Location) -> Iterator[tuple[Location, Path]]:
    if isinstance(value, Path):
        yield location, value
    elif isinstance(value, BaseModel | dict | list):
        for key, item in enumerate(value) if isinstance(value, list) else dict(value).items():
            yield from _paths(item, (*location, key))
