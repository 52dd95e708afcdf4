"""What the firmware's developer gets: repro.c, and a README that needs no hil to be understood."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from textwrap import indent

import jinja2

from hil.agent.operations import Call, Command, Event, Operation, Put, Repeat, Wait
from hil.repro.failure import since_served
from hil.repro.files import write_files
from hil.repro.program import MAIN, name_of
from hil.repro.replay import Outcome
from hil.results.model import Run
from hil.storage import write_text
from hil.text import printable

README = "README.md"
_SHOWN_STEPS = 200


def write_folder(out: Path, outcome: Outcome, run: Run, good: Path | None) -> None:
    """`run` is the one in which the test failed again."""
    environment = jinja2.Environment(trim_blocks=True, undefined=jinja2.StrictUndefined, autoescape=False)
    template = environment.from_string(Path(__file__).with_name(f"{README}.jinja").read_text())
    steps = list(_steps(since_served(outcome.record)))
    text = template.render(
        **vars(outcome),
        test=outcome.attempt.id,
        run=run,
        good=good and good.resolve().name,
        simulated=not run.via,
        place=f"the bench {run.bench}" if run.via else "hil's simulator",
        identity="\n".join(f"{name}: {value}" for name, value in run.identity.items()) or run.why_simulated,
        last_commands="\n".join(_steps(outcome.trial.program.last_commands if outcome.trial else ())),
        commands="\n".join(_commands(outcome, run)),
        steps="\n".join(
            [f"({len(steps) - _SHOWN_STEPS} earlier steps)"] * (len(steps) > _SHOWN_STEPS) + steps[-_SHOWN_STEPS:]
        ),
        block=lambda text: indent(text.strip("\n") or "(nothing)", "    "),
    )
    if outcome.trial:
        write_files(out, outcome.trial.program.files)
        for part, source in outcome.trial.program.sources.items():
            write_text(out / f"{name_of(part)}.c", source)
    write_text(out / README, printable(text).rstrip() + "\n")


def _commands(outcome: Outcome, run: Run) -> list[str]:
    services = outcome.trial.program.services if outcome.trial else []
    if run.via:
        starts = [f"./{name_of(board)}    # on {board}, in place of its usual service" for board in services]
        main = f"{outcome.run_prefix} ./{MAIN}".strip()
        # An interactive shell would take a program that pauses itself for a stopped job.
        return [*outcome.build_commands, *starts, shlex.join(["sh", "-c", f"{main}; exit $?"]) if services else main]
    options = ["--api", run.api, *(["--fault", run.fault] if run.fault else [])]
    chosen = shlex.join(options + [word for setting in run.sim_settings for word in ("--sim-setting", setting)])
    starts = [f'HIL_SIM_BOARD={board} ./{name_of(board)} & all="$all $!"; ' for board in services]
    main = (
        shlex.join(["sh", "-c", f"{''.join(starts)}sleep 1; ./{MAIN}; s=$?; kill $all; exit $s"])
        if services
        else f"./{MAIN}"
    )
    return [f"hil sim sdk sdk {chosen}", *outcome.build_commands, f"hil sim exec {chosen} --sdk sdk -- {main}"]


def _steps(record: Sequence[Operation]) -> Iterator[str]:
    for each in record:
        if isinstance(each, Call) and each.process:
            yield f"{each.board}, {each.process.name}: {each} -> {each.result or '(no result)'}"
        elif isinstance(each, Command):
            yield f"{each.board}: $ {each.line}"
        elif isinstance(each, Put):
            yield f"{each.board}: write {each.path}"
        elif isinstance(each, Wait):
            yield f"wait {each.seconds:.2f} s"
        elif isinstance(each, Repeat):
            calls = sum(isinstance(inner, Call) for inner in each.body)
            yield f"repeat the last {calls} calls, {each.rounds:,} times in all"
        elif isinstance(each, Event):
            yield each.text
