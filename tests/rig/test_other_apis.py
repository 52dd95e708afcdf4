"""The document's own programs on the native simulator, the companion suites on boards, and the tutorial."""

import os
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from tests.conftest import hil_command, outcomes, results, run_hil
from tests.support.examples import blocks, save_files
from tests.support.simulated_lab import simulated_entries
from tools.rig import SHARED


def test_documents_two_demos_complete_an_inference_together():
    assert run_hil("sim", "sdk", "sdk").returncode == 0
    parts = re.split(
        r"(?m)^\s*(?:1\. ipu_client|2\. ipu_service|2\. API参考)\s*$", (SHARED / "spec/ipu-cascade-api.txt").read_text()
    )
    for name, source in zip(("client", "service"), parts[1:3], strict=True):
        Path(f"{name}.c").write_text(source)
        subprocess.run(
            ["gcc", f"{name}.c", "-o", name, "-Isdk/include", "-Lsdk/lib", "-lmi_ipu", "-lmi_sys"], check=True
        )
    client = "./client -m sdk/models/{0}.img -i sdk/models/{0}.input.bin -l 2"
    # The model needs both EPs, so the client fails once the service is paused: it was that service that served.
    three = client.format("cascade3")
    script = f"./service & sleep 1; {three} && kill -STOP $! && ! {three}; s=$?; kill -9 $!; exit $s"

    alone = run_hil("sim", "exec", "--sdk", "sdk", "--", *client.format("cascade").split())
    together = run_hil("sim", "exec", "--sdk", "sdk", "--", "sh", "-c", script)

    for done in (alone, together):
        assert done.returncode == 0 and done.stdout.count("success") == 2 and "SIMULATED" in done.stderr, done.output


@pytest.mark.parametrize("api", ["nnie", "hiva", "hccl", "addcustom"])
def test_companion_suite_on_a_board(start_rig, tmp_path_factory, api):
    sdk = tmp_path_factory.mktemp("s")
    entries = simulated_entries(api, sdk)
    rig = start_rig("--eps", 0, "--mount", f"{sdk}:{sdk}")
    boards = rig.write(rig.bench(None, env={"HIL_SIM_SOCKET": "/fabric/sim"}) | entries)

    done = run_hil(
        "sim",
        "exec",
        "--api",
        api,
        "--socket",
        rig.folder / "fabric/sim",
        "--",
        *hil_command("run", "--boards", boards, "--out", "out"),
    )

    assert done.returncode == 0 and set(outcomes("out")) == {"passed"}, done.output
    assert (results("out")["target"], results("out")["via"]) == ("simulator", "ssh") and rig.leftovers() == []


def test_tutorial_as_written(start_rig):
    rig = start_rig("--eps", 0)
    ssh, serial = (rig.boards["rc"][way] for way in ("ssh", "serial"))
    env = os.environ | {
        "BOARD_HOST": ssh["host"],
        "BOARD_PORT": str(ssh["port"]),
        "BOARD_PASSWORD": ssh["password"],
        "BOARD_SERIAL": serial["port"],
    }
    assert save_files("docs/own-api.md") == ["boards.yaml", "test_zlib.py"]
    assert len(Path("test_zlib.py").read_text().splitlines()) <= 15

    for line in blocks("docs/own-api.md", "sh")[0].splitlines():
        done = run_hil(*shlex.split(line)[1:], env=env)
        assert done.returncode == 0 and "Bench desk. PASSED: 2 passed" in done.stdout, done.output
