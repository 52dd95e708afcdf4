import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import hil
from hil.apis.cascade.names import INTERFACE
from hil.clock import Clock
from tests.conftest import ROOT, hil_command, outcomes, results, run_hil
from tools.rig import SHARED, build_sdk

ARM = "arm-linux-gnueabihf-gcc"
NOISE = ("--printk", 5, "--corrupt", 0.0005)
NO_SEARCHES = ("--", "-k", "not (endurance or leaks or sweep or history or concurrency or sequences)")


def expect_full_pass(rig, boards, *options, at_least=280):
    done = run_hil("run", "cascade", "--boards", boards, "--bench", "rig", "--out", "out", *options, timeout=700)
    assert done.returncode == 0, done.output
    assert outcomes("out").count("passed") >= at_least and results("out")["target"] == "boards"
    assert rig.leftovers() == []


@pytest.mark.extended
@pytest.mark.parametrize("options", [("--minimal", *NOISE), ()], ids=["minimal-and-noisy", "quiet"])
def test_suite_over_serial(start_rig, sdk, options):
    rig = start_rig(*options)
    expect_full_pass(rig, rig.write(rig.bench(sdk)), "--via", "serial")


def test_part_of_the_suite_over_a_minimal_noisy_console(start_rig, sdk):
    rig, part = (
        start_rig("--minimal", *NOISE),
        "test_heartbeat or test_transfers_stay or test_channel or test_flow or test_linklist",
    )
    expect_full_pass(rig, rig.write(rig.bench(sdk)), "--via", "serial", "--", "-k", part, at_least=60)


@pytest.mark.parametrize(
    "noise", [pytest.param(NOISE[:2], marks=pytest.mark.extended), NOISE[2:]], ids=["printk", "corrupt"]
)
def test_noise_gives_no_wrong_result(start_rig, noise):
    rig = start_rig(*noise)
    with hil.connect(rig.write(rig.bench(None) | {"sdk": {"cc": "gcc"}}), via="serial") as bench:
        for number in range(300):
            assert bench.rc.run(f"echo {number} | tee -a /data/count").stdout == f"{number}\n"
        for number in range(10):
            bench.rc.write("/data/upload", data := random.Random(number).randbytes(65536))
            assert (rig.folder / "rc/data/upload").read_bytes() == data
    assert (rig.folder / "rc/data/count").read_text().split() == [str(number) for number in range(300)]


def test_without_an_sdk_on_a_minimal_noisy_console(start_rig):
    rig, data = start_rig("--minimal", *NOISE), random.Random(0).randbytes(4000)
    with hil.connect(rig.write(rig.bench(None)), via="serial") as bench:
        assert [bench.rc.run(f"echo {number}").stdout for number in range(20)] == [
            f"{number}\n" for number in range(20)
        ]
        bench.rc.get(bench.rc.write("/data/upload", data), "back")
        bench.rc.start("sleep 100")
    assert Path("back").read_bytes() == (rig.folder / "rc/data/upload").read_bytes() == data
    assert rig.leftovers() == []


@pytest.mark.parametrize(
    ("build", "rig_options"),
    [
        ((), ("--eps", 2)),
        (("-DMI_IPU_PCIE_CASCADE_MAX_LINKLIST_CNT=53", "-DMI_IPU_LAYOUT=1"), ()),
        (("--cc", ARM), ("--arm",)),
    ],
    ids=["default", "other-limits", "arm"],
)
def test_suite_over_ssh(start_rig, tmp_path, build, rig_options):
    rig = start_rig(*rig_options)
    boards = rig.write(rig.bench(build_sdk(tmp_path / "sdk", *build), ARM if ARM in build else "gcc"))
    shorter = ("--", "-k", "not (endurance or leaks or history or sequences or heartbeat)") if build else ()
    expect_full_pass(rig, boards, "--shuffle", *shorter, at_least=235 if build else 280)


def test_unplugged_board_exits_3_and_wrong_golden_file_exits_1(start_rig, sdk, tmp_path):
    rig, own = start_rig(), Path(shutil.copytree(sdk, tmp_path / "sdk"))
    golden = own / "models/cascade.golden.bin"
    golden.write_bytes(golden.read_bytes()[:-1] + b"?")
    boards = rig.write(rig.bench(own, boot_timeout=10))
    assert run_hil("run", "cascade/test_flow.py", "--boards", boards).returncode == 1

    rig("unplug", "ep0", "net")
    done = run_hil("run", "cascade", "--boards", boards)

    assert done.returncode == 3 and "SIMULATED" not in done.output


