"""Compile the ABI probe and the agent with the user's compiler, against the user's headers."""

import json
import re
import shlex
import shutil
import tempfile
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import xxhash

from hil.agent import stubs
from hil.agent.abi import Abi, Interface
from hil.agent.dwarf import CONSTANT, FUNCTION, TYPE, read_abi
from hil.errors import ConfigError
from hil.storage import file_hash, replacing
from hil.toolchain import C_SOURCES, OWN_FLAGS, CompileError, Toolchain

_HEADER_REMEDY = "list the folders of the SDK's headers in sdk.include, and what they need in sdk.cflags"
_LIBRARY_REMEDY = "list the folders of the SDK's libraries in sdk.lib, and what they need in sdk.libs"
_FILE_MARKER = re.compile(r'^# \d+ "([^"]+)".*$', re.MULTILINE)
_SIMPLE_MACRO = re.compile(r"^#define ([A-Za-z]\w*) ([\w(~'-][\w ()+*/%<>|&~^'-]*)$", re.MULTILINE)
_PROBE_LINE = re.compile(r"^hil-probe:(\d+):", re.MULTILINE)


class AgentBuild:
    def __init__(self, toolchain: Toolchain, interface: Interface) -> None:
        self._toolchain, self._interface = toolchain, interface
        self._flags = [*toolchain.include_flags, *([f"-I{interface.adapter.parent}"] if interface.adapter else [])]
        self._includes = "".join(f'#include "{header}"\n' for header in interface.headers)

    @cached_property
    def abi(self) -> Abi:
        abi = read_abi(self.probe)
        if self._interface.functions and not abi.functions:
            raise ConfigError(
                f"the compiled headers show none of the API's functions, such as {self._interface.functions[0]}",
                "check sdk.include, and that no option in sdk.cc or sdk.cflags removes debugging information",
            )
        return abi

    @cached_property
    def probe(self) -> Path:
        if prebuilt := self._toolchain.prebuilt("abi"):
            self._check_prebuilt(prebuilt.with_name("interface"))
            return prebuilt
        inputs: list[str | Path] = [self._expanded_headers, repr(self._interface), Path(__file__)]
        return self._toolchain.cached("abi", inputs, self._build_probe)

    @cached_property
    def program(self) -> Path:
        if prebuilt := self._toolchain.prebuilt("agent"):
            return prebuilt
        source = stubs.generate(self.abi, (*self._interface.headers, str(C_SOURCES / "agent.h")))
        link, adapter, run = self._link_flags(), self._interface.adapter, self._toolchain.run
        adapter_flags = [*self._flags, *(f"-D{entry}" for entry in self._interface.defines), str(adapter)]

        def build(out: Path) -> None:
            out.with_suffix(".c").write_text(source)
            parts = [f"{out}.c", *(str(C_SOURCES / f"{name}.c") for name in ("agent", "wire", "digest"))]
            if adapter:
                run([*adapter_flags, "-O2", "-w", "-c", "-o", f"{out}.o"], "the API's adapter", _HEADER_REMEDY)
                parts.append(f"{out}.o")
            run([*OWN_FLAGS, *self._flags, "-O2", "-s", "-w", *parts, "-o", out, *link], "hil's agent", _LIBRARY_REMEDY)

        inputs: list[str | Path] = [self._expanded_headers, source, repr(link), *sorted(C_SOURCES.glob("*.[ch]"))]
        inputs += [Path(flag) for flag in link if flag.endswith(".a")]
        inputs += [run([*adapter_flags, "-E"], "the API's adapter", _HEADER_REMEDY)] if adapter else []
        return self._toolchain.cached("agent", inputs, build)

    @cached_property
    def header_hashes(self) -> dict[str, str]:
        """Of the SDK's own headers that the agent was compiled against."""
        if prebuilt := self._toolchain.prebuilt("headers.json"):
            return dict(json.loads(prebuilt.read_text()))
        return {path.name: file_hash(path) for path in sorted(self._own_headers)}

    @cached_property
    def _own_headers(self) -> dict[Path, str]:
        """The SDK's headers, as opposed to the C library's, each with its preprocessed text."""
        folders, wanted = self._toolchain.sdk.include, {Path(name).name for name in self._interface.headers}
        parts, own = _FILE_MARKER.split(self._expanded_headers), dict[Path, str]()
        for path, text in zip(map(Path, parts[1::2]), parts[2::2], strict=True):
            if path.is_absolute() and (path.name in wanted or any(map(path.is_relative_to, folders))):
                own[path] = own.get(path, "") + text
        return own

    def _own_macros(self) -> list[str]:
        """Those that could be integers. The probe drops the rest."""
        found = _SIMPLE_MACRO.findall("".join(self._own_headers.values()))
        return [name for name, body in found if body.count("(") == body.count(")")]

    def export(self, folder: Path) -> None:
        """Write what `sdk.prebuilt` reads."""
        for name, built in (("hub", self._toolchain.hub()), ("abi", self.probe), ("agent", self.program)):
            with replacing(folder / name) as partial:
                shutil.copy(built, partial)
        (folder / "headers.json").write_text(json.dumps(self.header_hashes))
        (folder / "interface").write_text(self._fingerprint())

    def _fingerprint(self) -> str:
        sources = b"".join(path.read_bytes() for path in (*sorted(C_SOURCES.glob("*.[ch]")), Path(stubs.__file__)))
        return xxhash.xxh64_hexdigest(sources + repr(replace(self._interface, adapter=None)).encode())

    def _check_prebuilt(self, stamp: Path) -> None:
        if not stamp.is_file() or stamp.read_text() != self._fingerprint():
            raise ConfigError(
                f"{stamp.parent} was built for another API, or by another version of hil",
                "run `hil agent --out FOLDER` again on the host with the compiler",
            )

    @cached_property
    def _expanded_headers(self) -> str:
        """With their macros, and wherever they were found: the key of both caches."""
        with tempfile.TemporaryDirectory() as scratch:
            (source := Path(scratch) / "headers.c").write_text(self._includes)
            flags = [*OWN_FLAGS, *self._flags, "-E", "-dD", str(source)]
            return self._toolchain.run(flags, "the SDK's headers", _HEADER_REMEDY).replace(scratch, "")

    def _build_probe(self, out: Path) -> None:
        interface = self._interface
        lines = [f"__typeof__({name}) *{FUNCTION}{name};" for name in interface.functions]
        lines += [f"{name} *{TYPE}{name.split()[-1]};" for name in interface.types]
        constants = dict.fromkeys([*interface.constants, *(self._own_macros() if interface.whole else ())])
        lines += [f"enum {{ hil_value_{name} = {name} }} {CONSTANT}{name};" for name in constants]
        flags = [*OWN_FLAGS, *self._flags, "-gdwarf-4", "-fno-lto", "-w", "-shared", "-fPIC", "-nostdlib"]
        flags += ["-fno-eliminate-unused-debug-types"] * interface.whole
        while True:
            out.with_suffix(".c").write_text(self._includes + '#line 1 "hil-probe"\n' + "\n".join(lines) + "\n")
            try:
                arguments = [*flags, f"{out}.c", "-o", str(out)]
                self._toolchain.run(arguments, "the SDK's headers", _HEADER_REMEDY, keep_symbols=True)
                return
            except CompileError as error:
                # One missing name stops the whole probe; only the tests that need it should suffer.
                named = {int(number) - 1 for number in _PROBE_LINE.findall(error.output)}
                if not any(lines[number] for number in named if number < len(lines)):
                    raise
                lines = ["" if number in named else line for number, line in enumerate(lines)]

    def _link_flags(self) -> list[str]:
        sdk = self._toolchain.sdk
        # The stubs' references are weak, so the linker must be told to keep libraries that seem unused.
        flags = ["-Wl,--no-as-needed", "-Wl,--allow-shlib-undefined"]
        for folder in sdk.lib:
            flags += [f"-L{folder}", f"-Wl,-rpath-link,{folder}"]
        for name in self._interface.libraries:
            found = [
                path for kind in ("so", "a") for folder in sdk.lib if (path := folder / f"lib{name}.{kind}").exists()
            ]
            if found and found[0].suffix == ".a":
                flags += ["-Wl,--whole-archive", str(found[0]), "-Wl,--no-whole-archive"]
            else:
                flags.append(f"-l{name}")
        for word in (word for line in sdk.libs for word in shlex.split(line)):
            is_name = not word.startswith("-") and not re.search(r"/|\.(a|o|so[.\d]*)$", word)
            flags.append(f"-l{word}" if is_name else str(self._toolchain.folder / word) if word[0] != "-" else word)
        return [*flags, "-pthread", "-Wl,--as-needed", "-lrt"]
