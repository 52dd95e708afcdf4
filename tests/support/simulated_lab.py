"""Bench entries that put a simulated SDK through each API's real-board path."""

import tempfile

from hil.bench.api import find_api
from hil.bench.simulated import ROOT
from tests.conftest import hil_command, run_hil


def simulated_entries(api, sdk):
    """Writes the SDK, and returns the keys of a bench for it: those of the simulator's own, with the paths moved."""
    done = run_hil("sim", "sdk", sdk, "--api", api)
    assert done.returncode == 0, done.output
    with find_api(api).sim_bench() as bench:
        config = bench.config
    settings = {
        key: value.replace(ROOT, str(sdk)) if isinstance(value, str) else value
        for key, value in config.settings.items()
    }
    if api == "addcustom":  # BusyBox has no bash
        settings |= {
            "kernel_command": "sh run.sh -r {mode} -v {soc}",
            "build_command": "sh build.sh",
            "invocation_command": "sh run.sh",
        }
    models = {
        name: {key: f"{sdk}/models/{path.name}" for key in ("file", "input", "golden") if (path := getattr(model, key))}
        for name, model in config.models.items()
    }
    compiler = {
        "cc": "cc",
        "include": f"{sdk}/include",
        "lib": f"{sdk}/lib",
        "deploy": list(map(str, sdk.glob("lib/*.so"))),
    }
    return {
        "api": api,
        "settings": settings,
        "models": models,
        "destructive": True,
        "sdk": compiler if compiler["deploy"] else None,
    }


def run_on_simulated_boards(lab, api, way, *command, change=lambda entries: {}):
    """`way` makes each board's way in. `change` may edit the bench's keys, and returns more for every board."""
    entries = simulated_entries(api, lab.folder / "sdk")
    more, names = dict(change(entries)), ["rc", "ep0", "ep1"] if api == "cascade" else ["rc"]
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # a socket's path has a limit
        env = more.pop("env", {}) | {"HIL_SIM_SOCKET": f"{short}/socket"}
        boards = {
            name: lab.board(way(), role=name[:2], name=name, env=env | {"HIL_SIM_BOARD": name}, **more)
            for name in names
        }
        lab.write(boards, **entries)
        return run_hil("sim", "exec", "--api", api, "--socket", env["HIL_SIM_SOCKET"], "--", *hil_command(*command))
