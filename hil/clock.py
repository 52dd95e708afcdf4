"""Time as tests see it: real on boards, virtual in the simulator."""

import time
from collections.abc import Callable


class Clock:
    def now(self) -> float:
        return time.monotonic()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def wait_until(self, condition: Callable[[], object], timeout: float) -> bool:
        """Ask often at first, then less often. False if the time ran out."""
        deadline, pause = self.now() + timeout, 0.005
        while not condition():
            left = deadline - self.now()
            if left <= 0:
                return False
            self.sleep(min(pause, left))
            pause = min(pause * 2, 0.25)
        return True
