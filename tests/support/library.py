"""Small C libraries for a bench of the `capi` API."""

import subprocess
from contextlib import contextmanager
from pathlib import Path

import hil


def compile_library(path, source, *flags, cc="cc"):
    (path := Path(path).absolute()).parent.mkdir(exist_ok=True)
    subprocess.run([cc, "-w", "-shared", "-fPIC", "-xc", "-", "-o", path, *flags], input=source, text=True, check=True)
    return str(path)


def own_sdk(source, declarations, *flags, cc="cc"):
    """The bench's `sdk`, for libown.so in the folder sdk. Each of `declarations` is a function or a type."""
    library = compile_library("sdk/libown.so", "#include <stdlib.h>\n#include <unistd.h>\n" + source, *flags, cc=cc)
    Path("sdk/own.h").write_text("".join(f"{line};\n" for line in declarations))
    functions = [line.partition("(")[0].split()[-1] for line in declarations if "(" in line]
    paths = {"include": "sdk", "lib": "sdk", "deploy": [library]}
    return {"cc": cc, "headers": "own.h", "libs": "own", "functions": functions, **paths}


def sdk_of(header, source, functions, *flags, cc="cc", **entries):
    """The same, from a whole header. The source includes it."""
    Path("sdk").mkdir(exist_ok=True)
    Path("sdk/own.h").write_text(header)
    library = compile_library("sdk/libown.so", f'#include "own.h"\n{source}', "-Isdk", "-fno-builtin", *flags, cc=cc)
    paths = {"include": "sdk", "lib": "sdk", "deploy": [library]}
    return {"cc": cc, "headers": "own.h", "libs": "own", "functions": functions.split(), **paths, **entries}


@contextmanager
def calling(lab, sdk, way=None):
    """The `capi` fixture's value, on a board of this machine."""
    boards = lab.write({"rc": lab.board(way or lab.server())}, sdk=sdk)
    with hil.connect(boards) as bench, bench.api.session(bench) as library:
        yield library