def test_library_that_leaks_heap_with_each_channel_fails(start_rig, sdk, tmp_path):
    (shim := tmp_path / "shim").mkdir()
    source = """#include <dlfcn.h>
        #include <stdlib.h>
        #include <string.h>
        void *kept;
        int MI_IPU_PCIECasWrapper_DestroyCHN(unsigned channel, int mode) {
            kept = memset(malloc(2000), 1, 2000);
            return ((int (*)(unsigned, int))dlsym(RTLD_NEXT, __func__))(channel, mode);
        }"""
    build = ["gcc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-xc", "-", "-o", shim / "leak.so"]
    subprocess.run(build, input=source, text=True, check=True)
    rig = start_rig("--mount", f"{shim}:/shim")
    bench = rig.bench(sdk, run_prefix="env LD_PRELOAD=/shim/leak.so")
    assert "comes from /shim/leak.so" in run_hil("doctor", "--boards", rig.write(bench)).stdout
    bench["sdk"]["deploy"].append(str(shim / "leak.so"))
    boards = rig.write(bench)

    done = run_hil("run", "cascade", "--requirement", "CAS-END-001", "--boards", boards)

    assert done.returncode == 1 and "KiB of private memory on rc" in done.stdout, done.output


@pytest.mark.parametrize("mode", ["program", "external"])
def test_other_ways_to_serve_with_a_prebuilt_agent_and_a_model_on_the_board(start_rig, sdk, mode):
    rig = start_rig("--mount", f"{sdk}:/sdk")
    bench = rig.bench(sdk)
    assert run_hil("agent", "--boards", rig.write(bench), "--out", "built").returncode == 0
    bench["sdk"] = {"prebuilt": str(Path("built").absolute()), "deploy": bench["sdk"]["deploy"]}
    bench["models"]["cascade"] |= {"file": None, "on_board": "/sdk/models/cascade.img"}
    bench["boards"]["ep0"]["service"] = mode
    if mode == "external":
        bench["boards"]["ep0"]["setup"] = ["/sdk/bin/ipu_service &"]
        hil.connect(rig.write(bench), bench="rig").close()
        bench["boards"]["ep0"] = {"role": "ep", "service": "external"}
        bench["api_version"] = "1.0"

    done = run_hil("run", "--boards", rig.write(bench), "--out", "out", *NO_SEARCHES)

    assert done.returncode == 0 and outcomes("out").count("passed") > 120, done.output


def test_sdk_without_the_later_functions_fails_only_as_version_1_1(start_rig, sdk, tmp_path):
    rig, own = start_rig(), Path(shutil.copytree(sdk, tmp_path / "sdk"))
    header = own / "include/mi_ipu_pcie_cascade.h"
    header.write_text(re.sub(r"MI_S32 \w+(RemoteInputBuf\w*|Service)\([^;]*;", "", header.read_text()))
    bench = rig.bench(own)
    bench["boards"]["ep0"]["service"] = "program"
    selection = ["cascade/test_header.py", "cascade/test_linklist.py", "cascade/test_flow.py"]

    assert run_hil("run", *selection, "--boards", rig.write(bench | {"api_version": "1.0"})).returncode == 0
    assert run_hil("run", *selection, "--boards", rig.write(bench), "--out", "out").returncode == 1
    assert not [test for test in results("out")["tests"] if "test_flow" in test["id"] and test["outcome"] == "failed"]


def test_doctor_names_what_is_missing(start_rig, sdk, tmp_path):
    rig = start_rig("--tmp-mib", 1)
    bench = rig.bench(sdk)
    assert run_hil("doctor", "--boards", rig.write(bench)).returncode == 0
    (big := tmp_path / "big.img").write_bytes(bytes(2**21))
    for change, cause in (
        ({"sdk": bench["sdk"] | {"deploy": []}}, "needs libmi_ipu.so"),
        ({"sdk": {"cc": ARM, "include": bench["sdk"]["include"]}}, "sdk.lib"),
        ({"models": {"cascade": {"file": str(big)}}}, "bytes free"),
    ):
        done = run_hil("doctor", "--boards", rig.write(bench | change))
        assert done.returncode in (2, 3) and cause in done.stdout
    with pytest.raises(hil.ConfigError, match="built for ARM, but the board's architecture is x86_64"):
        hil.connect(rig.write(bench | {"sdk": {"cc": ARM}}), bench="rig")
    for entries in (bench, rig.bench(None)):
        with (
            hil.connect(rig.write(entries)) as opened,
            pytest.raises(hil.LabError, match="needs 2,097,152 bytes, and /tmp/hil has"),
        ):
            opened.rc.put(big, "big")


