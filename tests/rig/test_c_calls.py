"""Real libraries on x86-64 and 32-bit ARM, and reproducers on boards."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.conftest import outcomes, results, run_hil, run_tests
from tests.rig.backtraces import expect_backtraces
from tests.support.examples import save_files
from tests.support.library import compile_library, sdk_of
from tools.debian_library import unpack
from tools.rig import SHARED

ARM = "arm-linux-gnueabihf-gcc"
SQLITE = """open close exec errmsg free mprintf prepare_v2 bind_int64 bind_double bind_text bind_blob step finalize
column_int column_int64 column_double column_text column_blob column_bytes create_function value_int result_int"""
SQLITE_TESTS = """
@pytest.fixture
def db(capi):
    assert capi.sqlite3_open(":memory:", handle := capi.new("sqlite3 *")) == capi.SQLITE_OK
    yield handle.value
    assert capi.sqlite3_close(handle.value) == capi.SQLITE_OK
def test_bind_and_step(capi, db):
    assert capi.sqlite3_prepare_v2(db, "select ?, ?, ?", -1, out := capi.new("sqlite3_stmt *"), None) == 0
    capi.sqlite3_bind_int64(statement := out.value, 1, -2**40)
    capi.sqlite3_bind_double(statement, 2, 0.1)
    capi.sqlite3_bind_blob(statement, 3, b"a\\0b", 3, capi.SQLITE_STATIC)
    assert capi.sqlite3_step(statement) == capi.SQLITE_ROW
    assert (capi.sqlite3_column_int64(statement, 0), capi.sqlite3_column_double(statement, 1)) == (-2**40, 0.1)
    assert capi.sqlite3_column_blob(statement, 2) == b"a\\0b" and capi.sqlite3_finalize(statement) == 0
def test_two_functions(capi, db):
    for name, factor in (("twice", 2), ("thrice", 3)):
        def times(context, _, values, factor=factor):
            capi.sqlite3_result_int(context, factor * capi.sqlite3_value_int(values[0]))
        assert capi.sqlite3_create_function(db, name, 1, capi.SQLITE_UTF8, None, times, None, None) == 0
    rows, query = [], capi.sqlite3_mprintf("select twice(%d), thrice(%lld), %Q", 5, capi.cast("long long", 7), "it's")
    take = lambda _, count, row, __: rows.append([row[at].text for at in range(count)])
    assert capi.sqlite3_exec(db, query, take, None, None) == 0
    capi.sqlite3_free(query)
    assert rows == [["10", "21", "it's"]]
"""
TABLE = """#include <stdint.h>
#include <sys/types.h>
typedef struct Session Session;
typedef struct { off_t at; double gain; } Position;
typedef struct {
    uint32_t version;
    const char *(*describe)(void);
    int (*open)(const char *name, Session **out);
    Position (*seek)(Session *session, int8_t whence, int64_t by, float gain);
    void (*watch)(Session *session, double (*filter)(int, int64_t, float));
} Api;
typedef struct { const Api *(*get_api)(uint32_t version); } Base;
const Base *get_base(void);
"""
TABLE_SOURCE = """struct Session { double (*filter)(int, int64_t, float); };
static const char *describe(void) { return "table"; }
static int open_it(const char *name, Session **out) { static Session one; *out = &one; return *name != 'a'; }
static Position seek(Session *s, int8_t whence, int64_t by, float gain) {
    return (Position){whence + (by >> 32), s->filter(whence, by, gain)}; }
static void watch(Session *session, double (*filter)(int, int64_t, float)) { session->filter = filter; }
static const Api *get_api(uint32_t version) { static Api api = {3, describe, open_it, seek, watch};
    return version == 3 ? &api : 0; }
const Base *get_base(void) { static Base base = {get_api}; return &base; }
"""
TABLE_TESTS = """
def test_table(capi):
    api = capi.get_base().get_api(3)
    assert (api.version, api.describe(), capi.get_base().get_api(4)) == (3, "table", None)
    assert api.open("a", session := capi.new("Session *")) == 0
    for turn in range(6):
        api.watch(session.value, lambda whence, by, gain, turn=turn: turn + whence + (by >> 32) + gain)
        position = api.seek(session.value, -2, 5 << 32, 0.5)
        assert (position.at, position.gain) == (3, 3.5 + turn)
