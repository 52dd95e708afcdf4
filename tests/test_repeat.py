"""Loops that run on the board."""

import copy
import operator
import runpy
import statistics
import unittest
from dataclasses import make_dataclass
from pathlib import Path

import pytest

from hil.agent.base import Crashed
from hil.agent.claims import Steady
from hil.apis.cascade import API
from hil.bench.api import find_api
from hil.errors import Hung, ProductFailure, WrongData
from hil.fixtures.simulation import changed_simulator
from tests.conftest import messages, needs_compiler, run_tests
from tests.support.library import calling, sdk_of

HEADER = """typedef struct { int id; char data[8]; } Thing;
int count(void);
int turns_at(int round, int how);
Thing *make(const char *text);
void unmake(Thing *thing);
int fresh_id(void);
int check_id(int id);
void stamp(char *to, int bad_round);
int nap(int microseconds);
typedef struct { unsigned ready : 1, sequence : 7; int offset : 5; } Status;
void poll_status(Status *status);
void *place(void);
int size(void);
_Bool is_on(void);
double halve(double value);
long long large(void);
void ignore(long long value);
int ask(int (*source)(void));
void emit(void (*to)(int));
void hand_to(void (*to)(int), int value);
void open_into(Thing *thing);
int echo(int value);
double now(void);
"""
SOURCE = """#include <stdlib.h>
#include <string.h>
#include <unistd.h>
static int calls, id, made;
int count(void) { return calls; }
int turns_at(int round, int how) {
    if (++calls != round) return 0;
    if (how == 1) *(volatile int *)0 = 0;
    while (how == 2) pause();
    return -5; }
Thing *make(const char *text) {
    Thing *thing = malloc(64 + 16 * (made++ % 7)); strcpy(thing->data, text); return thing; }
void unmake(Thing *thing) { calls++; memset(thing->data, 1, 8); free(thing); }
int fresh_id(void) { return ++id; }
int check_id(int given) { return given == id + 1 ? 0 : -1; }
void stamp(char *to, int bad_round) { to[0] += 1; to[5] = ++calls == bad_round; }
int nap(int microseconds) { return usleep(microseconds); }
void poll_status(Status *status) { status->ready = 1; status->sequence++; status->offset -= 2; }
void *place(void) { return (char *)0x100000 + 64 * made++ + (++calls == 37); }
long long large(void) { return ++calls == 37 ? 0x100000005 : 5; }
void ignore(long long value) {}
double halve(double value) { return value / 2; }
int ask(int (*source)(void)) { return source(); }
_Bool is_on(void) { return 1; }
int size(void) { return ++calls == 37 ? 0 : 8; }
void emit(void (*to)(int)) { to(++calls == 37 ? 9 : 1); }
void hand_to(void (*to)(int), int value) { to(value); }
void open_into(Thing *thing) { thing->id = ++id; }
int echo(int value) { return value; }
double now(void) { return ++calls / 4.0; }
"""
FUNCTIONS = """count turns_at make unmake fresh_id check_id stamp nap poll_status place size emit is_on halve ask large
ignore hand_to open_into echo now"""


@pytest.fixture
def capi(lab):
    with calling(
        lab,
        sdk_of(HEADER, SOURCE, FUNCTIONS, "-g"),
    ) as library:
        yield library


@needs_compiler
def test_every_round_is_made_with_its_own_handles_and_fresh_memory(capi):
    with capi.repeat(20_000) as latency:
        thing = capi.make("seven")
        assert thing.data == "seven"
        assert capi.cast("Thing *", capi.cast("void *", thing)).data == "seven"
        capi.unmake(thing)
        fresh = capi.fresh_id()
        assert capi.check_id(capi.cast("int", fresh) + 1) == 0
        print(
            f"printing {fresh} does not hold it to its first value", hex(fresh), make_dataclass("Opened", ["id"])(fresh)
        )
        capi.stamp(buffer := capi.buffer(8), 0)
        assert bytes(buffer)[0] == 1
    assert capi.count() == 40_000 and latency.rounds == 19_999


@needs_compiler
def test_latency_is_that_of_the_calls_and_progress_keeps_the_deadline_away(capi):
    with capi.repeat(400) as latency:
        capi.nap(10_000, timeout=3)
    assert 0.0099 <= latency.p50 <= latency.p90 <= latency.p99 <= latency.max < 3


