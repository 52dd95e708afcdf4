"""The exceptions that hil raises. hil/verdict decides whose fault one is."""

from hil.verdict.parties import Party


class HilError(Exception):
    """Trouble that is no verdict on the product. Never an AssertionError, which reports count as one."""

    party: Party

    def __init__(self, cause: str, remedy: str = "", *, board: str = "") -> None:
        self.cause, self.remedy, self.board = cause, remedy, board
        text = f"{board}: {cause}" if board else cause
        super().__init__(f"{text}\n  To fix: {remedy}" if remedy else text)


class ConfigError(HilError):
    """The command line, boards.yaml or a file that it names is wrong."""

    party = Party.SETUP


class Unsupported(ConfigError):
    """This bench cannot do what was asked. In a test, that is a skip."""


class UnfitBench(ConfigError):
    """The bench lacks something that most of a suite needs. In a test, that ends the run."""


class LabError(HilError):
    """A board, a cable or the host let the run down."""

    party = Party.LAB


class LinkLost(LabError):
    """A board does not answer. Unlike a refused login, waiting or a power cycle may cure it."""


class LinkAbandoned(LinkLost):
    """hil gave the link up itself, because an interrupt cut a message in two."""


class Stuck(LinkLost):
    """A console answers, but has no shell. A restart may cure it, and waiting does not."""


class StuckInLoader(Stuck):
    """The boot loader cannot start what the board's flash holds."""


class CommandTimeout(LabError):
    """A command outlived its deadline on a board that still answers."""


class ProductFailure(AssertionError):
    """The product under test gave a wrong answer. A lost or stalled board excuses it."""

    party = Party.PRODUCT
    claim: object = None
    """What was expected, as one of hil.agent.claims, if a C program can check that."""


class WrongData(ProductFailure):
    """The product reported success but did not do the job. No lab trouble excuses it."""


class Hung(ProductFailure):
    """The product outlived a deadline on a board that still answers."""


class BuildFailed(ProductFailure):
    """A build that hil has installed does not boot."""


class KernelPanic(ProductFailure):
    """A board's kernel panicked while hil waited for it to boot."""

    def __init__(self, message: str, board: str) -> None:
        super().__init__(message)
        self.board = board
