"""The user's C compiler, and a cache of what it made."""

import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import xxhash

from hil.config.schema import SdkConfig
from hil.errors import ConfigError
from hil.storage import cache_folder, replacing
from hil.text import last_lines

C_SOURCES = Path(__file__).parent / "c"
COMPILE_TIMEOUT = 300
OWN_FLAGS = ["-std=gnu99", "-D_GNU_SOURCE", "-D_FILE_OFFSET_BITS=64"]
_STRIPPING = ("-s", "-Wl,-s", "-Wl,-S", "-Wl,--strip-all", "-Wl,--strip-debug", "-gsplit-dwarf")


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
        self._flags = [*flags, *(word for line in sdk.cflags for word in shlex.split(line))]
        self.include_flags = [f"-I{path}" for path in sdk.include]

    def prebuilt(self, name: str) -> Path | None:
        """The file from `hil agent --out`, where that is what this host must use."""
        if self.sdk.prebuilt is None or (self.sdk.cc and self._compiler):
            return None
        if not (path := self.sdk.prebuilt / name).is_file():
            raise ConfigError(f"{path} does not exist", "run `hil agent --out FOLDER` on a host with the compiler")
        return path

    def run(self, arguments: Iterable[str | Path], what: str, remedy: str, *, keep_symbols: bool = False) -> str:
        flags = [flag for flag in self._flags if not (keep_symbols and flag in _STRIPPING)]
        command = [self._require_compiler(), *flags, *map(str, arguments)]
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

    def cached(self, name: str, inputs: Iterable[str | Path], build: Callable[[Path], object]) -> Path:
        """The file that `build` writes, made again only when the compiler or an input's content changes."""
        compiler = os.stat(self._require_compiler())
        key = xxhash.xxh3_64(repr((self._compiler, compiler.st_size, compiler.st_mtime, self._flags)).encode())
        for item in inputs:
            key.update(item.read_bytes() if isinstance(item, Path) else item.encode())
        path = cache_folder() / f"{name}-{key.hexdigest()}"
        if not path.exists():
            with tempfile.TemporaryDirectory() as scratch, replacing(path) as partial:
                build(Path(scratch) / name)
                shutil.copy(Path(scratch) / name, partial)
        return path

    def hub(self) -> Path:
        sources = [C_SOURCES / f"{name}.c" for name in ("hub", "jobs", "helper", "link", "pack", "wire")]
        digest = C_SOURCES / "digest.c"

        def build(out: Path) -> None:
            # Small, because it first reaches a console through the shell; only the checksum must be fast.
            what, remedy = "hil's hub", "check that sdk.cc and sdk.cflags can build a program for the boards"
            self.run([*OWN_FLAGS, "-O2", "-c", digest, "-o", f"{out}.o"], what, remedy)
            small = ["-Os", "-s", "-fno-asynchronous-unwind-tables"]
            self.run([*OWN_FLAGS, *small, *sources, f"{out}.o", "-o", out, "-Wl,--as-needed", "-lrt"], what, remedy)

        return self.prebuilt("hub") or self.cached("hub", sorted(C_SOURCES.glob("*.[ch]")), build)

    def _require_compiler(self) -> str:
        if not self._compiler:
            raise ConfigError(
                f"the compiler in sdk.cc ({self.sdk.cc}) was not found",
                "install it, give its path, or set sdk.prebuilt to a folder made by `hil agent --out` elsewhere",
            )
        return self._compiler
