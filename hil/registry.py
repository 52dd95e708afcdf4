"""The installed APIs, by name. Kept light: pytest imports it at every start."""

from functools import cache
from importlib.metadata import EntryPoint, distributions

GROUP = "hil.apis"


@cache
def api_entries() -> dict[str, EntryPoint]:
    # entry_points() would parse those of every package, which is most of what this plugin adds to pytest's start.
    providers = [package for package in distributions() if GROUP in (package.read_text("entry_points.txt") or "")]
    return {entry.name: entry for package in providers for entry in package.entry_points.select(group=GROUP)}
