"""The user's C compiler, and a cache of what it made."""

import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import xxhash

from hil.config.schema import SdkConfig
from hil.errors import ConfigError, Unsupported
from hil.storage import cache_folder, replacing
from hil.text import last_lines

C_SOURCES = Path(__file__).parent / "c"
COMPILE_TIMEOUT = 300
OWN_FLAGS = ["-std=gnu99", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64"]
"""For hil's own C. The user's headers never see them."""
PROBE_FLAGS = ["-fno-lto", "-shared", "-fPIC", "-nostdlib"]
_STRIPPING = ("-s", "-S", "-x", "--strip-all", "--strip-debug", "--discard-all")
# What changes no declaration, but how it is linked, what is told of it, or how errors read.
_NOT_FOR_A_PROBE = re.compile(
    r"-s|-P|-pie|-no-pie|-static.*|-Wl,.*|-l.+|-M[MDP]*|-g(?!cc-).*|-save-temps.*|-Werror.*|-Wfatal-errors"
    r"|-f(debug-types-section|emit-struct-debug|eliminate-unused-debug|whole-program|diagnostics|color-diagnostics"
    r"|max-errors|(debug|file)-prefix-map).*"
)


class CompileError(ConfigError):
    def __init__(self, what: str, output: str, remedy: str) -> None:
        errors = [line for line in output.splitlines() if "error" in line or "cannot" in line or "undefined" in line]
        super().__init__(f"cannot compile {what}:\n{last_lines(chr(10).join(errors[:8]) or output)}", remedy)
        self.output = output


class Toolchain:
    def __init__(self, sdk: SdkConfig, folder: Path) -> None:
        """`folder` is where relative paths in the compiler's command line start."""
        self.sdk, self.folder = sdk, folder
        program, *flags = shlex.split(sdk.cc or "") or [""]
        program = os.path.expanduser(program)
        self._compiler = shutil.which(folder / program if "/" in program else program)
        words = shlex.join([*flags, *(word for line in sdk.cflags for word in shlex.split(line))])
        self.flags = shlex.split(re.sub(r"(^| )-Xlinker ", r"\1-Wl,", words))
        self.include_flags = [f"-I{path}" for path in sdk.include]

    def prebuilt(self, name: str) -> Path | None:
        """The file from `hil agent --out`, where that is what this host must use."""
        if self.sdk.prebuilt is None or self.can_compile:
            return None
        if not (path := self.sdk.prebuilt / name).is_file():
            raise ConfigError(f"{path} does not exist", "run `hil agent --out FOLDER` on a host with the compiler")
        return path

    @property
    def can_compile(self) -> bool:
        return bool(self.sdk.cc and self._compiler)

    def require_compiler(self, what: str) -> None:
        if not self.can_compile:
            raise Unsupported(f"{what} needs the compiler on this host", "install the one that sdk.cc names")

    def run(self, arguments: Iterable[str | Path], what: str, remedy: str, *, keep_symbols: bool = False) -> str:
        words = [*self.flags, *map(str, arguments)]
        return self._run(
            [word for word in map(_keeping_symbols, words) if word] if keep_symbols else words, what, remedy
        )

    def probe(self, arguments: Iterable[str | Path], what: str, remedy: str) -> str:
        """With all of the user's flags that a declaration can depend on."""
        flags = [flag for flag in self.flags if not _NOT_FOR_A_PROBE.fullmatch(flag)]
        return self._run([*flags, *map(str, arguments)], what, remedy)

    def tool(self, name: str) -> str | None:
        """The compiler's own, such as its addr2line, or else the host's."""
        beside = re.sub(r"(gcc|cc|clang)(-[\d.]+)?$", name, self._compiler or "")
        return (beside != self._compiler and shutil.which(beside)) or shutil.which(name)

    def library(self, name: str) -> Path | None:
        """The copy among the compiler's own libraries."""
        if not self.can_compile:
            return None
        found = Path(self.probe([f"-print-file-name={name}"], "a search for a library", "check sdk.cc").strip())
        return found if found.is_absolute() else None

    def _run(self, arguments: list[str], what: str, remedy: str) -> str:
        command = [self._require_compiler(), *arguments]
        try:
            done = subprocess.run(
                command,
                cwd=self.folder,
                env=os.environ | {"LC_ALL": "C"},
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                errors="replace",
                timeout=COMPILE_TIMEOUT,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise ConfigError(f"cannot run {command[0]}: {error}", "check sdk.cc") from error
        if done.returncode:
            raise CompileError(what, done.stderr, remedy)
        return done.stdout

    def cached(
        self, name: str, inputs: Iterable[str | Path], build: Callable[[Path], object], companion: str = ""
    ) -> Path:
        """The file that `build` writes, made again only when the compiler or an input's content changes.

        `companion` is the ending of a second file, which is kept beside it.
        """
        compiler = os.stat(self._require_compiler())
        key = xxhash.xxh3_64(repr((self._compiler, compiler.st_size, compiler.st_mtime, self.flags)).encode())
        for item in inputs:
            key.update(item.read_bytes() if isinstance(item, Path) else item.encode())
        path = cache_folder() / f"{key.hexdigest()}-{name}"
        if not path.exists():
            with tempfile.TemporaryDirectory() as scratch:
                build(Path(scratch) / name)
                for ending in dict.fromkeys((companion, "")):
                    with replacing(Path(f"{path}{ending}")) as partial:
                        shutil.copy(Path(scratch, name + ending), partial)
        return path

    def hub(self) -> Path:
        sources = [C_SOURCES / f"{name}.c" for name in ("hub", "jobs", "helper", "link", "pack", "wire")]
        digest = C_SOURCES / "digest.c"

        def build(out: Path) -> None:
            # Small, because it first reaches a console through the shell; only the checksum must be fast.
            what, remedy = "hil's hub", "check that sdk.cc and sdk.cflags can build a program for the boards"
            self.run([*OWN_FLAGS, "-w", "-O2", "-c", digest, "-o", f"{out}.o"], what, remedy)
            small = ["-w", "-Os", "-s", "-fno-asynchronous-unwind-tables"]
            self.run([*OWN_FLAGS, *small, *sources, f"{out}.o", "-o", out, "-Wl,--as-needed", "-lrt"], what, remedy)

        return self.prebuilt("hub") or self.cached("hub", sorted(C_SOURCES.glob("*.[ch]")), build)

    def _require_compiler(self) -> str:
        if not self._compiler:
            raise ConfigError(
                f"the compiler in sdk.cc ({self.sdk.cc}) was not found",
                "install it, give its path, or set sdk.prebuilt to a folder made by `hil agent --out` elsewhere",
            )
        return self._compiler


def _keeping_symbols(flag: str) -> str:
    if flag.startswith("-Wl,"):
        kept = [word for word in flag.split(",")[1:] if word not in _STRIPPING]
        return ",".join(["-Wl", *kept]) if kept else ""
    return "" if flag == "-s" else flag
