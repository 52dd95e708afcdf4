"""`hil bisect`."""

from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import xxhash

from hil.bench.base import tell
from hil.bench.install.notes import Notes
from hil.bench.real import RealBench
from hil.bisect.nights import Nights
from hil.bisect.search import Answer, Search
from hil.bisect.trials import BenchTrials
from hil.cli.run import request_of
from hil.config.build import Build, fingerprint_of
from hil.config.load import Lab, load_lab
from hil.errors import BuildFailed, ConfigError, HilError
from hil.results.folder import DEFAULT_PARENT
from hil.run_request import RunRequest
from hil.runner.in_process import paths_of
from hil.text import clean, printable
from hil.verdict.parties import Party, exit_code


def bisect(options: Namespace) -> int:
    request, lab = request_of(options), load_lab(options.boards)
    bench = _one_bench(lab, request)
    nights = Nights(options.history, bench) if options.history else None
    builds = nights.builds if nights else _listed_builds(options.builds)
    if nights and request.seed is None:
        named = [seed for test, seed in nights.seeds.items() if test.startswith(request.tests)]
        request = replace(request, seed=named[-1] if named else None)
    request = replace(request, bench=(bench,))
    folder = options.out or DEFAULT_PARENT / f"bisect-{_digest(lab.document.path.resolve(), bench, request.selection)}"
    folder.mkdir(parents=True, exist_ok=True)
    trials = BenchTrials(request, builds, nights.stamps if nights else (), folder.absolute(), _question(lab, request))
    names = _names(builds)
    _say(f"{'Continuing' if trials.progress.tried else 'Searching'} {len(builds)} builds on {bench}, in {folder}")
    _note_build_before(lab, bench, trials)
    search = Search(names, trials, options.most_rounds, _say)
    try:
        answer = search.find(nights.good_guesses) if nights else search.find()
    except KeyboardInterrupt:
        tell("Interrupted. The same command continues.")
        raise
    finally:
        is_put_back = _put_back(lab, request, trials)
    if is_put_back and not answer.met_lab_trouble:
        trials.finish()
    _say(_conclusion(answer, names))
    return exit_code({Party.LAB} if answer.met_lab_trouble or not is_put_back else ())


def _say(line: str) -> None:
    print(clean(line).replace("\n", "\n  "), flush=True)


def _one_bench(lab: Lab, request: RunRequest) -> str:
    if len(names := request.bench or tuple(lab.benches)) != 1:
        remedy = f"choose it with --bench: {', '.join(lab.benches)}" if names else "`hil init` writes an example"
        raise ConfigError("hil bisect needs exactly one bench, and is never simulated", remedy)
    if not any(board.install for board in lab.take(names[0]).boards.values()) and not lab.depends_on_build(names[0]):
        raise ConfigError(
            f"every build is the same to the bench {names[0]}", "give its boards install steps, or use ${HIL_BUILD}"
        )
    lab.require_variables(names[0], installing=True)
    return names[0]


def _listed_builds(paths: Sequence[Path]) -> list[Build]:
    """A link such as `latest`, which a * picks up too, adds nothing to the folder that it names."""
    builds = [Build.at(path) for path in paths]
    named = {build for build, path in zip(builds, paths, strict=True) if not path.is_symlink()}
    kept = [build for build, path in zip(builds, paths, strict=True) if not (path.is_symlink() and build in named)]
    if len(builds := list(dict.fromkeys(kept))) < 2:
        raise ConfigError("a search needs at least two different builds", "list their folders, oldest first")
    return builds


def _names(builds: Sequence[Build]) -> list[str]:
    counts = Counter(build.name for build in builds)
    return [build.name if counts[build.name] == 1 else printable(str(build.folder)) for build in builds]


def _question(lab: Lab, request: RunRequest) -> str:
    """Earlier rounds count only for the same tests, as they then were."""
    paths = [Path(path.partition("::")[0]) for path in paths_of(request.tests)]
    files = [file for path in paths for file in sorted((path if path.is_dir() else path.parent).glob("*.py"))]
    return _digest(request.bench, request.selection, request.via, request.seed, fingerprint_of(files))


def _digest(*parts: object) -> str:
    return xxhash.xxh32_hexdigest(repr(parts).encode())


def _note_build_before(lab: Lab, bench: str, trials: BenchTrials) -> None:
    progress, last_good = trials.progress, Notes(bench, lab.benches[bench]).last_good()
    if progress.build_before and (not last_good or last_good.folder in progress.tried):
        return  # a search that was killed has left one of its own builds there
    progress.build_before = ""
    if not last_good:
        _say("hil has installed no build on this bench before, so the last one that is tried will stay.")
    elif last_good.stamp != last_good.build.stamp():
        _say(f"The folder of the bench's build, {last_good.build.name}, has changed, so it cannot be put back.")
    else:
        progress.build_before = last_good.folder


def _put_back(lab: Lab, request: RunRequest, trials: BenchTrials) -> bool:
    if not (folder := trials.progress.build_before) or not trials.progress.tried:
        return True
    try:
        tell(f"Putting back the build {Path(folder).name}, which the bench had.")
        with RealBench(lab.with_build(Build.at(folder)), request.bench[0], request.via) as bench:
            bench.lock.acquire(tell)
            bench.install()
    except (HilError, BuildFailed) as error:
        tell(f"It could not be put back: {error}")
        return False
    trials.progress.build_before = ""
    trials.save()
    return True


def _conclusion(answer: Answer, names: Sequence[str]) -> str:
    suspects = [names[build] for build in answer.suspects]
    if len(suspects) == 1:
        return f"First bad build: {suspects[0]}"
    _say(f"Last good build: {names[answer.suspects[0] - 1]}. The builds between it and {suspects[-1]} were skipped.")
    if answer.met_lab_trouble:
        _say("Lab trouble is why. Once that is mended, the same command continues.")
    return f"First bad build is one of: {', '.join(suspects)}"
