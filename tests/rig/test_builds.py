"""Restarts and searches on BusyBox boards."""

import os
import shutil
from pathlib import Path

import pytest

from tests.conftest import results, run_hil, run_tests, write_tests
from tests.support.builds import build, installs

TRIES = int(os.environ.get("HIL_BISECT_TRIES", 1))


@pytest.mark.parametrize("power", [True, False], ids=["power", "reboot"])
def test_inference_works_after_every_kind_of_restart(start_rig, sdk, power):
    (rig := start_rig()).write(rig.bench(sdk, power=power), Path("boards.yaml"))
    tests = """
@pytest.mark.parametrize('what', ['bench', 'rc', 'ep0'])
def test_a(cascade, bench, what):
    model = bench.model('cascade')
    if what != 'ep0':
        cascade.open(model)
    bench.boards.get(what, bench).reboot()
    cascade.infer(cascade.open(model)).expect_golden()
"""
    if power:
        tests += """
def test_b(cascade, bench, ep):
    ep.power('cycle')
    cascade.infer(cascade.open(bench.model('cascade'))).expect_golden()
"""
    assert run_tests(tests) == (0, ["passed"] * (4 if power else 3))


def write_bench_with_steps(rig):
    steps = [{"host": "basename ${HIL_BUILD} >>installs"}, {"put": {"file": "${HIL_BUILD}/firmware", "to": "/data/fw"}}]
    rig.write(rig.bench(None, power=True, install=steps, version="cat /data/fw", serial=None), Path("boards.yaml"))


@pytest.mark.parametrize("seed", range(TRIES))
def test_failure_in_one_round_of_five_is_traced_with_eight_installs(start_rig, seed):
    write_bench_with_steps(start_rig("--eps", 0, "--boot-time", 0.2))
    first_bad = 1 + (12 + 7 * seed) % 19
    builds = [build(f"b{number:02}", "bad" if number >= first_bad else "good") for number in range(20)]
    test = write_tests(f"""
import random
def test_a(rc):
    with open('draws', 'a') as draws:
        draws.write('.')
    assert rc.read('/data/fw') == b'good' or random.Random(f'{seed} {{os.path.getsize("draws")}}').random() >= 0.2
""")
    run_hil("install", "--build", build("own"))

    done = run_hil("bisect", test, "--builds", *builds, timeout=900)

    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, f"First bad build: b{first_bad:02}"), done.output
    assert len(installs()[1:]) <= 8 and installs()[-1] == "own"


@pytest.mark.extended
def test_certificate_names_its_build_but_not_its_folder(start_rig, sdk):
    (rig := start_rig()).write(rig.bench(sdk), Path("boards.yaml"))
    assert run_hil("certify", "--out", "c.zip", "--build", build("0412"), timeout=900).returncode == 0
    assert "build 0412" in run_hil("verify", "c.zip").stdout
    assert run_hil("certify", "--out", "c.zip", "--build", build("0413"), "--resume").returncode == 2
    shutil.unpack_archive("c.zip", "c")
    assert "<b>0412</b>" in Path("c/certificate.html").read_text() and not results("c")["build_folder"]
