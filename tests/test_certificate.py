"""Verification, on packages made from a simulated run that is relabelled here as a real one."""

import json
import zipfile
from datetime import date
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

from hil import __version__
from hil.apis.cascade import API
from hil.bench.api import all_apis, find_api
from hil.bench.suite_identity import suite_hash
from hil.certificate.issue import issue
from hil.certificate.package import write_package
from hil.certificate.release import find_release
from hil.certificate.verdict import assess
from hil.cli import main
from hil.results.known import Listed
from hil.results.model import read_run
from tests.conftest import run_hil
from tools.release import current_list

KEY, OTHER_KEY = Ed25519PrivateKey.generate(), Ed25519PrivateKey.generate()
REQUIRED = "cascade/test_linklist.py::test_every_node_is_carried_out[set-max]"
CONDITIONAL = "cascade/test_channel.py::test_foreign_model_is_never_run"


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    run_hil("run", "cascade", "--sim", "--out", out := tmp_path_factory.mktemp("run"))
    return read_run(out)


@pytest.fixture
def run(simulated):
    identity = simulated.identity | {f"model {name}": "sha256:0" for name in ("cascade", "cascade3")}
    return simulated.model_copy(deep=True, update={"target": "boards", "why_simulated": "", "identity": identity})


@pytest.fixture
def files(run):
    issue(Path("c.zip"), run, {"logs/rc.log": b"a log"}, KEY, Listed())
    Path("key.pub").write_bytes(
        KEY.public_key().public_bytes(serialization.Encoding.PEM, serialization.PublicFormat.SubjectPublicKeyInfo)
    )
    with zipfile.ZipFile("c.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.fixture
def verify(capsys):
    return lambda *options: (main(["verify", "c.zip", *options]), "".join(capsys.readouterr()))


def unsealed(files):
    return {name: content for name, content in files.items() if not name.startswith("manifest")}


def test_every_suite_has_a_current_must_pass_list():
    for api in all_apis():
        release = find_release(api, suite_hash(api))
        assert release and release.came_with(__version__), f"{api.name}: run python -m tools.release"


def test_unchanged_suite_is_known_in_each_version_that_had_it(monkeypatch):
    monkeypatch.setattr("tools.release.__version__", "99.0.0")
    release = current_list(find_api("hccl"))
    assert release.came_with(__version__) and release.came_with("99.0.0") and not release.came_with("0.1.0")


def test_must_pass_lists_of_the_first_release_are_kept():
    lists = [
        json.loads(path.read_text()) for api in all_apis() for path in api.catalogue_file.parent.glob("releases/*")
    ]
    assert sum(each["hil_version"] == "0.1.0" for each in lists) == 5


def test_intact_package(files, verify):
    assert verify("--key", "key.pub")[0] == 0
    status, text = verify()
    assert status == 0 and "unauthenticated" in text


@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda entries: [(name, b"?" if name == "logs/rc.log" else data) for name, data in entries], "was changed"),
        (lambda entries: [entry for entry in entries if entry[0] != "logs/rc.log"], "is missing"),
        (lambda entries: [*entries, ("../extra", b"")], "was added"),
        (lambda entries: [*entries, entries[0]], "is repeated"),
        (lambda entries: [*entries, *((f"f{n}", b"") for n in range(1001))], "more than 1000 files"),
        (lambda entries: [(name, b"[]" if name == "manifest.sig" else data) for name, data in entries], "damaged"),
    ],
)
def test_tampered_file_is_refused(files, verify, change, cause):
    with zipfile.ZipFile("c.zip", "w") as archive:
        for entry in change(list(files.items())):
            archive.writestr(*entry)
    status, text = verify()
    assert status == 1 and cause in text


def drop_everywhere(results, test):
    results["selected"].remove(test)
    results["tests"] = [each for each in results["tests"] if each["id"] != test]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda results: results["tests"].pop(), "is missing"),
        (lambda results: drop_everywhere(results, REQUIRED), "not those of the must-pass list"),
        (
            lambda results: drop_everywhere(
                results, "cascade/test_flow.py::test_client_completes_every_inference[cascade3]"
            ),
            "do not match",
        ),
        (lambda results: results["tests"].append(results["tests"][0]), "is repeated"),
        (lambda results: results["tests"].append(results["tests"][0] | {"attempt": 2}), "is repeated"),
        (
            lambda results: results["tests"].append({"id": "cascade/test_x.py::test_x", "outcome": "passed"}),
            "not on the list",
        ),
        (lambda results: results["tests"][0].update(outcome="failed"), "its results are not conformant"),
        (lambda results: results["identity"].update({"suite cascade": "sha256:../00"}), "not the one that hil"),
        (lambda results: results.update(hil_version="9.9"), "not the one that hil 9.9"),
        (lambda results: results.update(target="simulator"), "simulated"),
    ],
)
def test_tampered_result_is_refused_even_with_a_new_manifest(files, verify, change, cause):
    change(results := json.loads(files["results.json"]))
    write_package(Path("c.zip"), unsealed(files) | {"results.json": json.dumps(results).encode()}, None)
    status, text = verify()
    assert status == 1 and cause in text


