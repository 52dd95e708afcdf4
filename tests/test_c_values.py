"""The library gets what a C caller would give it, and a test can say what a C caller can."""

import errno
import math
import subprocess
import time
from pathlib import Path

import pytest

from hil.agent.abi import MissingFromSdk
from hil.errors import ProductFailure
from tests.conftest import needs_compiler, run_hil
from tests.support.library import calling, sdk_of

pytestmark = needs_compiler
HEADER = """#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#define PARTS "a\\0b"
#define WIDE L"wide"
#define HUGE_ONE ((__int128)1 << 100)
typedef struct link { struct link *next; int value; } Link;
#define GREETING "hello" " there"
#define TOP_BIT 0x80000000u
#define TWICE(x) (2 * (x))
#define NOWHERE ((void *)-1)
static const int DOZEN = 12;
typedef struct hidden Hidden;
typedef struct { int numerator, denominator; } Ratio;
typedef struct __attribute__((packed)) { uint8_t low : 3; int64_t wide : 62; uint16_t last : 9; } Packed;
typedef struct { char first; int line __attribute__((aligned(256))); } Aligned;
typedef struct { const char *title; char label[6]; uint8_t tag[4]; Ratio *ratio; int count; int items[]; } Shelf;
int abs(int);
int open_hidden(Hidden **out);
int inside(const Hidden *hidden);
Shelf *shelf(int is_there);
void pack(Packed *packed);
int is_aligned(const void *address, int to);
void hold(int slot, const void *bytes);
int held_length(int slot);
char *copy(const char *text);
int release(void *copied);
int small(int8_t value, uint8_t other, float real);
void set_later(volatile int *flag);
int fail_with(int error);
int sum(long *values, int count);
int word_count(char **words);
double _Complex twist(double _Complex z);
int absent(void);
static inline int doubled(int value) { return TWICE(value); }
static inline int through_absent(void) { extern int nobody_has_this(void); return nobody_has_this(); }
int microseconds(void);
int repeat(int value);
char *unended(void);
int call_after_dots(int count, ...);
"""
SOURCE = """#include <pthread.h>
#include <stdarg.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>
struct hidden { int value; };
int abs(int value) { return 77; }
int open_hidden(Hidden **out) { static Hidden one = {41}; *out = &one; return 0; }
int inside(const Hidden *hidden) { return hidden->value; }
Shelf *shelf(int is_there) {
    static Ratio ratio = {3, 4}; Shelf *made = calloc(1, sizeof *made + 8);
    *made = (Shelf){"books", "ab", "cd", &ratio, 2}; made->items[1] = 9; return is_there ? made : 0; }
void pack(Packed *p) { p->low++; p->wide -= 1; p->last = 0x155; }
int is_aligned(const void *address, int to) { return (uintptr_t)address % to == 0; }
static const char *held[3];
void hold(int slot, const void *bytes) { held[slot] = bytes; }
int held_length(int slot) { return strlen(held[slot]); }
static char *copied;
char *copy(const char *text) { return copied = strdup(text); }
int release(void *address) { return address == copied; }
int small(int8_t value, uint8_t other, float real) { return value + other; }
static void *set(void *flag) { usleep(20000); *(int *)flag = 1; return 0; }
void set_later(volatile int *flag) { pthread_t thread; pthread_create(&thread, 0, set, (void *)flag); }
int fail_with(int error) { int before = errno; errno = error; return before; }
int sum(long *values, int count) { return count ? *values + sum(values + 1, count - 1) : 0; }
int word_count(char **words) { return *words ? strlen(*words) + word_count(words + 1) : 0; }
int microseconds(void) { return 5; }
char *unended(void) { char *pages = mmap(0, 8192, PROT_WRITE | PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    mprotect(pages + 4096, 4096, PROT_NONE); return memset(pages, 'x', 4096); }
int call_after_dots(int count, ...) { va_list all; va_start(all, count); return va_arg(all, int (*)(int))(count); }
int repeat(int value) { return value + microseconds(); }
"""
FUNCTIONS = """abs open_hidden inside shelf pack is_aligned hold held_length copy release small set_later fail_with sum
word_count twist absent doubled through_absent repeat snprintf fcntl unended call_after_dots"""
ONE = ("int one(void);\n", "int one(void) { return 1; }", "one")


@pytest.fixture
def capi(lab):
    with calling(lab, sdk_of(HEADER, SOURCE, FUNCTIONS, "-pthread")) as library:
        yield library


def test_calls_reach_the_library_and_no_builtin_or_function_of_the_agent(capi):
    assert (capi.abs(-1), capi.repeat(1), capi.doubled(4)) == (77, 6, 8)


