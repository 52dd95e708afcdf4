"""Write a boards.yaml for running rigs and a build of an SDK.

A rig is a folder with a rig.json; an SDK has include/, lib/, bin/ and models/. Each bench is named after its folder.
"""

import argparse
import json
import shlex
from pathlib import Path
from typing import Any

LOADER_STEPS = (
    "tftpboot $loadaddr {board}.img",
    "setexpr blocks $filesize / 200",
    "virtio write $loadaddr 800 $blocks",
)


def lab_command(control: Path, *arguments: object) -> list[str]:
    """The stand-in labs are made for Debian's Python. Other builds may lack calls that they use, such as pidfd_open."""
    return ["/usr/bin/python3", *map(str, (control, *arguments))]


def through_the_loader(vm: Path, board: str) -> list[dict[str, str]]:
    """The steps that install a build's firmware.img on an emulated board."""
    publish = f'cp "${{HIL_BUILD}}/firmware.img" {shlex.quote(str(vm / "tftp" / f"{board}.img"))}'
    return [{"host": publish}, *({"loader": step.format(board=board)} for step in LOADER_STEPS)]


def bench(rig: Path, sdk: Path | None, cc: str = "gcc", control: Path | None = None) -> dict[str, Any]:
    """`control` is the rig's command, which then serves as the power switch."""
    boards = {}
    for name, board in json.loads((rig / "rig.json").read_text())["boards"].items():
        ssh = {key: board["ssh"][key] for key in ("host", "port", "user", "password", "host_key")}
        boards[name] = {key: board[key] for key in ("role", "serial", "env", "run_prefix")} | {"ssh": ssh}
        if control:
            switch = shlex.join(lab_command(control.absolute(), "power", rig.absolute(), name))
            boards[name]["power"] = {"on": f"{switch} on", "off": f"{switch} off", "off_time": 0.2}
    if not sdk:
        return {"boards": boards}
    sdk, models = sdk.absolute(), {}
    for image in sorted(sdk.glob("models/*.img")):
        files = {"file": image, "input": image.with_suffix(".input.bin"), "golden": image.with_suffix(".golden.bin")}
        models[image.stem] = {key: str(path) for key, path in files.items() if path.exists()}
    return {
        "destructive": True,
        "sdk": {
            "cc": cc,
            "include": [f"{sdk}/include"],
            "lib": [f"{sdk}/lib"],
            "deploy": sorted(map(str, sdk.glob("lib/*.so"))),
        },
        "programs": {path.name.removeprefix("ipu_"): str(path) for path in sorted(sdk.glob("bin/ipu_*"))},
        "models": models,
        "boards": boards,
    }


def write(path: Path, benches: dict[str, Any]) -> Path:
    path.write_text(json.dumps({"benches": benches}, indent=1, ensure_ascii=False) + "\n")  # JSON is YAML
    return path


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rigs", nargs="+", type=Path, metavar="RIG")
    parser.add_argument("--sdk", type=Path)
    parser.add_argument("--cc", default="gcc")
    parser.add_argument("--control", type=Path, help="the rig command, to list as each board's power switch")
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    write(options.out, {rig.name: bench(rig, options.sdk, options.cc, options.control) for rig in options.rigs})


if __name__ == "__main__":
    main()
