"""Verdicts of the smaller suites that their seeded faults do not pin down."""

import sys
import sysconfig
from pathlib import Path

import pytest

from tests.conftest import needs_compiler, outcomes, results, run_hil
from tests.support.simulated_lab import run_on_simulated_boards


def test_every_nnie_test_of_the_digit_fails_if_all_scores_are_zero():
    run_hil("run", "nnie", "--fault", "nnie-every-score-is-zero", "--out", "out")

    passed = {name for test in results("out")["tests"] if test["outcome"] != "failed" for name in test["requirements"]}
    assert not passed & {f"NNIE-{number:03}" for number in (1, 2, 5, 6, 7, 14, 18)}
    assert outcomes("out").count("failed") == 9


def run_addcustom(lab, requirement, change):
    command = ("run", "--requirement", requirement, "--out", "out")
    return run_on_simulated_boards(lab, "addcustom", lab.server, *command, change=change)


@needs_compiler
@pytest.mark.parametrize("is_moved", [False, True], ids=["in-home", "in-PYTHONUSERBASE"])
def test_addcustom_finds_the_users_packages_and_spares_their_logs(lab, is_moved):
    home = lab.folder / "home"
    base = lab.folder / "elsewhere" if is_moved else home / ".local"
    module = Path(sysconfig.get_path("purelib", "posix_user", {"userbase": base}), "users_own.py")
    for path in (module, log := home / "ascend/log/old.log"):
        path.parent.mkdir(parents=True)
        path.touch()

    def change(entries):
        # A virtual environment's Python would ignore the user's packages.
        Path("sdk/sample/KernelLaunch/first.sh").write_text(
            f'rm -f "$HOME/ascend/log/old.log"; {sys._base_executable} -c "import users_own" && sh run.sh "$@"'
        )
        entries["settings"]["kernel_command"] = "sh first.sh -r {mode} -v {soc}"
        return {"env": {"HOME": str(home), "PYTHONUSERBASE": str(base) if is_moved else ""}}

    done = run_addcustom(lab, "ADD-001", change)

    assert done.returncode == 0 and log.exists(), done.output


@needs_compiler
@pytest.mark.parametrize(
    ("requirement", "settings", "words"),
    [
        ("ADD-003", {"kernel_command": "env no-such-bash run.sh -r {mode} -v {soc}"}, "needs no-such-bash"),
        ("ADD-001", {"soc": "Ascend310", "plain_310": True}, "a name that its run.sh lists"),
        ("ADD-001", {"sample": "/usr"}, "add settings.kernel"),
    ],
    ids=["no-shell", "plain-310", "no-kernel"],
)
def test_addcustom_that_cannot_start_gives_no_verdict(lab, requirement, settings, words):
    done = run_addcustom(lab, requirement, lambda entries: entries["settings"].update(settings) or {})

    assert done.returncode == 2 and words in done.output, done.output
    assert not {"passed", "failed"} & set(outcomes("out"))
