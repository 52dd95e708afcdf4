"""The command line."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hil import __version__
from hil.run_options import BENCH_OPTIONS, RUN_OPTIONS

_EXIT_CODES = """exit codes:
  0    every test that could run passed
  1    the product failed a test
  2    the set-up or a test's own code is wrong, or nothing was tested
  3    lab trouble, and neither of those
  130  interrupted"""


def _days(text: str) -> int:
    if not text.isdigit():
        raise ArgumentTypeError("give a whole number of days")
    return int(text)


def _minutes(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < 10**6:
            return float(text)
    raise ArgumentTypeError("give a number of minutes")


def _count(text: str) -> int:
    if not text.isdigit() or not int(text):
        raise ArgumentTypeError("give a whole number above 0")
    return int(text)


def parse(argv: list[str]) -> Namespace:
    """What follows -- is kept whole, as `rest`."""
    parser = ArgumentParser(
        prog="hil",
        description="Conformance tests for C APIs on embedded boards, or on a simulator.",
        epilog=_EXIT_CODES,
        formatter_class=RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"hil {__version__}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command", required=True)

    def command(
        name: str, handler: str, summary: str, options: Mapping[str, Any] = {}, epilog: str = ""
    ) -> ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary, epilog=epilog, allow_abbrev=False)
        added.set_defaults(handler=handler, parser=added)
        for option, settings in options.items():
            added.add_argument(f"--{option}", **settings)
        return added

    suites = {"nargs": "*", "metavar": "SUITE", "help": "a suite, a test's id, or a path to tests of your own"}
    pytest_too = "What follows -- goes to pytest."

    run = command("run", "run:run", "run the suites", RUN_OPTIONS, pytest_too)
    run.add_argument("suites", **suites)  # type: ignore[arg-type]
    run.add_argument("--spread", action="store_true", help="share the tests among the benches, which must be alike")

    listing = command("list", "listing:show", "list the tests, requirements, return codes or simulator faults")
    listing.add_argument("suites", **suites)  # type: ignore[arg-type]
    for option in ("boards", "bench"):
        listing.add_argument(f"--{option}", **BENCH_OPTIONS[option])
    kinds = listing.add_mutually_exclusive_group()
    for kind, summary in {
        "requirements": "each requirement, with its tests",
        "codes": "each return code, with how to provoke it",
        "faults": "what --fault can seed into the simulator",
        "benches": "the benches of boards.yaml",
    }.items():
        kinds.add_argument(f"--{kind}", action="store_const", const=kind, dest="kind", help=summary)

    init = command("init", "init:write", "write a commented boards.yaml")
    init.add_argument(
        "--boards", metavar="FILE", type=Path, default=Path("boards.yaml"), help="where (default: boards.yaml)"
    )
    init.add_argument("--schema", action="store_true", help="print its JSON Schema instead")

    with_build = BENCH_OPTIONS | {"build": RUN_OPTIONS["build"]}
    build_alone = BENCH_OPTIONS | {"build": RUN_OPTIONS["build"] | {"help": "the build to use; it is not installed"}}
    command("doctor", "doctor:examine", "check the configuration, the host and the boards", build_alone)

    install = command("install", "board:install", "put a build on a bench, and boot it", BENCH_OPTIONS)
    install.add_argument("--build", required=True, **RUN_OPTIONS["build"])
    install.add_argument("--again", action="store_true", help="even if the boards have it")
    install.add_argument("--logs", metavar="DIR", type=Path, help="keep each board's commands and console there")

    for_bisect = {name: RUN_OPTIONS[name] for name in (*BENCH_OPTIONS, "soak", "seed")}
    bisect = command("bisect", "bisect:bisect", "find the first build on which a test fails", for_bisect, pytest_too)
    bisect.add_argument("suites", **suites | {"nargs": "+", "metavar": "TEST"})  # type: ignore[arg-type]
    builds = bisect.add_mutually_exclusive_group(required=True)
    builds.add_argument("--builds", nargs="+", metavar="DIR", type=Path, help="the builds, oldest first")
    builds.add_argument("--history", metavar="DIR", type=Path, help="take the builds of the nights that are kept there")
    bisect.add_argument(
        "--out", metavar="DIR", type=Path, help="for its runs and its progress (default: in hil-results)"
    )
    bisect.add_argument(
        "--most-rounds",
        metavar="N",
        type=_count,
        default=100,
        help="the most tries to see the failure at all (default: 100)",
    )

    repro = command("repro", "repro:repro", "make a C program that shows why a test failed", with_build)
    repro.add_argument("run", type=Path, metavar="RUN", help="a run's folder")
    repro.add_argument("test", metavar="TEST", help="the id of a test that failed in it, or a part of that id")
    repro.add_argument("--out", metavar="DIR", type=Path, required=True, help="a new folder for the program")
    repro.add_argument(
        "--good", metavar="DIR", type=Path, help="sound copies of the libraries in sdk.deploy, to check against"
    )
    repro.add_argument(
        "--minutes", metavar="N", type=_minutes, default=10, help="when to stop making it shorter (default: 10)"
    )

    execute = command("exec", "board:execute", "run a command on a board", BENCH_OPTIONS, "The command follows --.")
    execute.add_argument("board")
    execute.add_argument("--timeout", type=float, default=600, metavar="SECONDS", help="default: 600")
    command("console", "console:attach", "open a board's serial console; Ctrl-] leaves", BENCH_OPTIONS).add_argument(
        "board"
    )
    power = command("power", "board:power", "switch a board's power", BENCH_OPTIONS)
    power.add_argument("board")
    power.add_argument("action", choices=["on", "off", "cycle"])

    agent = command("agent", "board:export_agent", "build the agent for a host that lacks the compiler", build_alone)
    agent.add_argument("--out", metavar="DIR", type=Path, required=True, help="the folder for sdk.prebuilt")

    for_nights = {
        name: RUN_OPTIONS[name] for name in (*with_build, "requirement", "soak", "shuffle", "seed", "known-failures")
    }
    nightly = command("nightly", "nightly:nightly", "run every bench, and say what changed", for_nights, pytest_too)
    nightly.add_argument("suites", **suites)  # type: ignore[arg-type]
    nightly.add_argument("--history", metavar="DIR", type=Path, required=True, help="where the nights are kept")
    nightly.add_argument("--prune-logs", metavar="DAYS", type=_days, help="afterwards, remove the logs of older runs")
    nightly.add_argument(
        "--repro-minutes",
        metavar="N",
        type=_minutes,
        default=20,
        help="for C programs that show the new failures; 0 makes none (default: 20)",
    )

    compare = command("compare", "report:compare", "say what changed between two runs")
    for name in ("before", "after"):
        compare.add_argument(name, type=Path, help="a run's folder")
    compare.add_argument("--markdown", action="store_true")

    report = command("report", "report:report", "write a run's reports again, or build its Allure report")
    report.add_argument("run", type=Path, help="a run's folder")
    report.add_argument("--allure", action="store_true", help="needs Java, and Allure 2 or npx")
    report.add_argument(
        "--history", metavar="DIR", type=Path, help="where Allure's trends are kept (default: beside the runs)"
    )

    certify = command(
        "certify", "certify:certify", "run the must-pass list on boards, and package the result", with_build
    )
    certify.add_argument("--out", metavar="FILE.zip", type=Path, required=True)
    certify.add_argument("--key", metavar="FILE", type=Path, help="a private Ed25519 key to sign with")
    certify.add_argument(
        "--waivers", metavar="FILE", type=Path, help="accepted failures, each with a reason and an expiry"
    )
    certify.add_argument("--resume", action="store_true", help="run only what has no verdict yet")

    verify = command("verify", "verify:verify", "check a package from `hil certify`, offline")
    verify.add_argument("package", metavar="FILE.zip", type=Path)
    verify.add_argument("--key", metavar="PUBLIC", type=Path, help="the public key that must have signed it")

    sim = commands.add_parser("sim", help="build and run your own C programs against the simulator")
    commands = sim.add_subparsers(title="commands", metavar="COMMAND", required=True)
    api = {"api": {"metavar": "NAME", "help": "the API to simulate (default: that of a bench with no api key)"}}
    api |= {name: RUN_OPTIONS[name] for name in ("fault", "sim-setting")}
    sim_sdk = command("sdk", "sim:sdk", "write headers, libraries and models to build against", api)
    sim_sdk.add_argument("out", type=Path, metavar="OUT")
    sim_sdk.add_argument("--cc", default="cc", help="a compiler for 64-bit Linux (default: cc)")
    sim_exec = command("exec", "sim:execute", "run a program against simulated boards", api, "The program follows --.")
    sim_exec.add_argument("--sdk", type=Path, metavar="OUT", help="put this SDK's libraries on the program's path")
    sim_exec.add_argument("--board", help="where the program runs (default: rc, or an EP if it is a service)")
    sim_exec.add_argument("--socket", type=Path, help="share one simulation among all that name this path")

    split = argv.index("--") if "--" in argv else len(argv)
    options, unknown = parser.parse_known_args(argv[:split])
    options.rest = argv[split + 1 :]
    if hasattr(options, "suites"):  # argparse takes only the first run of them
        options.suites += [word for word in unknown if not word.startswith("-")]
        unknown = [word for word in unknown if word.startswith("-")]
    if unknown or (options.rest and not options.parser.epilog):
        chosen = options.parser
        chosen.error(f"unrecognized arguments: {' '.join(unknown or options.rest)}. {chosen.epilog or ''}".strip())
    return options
