"""From a failed test to a C program. Each program is then built here, and run on faulty and on sound code."""

import re
import subprocess
import sys
from contextlib import chdir
from pathlib import Path

import pytest

from hil.repro.statements import Statement, number, render, rolled, variable
from tests.conftest import needs_compiler, run_hil, write_tests
from tests.support.library import compile_library, sdk_of

pytestmark = needs_compiler
HEADER = """#define READY 3
typedef struct box Box;
typedef struct { int size; unsigned flags : 4; char name[8]; } Info;
typedef struct { int (*twice)(int); } Table;
int start(void);
int open_box(const char *path, Box **out);
int put(Box *box, int value);
int total(const Box *box);
void describe(Box *box, Info *info);
const char *label(Box *box);
void dump(Box *box, unsigned char *to, int size);
double mean(Box *box);
const Table *table(void);
int each(Box *box, int (*visit)(int));
int drain(Box *box) __attribute__((nonnull));
int tick(void);
int wait_for(Box *box);
unsigned long used(void);
unsigned least(void);
int phase(void);
long long wide(long long value);
_Bool is_ready(void);
const char *version(void);
int is_version(const char *text);
"""
SOURCE = """#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
struct box { int total, count; };
static int started, ticks;
int start(void) { started = !BAD; return 0; }
int open_box(const char *path, Box **out) {
    FILE *file = fopen(path, "r"); *out = calloc(1, sizeof **out); return file ? (*out)->total = getc(file), 0 : -1; }
int put(Box *box, int value) { box->count++; box->total += BAD && box->count == 40 ? 0 : value; return 0; }
int total(const Box *box) { return box->total; }
void describe(Box *box, Info *info) { info->flags = BAD ? 2 : READY; strcpy(info->name, BAD ? "bxo" : "box"); }
const char *label(Box *box) { return BAD ? NULL : "box"; }
void dump(Box *box, unsigned char *to, int size) { for (int at = 0; at < size - BAD; at++) to[at] = at % 251 + 1; }
double mean(Box *box) { return BAD ? 0.25 : 0.5; }
static int twice(int value) { return 2 * value + BAD; }
const Table *table(void) { static Table one = {twice}; return &one; }
int each(Box *box, int (*visit)(int)) { return visit(1) + visit(2) + BAD; }
int drain(Box *box) { return started ? 0 : *(volatile int *)0; }
int tick(void) { return BAD && ++ticks == 3000; }
unsigned long used(void) { static unsigned long now = 9000; return now += BAD ? 2000 : -96; }
unsigned least(void) { return BAD ? 20 : 4; }
long long wide(long long value) { return value; }
int phase(void) { return BAD ? 2 : -1; }
_Bool is_ready(void) { return !BAD; }
const char *version(void) { return BAD ? "bxo 2" : "box"; }
int is_version(const char *text) { return !BAD && !strcmp(text, version()); }
int wait_for(Box *box) { while (BAD) pause(); return 0; }
"""
FUNCTIONS = " ".join(re.findall(r"(?m)^[a-z_][\w *]*?(\w+)\(", HEADER))
PREAMBLE = """
@pytest.fixture
def box(capi, rc):
    assert capi.start() == 0
    assert capi.open_box(rc.write("seed.txt", b"\\1"), out := capi.new("Box *")) == 0
    return out.value
def test_it(capi, box, rc):
"""
SHOWN = {
    "a sum": "for value in range(100): capi.put(box, value)\n    assert capi.total(box) - 1 == 4950",
    "a bit field": "capi.describe(box, info := capi.new('Info', size=8))\n    assert info.flags & 1",
    "a char array": "capi.describe(box, info := capi.new('Info'))\n    assert (info.size, info.name) == (0, 'box')",
    "NULL for text": "assert capi.label(box) == 'box'",
    "bytes": "capi.dump(box, to := capi.buffer(999), 999)\n"
    "    assert bytes(to)[9:] == bytes(n % 251 + 1 for n in range(9, 999))",
    "a real number": "assert capi.mean(box) == pytest.approx(0.5)",
    "a function pointer": "assert capi.table().twice(4) in (8, 10)",
    "a plain callback": "assert capi.each(box, lambda value: 5) <= 10",
    "a crash that a call left out would cause too": "capi.drain(None)",
    "an if": "if capi.table().twice(4) != 8: pytest.fail('wrong')",
    "a value that was converted": "one = int(capi.table().twice(1)); assert capi.table().twice(2) == 2 * one",
    "a branch": "n = 0 if capi.table().twice(0) else 1\n    assert capi.put(box, n) == 0 and capi.total(box) == 2",
    "bytes that are passed back": "capi.dump(box, to := capi.buffer(3), 3)\n"
    "    capi.put(box, bytes(to)[2]); assert capi.total(box) == 4",
    "an unsigned difference": "before = capi.used(); assert capi.used() - before < 1024",
    "an unsigned number less a constant": "assert capi.least() - 10 < 0",
    "a remainder": "assert capi.phase() % 4 == 3",
    "a quotient": "assert capi.phase() // 4 == -1",
    "a length": "capi.dump(box, to := capi.buffer(30), 30)\n    assert bytes(to)[: capi.least()] == b'\\1\\2\\3\\4'",
    "an unsigned number that is widened": "assert capi.wide(capi.least() - 10) == -6",
    "an inverted number": "assert ~capi.least() & 0xff == 0xfb",
    "a product beyond 64 bits": "assert capi.wide(2**62) * capi.is_ready() * 4 > 1",
    "a bool": "assert capi.is_ready()",
    "two texts": "capi.describe(box, info := capi.new('Info'))\n    assert info.name == capi.version()",
    "one of two results": "assert capi.table().twice(2) in (capi.least(), capi.phase())",
    "a count": "for _ in range(capi.least()): capi.put(box, 1)\n    assert capi.total(box) == 5",
    "text that is printed to a file": "import io; print(capi.least(), file=(kept := io.StringIO()))\n"
    "    assert capi.table().twice(2) == int(kept.getvalue())",
    "an index": "assert capi.table().twice([4, 9, 8, 7, 1][capi.phase()]) == 2",
    "a real number that is worked out": "assert capi.table().twice(1) == 4 * capi.mean(box)",
    "a real number that is expected": "assert capi.table().twice(2) == pytest.approx(capi.least())",
    "a branch on text": "n = 3 if capi.version().endswith('2') else 1\n    assert capi.table().twice(1) == 2 * n",
    "text that is passed on": "assert capi.is_version(capi.version())",
    "a copy of text": "assert capi.is_version(str(capi.version()))",
    "bytes that are unpacked": "import zlib; capi.dump(box, to := capi.buffer(3), 3)\n"
    "    assert capi.table().twice(0) == zlib.crc32(bytes(to)) ^ zlib.crc32(b'\\1\\2\\3')",
    "a loop whose first value is another": "with capi.repeat(5000): assert capi.least() + capi.tick() < 99",
    "a hang": "capi.wait_for(box, timeout=1)",
    "a loop on the board": "with capi.repeat(5000): assert capi.put(box, 0) == capi.tick() == 0",
}


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    """A folder with the faulty library in sdk, and the sound one in sound. One for all, so that hil compiles once."""
    with chdir(folder := tmp_path_factory.mktemp("libraries")):
        sdk = sdk_of(HEADER, SOURCE, FUNCTIONS, "-DBAD=1", "-g", include=str(folder / "sdk"), lib=str(folder / "sdk"))
        compile_library("sound/libown.so", f'#include "own.h"\n{SOURCE}', "-Isdk", "-DBAD=0")
    return folder, sdk


