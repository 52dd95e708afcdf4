"""`hil certify` from end to end, on the simulated hccl toolkit with its label taken off."""

import json
import sys
import zipfile
from pathlib import Path

import pytest

from tests.conftest import needs_compiler, run_hil
from tests.support.simulated_lab import run_on_simulated_boards

pytestmark = needs_compiler


@pytest.fixture
def certify(lab):
    """The board is given the order in the file `order`, once, in the first test."""
    board, entry = lab.whole_board(power=True)
    # With a file `terminate`, hil gets SIGTERM as it switches the board off.
    entry["power"]["off"] += "; if [ -e terminate ]; then rm terminate; kill $PPID; fi"
    Path("c++").write_text(f"""#!/bin/sh
cd {lab.folder}
if [ -e order ] && grep -q HcclServerType "$1"; then
  order=$(cat order); rm order; {sys.executable} -S rc/order.py $order
fi
exec sdk/cann/bin/c++ "$@"
""")
    Path("c++").chmod(0o755)

    def change(entries):
        generator = Path("sdk/cann/tools/opbuild/op_build")
        generator.write_text(generator.read_text().replace("# hil-simulator", "#"))
        entries["settings"]["cxx"] = str(lab.folder / "c++")
        return {key: entry[key] for key in ("serial", "power", "silence_timeout", "connect_timeout", "boot_timeout")}

    def run(*options):
        done = run_on_simulated_boards(
            lab, "hccl", lambda: board.server, "certify", "--out=c.zip", *options, change=change
        )
        print(done.output)
        return done

    return run


def packed(name):
    with zipfile.ZipFile("c.zip") as package:
        return package.read(name).decode()


def first_test():
    attempts = json.loads(packed("results.json"))["tests"]
    return [attempt["outcome"] for attempt in attempts if attempt["id"] == attempts[0]["id"]]


def test_panic_survives_a_signal_in_the_recovery_and_a_resume(certify):
    Path("order").write_text("panic")
    Path("terminate").touch()
    assert certify().returncode == 130

    done = certify("--resume")

    assert done.returncode == 1 and "not conformant" in done.stdout and first_test() == ["failed"]
    assert "Resumed 2" in packed("certificate.html") and "resumed 1 times" in run_hil("verify", "c.zip").stdout


def test_unexplained_death_needs_three_clean_attempts_and_the_certificate_shows_all(certify):
    Path("order").write_text("reboot")

    assert certify().returncode == 0 and first_test() == ["error", "passed", "passed", "passed"]

    page = packed("certificate.html")
    assert "1. error: rc restarted unasked" in page and "4. passed" in page and "silence_timeout" in page
    assert "s3cret" not in page and "order.py" not in page
    assert run_hil("verify", "c.zip").returncode == 0
