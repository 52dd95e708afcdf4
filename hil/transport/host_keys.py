"""The host key policy. hil keeps a known_hosts file of its own, and leaves the user's alone."""

import shlex

import paramiko

from hil.errors import LabError
from hil.storage import state_folder


class HostKeyPolicy:
    def __init__(self, board: str, name: str, setting: str | None) -> None:
        self._board, self._name, self._setting = board, name, setting
        self._expected = setting.split() if setting else self._remembered()

    def prefer_known_type(self, transport: paramiko.Transport) -> None:
        """A server with several keys must show the one that can be checked."""
        known = ["rsa-sha2-512", "rsa-sha2-256", "ssh-rsa"] if "ssh-rsa" in self._expected else self._expected
        options = transport.get_security_options()
        options.key_types = sorted(options.key_types, key=lambda name: name not in known)

    def check(self, key: paramiko.PKey, *, may_be_new: bool) -> None:
        """A new key can replace one that was remembered, but not one that boards.yaml insists on."""
        if self._setting == "any" or {key.get_base64(), key.fingerprint} & set(self._expected):
            return
        file = state_folder() / "known_hosts"
        if not self._expected or (may_be_new and not self._setting):
            with file.open("a") as hosts:
                hosts.write(f"{self._name} {key.get_name()} {key.get_base64()}\n")
            return
        accept = f"set ssh.host_key to {key.fingerprint}"
        if not self._setting:
            accept = f"run: ssh-keygen -R {shlex.quote(self._name)} -f {shlex.quote(str(file))}"
        raise LabError(
            f"the host key of {self._name} has changed: it is now {key.fingerprint}",
            f"if the board was reflashed, {accept}\n  If it makes a new key at each boot, set ssh.host_key: any",
            board=self._board,
        )

    def _remembered(self) -> list[str]:
        """The last entry counts, so that several runs can share the file by only ever adding to it."""
        file = state_folder() / "known_hosts"
        entries = [line.split() for line in file.read_text().splitlines()] if file.exists() else []
        return next((entry[1:] for entry in reversed(entries) if entry and entry[0].lower() == self._name.lower()), [])
