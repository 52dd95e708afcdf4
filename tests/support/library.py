"""Small C libraries for a bench of the `capi` API."""

import subprocess
from pathlib import Path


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
