"""Whose fault it is: the user's, the lab's or the product's."""


class HilError(Exception):
    """Trouble that is no verdict on the product. Never an AssertionError, which reports count as one."""

    exit_code: int

    def __init__(self, cause: str, remedy: str = "", *, board: str = "") -> None:
        self.cause, self.remedy, self.board = cause, remedy, board
        text = f"{board}: {cause}" if board else cause
        super().__init__(f"{text}\n  To fix: {remedy}" if remedy else text)


class ConfigError(HilError):
    """The command line, boards.yaml or a file that it names is wrong."""

    exit_code = 2


class Unsupported(ConfigError):
    """This bench cannot do what was asked. In a test, that is a skip."""


class LabError(HilError):
    """A board, a cable or the host let the run down."""

    exit_code = 3


class LinkLost(LabError):
    """A board does not answer. Unlike a refused login, waiting or a power cycle may cure it."""


class CommandTimeout(LabError):
    """A command outlived its deadline on a board that still answers."""


class ProductFailure(AssertionError):
    """The product under test gave a wrong answer, crashed or hung."""
