"""Say why a program built on the host does not start on a board."""

import io
import os
import posixpath
import re
from collections.abc import Callable
from pathlib import Path
from shlex import quote

lazy from elftools.common.exceptions import ELFError
lazy from elftools.elf.elffile import ELFFile

from hil.errors import ConfigError
from hil.text import last_lines
from hil.transport.base import Completed

_MACHINES = {  # pyelftools' name: what `uname -m` says on a kernel that can run it
    "x64": "x86_64",
    "x86": "i.86|x86_64",
    "ARM": "arm|aarch64",
    "AArch64": "aarch64|arm64",
    "RISC-V": "riscv",
    "MIPS": "mips",
}
_MISSING_LIBRARY = re.compile(
    r"error while loading shared libraries: (\S+):|can't load library '(\S+)'|Error loading shared library (\S+):"
)
_UNRESOLVED = re.compile(  # as glibc, uClibc and musl say it
    r"(\S+): undefined symbol: (\w+)|(\S+): (?:symbol '\w+': )?can't resolve symbol '(\w+)'"
    r"|Error relocating (\S+): (\w+): symbol not found"
)


def why_it_does_not_start(
    board: str, run: Callable[[str], Completed], local: Path, remote: str, prefix: str, output: str
) -> ConfigError | None:
    """None if nothing shows that the set-up is to blame."""
    name = posixpath.basename(remote)
    if found := _MISSING_LIBRARY.search(output):
        cause = f"{name} needs {found[found.lastindex or 0]}, which the board cannot load"
        return ConfigError(cause, "list it in sdk.deploy, or set LD_LIBRARY_PATH in the board's env", board=board)
    if found := _UNRESOLVED.search(output):
        library, symbol = (posixpath.basename(group) for group in found.groups() if group)
        cause = f"{library} needs the symbol {symbol}, which no loaded library has"
        return ConfigError(cause, "add the library that has it to sdk.libs and sdk.deploy", board=board)
    if re.search(r"version .(GLIBC|GCC|CXXABI)\S+ not found", output):
        cause = f"{name} needs a newer C library than the board has:\n{last_lines(output, 2)}"
        return ConfigError(cause, "set sdk.cc to the compiler that came with the board's SDK", board=board)
    if run(f"[ -x {quote(remote)} ]").returncode or _mounted_noexec(run("cat /proc/mounts").stdout, remote):
        cause = f"{posixpath.dirname(remote)} does not allow programs to run (noexec)"
        return ConfigError(cause, "set the board's workdir to another folder", board=board)
    if prefix:
        if run(f"command -v {prefix.split()[0]}").returncode == 0:
            return None
        return ConfigError(f"cannot run `{prefix}`", "check the board's run_prefix", board=board)
    built_for, loader = _needs(local)
    machine = run("uname -m").stdout.strip()
    if not re.match(_MACHINES.get(built_for, ""), machine):
        cause = f"{name} is built for {built_for}, but the board's architecture is {machine}"
        return ConfigError(cause, "build it with the board's compiler (sdk.cc), or set run_prefix", board=board)
    if loader and run(f"[ -e {quote(loader)} ]").returncode:
        cause = f"{name} needs the dynamic loader {loader}, which the board lacks: it has another C library or ABI"
        return ConfigError(cause, "build it with the compiler that came with the board's SDK (sdk.cc)", board=board)
    return None


def _needs(program: Path) -> tuple[str, str | None]:
    try:
        elf = ELFFile(io.BytesIO(program.read_bytes()))
    except ELFError:
        return "", None
    loaders = [os.fsdecode(segment.data().rstrip(b"\0")) for segment in elf.iter_segments("PT_INTERP")]
    return elf.get_machine_arch(), next(iter(loaders), None)


def _mounted_noexec(mounts: str, path: str) -> bool:
    entries = [line.split() for line in mounts.splitlines()]
    above = [entry for entry in entries if len(entry) > 3 and path.startswith(entry[1].rstrip("/") + "/")]
    return bool(above) and "noexec" in max(reversed(above), key=lambda entry: len(entry[1]))[3].split(",")
