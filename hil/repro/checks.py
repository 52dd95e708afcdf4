"""The end of a program: it prints what it expected and what it got."""

import signal
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby, takewhile

from hil.agent.abi import CType, Float, Int, Pointer
from hil.agent.claims import Alike, AnyOf, Claim, Compares, Declares, Holds, Near, OneOf, Returns, Steady
from hil.agent.memory import CHECKSUM, TEXT
from hil.agent.operations import Call, Inspect, Operation, Read
from hil.agent.traced import Constant, Ref, Source
from hil.repro import c_text
from hil.repro.failure import NoProgram
from hil.repro.files import Files, require_no_secret
from hil.repro.statements import Statement
from hil.repro.values import LONGEST_LITERAL, Values

GOT = "got:      "
_WHOLE = Int("long long", 8, signed=True)


@dataclass
class Check:
    holds: str
    """A condition."""
    report: str
    """A statement."""
    before: list[Statement] = field(default_factory=list)
    got: str = ""
    """What the report says of the firmware that failed, if that is always the same."""


class Checks:
    def __init__(self, values: Values, files: Files, givers: Mapping[Source, Operation]) -> None:
        self._values, self._files, self._givers = values, files, givers

    def of(self, claim: Claim) -> Check:
        match claim:
            case Declares(condition=condition, expected=expected):
                holds = self._values.variable("holds")
                said = f'printf({_format(expected, "%s")}, {holds} ? "that" : "something else");'
                return Check(holds, said, [Statement(f"int {holds} = {condition};", holds)])
            case OneOf(value=value, allowed=allowed):
                return self._one_of(value, allowed)
            case Compares():
                return self._compares(claim)
            case AnyOf(claims=claims):
                parts = [self.of(each) for each in claims]
                holds = " || ".join(part.holds for part in parts)
                return Check(holds, f"if (!({holds})) {parts[0].report}")
            case Holds(address=address, content=content, after=look, is_negated=is_negated):
                return self._holds(self._values.address(address), content, look.type is TEXT, is_negated=is_negated)
            case Near(look=look, c_type=c_type, position=position, low=low, high=high):
                element = f"(({c_type} *)({self._start(look)}))[{position}]"
                said = f"printf({_format(f'{low:g} to {high:g} at element {position}', '%g')}, (double){element});"
                return Check(f"{element} >= {c_text.real(low)} && {element} <= {c_text.real(high)}", said)
            case Steady(value=value):
                return self._steady(value)
            case Alike():
                return self._alike(claim)
        raise NoProgram("hil cannot write this check in C")

    def _steady(self, value: Source) -> Check:
        kind = value.type if isinstance(value.type, Int | Float) else CHECKSUM
        first, rounds, now = (
            self._values.variable("first"),
            self._values.variable("rounds"),
            self._values.expressions[value],
        )
        before = [
            Statement(f"static {_widest(kind)} {first}, {rounds};", first),
            Statement(f"if (!{rounds}++) {first} = {now};"),
        ]
        wanted = f"{'the checksum ' if kind is CHECKSUM else ''}{_conversion(kind)}, as in the first round"
        said = f"printf({_format(wanted, _conversion(kind), raw=True)}, {first}, {_cast(kind, now)});"
        return Check(f"{now} == {first}", said, before)

    def _alike(self, claim: Alike) -> Check:
        one, other = (
            self._values.expressions[side.source] + (f" + {side.offset}" if side.offset else "")
            for side in (claim.one, claim.other)
        )
        return _same(one, other, claim.size, is_negated=claim.is_negated)

    def _one_of(self, value: Ref, allowed: Sequence[int]) -> Check:
        got, terms, words = self._values.convert(value, _WHOLE), [], [] if allowed else ["nothing"]
        for _, group in groupby(enumerate(sorted(allowed)), key=lambda entry: entry[1] - entry[0]):
            names = [self._values.convert(each, value.source.type) for _, each in group]
            if len(names) > 2:
                terms.append(f"({got} >= {names[0]} && {got} <= {names[-1]})")
            else:
                terms += [f"{got} == {name}" for name in names]
            words += [f"{names[0]} to {names[-1]}"] if len(names) > 2 else names
        named = [each.name for each in allowed if isinstance(each, Constant)]
        prefix = _shared_prefix(named) if len(named) == len(allowed) > 2 else ""
        expected = (prefix + " or ".join(words).replace(prefix, "")).replace("\x02", "")
        return Check(" || ".join(terms) or "0", *self._report(value, expected, []))

    def _compares(self, claim: Compares) -> Check:
        left, how, right = claim.left, claim.operator, claim.right
        if not (isinstance(left, Ref) and (left.source.formula or left.source in self._values.expressions)):
            left, how, right = right, how.translate(str.maketrans("<>", "><")), left
        if not isinstance(left, Ref):
            raise NoProgram("the test compares nothing that this process gave")
        if left.source.type is CHECKSUM and not (isinstance(right, Ref) and right.source in self._values.expressions):
            look = self._givers.get(right.source) if isinstance(right, Ref) else None
            if not (isinstance(look, Inspect) and look.data is not None):
                raise NoProgram("the test compares a checksum with one of bytes that it has not kept")
            return self._holds(self._start(left.source), look.data, is_text=False, is_negated=how == "!=")
        kind = left.source.type if isinstance(left.source.type, Float | Int) else _WHOLE
        one, other = self._values.comparable(left, right, kind)
        prefix = {"==": "", "!=": "not "}.get(how, f"{how} ")
        if isinstance(right, Ref):
            report = self._report(left, prefix + _conversion(kind), [_cast(kind, other)], raw=True)
        else:
            report = self._report(left, prefix + (right.name if isinstance(right, Constant) else str(right)), [])
        return Check(f"{one} {how} {other}", *report)

    def _report(
        self, value: Ref, expected: str, extra: list[str], *, raw: bool = False
    ) -> tuple[str, list[Statement], str]:
        kind, giver = value.source.type, self._givers.get(value.source)
        subject = f" from {giver.function}" if isinstance(giver, Call) else ""
        subject = f" in {value.source.name}" if isinstance(giver, Read) and value.source.name else subject
        subject = " as the checksum of the same bytes" if kind is CHECKSUM else subject
        arguments = [*extra, _cast(kind, self._values.convert(value, kind if isinstance(kind, Float) else _WHOLE))]
        said = f"printf({_format(expected + subject, _conversion(kind), raw=raw)}, {', '.join(arguments)});"
        is_a_code = isinstance(giver, Call) and isinstance(kind, Int) and abs(value.value) < 2**32
        return said, [], str(value.value) if is_a_code else ""

    def _holds(self, start: str, content: bytes, is_text: bool, *, is_negated: bool) -> Check:
        require_no_secret(content)
        before, size = [], len(content)
        if size <= LONGEST_LITERAL // (1 if is_text else 4):
            expected = c_text.quoted(content)
        else:
            expected = self._values.variable("expected")
            before.append(Statement(f"static char {expected}[{size + 1}];", expected))
            if len(set(content)) == 1:
                before.append(Statement(f"memset({expected}, {content[0]:#x}, {size});"))
            else:
                path = self._files.with_data("expected", content)
                before.append(Statement(f'load_file({expected}, {size}, "{path}", 0);'))
        got = f"(const char *)({start})" if is_text else start
        return replace(_same(got, expected, None if is_text else size, is_negated=is_negated), before=before)

    def _start(self, look: Source) -> str:
        inspection = self._givers[look]
        assert isinstance(inspection, Inspect)
        return self._values.address(inspection.address)


