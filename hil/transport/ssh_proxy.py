"""A ProxyCommand as a socket. Unlike paramiko's own, it runs in a shell as OpenSSH's does, and notices its end."""

import os
import socket
import subprocess
import tempfile
import threading


class Proxy(socket.socket):
    def __init__(self, command: str) -> None:
        near, far = socket.socketpair()
        super().__init__(fileno=near.detach())
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115  # it is closed with the socket
        self._last_words, self._closing = "", threading.Lock()
        with far:
            self._process = subprocess.Popen(
                ["sh", "-c", f"exec {command}"], stdin=far.fileno(), stdout=far.fileno(), stderr=self._errors
            )

    def close(self) -> None:
        super().close()
        self._process.kill()
        self._process.wait()
        with self._closing:  # paramiko's thread closes it too
            if not self._errors.closed:
                self._last_words = os.pread(self._errors.fileno(), 4096, 0).decode(errors="replace")
                self._errors.close()

    def complaint(self) -> str:
        """What the command printed as errors. This ends it."""
        self.close()
        return self._last_words.strip()
