"""From a run and its logs to a package, and back."""

import json
from collections.abc import Mapping
from datetime import date
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from hil.certificate.package import CLAIM, MAX_CONTENT, open_package, write_package
from hil.certificate.signing import fingerprint
from hil.certificate.verdict import Claim, Finding, assess, release_of
from hil.results.folder import LOGS
from hil.results.html import render, report_html
from hil.results.junit import junit_xml
from hil.results.known import Listed
from hil.results.model import RESULTS_FILE, Run, parse_run

KEPT_LOG = 8 * 2**20  # the end of each, so that a chatty board cannot make a package too large to verify


def issue(path: Path, run: Run, logs: Mapping[str, bytes], key: Ed25519PrivateKey | None, waivers: Listed) -> Finding:
    finding = assess(run, waivers, today := date.today())
    claim = Claim(format=1, verdict=finding.verdict, issued=today, waivers=waivers)
    signer = key and fingerprint(key.public_key())
    texts = {
        "certificate.html": render(
            "certificate.html", run, claim=claim, finding=finding, release=release_of(run), signer=signer
        ),
        CLAIM: claim.model_dump_json(indent=1),
        RESULTS_FILE: run.model_dump_json(indent=1),
        "identity.json": json.dumps(run.identity, indent=1),
        "junit.xml": junit_xml(run),
        "report.html": report_html(run),
    }
    write_package(path, {name: text.encode() for name, text in texts.items()} | dict(logs), key)
    return finding


def read_package(path: Path) -> tuple[Run, dict[str, bytes]]:
    """Its run and its logs."""
    with open_package(path) as package:
        logs = {name: package.read(name, MAX_CONTENT) for name in package.names if name.startswith(f"{LOGS}/")}
        return parse_run(package.read(RESULTS_FILE), path), logs


def logs_in_folder(folder: Path, earlier: Mapping[str, bytes]) -> dict[str, bytes]:
    """A run's logs, each behind the `earlier` one of its name."""
    logs = dict(earlier)
    for path in sorted((folder / LOGS).glob("*.log")):
        name = f"{LOGS}/{path.name}"
        logs[name] = (logs.get(name, b"") + path.read_bytes())[-KEPT_LOG:]
    return logs
