"""Which suite gave the verdicts."""

import hashlib

from hil import __version__
from hil.bench.api import Api


def suite_hash(api: Api) -> str:
    """Over all that decides a verdict and is particular to the API: its tests, binding and catalogue."""
    digest = hashlib.sha256()
    for folder in (api.suite, api.catalogue_file.parent):
        for path in sorted([*folder.glob("*.py"), *folder.glob("*.toml"), *folder.glob("adapter.*")]):
            digest.update(f"{path.name}\0".encode() + path.read_bytes().replace(b"\r\n", b"\n") + b"\0")
    return "sha256:" + digest.hexdigest()


def suite_identity(api: Api) -> dict[str, str]:
    return {"hil": __version__} | ({f"suite {api.name}": suite_hash(api)} if api.has_suite else {})