def test_process_whose_output_finds_the_disk_full_is_lab_trouble(start_rig):
    rig = start_rig("--tmp-mib", 1)
    with hil.connect(rig.write(rig.bench(None))) as opened:
        process = opened.rc.start("yes | head -c 2000000")
        with pytest.raises(hil.LabError, match="/tmp/hil is full"):
            process.wait(60)


def test_reboot_between_commands_and_in_a_test(start_rig):
    rig = start_rig()
    boards = rig.write(rig.bench(None, setup=["echo >>/data/set-up"]) | {"sdk": {"cc": "gcc"}})
    with hil.connect(boards) as bench:
        rig("power", "rc", "cycle", "--wait")
        assert bench.rc.run("wc -l </data/set-up").stdout.strip() == "2"
    Path("test_own.py").write_text("def test_a(rc): rc.run('reboot; sleep 30')\ndef test_b(rc): rc.run('true')\n")

    assert run_hil("run", "test_own.py", "--boards", boards, "--out", "out").returncode == 1
    assert outcomes("out") == ["error", "failed", "passed"] and "rc restarted" in results("out")["tests"][0]["message"]


def test_board_that_dies_twice_in_one_call_has_failed(start_rig, sdk):
    rig = start_rig()
    boards = rig.write(rig.bench(sdk, power=True, silence_timeout=2, connect_timeout=3, serial=None))
    Path("test_own.py").write_text(
        "def test_a(cascade):\n"
        "    model = cascade.bench.model('cascade')\n"
        "    cascade.bench.rc.run('true')\n"
        f"    __import__('subprocess').run({rig.command_line('freeze', 'rc')})\n"
        "    cascade.static_info(model)\n"
    )
    assert run_hil("run", "test_own.py", "--boards", boards, "--out", "out").returncode == 1
    assert outcomes("out") == ["error", "failed"]


def test_killed_host_gives_the_console_back(start_rig, sdk):
    rig = start_rig("--baud", 0)
    with subprocess.Popen(
        hil_command("run", "--boards", rig.write(rig.bench(sdk)), "--via", "serial", "--out", "out"),
        stdout=subprocess.DEVNULL,
    ) as run:
        assert Clock().wait_until(
            lambda: (
                Path("out/results.json").exists()
                and "test_device.py::" in Path("out/results.json").read_text().partition('"tests"')[2]
            ),
            120,
        )
        run.kill()

    assert Clock().wait_until(lambda: not rig.leftovers(), 20)
    assert (
        "42"
        in run_hil("console", "rc", "--boards", rig.folder.parent / "boards.yaml", input="\x03echo $((6*7))\n").stdout
    )


def test_binding_needs_no_c_name_that_the_document_lacks():
    documented = set(re.findall(r"\w+", (SHARED / "spec/ipu-cascade-api.txt").read_text(), re.ASCII))
    sources = [*(ROOT / "hil/apis/cascade").glob("*.py"), *(ROOT / "suites/cascade").glob("*.py")]
    c_like = r"\b(?:(?:MI|E_MI|E_IPU|SGS)_\w*[^_\W]\b|(?:[us](?:8|16|32|64)|au32|p?st|ast|phy|pt|e)[A-Z]\w+)"
    used = {name for path in sources for name in re.findall(c_like, path.read_text())}

    assert len(used) > 50
    assert {*used, *INTERFACE.functions, *INTERFACE.types, *INTERFACE.constants} - documented == {
        "MI_IPU",
        "MI_SYS",
        "astMI_",
    }  # prefixes


def test_test_may_switch_an_ep_off(start_rig, sdk):
    rig = start_rig()
    Path("test_own.py").write_text(
        "from hil.apis.cascade.codes import DISCONNECTED\n"
        "def test_a(cascade, ep):\n"
        "    tensors = cascade.infer(channel := cascade.open(cascade.bench.model('cascade')))\n"
        "    ep.power('off')\n"
        "    with cascade.refuses(DISCONNECTED): cascade.invoke(channel, tensors)\n"
        "def test_b(cascade): cascade.infer(cascade.open(cascade.bench.model('cascade'))).expect_golden()\n"
    )
    done = run_hil("run", "test_own.py", "--boards", rig.write(rig.bench(sdk, power=True)), "--out", "out")
    assert (done.returncode, outcomes("out")) == (0, ["passed", "passed"]), done.output