@needs_compiler
@pytest.mark.parametrize(
    ("how", "error", "message"),
    [
        (0, ProductFailure, r"turns_at\(777, 0\) differs in round 777 of 5,000\n  expected: 0\n  got:      -5"),
        (1, Crashed, r"SIGSEGV in turns_at\(777, 1\), in round 777 of 5,000\n  Backtrace:\n    turns_at at "),
        (2, Hung, r"did not return within 1 s\n  Thread \d+, in turns_at\(777, 2\), in round 777 of 5,000"),
    ],
)
def test_first_round_that_goes_wrong_is_named(capi, how, error, message):
    with pytest.raises(error, match=message), capi.repeat(5000):
        capi.nap(0, timeout=1)
        capi.turns_at(777, how, timeout=1)


@needs_compiler
def test_memory_that_differs_is_wrong_data(capi):
    with pytest.raises(WrongData, match="8 bytes that the block compares differ in round 41 of 100"), capi.repeat(100):
        capi.stamp(buffer := capi.buffer(8), 41)
        assert bytes(buffer) == b"\1" + bytes(7)
    assert capi.count() == 41


@needs_compiler
@pytest.mark.parametrize(
    "holds",
    [
        lambda capi: capi.place() % 64 == 0,
        lambda capi: capi.cast("uintptr_t", capi.place()) % 64 == 0,
        lambda capi: capi.nap(n := capi.size()) == 0 and not unittest.TestCase().assertGreater(n, 7),
        lambda capi: (n := capi.size()) > 0 and capi.nap(n) == 0,
        lambda capi: int(n := capi.size()) == 8 and capi.nap(n) == 0,
        lambda capi: len(bytes(capi.buffer(8))[: (n := capi.size())]) == 8 and capi.nap(n) == 0,
        lambda capi: capi.nap(n := capi.size()) == 0 and operator.lt(0.5, n),
        lambda capi: capi.nap(n := capi.size()) == 0 and 0.5 * n > 1,
        lambda capi: capi.nap(n := capi.size()) == 0 and "abcdefghi"[n] == "i",
        lambda capi: capi.nap(n := capi.size()) == 0 and len(range(n)) == 8,
        lambda capi: capi.nap(n := capi.size()) == 0 and f"{n}" == "8",
        lambda capi: capi.nap(n := capi.size()) == 0 and n.bit_length() == 4,
        lambda capi: capi.nap(n := capi.size()) == 0 and n not in {0},
        lambda capi: capi.nap(n := capi.size()) == 0 and (n - 9) // 8 == -1,
        lambda capi: capi.new("double", capi.size()).value == 8 and capi.nap(0) == 0,
        lambda capi: capi.halve(capi.size()) == 4,
        lambda capi: capi.nap(n := capi.size()) == 0 and capi.ask(lambda: n) == 8,
        lambda capi: capi.ignore(n := capi.large()) is None and n << 32 < 2**40,
        lambda capi: capi.nap(n := capi.size()) == 0 and not print("abcdefghi"[n]),
        lambda capi: capi.emit((seen := []).append) or seen == [1],
    ],
)
def test_what_the_block_checks_of_pointers_handles_and_callbacks_is_checked_in_every_round(capi, holds):
    with pytest.raises(ProductFailure, match="in round 37 of 100"), capi.repeat(100):
        assert holds(capi)


@needs_compiler
def test_bit_field_is_apart_from_its_neighbours_and_arithmetic_is_repeated(capi):
    status = capi.new("Status")
    with capi.repeat(100):
        status.offset = -3
        capi.poll_status(status)
        assert (status.ready, status.offset) == (1, -5)
        capi.unmake(capi.make("a") & ~1)
    assert status.sequence == 100


