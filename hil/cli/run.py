"""`hil run`."""

from argparse import Namespace
from pathlib import Path

from hil.cli.pytest_runner import run_pytest, targets
from hil.config.load import load_lab
from hil.errors import ConfigError
from hil.results.folder import new_folder
from hil.run_options import RUN_OPTIONS


def as_arguments(options: Namespace, prefix: str) -> list[str]:
    """The options of a run, written out again for pytest (`hil-`) or for another `hil run`."""
    words = []
    for name in RUN_OPTIONS:
        value = getattr(options, name.replace("-", "_"), None)
        for each in value if isinstance(value, list) else [value]:
            if each is not None and each is not False:
                words.append(f"--{prefix}{name}" if each is True else f"--{prefix}{name}={each}")
    return words


def run(options: Namespace) -> int:
    paths, benches = targets(options.suites), list(dict.fromkeys(options.bench or ()))
    if options.spread or len(benches) > 1:
        lab = load_lab(options.boards)
        options.bench = benches = benches or list(lab.benches)
        if not benches or options.sim:
            raise ConfigError("--spread and several --bench options are for real benches", "list them in boards.yaml")
        for name in benches:
            lab.take(name)
    if len(benches) < 2:
        return run_pytest(paths, [*as_arguments(options, "hil-"), *options.rest])
    if options.spread:
        workers = ["-p", "xdist.plugin", f"--numprocesses={len(benches)}", "--dist=load", "--maxschedchunk=1"]
        return run_pytest(paths, [*as_arguments(options, "hil-"), *workers, *options.rest])
    from hil.cli.side_by_side import run_each, worst

    folder = new_folder(options.out and Path(options.out))
    statuses = run_each(options, {name: folder / name for name in benches})
    print("", *(f"{name}: exit code {status}" for name, status in statuses.items()), f"Results: {folder}", sep="\n")
    return worst(statuses.values())
