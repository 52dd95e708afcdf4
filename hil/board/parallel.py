"""Do the same thing to several boards at once."""

import threading
from collections.abc import Callable, Iterable
from typing import TypeVar

Item = TypeVar("Item")


def on_each(items: Iterable[Item], action: Callable[[Item], object]) -> None:
    """The first error is raised when all have finished."""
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
    for thread in threads:
        thread.join()
    if errors:
        raise errors[0]
