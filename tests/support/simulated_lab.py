"""Bench entries that put a simulated SDK through each API's real-board path."""

from hil.bench.api import find_api
from hil.bench.simulated import ROOT
from tests.conftest import run_hil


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
