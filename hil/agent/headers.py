"""The user's headers, as the user's compiler and flags alone make of them."""

import re
import tempfile
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from hil.agent.abi import Interface
from hil.toolchain import CompileError, Toolchain

REMEDY = "list the folders of the SDK's headers in sdk.include, and what they need in sdk.cflags"
_FILE_MARKER = re.compile(r'^# \d+ "([^"]+)".*$', re.MULTILINE)
_PROBE_LINE = re.compile(r"^hil-probe:(\d+):", re.MULTILINE)
_ATTRIBUTE = re.compile(r"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)")


class SdkHeaders:
    def __init__(self, toolchain: Toolchain, interface: Interface) -> None:
        self._toolchain, self._interface = toolchain, interface
        self.flags = [*toolchain.include_flags, *([f"-I{interface.adapter.parent}"] if interface.adapter else [])]

    @property
    def names(self) -> tuple[str, ...]:
        return self._preprocessed[0]

    @property
    def needed(self) -> tuple[str, ...]:
        """Those that a program must include."""
        return self.names[1:-1] if self.names[-1] == "stdint.h" else self.names[1:]

    @property
    def includes(self) -> str:
        return _including(self.names)

    @property
    def expanded(self) -> str:
        """With their macros, and wherever they were found: the key of every cache."""
        return self._preprocessed[1]

    @property
    def own_files(self) -> list[Path]:
        """The SDK's headers, as opposed to the C library's."""
        folders, wanted = self._toolchain.sdk.include, {Path(name).name for name in self._interface.headers}
        paths = map(Path, sorted(set(_FILE_MARKER.findall(self.expanded))))
        return [
            path
            for path in paths
            if path.is_absolute() and (path.name in wanted or any(map(path.is_relative_to, folders))) and path.is_file()
        ]

    @cached_property
    def static_functions(self) -> set[str]:
        """Also by the names that macros give them."""
        code = _ATTRIBUTE.sub("", re.sub(r"(?m)^#.*", "", self.expanded))
        static = set(re.findall(r"\bstatic\b[^;{}()=]*?(\w+)\s*\(", code))
        return static | {
            alias for alias, name in re.findall(r"(?m)^#define (\w+) (\w+)$", self.expanded) if name in static
        }

    def with_what_compiles[Result](
        self, source: Path, lines: Sequence[str], run: Callable[[], Result], prelude: str = ""
    ) -> Result:
        """Write the headers and these lines to `source`, less each line that makes `run` fail."""
        while True:
            source.write_text(self.includes + prelude + '#line 1 "hil-probe"\n' + "\n".join(lines) + "\n")
            try:
                return run()
            except CompileError as error:
                named = {int(number) - 1 for number in _PROBE_LINE.findall(error.output)}
                if not any(lines[number] for number in named if number < len(lines)):
                    raise
                lines = ["" if number in named else line for number, line in enumerate(lines)]

    @cached_property
    def _preprocessed(self) -> tuple[tuple[str, ...], str]:
        """stdint.h fixes what the C library's feature macros mean, so it comes first only for headers that need it."""
        own = self._interface.headers
        text = self._preprocess(names := ("stddef.h", *own, "stdint.h"))
        used, defined = (re.search(pattern, text) for pattern in (r"\bu?int(\d+|ptr)_t\b", r'(?m)^# \d+ ".*/stdint'))
        in_the_sdk = used and re.search(rf"\btypedef\b[^;]*\b{used[0]}\s*[;_]", text[used.start() - 200 :][:300])
        if used and defined and used.start() < defined.start() and not in_the_sdk:
            text = self._preprocess(names := ("stddef.h", "stdint.h", *own))
        return names, text

    def _preprocess(self, names: Sequence[str]) -> str:
        with tempfile.TemporaryDirectory() as scratch:
            (source := Path(scratch) / "headers.c").write_text(_including(names))
            text = self._toolchain.probe([*self.flags, "-E", "-dD", source], "the SDK's headers", REMEDY)
            return text.replace(scratch, "")


def _including(names: Sequence[str]) -> str:
    return "".join(f'#include "{name}"\n' for name in names)
