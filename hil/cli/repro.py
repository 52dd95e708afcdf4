"""`hil repro`."""

from argparse import Namespace

from hil.repro.make import describe, failed_attempt, make_reproducer
from hil.results.model import read_run
from hil.run_request import RunRequest
from hil.text import printable
from hil.verdict.parties import exit_code

NO_PROGRAM = 1


def repro(options: Namespace) -> int:
    run, out = read_run(options.run), options.out
    attempt = failed_attempt(run, options.test)
    print(printable(f"Running {attempt.id} again, to make a program of it."), flush=True)
    given = RunRequest().with_options(options)
    outcome = make_reproducer(run, attempt, given, out, 60 * options.minutes, options.good)
    print(printable(describe(outcome, out)))
    return 0 if outcome.trial else exit_code({outcome.trouble.party}) if outcome.trouble else NO_PROGRAM
