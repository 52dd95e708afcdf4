import argparse
import sys
import tempfile
from pathlib import Path

from tools.benchmark import __doc__ as description
from tools.benchmark import booting, looping, over_serial, over_ssh, table, waiting
from tools.rig import build_sdk

PARTS = {
    "ssh": over_ssh.measure,
    "serial": over_serial.measure,
    "loops": looping.measure,
    "boot": booting.measure,
    "host": waiting.on_the_host,
    "runs": waiting.whole_runs,
}

parser = argparse.ArgumentParser(description=description)
parser.add_argument("--only", action="append", choices=list(PARTS))
chosen = parser.parse_args().only or PARTS
with tempfile.TemporaryDirectory() as scratch:
    sdk = build_sdk(Path(scratch) / "sdk")
    for name in chosen:
        (folder := Path(scratch) / name).mkdir()
        PARTS[name](sdk, folder)
print(f"\nMissed: {'; '.join(table.missed)}" if table.missed else "\nEvery target was met.")
sys.exit(bool(table.missed))
