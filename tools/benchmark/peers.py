"""labgrid, fabric and plain paramiko, each set up as its documentation shows, and a slow link."""

import queue
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import fabric
import paramiko
from labgrid import Target
from labgrid.driver import SerialDriver, ShellDriver, SSHDriver, UBootDriver
from labgrid.resource import NetworkService, RawSerialPort


@contextmanager
def labgrid_ssh(ssh: dict[str, Any]) -> Iterator[Any]:
    NetworkService(target := Target("ssh"), None, address=ssh["host"], username=ssh["user"], port=ssh["port"])
    target.activate(driver := SSHDriver(target, None, keyfile=ssh["key_file"]))
    try:
        yield driver
    finally:
        target.deactivate_all_drivers()


@contextmanager
def labgrid_serial(serial: dict[str, Any]) -> Iterator[Any]:
    with labgrid_uboot(serial) as (target, _, shell):
        target.activate(shell)
        yield shell


@contextmanager
def labgrid_uboot(serial: dict[str, Any]) -> Iterator[tuple[Any, Any, Any]]:
    """The target, with its port open, and its drivers for U-Boot and for the shell."""
    RawSerialPort(target := Target("serial"), None, port=serial["port"], speed=serial["baud"])
    target.activate(SerialDriver(target, None))
    login = {"login_prompt": "login: ", "username": serial["user"], "password": serial["password"]}
    try:
        yield (
            target,
            UBootDriver(target, None, prompt="=> "),
            ShellDriver(target, None, prompt=r"\S*root@\S+# ", **login),
        )
    finally:
        target.deactivate_all_drivers()


def fabric_ssh(ssh: dict[str, Any]) -> Any:
    login = {"password": ssh["password"], "look_for_keys": False, "allow_agent": False}
    return fabric.Connection(ssh["host"], ssh["user"], ssh["port"], connect_kwargs=login)


class Plain:
    """paramiko with TCP_NODELAY."""

    def __init__(self, ssh: dict[str, Any]) -> None:
        connection = socket.create_connection((ssh["host"], ssh["port"]))
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.transport = paramiko.Transport(connection)
        self.transport.connect(username=ssh["user"], password=ssh["password"])

    def __enter__(self) -> Plain:
        return self

    def __exit__(self, *_: object) -> None:
        self.transport.close()

    def open(self, command: str) -> paramiko.Channel:
        (channel := self.transport.open_session()).exec_command(command)
        return channel

    def run(self, command: str, stdin: Path | None = None) -> bytes:
        with self.open(command) as channel:
            if stdin:
                with stdin.open("rb") as file:
                    while chunk := file.read(32704):
                        channel.sendall(chunk)
                channel.shutdown_write()
            output = b"".join(iter(lambda: channel.recv(2**20), b""))
            channel.recv_exit_status()
            return output


@contextmanager
def delayed(port: int, delay: float) -> Iterator[int]:
    """A port on loopback that leads to this one, with half the delay each way."""

    def carry(source: socket.socket, sink: socket.socket) -> None:
        waiting: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()

        def deliver() -> None:
            with suppress(OSError), sink:
                while (entry := waiting.get())[1]:
                    time.sleep(max(entry[0] - time.monotonic(), 0))
                    sink.sendall(entry[1])
                sink.shutdown(socket.SHUT_RDWR)

        threading.Thread(target=deliver, daemon=True).start()
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(OSError):
            while data := source.recv(2**16):
                waiting.put((time.monotonic() + delay / 2, data))
        waiting.put((0, b""))

    def accept() -> None:
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=carry, args=pair, daemon=True).start()

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=accept, daemon=True).start()
        yield listener.getsockname()[1]
