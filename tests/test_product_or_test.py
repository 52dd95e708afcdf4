"""What lab trouble cannot excuse, and what is the test's own fault."""

import os
from pathlib import Path

import pytest

from tests.conftest import messages, needs_compiler, outcomes, results, run_hil, run_tests, write_tests
from tests.support.library import own_sdk

SOURCE = """int die(void) { abort(); }
int answer(int *out) { *out = 41; return 0; }
int time_out(void) { return -110; }
int nap(int seconds) { while (seconds < 0) pause(); sleep(seconds); return 0; }"""
DECLARED = ["int die(void)", "int answer(int *out)", "int time_out(void)", "int nap(int)", "struct box { int size; }"]


@pytest.fixture
def bench(lab):
    lab.write({"rc": lab.whole_board(ways="ssh")[1]}, sdk=own_sdk(SOURCE, DECLARED))


@needs_compiler
def test_stall_excuses_a_timeout_but_no_abort_and_no_wrong_data(bench):
    tests = """
def test_abort(rc, capi):
    if first_time('a'): stall(rc); capi.die()
def test_data(rc, capi):
    if first_time('b'):
        stall(rc)
        assert capi.answer(out := capi.new('int')) == 0
        assert out.value == 42
def test_code(rc, capi):
    if first_time('c'): stall(rc); assert capi.time_out() == 0
def test_code_before_a_clean_up(rc, capi):
    if first_time('d'): stall(rc); code = capi.time_out(); capi.nap(0); assert code == -22
"""
    assert run_tests(tests) == (1, ["failed", "failed", "error", "passed", "error", "passed"])
    assert "SIGABRT in die()" in messages()[0] and "assert -110 == 0" in messages()[2]


@needs_compiler
def test_hang_shortens_no_later_deadline(bench):
    tests = "def test_hang(capi): capi.nap(-1, timeout=0.2)\ndef test_slow(capi): capi.nap(6, timeout=600)"
    caught = "\ndef test_caught(capi):\n    with pytest.raises(AssertionError): capi.nap(-1, timeout=0.2)"
    assert run_tests(tests + caught) == (1, ["failed", "passed", "failed"])
    assert [message.count("did not return") for message in messages()] == [1, 0, 1]


@needs_compiler
def test_kill_for_memory_says_so_and_blames_by_size(bench):
    tests = """
def killed_at(capi, kib):
    pid = capi.agent.process.pid
    order('rc', 'kernel_says', f'Out of memory: Killed process {pid} (agent) total-vm:1kB, anon-rss:{kib}kB')
    os.kill(pid, 9)
    capi.time_out()
def test_grown(capi): killed_at(capi, 2**32)
def test_small(capi): first_time() and killed_at(capi, 900)
"""
    assert run_tests(tests) == (1, ["failed", "error", "passed"])
    assert all("ran out of memory" in message for message in messages()[:2])


def test_crash_on_an_ep_is_named_before_the_code_that_it_causes():
    tests = """
def test_a(cascade):
    tensors = cascade.tensors(channel := cascade.open(cascade.bench.model('cascade')))
    cascade.services.all[0].process.exit(128 + 11)
    cascade.invoke(channel, tensors)
"""
    assert run_tests(tests) == (1, ["failed"])
    assert messages()[0].startswith("the process on ep0 was ended by SIGSEGV") and "CONNECTION_FAIL" in messages()[0]


@needs_compiler
def test_slips_in_calls_to_any_library_are_the_tests(bench):
    tests = "def test_member(capi): capi.new('box', sise=1)\ndef test_count(capi): capi.nap(1, 2)"
    assert run_tests(tests + "\ndef test_type(capi): capi.nap('x')") == (2, ["error"] * 3)


def test_tests_own_mistakes_are_named_so_and_not_tried_again():
    tests = """
@pytest.fixture
def mine(): {}['key']
def test_member(cascade): cascade.new('MI_IPU_PCIECasDevAttr_t', u32SocNumber=1)
def test_count(cascade): cascade.call('DestroyDevice', 0, 0)
def test_one_order(mine, rc): pass
def test_other_order(rc, mine): pass
def test_no_such_fixture(rc, nothing): pass
def test_memory(cascade):
    [cascade.allocate(2**16) for _ in range(10**6)]
"""
    done = run_hil("run", write_tests(tests), "--out", "out")

    assert (done.returncode, outcomes("out")) == (2, ["error"] * 6)
    assert {test["blame"] for test in results("out")["tests"]} == {"test"} and "test_own.py" in messages()[0]
    assert "TEST ERROR: 6 error" in done.stdout and "LAB TROUBLE" not in done.stdout
    assert "Lab trouble" not in Path("out/report.html").read_text()


def test_documented_name_that_the_headers_lack_is_the_products():
    tests = """
def test_a(cascade):
    del cascade.abi.struct('MI_IPU_PCIECasDevAttr_t').members['u32SocNum']
    cascade.open(cascade.bench.model('cascade'))
"""
    Path("conftest.py").write_text("from hil.apis.cascade import API\nAPI.documented_names")
    assert run_tests(tests) == (1, ["failed"])


