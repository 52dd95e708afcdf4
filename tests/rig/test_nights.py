"""Nightly runs, several benches, labgrid and certificates, on boards."""

import http.server
import json
import os
import shutil
import socket
import subprocess
import sysconfig
import threading
import zipfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from hil.clock import Clock
from tests.conftest import hil_command, outcomes, results, run_hil
from tools import rig_boards

SHORT = ("cascade/test_flow.py", "cascade/test_linklist.py")


def test_four_nights(start_rig, sdk, tmp_path):
    rig, own = start_rig(), Path(shutil.copytree(sdk, tmp_path / "sdk"))
    boards, golden = rig.write(rig.bench(own, boot_timeout=10)), own / "models/cascade.golden.bin"
    right = golden.read_bytes()

    def night():
        done = run_hil("nightly", *SHORT, "--boards", boards, "--history", "history")
        return done.returncode, Path("history/latest.md").read_text()

    assert night()[0] == 0
    golden.write_bytes(b"?" + right[1:])
    status, summary = night()
    assert status == 1 and "### New failures" in summary and "`golden of model cascade`" in summary
    rig("power", "ep0", "off")
    status, summary = night()
    assert status == 3 and "### No verdict" in summary and summary.count("###") == 1
    rig("power", "ep0", "on", "--wait")
    golden.write_bytes(right)
    status, summary = night()
    assert status == 0 and "### Fixed" in summary and "`golden of model cascade`" in summary


def test_two_benches_side_by_side_and_spread(start_rig, sdk):
    rigs = {"one": start_rig(), "two": start_rig()}
    rig_boards.write(Path("boards.yaml"), {name: rig.bench(sdk) for name, rig in rigs.items()})

    assert run_hil("run", *SHORT, "--bench", "one", "--bench", "two", "--out", "both").returncode == 0
    assert run_hil("run", *SHORT, "--spread", "--out", "shared").returncode == 0

    ids = [sorted(test["id"] for test in results(out)["tests"]) for out in ("both/one", "both/two", "shared")]
    assert ids[0] == ids[1] == ids[2] and {test["bench"] for test in results("shared")["tests"]} == set(rigs)
    assert len(list(Path("shared/allure-results").glob("*-result.json"))) == len(ids[2])
    assert [rig.leftovers() for rig in rigs.values()] == [[], []]


@pytest.mark.extended
def test_certificate_is_resumed_after_an_interruption_and_verifies(start_rig, sdk):
    rig = start_rig("--eps", 2)
    bench = rig.bench(sdk)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", "key"], check=True)
    command = ["certify", "--boards", rig.write(bench), "--out", "c.zip", "--key", "key"]
    progress = Path("c.zip.unfinished/results.json")
    for stop in (subprocess.Popen.terminate, subprocess.Popen.kill):
        with subprocess.Popen(
            hil_command(*command, *["--resume"] * Path("c.zip").exists()), stdout=subprocess.DEVNULL
        ) as run:
            assert Clock().wait_until(lambda: progress.exists() and progress.read_text().count('"passed"') > 20, 120)
            stop(run)
    assert "Verdict: incomplete" in run_hil("verify", "c.zip").stdout
    rig.write(bench | {"programs": {}})
    assert "identity has changed (program client" in run_hil(*command, "--resume").output
    rig.write(bench)

    assert run_hil(*command, "--resume").returncode == 0

    done = run_hil("verify", "c.zip", "--key", "key.pub")
    assert done.returncode == 0 and "Verdict: conformant" in done.stdout
    with zipfile.ZipFile("c.zip") as package:
        content = b"".join(map(package.read, package.namelist()))
        assert len(json.loads(package.read("results.json"))["tests"]) < 340
    private = [
        rig.boards["rc"]["ssh"]["password"].encode(),
        (sdk / "models/cascade.img").read_bytes()[:64],
        b"#define MI_IPU_H",
    ]
    assert not [secret for secret in private if secret in content]


@pytest.fixture
def labgrid(start_rig, monkeypatch):
    """A coordinator and an exporter on loopback, with a place for each board of a rig."""
    rig, switched = start_rig(), []
    scripts = Path(sysconfig.get_path("scripts"))

    class Relay(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            switched.append((list(rig.boards)[int(self.path[1:])], "on" if self.rfile.read(1) == b"1" else "off"))
            rig("power", *switched[-1])
            self.send_response(200)
            self.end_headers()

    with socket.create_server(("127.0.0.1", 0)) as probe:
        monkeypatch.setenv("LG_COORDINATOR", address := f"127.0.0.1:{probe.getsockname()[1]}")
    with ExitStack() as stack:
        relay = stack.enter_context(http.server.HTTPServer(("127.0.0.1", 0), Relay))
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        stack.callback(relay.shutdown)
        exported = {
            name: {
                "NetworkService": {
                    "address": "127.0.0.1",
                    "username": "root",
                    "port": board["ssh"]["port"],
                    "password": board["ssh"]["password"],
                },
                "RawSerialPort": {"port": os.path.realpath(board["serial"]["port"])},
                "NetworkPowerPort": {
                    "model": "rest",
                    "host": f"http://127.0.0.1:{relay.server_port}/{{index}}",
                    "index": index,
                },
            }
            for index, (name, board) in enumerate(rig.boards.items())
        }
        Path("exporter.yaml").write_text(json.dumps(exported, indent=1))

        def client(*arguments):
            return subprocess.run(
                [scripts / "labgrid-client", *arguments], capture_output=True, text=True, timeout=60
            ).stdout

        for command, ready in (
            (["labgrid-coordinator", "-l", address], lambda: client("-p", "rc", "create") + client("places")),
            (
                ["labgrid-exporter", "--hostname", "127.0.0.1", "exporter.yaml"],
                lambda: client("resources").count("\n") == 6,
            ),
        ):
            server = stack.enter_context(
                subprocess.Popen([scripts / command[0], *command[1:]], stderr=subprocess.DEVNULL)
            )
            stack.callback(server.terminate)
            assert Clock().wait_until(ready, 60)
        client("-p", "ep0", "create")
        for name in rig.boards:
            client("-p", name, "add-match", f"*/{name}/*")
        yield rig, client, switched


def test_labgrid_places_run_the_suite(labgrid, sdk):
    rig, client, switched = labgrid
    boards = {name: {"role": board["role"], "env": board["env"], "labgrid": name} for name, board in rig.boards.items()}
    file = rig.write(rig.bench(sdk) | {"boards": boards, "lock_timeout": 0})

    done = run_hil("run", *SHORT, "--boards", file, "--out", "out")

    assert done.returncode == 0 and outcomes("out").count("passed") > 15, done.output
    assert run_hil("exec", "rc", "--boards", file, "--via", "serial", "--", "hostname").stdout == "rc\n"
    assert run_hil("power", "ep0", "off", "--boards", file).returncode == 0 and switched == [("ep0", "off")]
    assert "acquired" in client("-p", "rc", "acquire")
    assert "rc is in use" in run_hil("exec", "rc", "--boards", file, "--", "true").stderr