def test_what_cannot_be_called_says_why_and_spares_the_rest(capi):
    with pytest.raises(TypeError, match="twist cannot be called: hil cannot pass a value of the type complex"):
        capi.twist(1.0)
    with pytest.raises(TypeError, match=r"through_absent cannot be called: .*nobody_has_this"):
        capi.through_absent()
    with pytest.raises(MissingFromSdk, match="no library on rc exports absent"):
        capi.absent()
    with pytest.raises(AttributeError, match="TWICE is a macro with arguments"):
        capi.TWICE(1)
    assert capi.abs(0) == 77


def test_constants_of_every_included_header(capi):
    assert (errno.EINVAL, math.pi, "hello there", 12) == (capi.EINVAL, capi.M_PI, capi.GREETING, capi.DOZEN)
    assert (capi.NOWHERE, capi.INT64_MIN, capi.UINT64_MAX) == (2**64 - 1, -(2**63), 2**64 - 1)


def test_constant_is_whole_or_absent(capi):
    assert capi.PARTS == "a\0b" and not hasattr(capi, "WIDE") and not hasattr(capi, "HUGE_ONE")
    assert capi.new("struct stat", st_mtime=5).st_mtim.tv_sec == 5 and capi.cast("void *", -1) == capi.NOWHERE


def test_object_lasts_while_anything_leads_to_it(capi):
    head = capi.new("Link", next=capi.new("Link"))
    head.next.next = capi.new("Link", value=3)
    moved = capi.new("Link", next=head.next)
    head.next = None
    for _ in range(40):
        capi.buffer(2**20), capi.new("Link", value=9)
    assert moved.next.next.value == 3


def test_any_type_can_be_made(capi):
    names = ("Hidden *", "long", "int[4]", "unsigned short int", "const char *[2][3]", "signed char", "int[DOZEN]")
    assert [len(bytes(capi.new(name))) for name in names] == [8, 8, 16, 2, 48, 1, 48]
    assert capi.new("int[4]", [5, 6, 7, 8])[2:] == [7, 8]
    hidden = capi.new("struct hidden *")
    assert capi.open_hidden(hidden) == 0 and capi.inside(hidden.value) == 41
    with pytest.raises(TypeError, match="write 'Hidden \\*'"):
        capi.new("Hidden")
    with pytest.raises(TypeError, match=r"pass its \.value"):
        capi.inside(hidden)


def test_returned_pointer_leads_to_its_members(capi):
    shelf = capi.shelf(1)
    assert (shelf.ratio.numerator, shelf.ratio[0].denominator, shelf.items[1]) == (3, 4, 9)
    assert (shelf.title, shelf.label, shelf.tag, bytes(shelf.label)) == ("books", "ab", "cd", b"ab\0\0\0\0")
    shelf.count = 7
    assert capi.cast("Shelf *", int(shelf)).count == 7 and not capi.shelf(0)
    with pytest.raises(ProductFailure, match="NULL"):
        _ = capi.shelf(0).count


def test_layout_and_alignment_are_the_compilers(capi):
    capi.pack(packed := capi.new("Packed", low=6, wide=-(2**61) + 1))
    assert (packed.low, packed.wide, packed.last) == (7, -(2**61), 0x155)
    assert all(capi.is_aligned(capi.new("Aligned"), 256) and capi.buffer(1) for _ in range(5))


def test_text_and_bytes_are_fresh_ended_and_lasting(capi):
    capi.hold(0, b"x" * 16)
    capi.hold(1, b"y" * 32)
    capi.hold(2, capi.new("char[16]", "dropped"))
    capi.snprintf("same", 5, "othr")
    for _ in range(20):
        capi.copy(capi.buffer(b"z" * 15))
    assert [capi.held_length(slot) for slot in range(3)] == [16, 32, 7] and capi.copy("same") == "same"


def test_returned_text_is_whole_and_can_be_freed(capi):
    text = capi.copy("é" * 70_000)
    assert text == "é" * 70_000 and capi.release(text) == 1
    assert capi.unended() == "x" * 4096 and capi.is_aligned(text, 1)
    assert capi.cast("uintptr_t", digits := capi.copy("123")) == digits.address
    text[0] = 65
    with pytest.raises(ValueError, match="has changed since"):
        capi.copy(text)


