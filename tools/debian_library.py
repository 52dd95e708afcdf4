"""Fetch a library of Debian's for another architecture, with no change to this machine's own packages."""

import subprocess
from pathlib import Path


def unpack(package: str, architecture: str, folder: Path) -> Path:
    """Returns the folder that its libraries are in."""
    (lists := folder / "lists" / "partial").mkdir(parents=True)
    settings = {
        "APT::Architecture": architecture,
        "APT::Architectures": architecture,
        "APT::Sandbox::User": "root",
        "Acquire::Retries": 3,
        "Dir::State::Lists": lists.parent,
        "Dir::State::status": "/dev/null",
        "Dir::Cache": folder,
    }
    apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
    for command in ([*apt, "update"], [*apt, "download", package]):
        subprocess.run(command, cwd=folder, check=True, timeout=300)
    subprocess.run(["dpkg-deb", "-x", *folder.glob("*.deb"), folder / "files"], check=True, timeout=60)
    return next((folder / "files").rglob("*.so.*")).parent
