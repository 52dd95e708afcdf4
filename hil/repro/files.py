"""The files that a program opens, by paths that are relative to its folder."""

import posixpath
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from hil.agent.operations import Operation, Put
from hil.bench.base import Bench
from hil.repro.failure import NoProgram
from hil.text import mask_bytes

_TAKEN = re.compile(r"README\.md|(repro|service-.*)(\.c)?|go-\d+|(data|root)/.*")
LARGEST_COPY = 32 * 2**20


@dataclass(frozen=True)
class File:
    content: Path | bytes | None
    """None if only the board has it."""
    model: str = ""
    on_board: str = ""
    """Where the board has it already, if it is a model's."""
    belongs_at: str = ""
    """Where it must be put on the RC, unless that is the program's folder."""

    @cached_property
    def copy(self) -> bytes | None:
        """None if it is too large, or only on the board."""
        if isinstance(self.content, Path):
            return self.content.read_bytes() if self.content.stat().st_size <= LARGEST_COPY else None
        return self.content

    @property
    def origin(self) -> str:
        return str(self.content) if isinstance(self.content, Path) else f"{self.on_board}, on the RC"


class Files:
    def __init__(self, bench: Bench, record: Iterable[Operation]) -> None:
        self._workdir = f"{bench.rc.workdir}/"
        self._on_board: dict[str, File] = {}
        for model in bench.models.values():
            self._on_board[model.path] = File(model.config.file, model.name, model.path)
            if model.config.input:
                self._on_board[model.input_path] = File(model.config.input, model.name, model.input_path)
        self.used: dict[str, File] = {}
        for put in (each for each in record if isinstance(each, Put)):
            if self._on_board.setdefault(put.path, File(put.content)).content != put.content:
                raise NoProgram(f"the test writes {put.path} more than once, and a folder holds each file once")
            if not put.path.startswith(self._workdir):  # the library may know that path by itself
                self._use(f"root{put.path}", File(self._on_board.pop(put.path).content, belongs_at=put.path))

    def relative(self, text: str) -> str:
        """The same text, with each path of a model or in the board's workdir made relative."""
        for path, file in self._on_board.items():
            if path in text or (text.startswith(self._workdir) and path.startswith(f"{text.rstrip('/')}/")):
                name = path.removeprefix(self._workdir) if path.startswith(self._workdir) else f"files{path}"
                name = f"files/{name}" if _TAKEN.fullmatch(name) else name
                if f"{path}." not in text:
                    self._use(posixpath.normpath(name), file)
                text = text.replace(path, name)
        return text.replace(self._workdir, "") or "." * bool(text)

    def with_data(self, purpose: str, content: bytes) -> str:
        same = (name for name, file in self.used.items() if file.content == content)
        count = 1 + sum(name.startswith(f"data/{purpose}") for name in self.used)
        return next(same, "") or self._use(f"data/{purpose}{count if count > 1 else ''}.bin", File(content))

    def _use(self, name: str, file: File) -> str:
        if name.startswith("../"):
            raise NoProgram(f"the file {name} is outside the board's workdir")
        if (copy := file.copy) and not file.model:  # read now, as a simulated bench takes its files with it
            require_no_secret(copy)
        self.used[name] = file
        return name


def require_no_secret(data: bytes) -> None:
    if mask_bytes(data) != data:
        raise NoProgram("the test hands the library a password from boards.yaml, which no program may hold")


def write_files(folder: Path, files: Mapping[str, File]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name, file in files.items():
        if file.copy is not None:
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(file.copy)
