"""A set-up that would make every verdict false ends the run with exit code 2, and doctor finds it too."""

import json
import shutil
import struct
from pathlib import Path

import pytest

from hil.bench.model import Model
from hil.config.schema import ModelConfig
from tests.conftest import messages, needs_compiler, outcomes, path_without, run_hil, run_tests, write_tests
from tests.support.library import compile_library, own_sdk
from tests.support.simulated_lab import run_on_simulated_boards, simulated_entries

pytestmark = needs_compiler
WHICH, TEST = "int which(void) { return %d; }", "def test_a(capi): capi.which()"


def expect_refusal(cause, *tests):
    for done in (run_hil("run", *tests or [write_tests(TEST)], "--out", "out"), run_hil("doctor")):
        assert done.returncode == 2 and cause in done.output, done.output
    assert outcomes("out") == []


@pytest.mark.parametrize("way", ["versioned-name", "preloaded-copy", "preloaded-override", "run-prefix"])
def test_deployed_library_must_be_the_one_that_is_loaded(lab, way):
    sdk = own_sdk(WHICH % 1, ["int which(void)"], "-Wl,-soname,libown.so")
    boards_own = compile_library("board/libown.so", WHICH % 2, "-Wl,-soname,libown.so")
    entries = {
        "versioned-name": {"env": {"LD_LIBRARY_PATH": str(lab.folder / "board")}},
        "preloaded-copy": {"env": {"LD_PRELOAD": boards_own}},
        "preloaded-override": {"env": {"LD_PRELOAD": compile_library("board/shim.so", WHICH % 3)}},
        "run-prefix": {"run_prefix": f"env LD_LIBRARY_PATH={lab.folder}/board"},
    }[way]
    if way == "versioned-name":
        sdk["deploy"] = [shutil.copy("sdk/libown.so", "sdk/libown.so.1.2")]
    lab.write({"rc": lab.board(lab.server(), **entries)}, sdk=sdk)

    expect_refusal("the deployed libown.so")


def test_exact_copy_and_a_listed_shim_will_do(lab):
    sdk, shim = own_sdk(WHICH % 1, ["int which(void)"]), compile_library("board/shim.so", WHICH % 3)
    sdk["deploy"].append(shim)
    lab.write({"rc": lab.board(lab.server(), run_prefix=f"env LD_LIBRARY_PATH=sdk LD_PRELOAD={shim}")}, sdk=sdk)
    assert run_tests("def test_a(capi): assert capi.which() == 3") == (0, ["passed"])


def test_library_that_needs_another_one(lab):
    lab.write({"rc": lab.board(lab.server())}, sdk=own_sdk("int which(void) { return helper(); }", ["int which(void)"]))
    expect_refusal("libown.so needs the symbol helper")


def test_first_call_that_is_refused(lab):
    def without_a_driver(entries):
        source = "int HI_MPI_SYS_MmzAlloc_Cached(void) { return 0xA0028010; }"
        entries["sdk"]["deploy"].append(shim := compile_library("shim.so", source))
        return {"run_prefix": f"env LD_PRELOAD={shim}"}

    for command in ("run", "doctor"):
        done = run_on_simulated_boards(lab, "nnie", lab.server, command, change=without_a_driver)
        assert done.returncode == 2 and "first call is refused" in done.output, done.output
        assert "HI_ERR_SYS_NOTREADY" in done.output


@pytest.mark.parametrize("missing", ["bash", "cmake", "toolkit"])
def test_addcustom_without_its_tools(lab, missing):
    entries = simulated_entries("addcustom", lab.folder / "sdk")
    entries["settings"] |= {"kernel_command": "bash run.sh"} | ({"cann": "/nowhere"} if missing == "toolkit" else {})
    with open("sdk/sample/KernelLaunch/run.sh", "a") as script:
        script.write("cmake -B build\n")
    lab.write({"rc": lab.board(lab.server(path=path_without(lab.folder / "bin", missing, "cmake")))}, **entries)

    expect_refusal("/nowhere" if missing == "toolkit" else f"needs {missing}", "addcustom")


@pytest.mark.parametrize(("setting", "cause"), [("cxx", "cannot compile"), ("op_build", "does not run")])
def test_hccl_without_its_toolkit(lab, setting, cause):
    settings = {"cann": "/nowhere", "cxx": "true", "op_build": shutil.which("true")} | {setting: "/nowhere/tool"}
    lab.write({"rc": lab.board(lab.server())}, api="hccl", settings=settings)
    expect_refusal(cause, "hccl")


