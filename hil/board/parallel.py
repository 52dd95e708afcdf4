"""Do the same thing to several boards at once."""

import threading
import time
from collections.abc import Callable, Iterable

_TIME_TO_END = 0.3


def on_each[Item](
    items: Iterable[Item], action: Callable[[Item], object], on_interrupt: Callable[[], object] | None = None
) -> None:
    """The first error is raised when all have finished. `on_interrupt` tells the actions to end."""
    errors: list[Exception] = []

    def attempt(item: Item) -> None:
        try:
            action(item)
        except Exception as error:
            errors.append(error)

    # Daemon threads, unlike a pool's, let Ctrl-C through.
    threads = [threading.Thread(target=attempt, args=(item,), daemon=True) for item in items]
    for thread in threads:
        thread.start()
    try:
        for thread in threads:
            thread.join()
    except KeyboardInterrupt:
        if on_interrupt:
            on_interrupt()
            time.sleep(_TIME_TO_END)
        raise
    if errors:
        raise errors[0]