@needs_compiler
def test_numbers_of_the_block_work_as_any_others(capi):
    with capi.repeat(5):
        size = capi.size()
        assert isinstance(size, int) and len(capi.buffer(size)) == 8 and capi.cast("char", size) == 8
        assert (divmod(size, 3), 2**size, size / 16, -size, round(size, -1)) == ((2, 2), 256, 0.5, -8, 10)
        assert (f"{size:#x}", b"a" * size, size.to_bytes(1), copy.copy(size)) == ("0x8", b"aaaaaaaa", b"\x08", 8)
        assert (statistics.mean([size, size + 1]), pow(size, 2, 5), pow(2, size, 100), ~size) == (8.5, 4, 56, -9)
        assert size == pytest.approx(8.1, abs=0.2) and pytest.approx(size) == 8 and capi.is_on() is True
    assert capi.is_on() is True


def run_block(capi, statements):
    """From a file, because hil reads the source of a comparison."""
    Path("block.py").write_text("import pytest\ndef block(capi):\n    " + statements.replace("; ", "\n    "))
    block = runpy.run_path(str(Path("block.py").absolute()))["block"]
    with capi.repeat(9):
        block(capi)


@needs_compiler
@pytest.mark.parametrize(
    "statements",
    [
        "capi.open_into(thing := capi.new('Thing')); assert thing.id > 0; print(thing.id); capi.ignore(thing.id)",
        "capi.open_into(thing := capi.new('Thing')); assert thing.id > 0; capi.open_into(thing)",
        "fresh = capi.fresh_id(); assert capi.echo(fresh) == fresh",
        "print(place := capi.place(), f'{place:#x}'); assert place != None; capi.ignore(capi.fresh_id())",
    ],
    ids=["read-again", "struct-passed-on", "compared-with-a-result", "printed-pointer"],
)
def test_handle_may_be_new_wherever_the_block_meets_it(capi, statements):
    run_block(capi, statements)
    assert capi.fresh_id() > 9


@needs_compiler
@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ("capi.ignore(n := capi.fresh_id()); str(n)", r"gave 1 in round 1, and 2 in round 2 .* use at block\.py:4"),
        ("capi.ignore(int(capi.fresh_id()))", r"its use at block\.py:3"),
        ("assert capi.fresh_id() > 0", r"its use at block\.py:3"),
        ("capi.halve(capi.fresh_id())", "the way that the block passes it on"),
        ("capi.halve(capi.now())", "the way that the block passes it on"),
        ("capi.halve(capi.now() + 1.0)", "what the block works out from it"),
        ("capi.halve(capi.fresh_id() * 1.0)", "what the block works out from it"),
        ("seen = []; capi.hand_to(seen.append, n := capi.fresh_id()); assert seen == [n]", r"use at block\.py:5"),
        ("capi.ignore(n := capi.fresh_id()); assert n in range(99)", r"block\.py:4 comes out otherwise in round 2 "),
        ("capi.ignore(n := capi.fresh_id()); if n > 5: print('many')", "in round 6 .* the choice"),
        ("capi.hand_to(lambda _: None, capi.fresh_id())", r"got \[1\] in round 1, and \[2\] in round 2"),
        ("capi.open_into(thing := capi.new('Thing')); bytes(thing)", "12 bytes .* may hold a pointer or a handle"),
        ("(both := capi.new('int[2]'))[1] = capi.fresh_id(); bytes(both)", "may hold a pointer or a handle"),
        ("int(capi.place()) % 64", r"an address at block\.py:3"),
        ("{capi.place()}", r"an address at block\.py:3"),
        ("abs(capi.place() - capi.place())", r"an address at block\.py:3"),
        ("f'{capi.place():x}'", r"an address at block\.py:3"),
        ("str(capi.place() + 1)", r"an address at block\.py:3"),
        ("capi.cast('intptr_t', capi.place())", "uses an address"),
        ("n = capi.fresh_id(); capi.ask(lambda: capi.echo(n))", "a callback in the block"),
        ("thing, seen = capi.new('Thing'), []; capi.emit(lambda _: seen.append(thing.id))", "a callback in the block"),
    ],
)
def test_change_that_may_be_right_is_the_tests_mistake(capi, statements, message):
    with pytest.raises(ValueError, match=message):
        run_block(capi, statements)


