"""Write the must-pass list of each suite as it stands. Run it after a change to a suite, binding, catalogue or version.

A test is required if it passes on the least simulated bench. Lists that have been released are never removed.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

from hil import __version__
from hil.bench.api import Api, all_apis
from hil.bench.suite_identity import suite_hash
from hil.certificate.release import Release, find_release, release_file
from hil.results.model import Run, read_run
from hil.storage import write_text


def simulate(api: Api, settings: dict[str, int]) -> Run:
    with tempfile.TemporaryDirectory() as out:
        changed = [f"--sim-setting={name}={value}" for name, value in settings.items()]
        subprocess.run(
            [sys.executable, "-m", "hil", "run", api.name, "--sim", f"--out={out}", *changed],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        return read_run(Path(out))


def describe(api: Api) -> Release:
    least = {version: simulate(api, dict(api.least_bench(version))) for version in api.versions}
    tests = least[api.versions[-1]].selected
    return Release(
        hil_version=__version__,
        title=api.title,
        suite_hash=suite_hash(api),
        tests=tests,
        conditional={
            version: [each.id for each in run.tests if each.outcome == "skipped"] for version, run in least.items()
        },
        per_model=sorted({test.partition("[")[0] for test in set(simulate(api, {}).selected) - set(tests)}),
        models=list(api.model_names),
    )


def current_list(api: Api) -> Release:
    """An earlier release's list for the same suite stays as it is: its certificates are checked against it."""
    earlier = find_release(api, suite_hash(api))
    if not earlier or earlier.hil_version == __version__:
        return describe(api)
    if not earlier.came_with(__version__):
        earlier.unchanged_in.append(__version__)
    return earlier


if __name__ == "__main__":
    for api in all_apis():
        release = current_list(api)
        write_text(path := release_file(api, release.suite_hash), release.model_dump_json(indent=0) + "\n")
        print(path)