def test_suite_without_its_main_model(lab):
    def run(*tests):
        return run_on_simulated_boards(
            lab, "cascade", lab.server, "run", *tests, change=lambda entries: entries["models"].pop("cascade") and {}
        )

    assert run("cascade/test_header.py").returncode == 0
    done = run("cascade")
    assert done.returncode == 2 and "add models.cascade" in done.stdout and "WRONG SET-UP" in done.stdout


def test_tolerance_that_passes_anything(lab):
    Path("data").write_bytes(bytes(range(256)))
    model = {"file": "data", "input": "data", "golden": "data", "compare": {"dtype": "uint8", "atol": 255}}
    lab.write({"rc": lab.board(lab.server())}, models={"cascade": model})
    expect_refusal("its comparison proves nothing", write_tests("def test_a(rc): pass"))


SCORES = struct.pack("<1000e", *[0.0001] * 999, 0.9)


@pytest.mark.parametrize(
    ("golden", "compare", "damage"),
    [
        (SCORES, {"dtype": "float16", "atol": 0.01, "rtol": 0.1}, None),
        (SCORES, {"dtype": "float16", "rtol": 1}, "all zeros"),
        (SCORES, {"dtype": "float16", "atol": 0.01, "lengths": [10]}, "all zeros"),
        (bytes(range(256)), {"atol": 128}, "off by half the range of its values"),
        (bytes(range(256)), {"atol": 2}, None),
        (SCORES, None, None),
        (bytes(64), None, "all zeros"),
        (b"", None, "all zeros"),
    ],
    ids=["usual", "relative", "too-few", "half", "quantised", "exact", "blank", "empty"],
)
def test_which_comparisons_prove_something(golden, compare, damage):
    Path("golden").write_bytes(golden)
    config = ModelConfig(file="golden", input="golden", golden="golden", compare=compare)
    assert Model("m", config, "/").unnoticed_damage() == damage


def test_library_that_crashes_as_it_loads_is_still_the_products(lab):
    source = WHICH % 1 + "__attribute__((constructor)) static void load(void) { abort(); }"
    lab.write({"rc": lab.board(lab.server())}, sdk=own_sdk(source, ["int which(void)"]))
    assert run_tests(TEST) == (1, ["failed"]) and "SIGABRT as it started" in messages()[0]
    assert run_hil("doctor").returncode == 1


def test_worker_that_finds_the_set_up_wrong_is_heard(lab):
    sdk = own_sdk("int which(void) { return helper(); }", ["int which(void)"])
    benches = {name: {"sdk": sdk, "boards": {"rc": lab.board(lab.server(), name=name)}} for name in ("one", "two")}
    lab.file.write_text(json.dumps({"benches": benches}))
    done = run_hil("run", write_tests(TEST), "--spread")
    assert done.returncode == 2 and "needs the symbol helper" in done.stdout, done.output


def test_benches_that_share_a_run_must_be_alike_in_every_key(lab):
    benches = {name: {"boards": {"rc": lab.board(lab.server(), name=name)}} for name in ("one", "two")}
    benches["two"]["kernel_log"] = {"ignore": "BUG"}
    lab.file.write_text(json.dumps({"benches": benches}))
    done = run_hil("run", write_tests("@pytest.mark.parametrize('n', range(6))\ndef test_a(rc, n): pass"), "--spread")
    assert done.returncode == 2 and "not alike: ignored kernel lines" in done.stdout


def test_bench_is_brought_up_though_another_file_cannot_be_collected(lab):
    lab.write({"rc": lab.board(lab.server(), setup=f"touch {lab.folder}/set-up")})
    Path("test_bad.py").write_text("def broken(")
    tests = "def test_a(rc): assert os.path.exists('set-up')"
    assert run_tests(tests, "test_bad.py", "--", "--continue-on-collection-errors") == (2, ["passed"])


def test_program_whose_rpath_leads_to_another_copy(lab):
    sdk = own_sdk(WHICH % 1, ["int which(void)"])
    compile_library("board/libown.so", WHICH % 2)
    program = compile_library("client", "", f"-Wl,--disable-new-dtags,-rpath,{lab.folder}/board")
    lab.write({"rc": lab.board(lab.server())}, sdk=sdk, programs={"client": program})
    expect_refusal("by its RPATH, client takes")
