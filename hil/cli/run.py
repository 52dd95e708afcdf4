"""`hil run`."""

from argparse import Namespace
from dataclasses import replace

from hil.config.load import load_lab
from hil.errors import ConfigError
from hil.results.folder import new_folder
from hil.run_request import RunRequest
from hil.runner import in_process
from hil.verdict.parties import combined
lazy from hil.runner.side_by_side import run_each


def request_of(options: Namespace) -> RunRequest:
    return RunRequest(tuple(getattr(options, "suites", ())), tuple(options.rest)).with_options(options)


def run(options: Namespace) -> int:
    request = request_of(options)
    if options.spread or len(request.bench) > 1:
        lab = load_lab(request.boards, request.build)
        request = replace(request, bench=request.bench or tuple(lab.benches))
        if not request.bench or request.sim:
            raise ConfigError("--spread and several --bench options are for real benches", "list them in boards.yaml")
        for name in request.bench:
            lab.take(name)
    if options.spread or len(request.bench) < 2:
        return in_process.run(request).exit_code
    in_process.paths_of(request.tests)  # a wrong name is told once
    folder = new_folder(request.out)
    results = run_each({name: replace(request, bench=(name,), out=folder / name) for name in request.bench})
    print("", *(f"{name}: exit code {result.exit_code}" for name, result in results.items()), sep="\n")
    print(f"Results: {folder}")
    return combined([result.exit_code for result in results.values()])
