"""Calling C, with a library that is compiled here."""

import subprocess
from pathlib import Path

import pytest

import hil
from hil.agent.abi import MissingFromSdk
from hil.agent.base import Crashed
from hil.agent.pattern import Pattern
from hil.agent.view import address_of
from hil.errors import Hung
from tests.conftest import needs_compiler, run_hil

pytestmark = needs_compiler
HEADER = """#include <stdint.h>
#define LIMIT (3 * 7)
#define BIG 0xA0338003u
#define NEGATIVE (-5)
#define TEXT "no integer"
#define HALF 0.5
enum colour { RED = -1, BLUE = 7 };
typedef struct { int16_t x; double weight; } Point;
typedef struct node {
    struct node *next;
    unsigned small : 3;
    int signed_bits : 5;
    union { uint32_t word; uint8_t bytes[4]; };
    Point grid[2][LIMIT];
    char huge[3000000];
    enum colour colour;
} Node;
int64_t mix(int8_t a, uint64_t b, float c, double d, enum colour e);
Point moved(Point point, int by);
double touch(Node *node);
int each(int (*visit)(const char *name, int index), int count);
const char *name(void);
void crash(void);
void hang(void);
int chatter(void);
int declared_only(void);
"""
SOURCE = r"""#include <stdio.h>
#include <unistd.h>
#include "own.h"
int64_t mix(int8_t a, uint64_t b, float c, double d, enum colour e)
{ return a + (int64_t)(b >> 40) + (int64_t)(c * d) + e; }
Point moved(Point point, int by) { point.x += by; return point; }
double touch(Node *n)
{ n->small++; n->signed_bits--; n->colour = RED; n->word = n->next->word + 1; return n->grid[1][20].weight; }
int each(int (*visit)(const char *, int), int count)
{ int sum = 0; while (count--) sum += visit("item", count); return sum; }
const char *name(void) { return "own"; }
void crash(void) { puts("last words"); *(volatile int *)0 = 0; }
void hang(void) { for (;;) pause(); }
int chatter(void)
{ for (int i = 0; i < 50000; i++) fprintf(i % 2 ? stdout : stderr, "\x05\x01 noise %d\n", i); return 1; }
"""
FUNCTIONS = ["mix", "moved", "touch", "each", "name", "crash", "hang", "chatter", "declared_only", "not_even_declared"]


@pytest.fixture(scope="module")
def sdk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own sdk")
    (folder / "own.h").write_text(HEADER)
    (folder / "own.c").write_text(SOURCE)
    subprocess.run(["cc", "-shared", "-fPIC", "own.c", "-o", "libown.so"], cwd=folder, check=True)
    paths = {"include": str(folder), "lib": str(folder), "deploy": str(folder / "libown.so")}
    return {"cc": "cc", "headers": "own.h", "libs": "own", "functions": FUNCTIONS, **paths}


@pytest.fixture
def own(lab, sdk):
    with hil.connect(lab.write({"rc": lab.board(lab.server())}, sdk=sdk)) as bench, bench.api.session(bench) as library:
        yield library


def test_numbers_constants_and_structs_by_value(own):
    assert (own.LIMIT, own.BIG, own.NEGATIVE, own.RED, own.name()) == (21, 0xA0338003, -5, -1, "own")
    assert own.mix(-3, 2**63, 1.5, 4.0, own.RED) == -3 + 2**23 + 6 - 1
    point = own.moved({"x": -2, "weight": 0.25}, -1)
    assert (point.x, point.weight) == (-3, 0.25)
    with pytest.raises(ValueError, match="does not fit"):
        own.mix(300, 0, 0, 0, 0)
    with pytest.raises(AttributeError, match="did you mean 'LIMIT'"):
        own.LIMITS()


def test_members_of_every_kind(own):
    node = own.new("Node", small=6, signed_bits=-15, next=own.new("struct node", word=0x01010100))
    node.grid[1][20].weight = 2.5

    assert own.touch(node) == 2.5
    assert (node.small, node.signed_bits, node.colour, list(node.bytes)) == (7, -16, -1, [1, 1, 1, 1])
    with pytest.raises(MissingFromSdk, match="Node has no member smal"):
        node.smal = 1


def test_callback_can_use_the_agent(own):
    assert own.each(lambda name, index: len(own.agent.text_at(name)) - index * 10, 3) == 12 - 30


def test_memory_operations_agree_with_the_host(own):
    agent, pattern = own.agent, Pattern.noise(3)
    address = address_of(buffer := own.buffer(300_001))
    agent.fill(address, len(buffer), pattern)
    assert bytes(buffer) == pattern.take(300_001) and agent.difference(address, pattern.take(300_001)) is None
    agent.write(address, data := Pattern.noise(4).take(300_001))
    assert agent.difference(address, data) is None


def test_what_the_library_prints_stays_out_of_the_protocol(own):
    assert own.chatter() == 1 and own.name() == "own" and "noise 49999" in own.agent.process.log


def test_crash_names_the_call_and_the_signal(own):
    with pytest.raises(Crashed, match=r"ended by SIGSEGV in crash\(\)(.|\n)*last words"):
        own.crash()


def test_hang_ends_the_process(own):
    with pytest.raises(Hung, match=r"hang\(\) did not return within 0.3 s"):
        own.hang(timeout=0.3)
    assert own.agent.process.returncode == 137


def test_missing_name_costs_only_its_own_calls(own):
    with pytest.raises(MissingFromSdk, match="no library on rc exports declared_only"):
        own.declared_only()
    with pytest.raises(MissingFromSdk, match="do not declare not_even_declared"):
        own.agent.call("not_even_declared")
    assert own.name() == "own"


def test_host_without_the_compiler_uses_a_prebuilt_agent(lab, sdk):
    board = lab.board(lab.server())
    assert run_hil("agent", "--boards", lab.write({"rc": board}, sdk=sdk), "--out", "built").returncode == 0
    Path("test_own.py").write_text("def test_it(capi): assert capi.name() == 'own' and capi.LIMIT == 21")
    absent = sdk | {"cc": "no-such-compiler", "include": "gone"}

    lab.write({"rc": board}, sdk=absent | {"prebuilt": "built"})
    assert run_hil("run", "test_own.py").returncode == 0
    lab.write({"rc": board}, sdk=sdk | {"cc": "no-such-compiler"})
    done = run_hil("run", "test_own.py")
    assert done.returncode == 2 and "sdk.prebuilt" in done.output


@pytest.mark.parametrize(
    ("change", "status", "cause"),
    [({"include": []}, 2, "sdk.include"), ({"lib": []}, 2, "sdk.lib"), ({"deploy": []}, 2, "needs libown.so")],
)
def test_incomplete_sdk_is_no_product_failure(lab, sdk, change, status, cause):
    lab.write({"rc": lab.board(lab.server())}, sdk=sdk | change)
    Path("test_own.py").write_text("def test_it(capi): capi.name()")

    for done in (run_hil("run", "test_own.py"), run_hil("doctor")):
        assert done.returncode == status and cause in done.output


def test_crash_is_not_laid_on_an_earlier_call_whose_result_is_unread(own):
    own.agent.queue(id, "name")
    own.agent.start("crash")
    own.agent.process.wait()
    assert "SIGSEGV in crash()" in own.agent.describe_end()