@pytest.fixture
def lab(lab, libraries):
    folder, lab.sdk = libraries
    for name in ("sdk", "sound"):
        Path(name).symlink_to(folder / name)
    return lab


def fail_once(lab, body):
    board = lab.board(server := lab.server())
    lab.write({"rc": board}, sdk=lab.sdk)
    test = write_tests(f"{PREAMBLE}    {body}\n".replace("PASSWORD", server.password))
    assert run_hil("run", test, "--out", "out").returncode == 1
    return server


def run_program(folder, library):
    """As its reader would, with no hil."""
    flags = ["-std=c99", "-Wall", "-Werror", "-I../sdk", f"-L../{library}", "-lown", f"-Wl,-rpath,../{library}"]
    subprocess.run(["cc", "repro.c", *flags], cwd=folder, check=True)
    return subprocess.run(
        ["./a.out"], cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=60
    )


@pytest.mark.parametrize("case", SHOWN)
def test_program_fails_on_the_faulty_library_and_passes_on_the_sound_one(lab, case):
    fail_once(lab, SHOWN[case])

    done = run_hil("repro", "out", "test_it", "--out", "bug")

    assert done.returncode == 0, done.output
    print(source := Path("bug/repro.c").read_text())
    faulty, sound = run_program("bug", "sdk"), run_program("bug", "sound")
    assert faulty.returncode not in (0, 2) and re.search(r"expected: .+\ngot: +\S", faulty.stdout)
    assert sound.returncode == 0 and source.count("\n") < 60 and str(lab.folder) not in source
    assert ("drain at " in Path("bug/README.md").read_text()) == ("crash" in case)


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ("assert capi.each(box, lambda value: value) == 3", "a callback that is written in Python"),
        ("assert capi.mean(box) == 0.5 or capi.tick()", "cannot say in C what the test expects"),
        ("seen = []; n = capi.each(box, seen.append)\n    assert n == 2 - len(seen)", "written in Python"),
        ("assert capi.each(box, lambda n: 1) == int(rc.run('echo 2').stdout)", "what `echo 2` printed"),
        ("capi.dump(box, capi.new('char[40]', list(b'PASSWORD')), 0)\n    assert capi.label(box) == 'a'", "a password"),
        ("capi.open_box('PASSWORD'.encode('utf-16-le'), capi.new('Box *'))\n    assert capi.is_ready()", "a password"),
        ("import base64\n    assert capi.is_version(base64.b64encode(b'root:PASSWORD'))", "a password"),
        ("import json; json.dumps(n := capi.least())\n    assert n == 4", "write int(n)"),
        ("assert not first_time()", "did not fail again"),
        ("capi.open_box('PASSWORD', capi.new('Box *'))\n    assert capi.label(box) == 'box'", "a password"),
        ("rc.start('sleep 9')\n    assert capi.label(box) == 'box'", "more than hil can write: start `sleep 9`"),
    ],
)
def test_what_is_missing_is_said_and_no_program_is_handed_over(lab, body, reason):
    server = fail_once(lab, body)

    done = run_hil("repro", "out", "test_own.py::test_it", "--out", "bug")

    readme = Path("bug/README.md").read_text()
    assert done.returncode == 1 and reason in done.output and reason in readme
    assert [path.name for path in Path("bug").iterdir()] == ["README.md"] and server.password not in readme
    assert f"[1]={ord(server.password[1])}" not in readme


