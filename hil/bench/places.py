"""Boards that labgrid keeps: it reserves them, switches them, and says where their console and SSH server are."""

import os
import shlex
import shutil
import socket
import subprocess
import sysconfig
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

from ruamel.yaml import YAML

from hil.config.schema import BoardConfig, LabgridConfig
from hil.errors import ConfigError, LabError
from hil.storage import user_name
from hil.text import keep_secret, last_lines

_TIMEOUT = 60
_SWITCHES = ("Power", "PDU", "GPIO")  # in the class names of the resources that `labgrid-client power` drives


def coordinator_of(config: LabgridConfig) -> str:
    return config.coordinator or os.environ.get("LG_COORDINATOR") or "127.0.0.1:20408"


def coordinator_answers(config: LabgridConfig, timeout: float) -> bool:
    with suppress(OSError, ValueError):
        url = urlsplit(f"//{coordinator_of(config)}")
        socket.create_connection((url.hostname, url.port or 20408), timeout).close()
        return True
    return False


class Place:
    def __init__(self, board: str, config: LabgridConfig) -> None:
        self._board, self._config = board, config
        client = shutil.which(
            "labgrid-client", path=f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ.get('PATH', '')}"
        )
        if not client:
            raise ConfigError(
                "labgrid is not installed", "install hil with its extra: pip install '.[labgrid]'", board=board
            )
        # Under a name of its own, hil never takes or releases a place that its user holds by hand.
        user = f"LG_USERNAME={os.environ.get('LG_USERNAME') or user_name()}-hil"
        self._client = ["env", "-u", "LG_ENV", user, client, "-x", coordinator_of(config), "-p", config.place]

    def try_acquire(self) -> str | None:
        """Who holds it instead. The caller has this host's lock, so if hil holds it already, that run is dead."""
        done = self._run("acquire")
        if done.returncode == 0 or f"You have already acquired place {self._config.place}." in done.stderr:
            return None
        if "already acquired" in done.stderr:
            return f"{self._board} is in use: {done.stderr.strip().rpartition('error: ')[2].partition('. To work')[0]}"
        raise self._failure(done)

    def release(self) -> None:
        with suppress(LabError):
            self._run("release")

    def complete(self, board: BoardConfig) -> BoardConfig:
        """The board, with what the place offers wherever boards.yaml says nothing."""
        if (done := self._run("env")).returncode:
            raise self._failure(done)
        (target,) = YAML(typ="safe").load(done.stdout)["targets"].values()
        resources: dict[str, Any] = {
            kind: entry for each in reversed(target["resources"]) for kind, entry in each.items()
        }
        service, port = resources.get("NetworkService", {}), resources.get("NetworkSerialPort")
        login = {
            "user": self._config.user or service.get("username") or "root",
            "password": self._config.password.get_secret_value() or service.get("password") or "",
        }
        keep_secret(login["password"])
        found: dict[str, Any] = {}
        if service:
            keys = {"key": self._config.key, "host_key": self._config.host_key}
            found["ssh"] = {"host": service["address"], "port": service.get("port", 22), **login, **keys}
        if port:
            where = f"{port['host']}:{port['port']}"
            url = f"socket://{where}" if port.get("protocol") == "raw" else f"rfc2217://{where}?ign_set_control"
            found["serial"] = {"port": url, "baud": port.get("speed", 115200), **login}
        if any(word in kind for kind in resources for word in _SWITCHES):
            found["power"] = {state: shlex.join([*self._client, "power", state]) for state in ("on", "off")}
        if not (service or port or board.ssh or board.serial):
            raise LabError(
                f"the place {self._config.place} has no network service and no serial port",
                "check its exporter",
                board=self._board,
            )
        offered = BoardConfig.model_validate({"role": board.role, "labgrid": self._config, **found})
        return board.model_copy(update={key: getattr(offered, key) for key in found if not getattr(board, key)})

    def _run(self, action: str) -> subprocess.CompletedProcess[str]:
        try:
            return subprocess.run(
                [*self._client, action], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=_TIMEOUT
            )
        except subprocess.TimeoutExpired:
            raise LabError(
                f"labgrid did not answer within {_TIMEOUT} s", "check its coordinator", board=self._board
            ) from None

    def _failure(self, done: subprocess.CompletedProcess[str]) -> LabError:
        cause = f"labgrid cannot provide the place {self._config.place}:\n{last_lines(done.stderr, 3)}"
        return LabError(cause, "check it with `labgrid-client places`", board=self._board)
