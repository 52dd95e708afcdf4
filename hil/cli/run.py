"""`hil run`."""

from argparse import Namespace

from hil.cli.pytest_runner import run_pytest, targets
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
    paths = targets(options.suites)
    return run_pytest(paths, [*as_arguments(options, "hil-"), *options.rest])
