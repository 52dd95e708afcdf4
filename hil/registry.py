"""The installed APIs, by name. Kept light: pytest imports it at every start."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points


@cache
def api_entries() -> dict[str, EntryPoint]:
    return {
        entry.name: entry for entry in sorted(entry_points(group="hil.apis"), key=lambda entry: entry.name)
    }
