"""All that is built for an API with the user's compiler: what its headers declare, and the agent."""

import json
import shutil
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import xxhash

from hil.agent import constants, link, stubs
from hil.agent.abi import Abi, Interface
from hil.agent.backtrace import Frame, Symbol
from hil.agent.dwarf import FUNCTION, TYPE, read_abi
from hil.agent.headers import REMEDY, SdkHeaders
from hil.agent.type_names import BUILT_IN
from hil.errors import ConfigError
from hil.storage import file_hash, replacing
from hil.toolchain import C_SOURCES, PROBE_FLAGS, Toolchain
lazy from hil.agent.symbols import find_symbols

_GENERATORS = [Path(__file__), *(Path(str(module.__file__)) for module in (constants, link, stubs))]
_CONSTANTS = "constants.json"


class AgentBuild:
    def __init__(self, toolchain: Toolchain, interface: Interface) -> None:
        self._toolchain, self.interface = toolchain, interface
        self.headers = SdkHeaders(toolchain, interface)

    @cached_property
    def abi(self) -> Abi:
        abi = read_abi(self._probe)
        if not abi.types or (self.interface.functions and not abi.functions):
            example = f", such as {self.interface.functions[0]}" if self.interface.functions else ""
            raise ConfigError(
                f"the compiled headers show none of the API's functions{example}",
                "check sdk.include, and that no option in sdk.cc or sdk.cflags removes debugging information",
            )
        found = json.loads(self._constants.read_text())
        abi.function_macros, abi.member_macros = set(found["macros"]), found["members"]
        for name, value in found["values"].items():
            (abi.constants if isinstance(value, int) else abi.literals)[name] = value
        return abi

    @cached_property
    def program(self) -> Path:
        if prebuilt := self._toolchain.prebuilt("agent"):
            return prebuilt
        linker = link.Linker(self._toolchain, self.interface, self.headers, self.abi)
        inputs = [*self._inputs, repr(linker.flags), *sorted(C_SOURCES.glob("*.[ch]"))]
        inputs += link.linked_in(self._toolchain, linker.flags)
        if self.interface.adapter:
            inputs.append(self._toolchain.probe([*linker.adapter_flags, "-E"], "the API's adapter", REMEDY))
        return self._toolchain.cached("agent", inputs, linker.build, companion=link.SYMBOLS)

    @cached_property
    def header_hashes(self) -> dict[str, str]:
        """Of the SDK's own headers that the agent was compiled against."""
        if prebuilt := self._toolchain.prebuilt("headers.json"):
            return dict(json.loads(prebuilt.read_text()))
        return {path.name: file_hash(path) for path in self.headers.own_files}

    def extension(self, source: str) -> Path:
        """A library of more stubs."""
        self._toolchain.require_compiler("a further type of call, or so many callbacks,")

        def build(out: Path) -> None:
            out.with_suffix(".c").write_text(link.with_headers(self.headers, source))
            flags = ["-w", "-fno-lto", "-shared", "-fPIC", "-Wl,-Bsymbolic", f"{out}.c", "-o", str(out)]
            self._toolchain.run([*self.headers.flags, *flags], "more stubs", REMEDY)

        return self._toolchain.cached("stubs", [self.headers.expanded, source, C_SOURCES / "agent.h"], build)

    def symbols(self, frames: Sequence[Frame]) -> dict[Frame, list[Symbol]]:
        return find_symbols(self._copies_of, self._toolchain.tool("addr2line"), frames)

    def export(self, folder: Path) -> None:
        """Write what `sdk.prebuilt` reads."""
        built = {"hub": self._toolchain.hub(), "abi": self._probe, _CONSTANTS: self._constants, "agent": self.program}
        for name, path in (built | {f"agent{link.SYMBOLS}": Path(f"{self.program}{link.SYMBOLS}")}).items():
            with replacing(folder / name) as partial:
                shutil.copy(path, partial)
        (folder / "headers.json").write_text(json.dumps(self.header_hashes))
        (folder / "interface").write_text(self._fingerprint())

    @property
    def _inputs(self) -> list[str | Path]:
        return [self.headers.expanded, repr(self.interface), *_GENERATORS]

    @cached_property
    def _probe(self) -> Path:
        if prebuilt := self._toolchain.prebuilt("abi"):
            self._check_prebuilt(prebuilt.with_name("interface"))
            return prebuilt
        return self._toolchain.cached("abi", self._inputs, self._build_probe)

    @cached_property
    def _constants(self) -> Path:
        def build(out: Path) -> None:
            names = [*self.interface.constants, *(constants.all_names(self.headers) if self.interface.whole else ())]
            constants.write_constants(self._toolchain, self.headers, names, out)

        return self._toolchain.prebuilt(_CONSTANTS) or self._toolchain.cached("constants", self._inputs, build)

    def _build_probe(self, out: Path) -> None:
        """One missing name would stop the whole probe; only the tests that need it should suffer."""
        interface, source = self.interface, out.with_suffix(".c")
        lines = [f"{name} *{TYPE}{name.replace(' ', '__')};" for name in BUILT_IN]
        lines += [f"{name} *{TYPE}{name.split()[-1]};" for name in interface.types]
        lines += [f"__typeof__({name}) *{FUNCTION}{name};" for name in interface.functions]
        flags = [*self.headers.flags, *PROBE_FLAGS, "-gdwarf-4", "-g2", "-w", str(source), "-o", str(out)]
        flags += ["-fno-eliminate-unused-debug-types"] * interface.whole
        self.headers.with_what_compiles(
            source, lines, lambda: self._toolchain.probe(flags, "the SDK's headers", REMEDY)
        )

    def _copies_of(self, name: str) -> Iterator[Path]:
        if not name:
            yield Path(f"{self.program}{link.SYMBOLS}")
            return
        sdk, stem = self._toolchain.sdk, name.partition(".so")[0]
        yield from (path.resolve() for path in sdk.deploy if path.name == name)
        for folder in (*sdk.deploy, *sdk.lib):
            yield from (path.resolve() for path in sorted(folder.glob("*.so*")) if path.name.startswith(f"{stem}.so"))
        if found := self._toolchain.library(name):
            yield found.resolve()

    def _fingerprint(self) -> str:
        sources = b"".join(path.read_bytes() for path in (*sorted(C_SOURCES.glob("*.[ch]")), Path(stubs.__file__)))
        return xxhash.xxh64_hexdigest(sources + repr(replace(self.interface, adapter=None)).encode())

    def _check_prebuilt(self, stamp: Path) -> None:
        if not stamp.is_file() or stamp.read_text() != self._fingerprint():
            raise ConfigError(
                f"{stamp.parent} was built for another API, or by another version of hil",
                "run `hil agent --out FOLDER` again on the host with the compiler",
            )