"""


def write_bench(rig, sdk):
    prefix = {} if sdk["cc"] == ARM else {"run_prefix": ""}
    rig.write(rig.bench(None, **prefix) | {"sdk": sdk}, Path("boards.yaml"))


def test_inputs_that_once_failed(start_rig):
    cases, rig = SHARED / "cases" / "c", start_rig("--arm", "--eps", 0)
    names = sorted(path.name for path in cases.iterdir() if path.is_dir())

    said = subprocess.run([cases / "run", rig.folder, *names], capture_output=True, text=True, timeout=800).stdout

    statuses = dict(zip(names, re.findall(r"(?m)^exit (\d+)", said), strict=True))
    assert statuses == dict.fromkeys(names, "0") | {"builtin-not-called": "1"}, said


@pytest.mark.parametrize(("cc", "architecture"), [("gcc", "amd64"), (ARM, "armhf")])
def test_sqlite_a_table_of_functions_and_backtraces(start_rig, tmp_path, cc, architecture):
    rig, folder = start_rig("--arm", "--eps", 0), unpack("libsqlite3-0", architecture, tmp_path / "sqlite")
    shutil.copy("/usr/include/sqlite3.h", folder)
    library, functions = str(folder / "libsqlite3.so.0"), [f"sqlite3_{name}" for name in SQLITE.split()]
    sdk = {"cc": cc, "include": str(folder), "headers": "sqlite3.h", "functions": functions}
    write_bench(rig, sdk | {"libs": [library], "deploy": [library]})
    assert run_tests(SQLITE_TESTS, *save_files("docs/calling-c.md")) == (0, ["passed"] * 3)

    write_bench(rig, sdk_of(TABLE, TABLE_SOURCE, "get_base", cc=cc))
    assert run_tests(TABLE_TESTS) == (0, ["passed"])

    expect_backtraces(lambda sdk: write_bench(rig, sdk), cc)


@pytest.mark.parametrize("via", ["ssh", pytest.param("serial", marks=pytest.mark.extended)])
def test_reproducer_of_a_cascade_fault_fails_only_with_the_fault(start_rig, sdk, via):
    """The fault is a library in front of the SDK's, which loses the last node of a list."""
    source = """#include <dlfcn.h>
#include "mi_ipu_pcie_cascade.h"
MI_S32 MI_IPU_PCIECasWrapper_SetRemoteInputBuf(MI_IPU_CHN id, MI_U32 ep, MI_IPU_PCIECasTransferDesc_t *list) {
    __typeof__(MI_IPU_PCIECasWrapper_SetRemoteInputBuf) *real = dlsym(RTLD_NEXT, __func__);
    MI_IPU_PCIECasTransferDesc_t shorter = *list;
    shorter.u32LinklistCount -= shorter.u32LinklistCount == 2;
    return real(id, ep, &shorter);
}"""
    rig, faulty = start_rig(), compile_library("bad/libfault.so", source, "-D_GNU_SOURCE", f"-I{sdk}/include")
    bench = rig.bench(sdk, run_prefix="env LD_PRELOAD=libfault.so")
    bench["sdk"]["deploy"].append(faulty)

    rig.write(bench, Path("boards.yaml"))
    done = run_hil(
        "run", "cascade/test_linklist.py::test_every_node_is_carried_out[set-2]", "--via", via, "--out", "out"
    )
    assert outcomes("out") == ["failed"], done.output

    done = run_hil("repro", "out", "set-2", "--out", "bug", timeout=600)

    assert done.returncode == 0 and rig.leftovers() == [], done.output
    assert results("out")["identity"]["rc library libfault.so"] in Path("bug/README.md").read_text()
    subprocess.run(re.search(r"    (gcc .*)", Path("bug/README.md").read_text())[1], shell=True, cwd="bug", check=True)
    rig.write(rig.bench(sdk), Path("boards.yaml"))
    sound = """def test_it(cascade, rc):
    rc.put("bug", "bug")
    assert rc.run(rc.program("./repro"), cwd=rc.path("bug")).returncode == 0"""
    assert run_tests(sound) == (0, ["passed"])
