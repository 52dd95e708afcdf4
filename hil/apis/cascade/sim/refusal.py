"""How the simulated firmware returns an error from deep inside a call."""

from hil.apis.cascade.names import Err


class Refusal(Exception):
    def __init__(self, code: Err) -> None:
        self.code = code


def require(condition: object, code: Err) -> None:
    if not condition:
        raise Refusal(code)
