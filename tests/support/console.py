"""A serial console: a login and bash on one pseudo-terminal, joined to another by a line that can be noisy."""

import os
import random
import select
import signal
import socket
import subprocess
import time
import tty
from contextlib import suppress

from tests.support.ssh_server import spawn

GETTY = r"""trap : INT
while :; do
  printf '\nboard login: '; read -r user || continue; [ "$user" ] || continue
  echo "$user" >>"$NAMES"
  printf 'Password: '; stty -echo; read -r word; stty echo; echo
  if [ "$word" = "$WORD" ]; then PS1=$PROMPT bash --norc -i; stty sane; else echo 'Login incorrect'; fi
done"""


class FakeConsole:
    def __init__(
        self, folder, kernel, password="s3cret-word", prompt="\033[1;32mboard\033[0m# \033[6n", path=None, getty=GETTY
    ):
        self._script = getty
        self.port, self.names = folder / "ttyUSB0", folder / "typed-user-names"
        self.password, self.corrupt, self.printk = password, 0.0, 0.0
        self._random, self._near, self._closed = random.Random(1), None, False
        self._env = kernel.environment(path) | {
            "WORD": password,
            "PROMPT": prompt,
            "NAMES": str(self.names),
            "TERM": "dumb",
            "HISTFILE": "",
        }
        self.frozen, self.unheard = False, bytearray()
        """What arrives while the board is frozen or has no login running."""
        self.typed = bytearray()
        self.start_login()
        self.plug()
        self._relay = spawn(self._run)

    def start_login(self):
        board, terminal = os.openpty()
        self._getty = subprocess.Popen(
            ["setsid", "--ctty", "bash", "-c", self._script],
            env=self._env,
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
        )
        os.close(terminal)
        self._board = board

    def stop_login(self):
        board, self._board = self._board, None
        if board is None:
            return
        time.sleep(0.05)  # for the relay to let go of it
        os.close(board)  # the hang-up ends the shell
        with suppress(ProcessLookupError):
            os.killpg(self._getty.pid, signal.SIGKILL)
        self._getty.wait()

    def plug(self):
        near, self._far = os.openpty()
        tty.setraw(self._far)
        os.set_blocking(near, False)
        self.port.symlink_to(os.ttyname(self._far))
        self._near = near

    def unplug(self):
        near, self._near = self._near, None
        self.port.unlink()
        os.close(self._far)
        os.close(near)

    def serve_on_socket(self):
        """Returns a socket:// URL in place of the device."""
        self.unplug()
        listener = socket.create_server(("127.0.0.1", 0))

        def accept():
            with listener:
                self._near = listener.accept()[0].detach()

        spawn(accept)
        return f"socket://127.0.0.1:{listener.getsockname()[1]}"

    def board_hears(self, keys):
        os.write(self._board, keys)

    def prints(self, text):
        self._to_host(text.encode())

    def close(self):
        self._closed = True
        self._relay.join()
        self.stop_login()

    def _to_host(self, data):
        while data and (near := self._near) is not None and select.select([], [near], [], 0.2)[1]:
            data = data[os.write(near, data) :]

    def damage(self, data):
        if not self.corrupt:
            return data
        kept = bytearray()
        for byte in data:
            if (chance := self._random.random()) > self.corrupt / 2:
                kept.append(byte ^ (1 << self._random.randrange(8) if chance < self.corrupt else 0))
        return bytes(kept)

    def _run(self):
        while not self._closed:
            with suppress(OSError, TypeError):  # the adapter was pulled out just then
                board, near = None if self.frozen else self._board, self._near
                for ready in select.select([each for each in (board, near) if each is not None], [], [], 0.02)[0]:
                    data = self.damage(os.read(ready, 512))
                    if ready == near:
                        self.typed += data
                        self.unheard.extend(data) if board is None else os.write(board, data)
                        continue
                    cut = self._random.randrange(len(data) + 1)
                    self._to_host(data[:cut])
                    if self._random.random() < self.printk:
                        self.prints("[   12.345678] pcie: link retrained\r\n")
                    self._to_host(data[cut:])