def test_board_is_put_back_after_each_trial(lab):
    (setting := lab.folder / "setting").write_text("usual")
    fail_once(
        lab,
        f"""rc.run("mv {setting} {setting}.kept", check=True)
    try: assert capi.label(box) == "box"
    finally: rc.run("mv {setting}.kept {setting}")""",
    )

    assert run_hil("repro", "out", "test_it", "--out", "bug").returncode == 0

    assert setting.read_text() == "usual" and f"$ mv {setting}.kept {setting}" in Path("bug/README.md").read_text()


def test_good_libraries_let_calls_be_left_out_but_not_the_botched_one(lab):
    fail_once(lab, "for n in range(9): capi.put(box, n * n), capi.mean(box)\n    capi.drain(None)")

    assert run_hil("repro", "out", "test_it", "--out", "bug", "--good", "sound").returncode == 0

    assert re.findall(
        "|".join(FUNCTIONS.split()), Path("bug/repro.c").read_text().partition("main")[2].replace("fputs", "")
    ) == ["start", "drain", "drain"]
    assert (run_program("bug", "sdk").returncode, run_program("bug", "sound").returncode) == (-11, 0)
    done = run_hil("repro", "out", "test_it", "--out", "other", "--good", "sdk")
    assert done.returncode == 1 and "--good too" in done.output


def test_good_libraries_that_need_the_tests_assumptions_get_them(lab):
    fail_once(lab, SHOWN["a count"])

    assert run_hil("repro", "out", "test_it", "--out", "bug", "--good", "sound").returncode == 0

    assert (run_program("bug", "sdk").returncode, run_program("bug", "sound").returncode) == (1, 0)