def test_value_that_does_not_fit_is_refused(capi):
    for arguments in ((128, 0, 0), (0, -1, 0), (0, 256, 0), (0, 0, 1e39)):
        with pytest.raises(ValueError, match="does not fit"):
            capi.small(*arguments)
    for arguments in ((1.5, 0, 0), ("a", 0, 0), (capi.new("int"), 0, 0), (None, 0, 0), (0, 0, "a")):
        with pytest.raises(TypeError, match="cannot pass"):
            capi.small(*arguments)
    with pytest.raises(ValueError, match="which holds 0 to 7"):
        capi.new("Packed", low=8)
    with pytest.raises(TypeError, match="too small"):
        capi.sum(capi.new("int"), 1)
    for wrong in (200, True, capi.new("double"), bytearray(8)):
        with pytest.raises(TypeError):
            capi.sum(wrong, 1)
    assert capi.small(-128, capi.cast("uint8_t", -1), 0) == 127 and capi.abs(capi.TOP_BIT) == 77


def test_memory_that_changes_later_reads_as_changed(capi):
    capi.set_later(flag := capi.new("int"))
    deadline = time.monotonic() + 30
    while not flag.value:
        assert time.monotonic() < deadline


def test_errno_lists_and_variadic_calls(capi):
    capi.errno = 3
    assert (capi.fail_with(errno.EPERM), capi.errno, capi.fail_with(0)) == (3, errno.EPERM, errno.EPERM)
    assert (capi.fcntl(999, capi.F_SETFD, 1), capi.errno) == (-1, errno.EBADF)
    assert (capi.sum([1, 2, 3], 3), capi.word_count(["ab", "cde", None])) == (6, 5)
    capi.snprintf(out := capi.buffer(64), 64, "%d %s %.2f %lld", -4, "and", 0.5, 2**40)
    assert capi.call_after_dots(4, capi.cast("int (*)(int)", lambda value: value + 1)) == 5
    assert out.text == f"-4 and 0.50 {2**40}"


def test_headers_see_the_users_flags_and_no_others(lab):
    header = "#if defined _GNU_SOURCE || defined _FILE_OFFSET_BITS || !defined OURS\n#error\n#endif\n"
    with calling(lab, sdk_of(header + ONE[0], *ONE[1:], "-DOURS", cflags=["-DOURS"])) as capi:
        assert capi.one() == 1


def test_header_may_choose_features_or_lean_on_stdint(lab):
    header = "#define _GNU_SOURCE\n#include <fcntl.h>\n#include <stdint.h>\nuint8_t one(void);"
    with calling(lab, sdk_of(header, "uint8_t one(void) { return 1; }", "one")) as capi:
        assert capi.O_PATH and capi.one() == 1
    with calling(
        lab, sdk_of("uint8_t one(void);", "uint8_t one(void) { return 1; }", "one", "-include", "stdint.h")
    ) as capi:
        assert capi.one() == 1


@pytest.mark.parametrize(
    "flags",
    [
        "-Os -s -g -Wl,--gc-sections,--strip-all -ffunction-sections -fdata-sections -fvisibility=hidden -I.",
        "-std=c89 -pedantic-errors -Wall -Wextra -Werror -Wfatal-errors -fdiagnostics-color=always -g0",
        "-O2 -flto -g3 -gsplit-dwarf -fdebug-types-section -Xlinker -s -MMD -fPIE -pie -D_FORTIFY_SOURCE=2",
    ],
)
def test_ordinary_flags_leave_the_probe_whole(lab, flags):
    header = f"#define SEVEN 7\n#define NO_VALUE do\ntypedef struct {{ int a; }} Pair;\n{ONE[0]}"
    with calling(lab, sdk_of(header, ONE[1], "one not_declared", cflags=[flags], include=[".", "sdk"])) as capi:
        assert (capi.one(), capi.SEVEN, capi.new("Pair", a=2).a) == (1, 7, 2)


def test_probe_without_debugging_information_is_a_wrong_set_up(lab):
    (wrapper := Path("strip-cc")).write_text('#!/bin/sh\nexec cc "$@" -s\n')
    wrapper.chmod(0o755)
    lab.write({"rc": lab.board(lab.server())}, sdk=sdk_of(*ONE) | {"cc": "./strip-cc"})
    Path("test_own.py").write_text("def test_it(capi): capi.one()")

    for done in (run_hil("run", "test_own.py"), run_hil("doctor")):
        assert done.returncode == 2 and "debugging information" in done.output


def test_static_archive_is_linked_in_and_a_new_one_is_noticed(lab):
    sdk = sdk_of(ONE[0] + "int absent(void);", ONE[1], "one absent", deploy=[])
    Path("sdk/libown.so").unlink()
    for value in (1, 2):
        Path("one.c").write_text(f"int one(void) {{ return {value}; }}")
        subprocess.run("cc -c one.c && ar rcs sdk/libown.a one.o", shell=True, check=True)
        with calling(lab, sdk) as capi:
            assert capi.one() == value and not capi.agent.has("absent")
