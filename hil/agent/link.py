"""Compile the stubs, and link the agent with the user's libraries."""

import re
import shlex
from collections.abc import Mapping, Sequence
from pathlib import Path

from elftools.elf.elffile import ELFFile
from elftools.elf.sections import SymbolTableSection

from hil.agent import stubs
from hil.agent.abi import Abi, Interface
from hil.agent.headers import REMEDY, SdkHeaders
from hil.toolchain import C_SOURCES, OWN_FLAGS, CompileError, Toolchain

LIBRARY_REMEDY = "list the folders of the SDK's libraries in sdk.lib, and what they need in sdk.libs"
SYMBOLS = ".symbols"
"""The ending of the agent's copy that is not stripped."""
_PARTS = ("agent", "access", "lanes", "loop", "stacks", "wire", "digest")
_TO_OBJECT = ("-w", "-fno-lto", "-funwind-tables", "-c")
_STUBS_HEADER = (C_SOURCES / "agent.h").read_text()


def with_headers(headers: SdkHeaders, source: str) -> str:
    return _STUBS_HEADER + headers.includes + source


def library_flags(toolchain: Toolchain, interface: Interface) -> list[str]:
    """What links a program with the SDK."""
    sdk = toolchain.sdk
    flags = [flag for folder in sdk.lib for flag in (f"-L{folder}", f"-Wl,-rpath-link,{folder}")]
    flags += ["-Wl,--allow-shlib-undefined", "-Wl,--start-group", *(f"-l{name}" for name in interface.libraries)]
    for word in (word for line in sdk.libs for word in shlex.split(line)):
        is_name = not word.startswith("-") and not re.search(r"/|\.(a|o|so[.\d]*)$", word)
        flags.append(f"-l{word}" if is_name else str(toolchain.folder / word) if word[0] != "-" else word)
    return [*flags, "-Wl,--end-group", "-pthread"]


def linked_in(toolchain: Toolchain, flags: Sequence[str]) -> list[Path]:
    """The archives and objects among them, whose code becomes part of a program."""
    named = [Path(flag) for flag in flags if flag.endswith((".a", ".o")) and flag[0] != "-"]
    folders = [toolchain.folder / flag[2:] for flag in flags if flag.startswith("-L")]
    names = [flag[3:] if flag[2] == ":" else f"lib{flag[2:]}.a" for flag in flags if flag.startswith("-l") and flag[2:]]
    return [path for path in (*named, *(folder / name for folder in folders for name in names)) if path.is_file()]


class Linker:
    def __init__(self, toolchain: Toolchain, interface: Interface, headers: SdkHeaders, abi: Abi) -> None:
        self._toolchain, self._interface, self._headers, self._abi = toolchain, interface, headers, abi
        # The stubs' references are weak, so the linker must be told to keep libraries that seem unused.
        self.flags = ["-Wl,--no-as-needed", *library_flags(toolchain, interface), "-Wl,--as-needed", "-lrt", "-ldl"]
        self.adapter_flags = [*headers.flags, *(f"-D{entry}" for entry in interface.defines), str(interface.adapter)]
        if not interface.adapter:  # the unwinder, which a board may lack. C++ brings the shared one with it.
            self.flags.append("-static-libgcc")

    def build(self, out: Path) -> None:
        """A function that cannot be compiled or linked is left out, with the reason, unless that is all of them."""
        run, objects = self._toolchain.run, [self._own_object(name) for name in _PARTS]
        if self._interface.adapter:
            run([*self.adapter_flags, "-O2", "-w", "-c", "-o", f"{out}-adapter.o"], "the API's adapter", REMEDY)
            objects.append(Path(f"{out}-adapter.o"))
        try:
            self._link(out, objects, {})
        except CompileError:
            self._link(out, objects, dict.fromkeys(self._abi.functions, "left out"))
            if len(refusals := self._refusals(out, objects, sorted(self._abi.functions))) == len(self._abi.functions):
                raise
            self._link(out, objects, refusals)

    def _refusals(self, out: Path, objects: list[Path], suspects: list[str]) -> dict[str, str]:
        try:
            self._link(out, objects, {name: "left out" for name in self._abi.functions if name not in suspects})
        except CompileError as error:
            if len(suspects) == 1:
                complaint = re.search(r"undefined (reference|symbol).*|(?<=error: ).*", error.output)
                return {suspects[0]: f"the compiler says: {complaint[0] if complaint else error.output[:200]}"}
            halves = (suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :])
            return {name: why for half in halves for name, why in self._refusals(out, objects, half).items()}
        return {}

    def _link(self, out: Path, objects: list[Path], refusals: Mapping[str, str]) -> None:
        run, what, compiled = self._toolchain.run, "hil's agent", Path(f"{out}-stubs.o")
        generated = stubs.generate(self._abi, self._headers.static_functions, refusals)
        (source := out.with_suffix(".c")).write_text(with_headers(self._headers, generated))
        run([*self._headers.flags, *_TO_OBJECT, source, "-o", compiled], what, REMEDY)
        # A weak reference takes nothing from an archive. So first ask for all, and see which the archives have.
        weak = {name for name, binding in _symbols(compiled, defined=False).items() if binding == "STB_WEAK"}
        (empty := out.with_suffix(".empty.c")).write_text("int main(void) { return 0; }\n")
        asked = [f"-Wl,-u,{name}" for name in sorted(weak)]
        run(["-w", empty, *asked, *self.flags, "-o", out], what, LIBRARY_REMEDY, keep_symbols=True)
        archived = [f"-Wl,-u,{name}" for name in sorted(weak & _symbols(out, defined=True).keys())]
        whole: list[str | Path] = ["-w", compiled, *objects, *archived, *self.flags]
        run([*whole, "-o", f"{out}{SYMBOLS}"], what, LIBRARY_REMEDY, keep_symbols=True)
        run([*whole, "-s", "-o", out], what, LIBRARY_REMEDY)

    def _own_object(self, name: str) -> Path:
        def build(out: Path) -> None:
            arguments: list[str | Path] = [*OWN_FLAGS, "-O2", *_TO_OBJECT, C_SOURCES / f"{name}.c", "-o", out]
            self._toolchain.run(arguments, "hil's agent", "check that sdk.cc and sdk.cflags suit the boards")

        return self._toolchain.cached(f"{name}.o", sorted(C_SOURCES.glob("*.[ch]")), build)


def _symbols(path: Path, *, defined: bool) -> dict[str, str]:
    with path.open("rb") as file:
        table = ELFFile(file).get_section_by_name(".symtab")
        every = table.iter_symbols() if isinstance(table, SymbolTableSection) else ()
        return {each.name: each["st_info"]["bind"] for each in every if (each["st_shndx"] != "SHN_UNDEF") == defined}