def test_commands_of_the_readme_work_for_a_failure_on_the_simulator():
    run_hil(
        "run",
        "cascade/test_channel.py",
        "--fault",
        "channel-table-overflows",
        "--sim-setting",
        "channels=9",
        "--out",
        "out",
    )

    assert run_hil("repro", "out", "running_out", "--out", "bug").returncode == 0

    _, build, _ = commands = re.search(r"Build and run\n\n((?:    .*\n)+)", Path("bug/README.md").read_text())[
        1
    ].splitlines()
    run_hil(*commands[0].split()[1:], cwd="bug")
    subprocess.run(build, shell=True, cwd="bug", check=True)
    assert run_hil(*commands[2].split()[1:], cwd="bug").returncode == 128 + 11
    assert run_hil("sim", "exec", "--sdk", "sdk", "--", "./repro", cwd="bug").returncode == 0
    assert "for (int i = 0; i < " in Path("bug/repro.c").read_text()


@pytest.mark.parametrize(
    ("fault", "test", "programs", "step"),
    [
        ("ep-failure-swallowed", "test_error_codes.py", [], "1. start the fault ep_invoke_fail"),
        ("dead-ep-reported-as-success", "test_heartbeat.py", ["ep0", "ep1"], "2. send SIGKILL to the service on ep1"),
    ],
)
def test_failure_that_needs_the_lab_gets_programs_and_steps(fault, test, programs, step):
    run_hil("run", f"cascade/{test}", "--fault", fault, "--out", "out", "--", "-x")

    assert run_hil("repro", "out", "test_", "--out", "bug").returncode == 0

    assert sorted(path.stem for path in Path("bug").glob("*.c")) == ["repro", *(f"service-{ep}" for ep in programs)]
    assert step in Path("bug/README.md").read_text()


def test_error_in_hil_itself_is_named():
    run_hil("run", "cascade/test_error_codes.py", "--fault=second-destroy-succeeds", "--out=out")
    broken = "from hil import cli; from hil.repro import replay; replay.find_failure = None; exit(cli.main())"
    command = [sys.executable, "-c", broken, "repro", "out", "test_destroyed_channel", "--out=bug"]

    done = subprocess.run(command, capture_output=True, text=True, timeout=120)

    assert done.returncode == 1 and "No program: an error in hil itself: TypeError" in done.stdout


def test_wrong_requests_name_the_remedy():
    run_hil("run", "cascade/test_linklist.py", "--fault", "long-list-clamped", "--out", "out")
    Path("taken").mkdir()
    Path("taken/notes").touch()

    for test, out, remedy in (
        ("test_", "new", "name one"),
        ("no_such", "new", "To fix"),
        ("many_is_refused[set]", "taken", "new one"),
    ):
        done = run_hil("repro", "out", test, "--out", out)
        assert done.returncode == 2 and remedy in done.output
    assert not Path("new").exists()


def test_night_makes_one_for_each_new_cause_and_links_to_it(lab):
    fail_once(lab, f"{SHOWN['NULL for text']}\ndef test_same(capi, box): {SHOWN['NULL for text']}")

    first, second = (run_hil("nightly", "test_own.py", "--history", "history") for _ in range(2))

    (program,) = Path("history").rglob("repro.c")
    assert first.returncode == second.returncode == 1 and str(program.parent) in first.output
    assert 'href="reproducers/1/repro.c"' in (program.parents[2] / "report.html").read_text()


def test_only_what_is_the_same_in_every_round_becomes_a_loop():
    def lines(*texts):
        statements = [Statement(text, re.match(r"(?:int (\x01.*?\x01))?", text)[1] or "") for text in texts]
        return [line.strip() for line in render(rolled(statements, variable(99, "i")), ())]

    assert lines(*(f"f({number(10 - 2 * at)});" for at in range(4))) == [
        "for (int i = 0; i < 4; i++)",
        "f((10 - 2 * i));",
    ]
    assert len(lines(*(f"f({number(at * at)});" for at in range(6)))) == 6
    own = [text for at in range(4) for text in (f"int {variable(at, 'x')} = g();", f"f({variable(at, 'x')});")]
    assert lines(*own) == ["for (int i = 0; i < 4; i++) {", "int x = g();", "f(x);", "}"]
    assert len(lines(*own, f"f({variable(1, 'x')});")) == 9
