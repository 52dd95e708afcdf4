"""Real C against the simulator: and so the agent and both transports, from end to end."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.conftest import needs_compiler, outcomes, results, run_hil
from tests.support.simulated_lab import run_on_simulated_boards

pytestmark = needs_compiler


@pytest.mark.parametrize("api", ["cascade", "nnie", "hiva", "hccl", "addcustom"])
def test_suite_passes_over_ssh_and_is_labelled_simulated(lab, api):
    if api == "hiva" and not shutil.which("c++"):
        pytest.skip("needs a C++ compiler")
    slow = "17x100 or 8x250 or add_up or idle or endurance or leaks or sweep or history or threads_keep or paused"
    quick = ["--", "-k", f"not ({slow})"]

    done = run_on_simulated_boards(lab, api, lab.server, "run", "--bench", "desk", "--out", "out", *quick)

    assert done.returncode == 0, done.output
    assert outcomes("out").count("passed") > 0.9 * len(outcomes("out")) and results("out")["target"] == "simulator"
    assert done.stdout.splitlines()[-1].startswith("SIMULATED")


def test_suite_passes_over_serial(lab):
    done = run_on_simulated_boards(
        lab, "cascade", lab.console, "run", "cascade/test_linklist.py", "cascade/test_channel.py", "--out", "out"
    )
    assert done.returncode == 0 and set(outcomes("out")) == {"passed"}, done.output


def test_simulated_libraries_on_a_board_cannot_be_certified(lab):
    done = run_on_simulated_boards(lab, "nnie", lab.server, "certify", "--out", "c.zip")
    assert done.returncode == 2 and "simulation cannot be certified" in done.output and not Path("c.zip").exists()


def test_program_without_a_simulation_says_what_to_do_and_a_full_folder_is_spared():
    run_hil("sim", "sdk", "sdk")
    Path("p.c").write_text('#include "mi_sys.h"\nint main(void) { return 40 + MI_SYS_Init(0); }\n')
    subprocess.run(["cc", "p.c", "-Wall", "-Werror", "-Isdk/include", "-Lsdk/lib", "-lmi_sys", "-o", "p"], check=True)

    alone = subprocess.run(["./p"], env={"LD_LIBRARY_PATH": "sdk/lib"}, capture_output=True, text=True)

    assert alone.returncode == 125 and "hil sim exec" in alone.stderr
    assert run_hil("sim", "exec", "--sdk", "sdk", "--", "./p").returncode == 40
    assert run_hil("sim", "sdk", ".").returncode == 2


def test_package_registers_an_api_by_entry_point(tmp_path):
    (package := tmp_path / "site/mine").joinpath("suite").mkdir(parents=True)
    (info := tmp_path / "site/mine-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: mine\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[hil.apis]\nmine = mine:API\n")
    (package / "catalogue.toml").write_text('MINE-1 = { section = "1", kind = "stated", text = "It doubles." }')
    (package / "suite/test_double.py").write_text(
        "import pytest\n@pytest.mark.requirement('MINE-1')\ndef test_it(mine): assert mine.call('twice', 21) == 42\n"
    )
    (package / "__init__.py").write_text("""
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace
from hil.bench.api import Api
from hil.bench.simulated import SimBench
from hil.sim.headers import INT, Headers

class Mine(Api):
    name = title = "mine"
    suite, catalogue_file = Path(__file__).with_name("suite"), Path(__file__).with_name("catalogue.toml")
    def simulate(self, settings):
        (headers := Headers()).function("twice", INT, INT)
        return SimBench(self, headers.abi, lambda process: SimpleNamespace(twice=lambda n: 2 * n))
    def session(self, bench):
        return nullcontext(bench.agent())

API = Mine()
""")
    env = os.environ | {"PYTHONPATH": str(tmp_path / "site")}

    assert run_hil("run", "mine", "--out", "out", env=env).returncode == 0
    assert [(test["id"], test["requirements"]) for test in results("out")["tests"]] == [
        ("mine/test_double.py::test_it", ["MINE-1"])
    ]
    assert "mine/test_double.py::test_it" in run_hil("list", env=env).stdout
