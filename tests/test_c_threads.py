"""Threads and callbacks, and what a crash or a hang tells of them."""

import queue
import re
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from hil.agent.base import Crashed
from hil.apis.cascade import API
from hil.errors import Hung
from tests.conftest import needs_compiler
from tests.support.library import calling, compile_library, sdk_of

HEADER = """typedef struct { int (*add)(int, int); struct { double (*scale)(double); } inner; } Table;
int thread_id(void);
int process_id(void);
int echo(int value);
int meet(int count);
void keep(int slot, int (*function)(int));
int fire(int slot, int value);
int is_kept(int slot, int (*function)(int));
void fire_later(int slot, int value);
double use(const Table *table);
const Table *table(void);
int crash(int *where);
int overflow(int depth);
int crash_later(void);
int hang(void);
int fails_with(int error);
int joins(void);
"""
SOURCE = """#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>
int thread_id(void) { return syscall(SYS_gettid); }
int process_id(void) { return getpid(); }
int echo(int value) { return value; }
int meet(int count) { static int here; __sync_add_and_fetch(&here, 1); while (here < count) usleep(1000); return 0; }
static int (*kept[300])(int), late_slot, late_value;
void keep(int slot, int (*function)(int)) { kept[slot] = function; }
int fire(int slot, int value) { return kept[slot](value); }
int is_kept(int slot, int (*function)(int)) { return kept[slot] == function; }
static void spawn(void *(*work)(void *)) { pthread_t thread; pthread_create(&thread, 0, work, 0); }
static void *late(void *none) { usleep(50000); fire(late_slot, late_value); return 0; }
void fire_later(int slot, int value) { late_slot = slot; late_value = value; spawn(late); }
double use(const Table *table) { return table->inner.scale(table->add(2, 3)); }
static int add(int a, int b) { return a + b; }
const Table *table(void) { static Table one = {add}; return &one; }
int fails_with(int error) { errno = error; fire(0, 0); return errno; }
int joins(void) { pthread_t thread; pthread_create(&thread, 0, late, 0); return pthread_join(thread, 0); }
static void poke(int *where) { *where = 1; }
int crash(int *where) { poke(where); return 0; }
int overflow(int depth) { return overflow(depth + 1) + 1; }
static void *dying(void *none) { poke(0); return 0; }
int crash_later(void) { spawn(dying); for (;;) pause(); }
static void *deaf(void *none) { sigset_t all; sigfillset(&all); sigprocmask(SIG_BLOCK, &all, 0); for (;;) pause(); }
static void *worker(void *none) { for (;;) pause(); }
static void wait_for_ever(void) { sleep(1000); }
int hang(void) { spawn(worker); spawn(deaf); wait_for_ever(); return 0; }
"""
FUNCTIONS = " ".join(re.findall(r"(?m)^\w[\w *]*?(\w+)\(", HEADER))
CRASH_LINE = 2 + SOURCE.splitlines().index("static void poke(int *where) { *where = 1; }")


@pytest.fixture
def capi(lab):
    with calling(lab, sdk_of(HEADER, SOURCE, FUNCTIONS, "-g", "-pthread")) as library:
        yield library


@needs_compiler
def test_each_python_thread_keeps_one_thread_of_the_process(capi):
    capi.keep(0, lambda _: capi.thread_id())
    assert capi.thread_id() == capi.fire(0, 0) == capi.thread_id() == capi.process_id()

    def ids(_):
        return {capi.thread_id(), capi.meet(3) or capi.fire(0, 0), capi.thread_id()}

    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(ids, range(3)))
    assert [len(each) for each in found] == [1, 1, 1] and len(set.union(*found)) == 3
    deadline = time.monotonic() + 30
    while capi.echo(1) and len(list(Path(f"/proc/{capi.process_id()}/task").iterdir())) > 2:
        assert time.monotonic() < deadline, "the threads outlive those of the test"


@needs_compiler
@pytest.mark.parametrize("way", ["server", "console"])
def test_threads_get_their_own_answers(lab, way):
    def work(start):
        places = [capi.new("int", value) for value in range(start, start + 40)]
        return [(capi.echo(place.value), place.value) for place in places]

    with calling(lab, sdk_of(HEADER, SOURCE, FUNCTIONS), getattr(lab, way)()) as capi, ThreadPoolExecutor(4) as pool:
        found = [pair for pairs in pool.map(work, range(0, 160, 40)) for pair in pairs]
    assert found == [(value, value) for value in range(160)]


def test_threads_share_a_binding_on_the_simulator():
    with API.sim_bench() as bench, API.session(bench) as cascade, ThreadPoolExecutor(4) as pool:
        channels = [cascade.open(bench.model("cascade")) for _ in range(4)]
        results = list(pool.map(lambda channel: [cascade.infer(channel).result() for _ in range(20)], channels))
    assert results == [[results[0][0]] * 20] * 4


@needs_compiler
def test_any_number_of_callbacks_keep_apart(capi):
    functions = [lambda value, slot=slot: 1000 * slot + value for slot in range(300)]
    for slot, function in enumerate(functions):
        capi.keep(slot, function)
    assert [capi.fire(slot, 1) for slot in range(300)] == [1000 * slot + 1 for slot in range(300)]
    assert capi.is_kept(7, functions[7]) and not capi.is_kept(7, functions[8])