def _same(got: str, expected: str, size: int | None, *, is_negated: bool) -> Check:
    """Of so many bytes, or else of text."""
    sign = "!=" if is_negated else "=="
    if size is None:
        wanted = 'not "%s"' if is_negated else '"%s"'
        said = f"""printf({_format(wanted, '"%.1000s"', raw=True)}, {expected}, {got});"""
        return Check(f"strcmp({got}, {expected}) {sign} 0", said)
    said = f'puts({_format("other bytes", "the same")[:-3]}");' if is_negated else ""
    return Check(f"memcmp({got}, {expected}, {size}) {sign} 0", said or f"compare_bytes({expected}, {got}, {size});")


@dataclass(frozen=True)
class Watch:
    """For a crash or a hang, where no statement after the call is reached."""

    handler: list[str]
    arming: list[str]
    ending: str
    got: str


def watch_for(claim: Returns, seconds: int) -> Watch:
    status = claim.process.returncode or 0
    subject = f"{claim.call.function} returns" if claim.call else "every call returns"
    said = c_text.quoted(f"expected: {subject}\n".encode())
    arming, ending = [f"fputs({said}, stderr);"], "return 0;"
    if claim.hung or status - 128 in signal.Signals.__members__.values():
        name = "SIGALRM" if claim.hung else signal.Signals(status - 128).name
        got = f"no return within {seconds} s" if claim.hung else name
        body = [f'fputs("{GOT}{got}\\n", stderr);', "signal(number, SIG_DFL);", "raise(number);"]
        head, arming = "static void report(int number)", [*arming, f"signal({name}, report);"]
    else:
        got, ending = "the library ends the process", "_exit(0);"
        body, head, arming = (
            [f'fputs("{GOT}{got}\\n", stderr);', "_exit(1);"],
            "static void report(void)",
            [*arming, "atexit(report);"],
        )
    return Watch([head, "{", *(f"    {line}" for line in body), "}"], arming, ending, got)


def _format(expected: str, got: str, *, raw: bool = False) -> str:
    """`raw` if `expected` holds conversions of its own."""
    return c_text.quoted(f"expected: {expected if raw else expected.replace('%', '%%')}\n{GOT}{got}\n".encode())


def _conversion(kind: CType) -> str:
    if isinstance(kind, Float):
        return "%.17g"
    return "%#llx" if isinstance(kind, Pointer) or kind is CHECKSUM else "%llu" if _is_unsigned_64(kind) else "%lld"


def _widest(kind: CType) -> str:
    return {"%.17g": "double", "%lld": "long long"}.get(_conversion(kind), "unsigned long long")


def _cast(kind: CType, expression: str) -> str:
    if expression.startswith(f"({_widest(kind)})"):
        return expression
    return f"({_widest(kind)}){f'({expression})' if ' + ' in expression or ' - ' in expression else expression}"


def _is_unsigned_64(kind: CType) -> bool:
    return isinstance(kind, Int) and kind.size == 8 and not kind.signed


def _shared_prefix(names: Sequence[str]) -> str:
    """The whole words that all begin with: `E_IPU_` for `E_IPU_BUSY` and `E_IPU_BAD_ID`."""
    columns = zip(*(name.split("_")[:-1] for name in names), strict=False)
    return "".join(f"{words[0]}_" for words in takewhile(lambda words: len(set(words)) == 1, columns))
