import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from hil import text
from tests.support.board import FakeBoard
from tests.support.console import FakeConsole
from tests.support.kernel import Kernel
from tests.support.ssh_server import SshServer

pytest_plugins = ["pytester"]
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")
# A job started with & ignores Ctrl-C, and the boards' shells would inherit that. They do not inherit a handler.
signal.signal(signal.SIGINT, signal.default_int_handler)

ROOT = Path(__file__).parent.parent
needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler called cc")


@pytest.fixture(autouse=True)
def private_home(tmp_path, tmp_path_factory, monkeypatch):
    """No test reads the user's SSH settings or writes to their home."""
    (home := tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))
    for name in ("XDG_STATE_HOME", "SSH_AUTH_SOCK"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.delenv("HIL_BUILD", raising=False)
    monkeypatch.setattr(text, "_secrets", {})
    monkeypatch.chdir(tmp_path)
    return home


class Lab:
    """Makes boards, and the boards.yaml that lists them."""

    def __init__(self, folder):
        self.folder, self.file, self.parts = folder, folder / "boards.yaml", []

    def server(self, **settings):
        self.parts.append(server := SshServer(self._kernel(), **settings))
        return server

    def console(self, **settings):
        self.parts.append(console := FakeConsole((kernel := self._kernel()).folder, kernel, **settings))
        return console

    def whole_board(self, name="rc", *, ways="ssh serial", power=False, readable_log=True, **entries):
        """Returns it, and its entry for boards.yaml."""
        if not shutil.which("cc"):
            pytest.skip("needs a C compiler called cc, to give the board a boot id of its own")
        self.parts.append(made := FakeBoard(self.folder / name, readable_log))
        quick = {"silence_timeout": 3, "connect_timeout": 5, "boot_timeout": 10, "power": made.power if power else None}
        parts = [{"ssh": made.server, "serial": made.console}[way] for way in ways.split()]
        return made, self.board(*parts, role=name[:2], name=name, **quick | entries)

    def _kernel(self):
        return Kernel(self.folder / f"part{len(self.parts)}")

    def board(self, *ways, role="rc", name=None, **entries):
        board = {
            "role": role,
            "workdir": str(self.folder / f"work {name or role}"),
            "connect_timeout": 15,
            "boot_timeout": 2,
        }
        for way in ways:
            if isinstance(way, SshServer):
                board["ssh"] = {"host": "127.0.0.1", "port": way.port, "password": way.password}
            else:
                board["serial"] = {"port": str(way.port), "password": way.password, "baud": 3_000_000}
        for key, value in entries.items():
            board[key] = board[key] | value if key in ("ssh", "serial") and key in board else value
        return board

    def write(self, boards, **entries):
        self.file.write_text(json.dumps({"benches": {"desk": {"boards": boards, **entries}}}, indent=1))
        return self.file


@pytest.fixture
def lab(tmp_path):
    yield (made := Lab(tmp_path))
    for part in made.parts:
        part.close()


def hil_command(*arguments):
    return [sys.executable, "-m", "hil", *map(str, arguments)]


def run_hil(*arguments, timeout=300, **options):
    done = subprocess.run(hil_command(*arguments), capture_output=True, text=True, timeout=timeout, **options)
    done.output = done.stdout + done.stderr
    assert "Traceback" not in done.output, done.output
    return done


HUB = {"cc": "cc"}
AFTERWARDS = "\ndef test_z(rc): assert rc.run('echo up').stdout == 'up\\n'"
_FOR_EVERY_TEST = """import os, subprocess, sys, time, allure, pytest, hil
def order(board, *words): subprocess.run([sys.executable, "-S", f"{board}/order.py", *words], check=True)
def first_time(name="seen"): return not os.path.exists(name) and not open(name, "w").close()
def stall(board): board.run("kill -STOP $PPID; sleep 1.3; kill -CONT $PPID")
"""


def write_tests(text):
    """They can give an `order` to a whole board, and `stall` a board's hub."""
    Path("test_own.py").write_text(_FOR_EVERY_TEST + text)
    return "test_own.py"


def run_tests(text, *options, **settings):
    """Returns the exit code and each attempt's outcome. The results are in `out`."""
    done = run_hil("run", write_tests(text), "--out", "out", *options, **settings)
    print(done.output)
    return done.returncode, outcomes("out")


def messages(folder="out"):
    return [test["message"] for test in results(folder)["tests"]]


def results(folder):
    return json.loads((Path(folder) / "results.json").read_text())


def outcomes(folder):
    return [test["outcome"] for test in results(folder)["tests"]]


def state_of(pid):
    """The kernel's letter for a process, or None if there is none."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0]
    except OSError:
        return None


def is_running(pid):
    return state_of(pid) not in ("Z", None)


def path_without(folder, *names):
    """A PATH with all of this machine's tools but these."""
    folder.mkdir()
    for directory in ("/usr/bin", "/bin"):
        for tool in os.listdir(directory):
            if tool not in names and not os.path.lexists(folder / tool):
                (folder / tool).symlink_to(f"{directory}/{tool}")
    return str(folder)