@needs_compiler
def test_callbacks_nest_and_sit_in_structs(capi):
    capi.keep(0, lambda depth: depth and depth + capi.fire(0, depth - 1))
    capi.keep(1, capi.echo)
    assert (capi.fire(0, 10), capi.fire(1, 8), capi.table().add(2, 5)) == (55, 8, 7)
    assert capi.use({"add": capi.table().add, "inner": {"scale": lambda value: value / 2}}) == 2.5


@needs_compiler
def test_callback_comes_from_the_librarys_thread_while_the_test_waits(capi):
    seen = queue.Queue()
    capi.keep(0, lambda value: seen.put((capi.echo(value), capi.thread_id())))
    capi.fire_later(0, 6)
    value, thread = seen.get(timeout=30)
    assert value == 6 and thread != capi.thread_id()


@needs_compiler
def test_callback_reads_and_sets_errno_and_its_time_is_not_the_librarys(capi):
    capi.keep(0, lambda _: setattr(capi, "errno", capi.errno + 1))
    assert capi.fails_with(5) == 6
    capi.keep(0, lambda _: time.sleep(4))
    assert capi.joins(timeout=3) == 0


@needs_compiler
def test_error_in_a_callback_is_the_tests_and_is_never_lost(lab):
    sdk, called = sdk_of(HEADER, SOURCE, FUNCTIONS), threading.Event()
    with calling(lab, sdk) as capi:
        capi.keep(0, lambda value: 1 // value)
        with pytest.raises(ZeroDivisionError):
            capi.fire(0, 0)
    with pytest.raises(ZeroDivisionError), calling(lab, sdk) as capi:
        capi.keep(0, lambda value: called.set() or 1 // value)
        capi.fire_later(0, 0)
        assert called.wait(30) and capi.agent.process.wait() == 137


@needs_compiler
def test_crash_names_its_own_call_and_gives_functions_and_lines(capi):
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(capi.meet, 3)
        while not capi.agent.busy:
            time.sleep(0.01)
        with pytest.raises(Crashed) as crash:
            capi.crash(capi.cast("int *", 8))
    lines = str(crash.value).splitlines()
    assert lines[:2] == [
        "the process on rc was ended by SIGSEGV in crash(8)",
        "  Backtrace (the faulting address is 0x8):",
    ]
    assert re.fullmatch(rf"    poke at .*:{CRASH_LINE} \(libown.so\+0x\w+\)", lines[2])
    assert lines[3].startswith("    crash at ") and len(lines) == 4
    assert str(waiting.exception()) == str(crash.value)


@needs_compiler
@pytest.mark.parametrize(
    ("call", "pattern"),
    [
        (lambda capi: capi.overflow(0), r"in overflow\(0\)\n.*\n    overflow at "),
        (lambda capi: capi.crash_later(), r"in another thread, during crash_later\(\)\n.*\n    poke .*\n    dying "),
        (lambda capi: capi.fire(0, 0), r"0x0, which is in no library\n.*stale:\n    fire at "),
    ],
)
def test_awkward_crashes_have_backtraces_too(capi, call, pattern):
    with pytest.raises(Crashed, match=pattern):
        call(capi)


@needs_compiler
def test_hang_gives_the_stack_of_every_thread(capi):
    with pytest.raises(Hung) as hang:
        capi.hang(timeout=1)
    threads = str(hang.value).split("\n  Thread ")[1:]
    assert re.match(r"\d+, in hang\(\):\n(.*\n)+    wait_for_ever at .*\n    hang at .*$", threads[0])
    assert len(threads) == 3 and "\n    worker at " in threads[1] and "pause" in threads[2]


@needs_compiler
def test_names_come_only_from_the_very_library_that_the_board_runs(lab):
    sdk = sdk_of(HEADER, SOURCE, FUNCTIONS, "-g", "-O1")
    other = compile_library("deployed/libown.so", f'#include "own.h"\n{SOURCE}', "-Isdk", "-s")
    with calling(lab, sdk | {"deploy": [other]}) as capi, pytest.raises(Crashed) as crash:
        capi.crash(None)
    assert re.search(r"Backtrace:\n    \? \(libown.so\+0x\w+\)\n    crash \(libown.so\+0x\w+\)$", str(crash.value))


def test_record_stays_bounded_and_device_memory_is_freed():
    with API.sim_bench() as bench, API.session(bench) as cascade:
        channel, sizes = cascade.open(bench.model("cascade")), []
        parameters = cascade.invoke_parameters(cascade.tensors(channel))
        tracemalloc.start()
        for _ in range(3):
            for _ in range(150):
                cascade.infer(channel)
            sizes.append(tracemalloc.get_traced_memory()[0])
        tracemalloc.stop()
        cascade.call("SubNetInvoke", channel.id, parameters, None, 0, cascade.rc_mode)  # its buffer is still there
        assert len(bench.sim_boards["rc"].processes[-1].mappings) == 2 and sizes[2] < 1.1 * sizes[1]