def test_only_the_right_signer_will_do(files, verify):
    changed = unsealed(files) | {"logs/rc.log": b"another log"}
    for key, cause in ((None, "not signed"), (OTHER_KEY, "it is signed by")):
        write_package(Path("c.zip"), changed, key)
        assert verify()[0] == 0 and cause in verify("--key", "key.pub")[1]
    write_package(Path("c.zip"), changed, None)
    with zipfile.ZipFile("c.zip", "a") as archive:
        archive.writestr("manifest.sig", files["manifest.sig"])
    assert "changed after it was signed" in verify("--key", "key.pub")[1]


@pytest.mark.parametrize("place", ["before", "after", "comment", "inside"])
def test_archive_with_other_data_in_it_is_refused(files, verify, place):
    genuine = Path("c.zip").read_bytes()
    with zipfile.ZipFile("c.zip", "w") as archive:
        archive.writestr("certificate.html", "CONFORMANT")
        if place == "inside":  # in the archive, but not in its directory
            archive.filelist.clear()
            archive.NameToInfo.clear()
            for entry in files.items():
                archive.writestr(*entry)
    forged = Path("c.zip").read_bytes()
    commented = genuine[:-2] + b"\x02\0ok"
    Path("c.zip").write_bytes(
        {"before": forged + genuine, "after": genuine + b"more", "comment": commented, "inside": forged}[place]
    )
    status, text = verify("--key", "key.pub")
    assert status == 1 and "data besides the files" in text


@pytest.mark.parametrize(("passes", "verdict"), [(2, "incomplete"), (3, "conformant")])
def test_clean_attempts_after_a_death(run, passes, verdict):
    (attempt,) = run.by_test()[REQUIRED]
    run.tests += [attempt.model_copy(update={"attempt": 2 + number}) for number in range(passes)]
    attempt.outcome, attempt.died = "error", True
    assert assess(run, Listed(), date.today()).verdict == verdict


def test_waiver_for_a_wrong_code_covers_no_panic(run):
    (attempt,) = run.by_test()[REQUIRED]
    attempt.outcome, attempt.kinds = "failed", ["kernel"]
    waiver = {"test": REQUIRED, "reason": "agreed", "expires": "2999-01-01"}

    plain, explicit = (assess(run, Listed(tests=[waiver | more]), date.today()) for more in ({}, {"covers": "kernel"}))

    assert (plain.verdict, explicit.verdict) == ("not conformant", "conformant with waivers")
    assert "matches nothing" in plain.notes[0] and explicit.notes == []


def test_bomb_and_non_archive_are_refused(verify):
    with zipfile.ZipFile("c.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("results.json", b"")
        archive.filelist[0].file_size = 2**31
    assert "512 MiB" in verify()[1]
    Path("c.zip").write_text("text")
    assert verify()[0] == 1


@pytest.mark.parametrize(
    ("test", "outcome", "expiry", "verdict"),
    [
        (REQUIRED, "failed", None, "not conformant"),
        (REQUIRED, "failed", "2999-01-01", "conformant with waivers"),
        (REQUIRED, "failed", "2001-01-01", "not conformant"),
        (REQUIRED, "skipped", "2999-01-01", "incomplete"),
        (REQUIRED, "error", None, "incomplete"),
        (CONDITIONAL, "skipped", None, "conformant"),
        (CONDITIONAL, "failed", None, "not conformant"),
    ],
)
def test_verdict(run, test, outcome, expiry, verdict):
    run.by_test()[test][0].outcome = outcome
    waivers = Listed(tests=[{"test": test.partition("[")[0], "reason": "agreed", "expires": expiry}] if expiry else [])
    assert assess(run, waivers, date.today()).verdict == verdict


def test_version_1_0_requires_none_of_the_later_tests():
    conditional = find_release(API, suite_hash(API)).conditional
    assert REQUIRED in conditional["1.0"] and REQUIRED not in conditional["1.1"]


def test_simulator_cannot_be_certified():
    assert run_hil("certify", "--out", "c.zip").returncode == 2 and not Path("c.zip").exists()