def test_wrong_data_outlives_a_clean_up_that_raises():
    tests = """
def test_a(rc):
    try: raise hil.WrongData('byte 3')
    finally: raise hil.LabError('cable')
"""
    assert run_tests(tests) == (1, ["failed"])


@pytest.mark.skipif(not hasattr(pytest, "Subtests"), reason="needs pytest 9")
def test_subtests_skip_nothing_and_lose_nothing():
    tests = """
def test_skip(rc, subtests):
    with subtests.test(): pytest.skip('not this one')
def test_two(rc, subtests):
    for word in ('first', 'second'):
        with subtests.test(word): assert not word, f'the {word} went wrong'
"""
    assert run_tests(tests) == (1, ["passed", "failed"])
    assert "the first went wrong" in messages()[1] and "the second went wrong" in messages()[1]


def test_each_run_by_pytest_rerunfailures_is_an_attempt_with_its_own_message(pytester):
    pytester.makepyfile("""
        tries = []
        def test_a(rc):
            tries.append(1)
            assert len(tries) == 3, f"try {len(tries)} went wrong"
    """)
    assert pytester.runpytest_subprocess("--reruns=2", "--hil-sim", "--hil-out=out").ret == 1
    assert outcomes("out") == ["failed", "failed", "passed"]
    assert [message[:5] for message in messages()] == ["try 1", "try 2", ""]


def test_quitting_the_debugger_keeps_the_failure():
    done = run_hil("run", write_tests("def test_a(rc): assert False"), "--out", "out", "--", "--pdb", input="q\n")
    assert outcomes("out") == ["failed"] and "INTERRUPTED: 1 failed" in done.stdout


KNOWN = "- {test: 'test_own.py::%s', reason: a bug, expires: 2999-01-01%s}\n"


@pytest.mark.parametrize(
    ("body", "more", "status"),
    [
        ("assert False, 'code 7'", "", 0),
        ("assert False, 'code 7'", ", text: code 7", 0),
        ("assert False, 'code 8'", ", text: code 7", 1),
        ("cascade.call('CreateDevice', 8, None, None, 0)", "", 1),
        ("cascade.call('CreateDevice', 8, None, None, 0)", ", covers: hang", 1),
        ("cascade.call('CreateDevice', 8, None, None, 0)", ", covers: [crash]", 0),
    ],
)
def test_known_failure_covers_only_what_it_says_and_unused_ones_are_named(body, more, status):
    Path("known.yaml").write_text(KNOWN % ("test_a", more) + KNOWN % ("test_misspelt", ""))

    done = run_hil("run", write_tests(f"def test_a(cascade): {body}"), "--known-failures", "known.yaml")

    assert done.returncode == status and "test_misspelt matches nothing" in done.stdout
    assert ("test_a matches nothing: the test failed in another way" in done.stdout) == bool(status)


def test_huge_message_is_shortened_everywhere():
    done = run_hil(
        "run", write_tests("def test_a(rc): pytest.fail('start' + 'x' * 20_000_000 + 'end')"), "--out", "out"
    )
    assert len(done.output) < 50_000 and os.path.getsize("out/results.json") < 50_000
    assert messages()[0].startswith("start") and "xend" in messages()[0]


def test_known_failure_hides_no_second_failure_and_no_error_of_the_test():
    tests = """
@pytest.fixture
def broken(): yield; {}['key']
def test_two(rc, subtests):
    for word in ('known', 'new'):
        with subtests.test(): raise hil.WrongData(word)
def test_error(rc, broken): assert False, 'known'
def test_known(rc): assert False, 'new'
"""
    Path("known.yaml").write_text(
        "".join(KNOWN % (f"test_{name}", ", text: known") for name in ("two", "error", "known"))
    )
    for name, status in (("two", 1), ("error", 2), ("known", 1)):
        assert run_tests(tests, "--known-failures", "known.yaml", "--", "-k", f"test_{name}") == (status, ["failed"])


def test_xfail_covers_wrong_answers_and_named_exceptions_alone():
    tests = """
xfail = pytest.mark.xfail
@xfail
def test_wrong(rc): assert False
def test_said(rc): pytest.xfail('a bug')
@xfail(raises=KeyError)
def test_named(rc): {}['key']
@xfail
def test_slip(rc): rc.no_such_method()
@xfail
def test_crash(cascade): cascade.call('CreateDevice', 8, None, None, 0)
def test_no_fixture(): {}['key']
"""
    assert run_tests(tests) == (1, ["skipped"] * 3 + ["error", "failed", "error"])


def test_unittest_classes_run_and_a_test_that_is_only_set_up_has_not_passed():
    tests = "import unittest\nclass Case(unittest.TestCase):\n    def test_a(self): self.fail()\ndef test_b(rc): pass"
    assert run_tests(tests) == (1, ["failed", "passed"])
    assert run_tests(tests, "--", "--setup-only") == (2, ["skipped", "skipped"])


def test_every_workers_attempt_is_kept(pytester):
    pytester.makepyfile("def test_a(rc, worker_id): assert worker_id == 'gw0'")
    assert pytester.runpytest_subprocess("-n2", "--dist=each", "--hil-sim", "--hil-out=out").ret == 1
    assert sorted(outcomes("out")) == ["failed", "passed"]
