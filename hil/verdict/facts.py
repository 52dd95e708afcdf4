"""What was seen during one attempt at a test. A fact says what happened and when, never whose fault it is."""

import time
from dataclasses import dataclass, field
from enum import Enum, auto


@dataclass(frozen=True, kw_only=True)
class Fact:
    at: float = field(default_factory=time.monotonic)
    """On the host's clock. For trouble that is found only by asking, the earliest time at which it can have begun."""


class Symptom(Enum):
    """What an exception in a test stands for."""

    WRONG_DATA = auto()
    """Also a write outside a buffer, a code outside the table, and a success that did not do the job."""
    MISSING_NAME = auto()
    """The headers or libraries lack a name that the API requires."""
    WRONG_ANSWER = auto()
    """A wrong code, or a failed assertion that may be about one."""
    UNEQUAL = auto()
    """A failed assertion that two values are equal. It is about data if it follows a success."""
    HANG = auto()
    PROCESS_ENDED = auto()
    """A call found its process gone. Why it went is a fact of its own."""
    LAB_ERROR = auto()
    WRONG_SETUP = auto()
    TEST_BUG = auto()
    SKIP = auto()


@dataclass(frozen=True)
class Raised(Fact):
    symptom: Symptom
    text: str


@dataclass(frozen=True)
class Called(Fact):
    """The last C call or command before an exception."""

    text: str
    succeeded: bool
    function: str = ""
    """Empty for a command."""


@dataclass(frozen=True)
class Crash(Fact):
    """One of the product's processes ended by its own doing."""

    board: str
    text: str
    by_signal: bool = True
    """False if it called exit, as it may also do when its board shuts down."""


@dataclass(frozen=True)
class Killed(Fact):
    """One of the product's processes was ended by a signal from outside, which neither hil nor the test sent."""

    board: str
    text: str
    pid: int


@dataclass(frozen=True)
class OutOfMemory(Fact):
    """The kernel killed a process for memory. Sizes are in KiB."""

    board: str
    name: str
    pid: int
    size: int
    available: int
    """What the board had to spare when hil logged in."""
    ours: bool
    """Whether hil had started that process for the test."""
    allocated_by_test: int = 0


class KernelTrouble(Enum):
    PANIC = auto()
    DAMAGE = auto()
    """An oops, BUG, lockup, hung task, RCU stall, corrupt list or refcount, or IOMMU error."""
    LINK_ERROR = auto()
    """A fatal PCIe error."""
    WARNING = auto()


@dataclass(frozen=True)
class KernelEvent(Fact):
    board: str
    trouble: KernelTrouble
    line: str
    trace: str = ""
    from_kernel: bool = True
    """False if a program printed the words."""
    booting: bool = False


class Fate(Enum):
    UNKNOWN = auto()
    """hil has not yet found out."""
    LINK_ONLY = auto()
    """The board ran all along."""
    SILENT = auto()
    RESTARTED = auto()


@dataclass(frozen=True)
class Lost(Fact):
    """A board stopped answering. A later fact about the same board replaces this one."""

    board: str
    text: str
    fate: Fate = Fate.UNKNOWN


@dataclass(frozen=True)
class Switched(Fact):
    """The test switched a board's power."""

    board: str


@dataclass(frozen=True)
class Stalled(Fact):
    """A board ran none of hil's processes for a while."""

    board: str
    seconds: float


@dataclass(frozen=True)
class FaultStarted(Fact):
    """The test started one of the `faults` of boards.yaml."""

    name: str


@dataclass(frozen=True)
class Evidence:
    began: float
    facts: tuple[Fact, ...]
