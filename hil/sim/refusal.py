"""How a simulated library returns an error from deep inside a call."""

from typing import Any


class Refusal(Exception):
    def __init__(self, code: Any) -> None:
        self.code = code


def require(condition: object, code: object) -> None:
    if not condition:
        raise Refusal(code)
