"""What users wait for: commands on the host, whole runs, and reports as history grows."""

import os
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from hil.results.history import History
from hil.results.html import report_html
from hil.results.model import Attempt, Measured, Run, read_run
from tools import rig_boards
from tools.benchmark.table import heading, in_turn, row, seconds, span, timed_row
from tools.rig import running_rig

ONE_TEST = "cascade/test_flow.py::test_documented_sequence_gives_the_golden_output"


def python(folder: Path, *arguments: object, **env: str) -> None:
    env = env | {"PYTHONDONTWRITEBYTECODE": ""}  # Python's default, which an image may have changed
    command = [sys.executable, "-m", *map(str, arguments)]
    subprocess.run(
        command, cwd=folder, env=os.environ | env, check=True, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )


def on_the_host(_sdk: Path, scratch: Path) -> None:
    heading("On the host")
    hil = partial(python, scratch, "hil")
    for label, arguments in {
        "hil --help": ["--help"],
        "hil list": ["list"],
        "one simulated test": ["run", ONE_TEST],
        "all five simulated suites": ["run", "--out", "all"],
        "hil report": ["report", "all"],
        "hil compare": ["compare", "all", "all"],
    }.items():
        timed_row(label, in_turn({"hil": partial(hil, *arguments)}, 3))
    hil("run", "cascade", "--out", "cascade")
    count = len(read_run(scratch / "cascade").tests)
    (scratch / "test_empty.py").write_text("".join(f"def test_{number}(): pass\n" for number in range(count)))
    (scratch / "test_one.py").write_text("def test_one(): pass\n")
    # Leaving plugins out by name keeps the cost of looking for them on both sides.
    others = ("hil.fixtures", "xdist", "xdist.looponfail", "hypothesispytest")
    pytest = partial(python, scratch, "pytest", "-q", "-pno:cacheprovider", "-pno:labgrid")
    allure_only = partial(pytest, *(f"-pno:{name}" for name in others))
    runs = {
        "hil": partial(hil, "run", "cascade"),
        "pytest with allure on empty tests": partial(allure_only, "test_empty.py", "--alluredir=allure"),
    }
    timed_row(f"the simulated Cascade suite, {count} tests", in_turn(runs, 7))
    starts = {
        "hil": partial(pytest, *(f"-pno:{name}" for name in others[1:]), "test_one.py"),
        "pytest with allure": partial(allure_only, "test_one.py"),
        "hil with the xdist and Hypothesis plugins that it brings": partial(pytest, "test_one.py"),
    }
    timed_row("pytest's start, in an unrelated project", in_turn(starts, 25), ("pytest with allure", 1 / 1.05))
    _growth(scratch)


def _made_up_run(tests: int) -> Run:
    figure = [Measured(name="latency", value=1, unit="ms")]
    attempts = [
        Attempt(
            id=f"x/test_a.py::test_{at}",
            outcome="failed" if at % 20 == 0 else "passed",
            requirements=[f"R-{at % 100}"],
            cause=str(at % 7),
            observations={"code": "MAP"},
            measurements=figure * (at == 1),
        )
        for at in range(tests)
    ]
    return Run(format=1, target="boards", bench="desk", complete=True, tests=attempts)


def _growth(scratch: Path) -> None:
    def night(history: History, run: Run) -> None:
        history.add(history.folder / os.urandom(8).hex(), run)
        report_html(run)

    def ten_times(label: str, times: dict[str, float]) -> None:
        ratio = times["large"] / times["small"]
        row(
            label,
            span(times["large"]),
            f"a tenth of that: {span(times['small'])}",
            f"{ratio:.1f}x (wanted 10x at most)",
            ratio <= 10,
        )

    def report_and_compare(folder: Path) -> None:
        for arguments in (("report", folder), ("compare", folder, folder)):
            python(scratch, "hil", *arguments)

    histories, usual = ({size: History(scratch / f"history-{size}") for size in ("small", "large")}, _made_up_run(300))
    for (size, history), nights, tests in zip(histories.items(), (100, 1000), (1000, 10_000), strict=True):
        for number in range(nights):
            history.add(history.folder / str(number), usual)
        (scratch / size).mkdir()
        (scratch / size / "results.json").write_text(_made_up_run(tests).model_dump_json())
    ten_times(
        "a night's comparison and report, after 1,000 nights",
        in_turn({size: partial(night, each, usual) for size, each in histories.items()}, 5),
    )
    ten_times(
        "hil report and hil compare, on 10,000 tests",
        in_turn({size: partial(report_and_compare, scratch / size) for size in histories}, 3),
    )


def whole_runs(sdk: Path, scratch: Path) -> None:
    heading("Whole runs on the rig")
    hil = partial(python, scratch, "hil", XDG_CACHE_HOME=str(scratch / "cache"))
    with ExitStack() as stack:
        rigs = {
            name: stack.enter_context(running_rig("--eps", eps)) for name, eps in (("one", 1), ("twin", 1), ("four", 4))
        }
        rig_boards.write(scratch / "boards.yaml", {name: rig.bench(sdk) for name, rig in rigs.items()})
        for label, arguments in {
            "one test, with nothing compiled or deployed": ["run", ONE_TEST, "--bench=one"],
            "one test again": ["run", ONE_TEST, "--bench=one"],
            "one test over serial, with nothing deployed": ["run", ONE_TEST, "--bench=twin", "--via=serial"],
            "one test over serial again": ["run", ONE_TEST, "--bench=twin", "--via=serial"],
            "hil doctor": ["doctor", "--bench=one"],
        }.items():
            row(label, span(seconds(partial(hil, *arguments))))
        ssh = seconds(partial(hil, "run", "--bench=one", "--out=ssh"))
        count = len(read_run(scratch / "ssh").tests)
        row(f"the Cascade suite over SSH, {count} tests", span(ssh), "", "60 s", ssh <= 60)
        serial = seconds(partial(hil, "run", "--bench=one", "--via=serial"))
        row("the same over serial", span(serial), "", "180 s", serial <= 180)
        spread = seconds(partial(hil, "run", "--bench=one", "--bench=twin", "--spread"))
        row(
            "spread over two rigs",
            span(spread),
            "",
            f"{spread / ssh:.2f} of one rig's time (wanted 0.65 at most)",
            spread / ssh <= 0.65,
        )
        row("hil certify, with 4 EPs", span(seconds(partial(hil, "certify", "--bench=four", "--out=c.zip"))))
        timed_row("hil verify", in_turn({"hil": partial(hil, "verify", "c.zip")}, 3))