@needs_compiler
@pytest.mark.parametrize(
    ("statements", "demand"),
    [
        ("capi.ignore(n := capi.fresh_id()); str(n); assert n + 1 < 3", ("<", 3)),
        ("n = capi.fresh_id(); if n > 1 or n < 0: pytest.fail(f'{n}')", ("<=", 1)),
        ("capi.ignore(n := capi.turns_at(2, 0)); str(n)", (">=", 0)),
        ("capi.halve(time := capi.now()); assert time < 0.4", ("<", 0.4)),
        ("capi.fresh_id()", None),
    ],
    ids=["asserted", "failed-by-hand", "other-sign", "real-number", "only-held-steady"],
)
def test_number_that_is_wrong_in_the_second_round_fails(capi, statements, demand):
    with pytest.raises(ProductFailure, match="in round 2 of 9") as failed:
        run_block(capi, statements)
    claim = failed.value.claim
    assert (claim.operator, claim.right) == demand if demand else isinstance(claim, Steady)


READING_BACK = """import logging
def show_sizes(capi):
    with capi.repeat(100):
        capi.ignore(size := capi.size())
        print(size), logging.warning("%d", size)
def test_capsys(capi, capsys): show_sizes(capi); assert capsys.readouterr().out == "8\\n"
def test_caplog(capi, request): log = request.getfixturevalue("caplog"); show_sizes(capi); assert log.messages == ["8"]
def test_only_printed(capi): show_sizes(capi)
"""


@needs_compiler
def test_printed_number_is_held_where_the_test_can_read_it_back(lab):
    lab.write({"rc": lab.board(lab.server())}, sdk=sdk_of(HEADER, SOURCE, FUNCTIONS))
    assert run_tests(READING_BACK) == (1, ["failed", "failed", "passed"])
    assert all("in round 37 of 100" in message for message in messages()[:2])


@needs_compiler
def test_what_a_board_cannot_repeat_is_the_tests_mistake(capi):
    with pytest.raises(ValueError, match="cannot repeat, as with int"), capi.repeat(5):
        capi.unmake(int(capi.make("a")))
    with capi.repeat(5):
        capi.ignore(fresh := capi.fresh_id())
    for late_use in (lambda: fresh + 1 < 3, lambda: capi.ignore(fresh)):
        with pytest.raises(ValueError, match="from the first round"):
            late_use()
    assert f"{fresh}" == "1"
    with pytest.raises(ValueError, match="at least one call"), capi.repeat(5):
        capi.new("int")
    with pytest.raises(ValueError, match="whole number"), capi.repeat(0):
        pass


def test_bindings_repeat_on_the_simulator():
    with API.sim_bench() as bench, API.session(bench) as cascade:
        cascade.create_device(model := bench.model("cascade"))
        with cascade.repeat(300) as latency:
            cascade.infer(channel := cascade.create_channel(model)).expect_golden()
            cascade.destroy_channel(channel.id)
        assert latency.rounds == 299 and latency.p50 > 0 and not bench.sim_boards["rc"].processes[-1].mappings
        with pytest.raises(ValueError, match="move commands"), cascade.repeat(2):
            cascade.static_info(model)
            bench.rc.run(["echo"])
    with (api := find_api("hiva")).sim_bench() as bench, api.session(bench) as hiva:
        hiva.start()
        with hiva.repeat(10) as latency:
            hiva.received()
        assert latency.rounds == 9


def test_fault_that_needs_many_rounds_is_found_on_the_simulator():
    with changed_simulator("channel-ids-run-out", ()), API.sim_bench() as bench, API.session(bench) as cascade:
        cascade.create_device(model := bench.model("cascade"))
        with pytest.raises(ProductFailure, match=r"in round 33 of 100\n.*MI_SUCCESS\n.*NOMEM"), cascade.repeat(100):
            cascade.destroy_channel(cascade.create_channel(model).id)


@pytest.mark.parametrize("use", [str, [0, 1, 2].__getitem__, float, lambda number: number / 8])
def test_bindings_id_that_the_test_uses_in_python_is_not_left_unchecked(use):
    with changed_simulator("ids-are-never-reused", ()), API.sim_bench() as bench, API.session(bench) as cascade:
        cascade.create_device(model := bench.model("cascade"))
        with cascade.repeat(9):
            print((channel := cascade.create_channel(model)).id)
            cascade.destroy_channel(channel.id)
        with pytest.raises(ValueError, match="a board cannot repeat"), cascade.repeat(9):
            use((channel := cascade.create_channel(model)).id % 3)
            cascade.destroy_channel(channel.id)
