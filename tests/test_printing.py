"""A number that is only printed may change between rounds. One on which anything else rests may not."""

import runpy
from pathlib import Path

import pytest

from hil.agent import uses
from hil.agent.traced import WORKED_OUT, Source, Traced, traced
from hil.agent.watched import watched

PREAMBLE = """import contextlib, dataclasses, io, logging, pprint, sys, types, unittest
log, kept, names = logging.getLogger("own"), io.StringIO(), "abcd"
Opened = dataclasses.make_dataclass("Opened", ["id"])
device = types.SimpleNamespace(info=lambda text: None, log=log)
def test(n):
    """


def is_held_to_its_value(statement):
    Path("own.py").write_text(PREAMBLE + statement)
    test, seen = runpy.run_path(str(Path("own.py").absolute()))["test"], []
    with uses.watching(lambda use, _: seen.append(use)):
        test(watched(traced(Traced, 3, source := Source(WORKED_OUT, 3))))
    return source in seen


@pytest.mark.parametrize(
    "statement",
    [
        "print(n, [n], Opened(n), file=sys.stderr)",
        "print(f'é {n} {n!r} {n:#x} {hex(n)} {n=}', 'a' + str(n), int(n))",
        "print('%d' % n, '%x %d' % (n, n), '{}'.format(n), ' '.join(str(x) for x in [n]))",
        "print('%s and %r' % (n, n))",
        "print(\n'{}'\n.format(\nn))",
        "[print(x) for x in [n]]",
        "sys.stdout.write(f'{n}')",
        "pprint.pp({'id': n})",
        "log.warning('%d', n); device.log.warning(f'{n}'); logging.error(f'{n}')",
    ],
)
def test_number_that_is_only_printed_is_free(statement):
    assert not is_held_to_its_value(statement)


@pytest.mark.parametrize(
    "statement",
    [
        "print(names[n])",
        "print('%s' % names[n])",
        "print('%s' % (names[n],))",
        "print(f'{names[int(n)]}')",
        "log.warning('%s', names[n])",
        "print(len(range(n)))",
        "print(names.count(f'{n}'))",
        "print(text := f'{n}')",
        "print(n, file=kept)",
        "with contextlib.redirect_stdout(kept): print(n)",
        "(own := logging.Logger('own')).addHandler(logging.StreamHandler(kept)); own.warning('%d', n)",
        "(own := logging.Logger('own')).addHandler(logging.StreamHandler(kept)); own.warning(f'{n}')",
        "with unittest.TestCase().assertLogs(log): log.warning('%d', n)",
        "pprint.pprint(n, kept)",
        "kept.write(f'{n}')",
        "print(n); assert str(n) == '3'",
        "device.info(f'{n}')",
        "assert repr(Opened(n)) == 'Opened(id=3)'",
        "assert pprint.pformat(n) == '3'",
    ],
)
def test_any_other_use_holds_it(statement):
    assert is_held_to_its_value(statement)
