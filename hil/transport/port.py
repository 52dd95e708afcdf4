"""Open a serial port, by path or URL, for this process alone."""

import errno
import grp
import os
import select
import socket
import termios
import threading
import time
from abc import ABC, abstractmethod
from contextlib import suppress
from functools import cache
from pathlib import Path
from urllib.parse import urlsplit

import serial

from hil.config.schema import SerialConfig
from hil.errors import ConfigError, LabError, LinkLost
from hil.transport.telnet import Stream

TICK = 0.005
_WRITE_TIMEOUT = 10
PORT_ERRORS = (OSError, termios.error, ValueError, TypeError)  # pyserial's, as a device goes away or closes


def is_on_a_server(config: SerialConfig) -> bool:
    return config.port.startswith(("socket://", "telnet://", "rfc2217://"))


def exists(config: SerialConfig, timeout: float) -> bool:
    if config.is_a_device:
        return os.path.exists(config.port)
    try:
        if is_on_a_server(config):
            socket.create_connection(_address(config.port), timeout).close()
    except OSError, ValueError:
        return False
    return True


class Port(ABC):
    def __init__(self, config: SerialConfig) -> None:
        self._char_delay = config.char_delay

    @abstractmethod
    def read(self) -> bytes:
        """What has arrived, after waiting one tick at most."""

    def write(self, data: bytes) -> None:
        if not self._char_delay:
            self._send(data)
            return
        for byte in data:
            self._send(bytes([byte]))
            time.sleep(self._char_delay)

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def _send(self, data: bytes) -> None: ...


def open_port(board: str, config: SerialConfig) -> Port:
    if holder := _other_user(config):
        raise LabError(f"serial port {config.port} is open in {holder}", "close it there", board=board)
    try:
        return (_TcpPort if config.port.startswith(("socket://", "telnet://")) else _PyserialPort)(config)
    except ValueError as error:
        remedy = "give a device path, or a socket://, telnet:// or rfc2217:// URL, and a speed that it supports"
        raise ConfigError(f"cannot use serial port {config.port}: {error}", remedy, board=board) from error
    except PORT_ERRORS as error:
        raise _cannot_open(board, config, error) from error


class _TcpPort(Port):
    """pyserial's knows no telnet, and drops the first words of a server, which may say why it will hang up."""

    def __init__(self, config: SerialConfig) -> None:
        super().__init__(config)
        self._stream = Stream(is_telnet=config.port.startswith("telnet://"))
        self._socket = socket.create_connection(_address(config.port), _WRITE_TIMEOUT)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def read(self) -> bytes:
        if not select.select([self._socket], [], [], TICK)[0]:
            return b""
        if not (data := self._socket.recv(4096)):
            raise ConnectionResetError
        text, reply = self._stream.receive(data)
        if reply:
            self._socket.sendall(reply)
        return text

    def close(self) -> None:
        self._socket.close()

    def _send(self, data: bytes) -> None:
        self._socket.sendall(self._stream.encode(data))


class _PyserialPort(Port):
    def __init__(self, config: SerialConfig) -> None:
        super().__init__(config)
        self._selectable = not config.port.startswith("rfc2217://")
        self._port = serial.serial_for_url(config.port, config.baud, do_not_open=True)
        self._port.timeout = 0 if self._selectable else TICK
        if self._selectable:  # rfc2217 refuses one
            self._port.write_timeout = _WRITE_TIMEOUT
        else:
            _quieten_rfc2217_readers()
        self._port.exclusive, self._port.dtr, self._port.rts = True, config.dtr, config.rts
        self._port.open()

    def read(self) -> bytes:
        if not self._selectable:
            return self._port.read(max(1, self._port.in_waiting))
        return self._port.read(4096) if select.select([self._port], [], [], TICK)[0] else b""

    def close(self) -> None:
        with suppress(*PORT_ERRORS):
            self._port.close()

    def _send(self, data: bytes) -> None:
        self._port.write(data)


@cache
def _quieten_rfc2217_readers() -> None:
    """pyserial's thread dies of bytes that break the protocol. The port then fails, which hil reports in words."""
    usual_hook = threading.excepthook

    def hook(failure: threading.ExceptHookArgs) -> None:
        if not (failure.thread and failure.thread.name.startswith("pySerial RFC 2217 reader")):
            usual_hook(failure)

    threading.excepthook = hook


def _address(url: str) -> tuple[str, int]:
    parts = urlsplit(url)
    if not (parts.hostname and parts.port):
        raise ValueError("it needs a host and a port")
    return parts.hostname, parts.port


def _cannot_open(board: str, config: SerialConfig, error: Exception) -> LabError:
    port = config.port
    if is_on_a_server(config):
        cause = f"cannot open serial port {port}: {error}"
        if "RFC2217" in str(error):
            return LabError(cause, "for a raw or plain telnet port, write socket://", board=board)
        if "option 'control'" in str(error):
            return LabError(cause, "its port has no modem lines: add ?ign_set_control to the URL", board=board)
        return LinkLost(cause, "check the console server and serial.port", board=board)
    number = getattr(error, "errno", None)
    if number == errno.EACCES:
        group = str(os.stat(port).st_gid)
        with suppress(KeyError):
            group = grp.getgrgid(int(group)).gr_name
        remedy = f"add yourself to its group (sudo usermod -aG {group} $USER), then log in again"
        return LabError(f"cannot open serial port {port}: permission denied", remedy, board=board)
    if number in (errno.EAGAIN, errno.EBUSY):
        return LabError(f"serial port {port} is open in another program", "close it there", board=board)
    cause = os.strerror(number) if number else str(error)
    return LinkLost(f"cannot open serial port {port}: {cause}", "check the adapter and serial.port", board=board)


def _other_user(config: SerialConfig) -> str | None:
    """A process that has the device open: two readers would each get part of the data."""
    if not config.is_a_device:
        return None
    device = os.path.realpath(config.port)
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            opened = {_target(f"{process}/fd/{fd}") for fd in os.listdir(process / "fd")}
            # Whatever provides a pseudo-terminal, such as socat, keeps both its ends open.
            provides = any(name.endswith("/ptmx") for name in opened)
            # In another mount namespace, the same name can be another device.
            if device in opened and not provides and os.path.samefile(device, f"{process}/root{device}"):
                return f"{(process / 'comm').read_text().strip()} (process {process.name})"
    return None


def _target(link: str) -> str:
    try:
        return os.readlink(link)
    except OSError:
        return ""
