"""An SSH server on loopback that runs commands with /bin/sh, and can misbehave as boards do."""

import select
import socket
import subprocess
import threading
from contextlib import suppress

import paramiko


def spawn(target, *arguments):
    def quietly():
        with suppress(OSError, EOFError, ValueError, paramiko.SSHException):
            target(*arguments)

    thread = threading.Thread(target=quietly, daemon=True)
    thread.start()
    return thread


def copy(read, write, end=lambda: None):
    try:
        while data := read(65536):
            write(data)
    finally:
        end()


class SshServer:
    def __init__(self, kernel, password="s3cret-word", user_key=None, chatter="", path=None):
        self.password, self.user_key, self.chatter = password, user_key, chatter
        self.env = kernel.environment(path)
        self.host_key = paramiko.ECDSAKey.generate()
        self.mute_connections = 0
        self.greeting = None
        self.commands, self.jumps, self.offered, self.connections = [], [], [], 0
        self.thawed = threading.Event()
        self.thawed.set()
        self._sockets = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        spawn(self._accept)

    def drop(self):
        while self._sockets:
            with suppress(OSError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)

    def close(self):
        with suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.thawed.set()
        self.drop()

    def _accept(self):
        while True:
            client = self._listener.accept()[0]
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self.connections += 1
            self._sockets.append(client)
            if self.mute_connections:
                self.mute_connections -= 1
                client.close()
            elif self.greeting:
                client.sendall(self.greeting)
            else:
                spawn(self._serve, client)

    def _serve(self, client):
        near, far = socket.socketpair()
        self._sockets.append(near)
        for source, sink in ((client, near), (near, client)):  # a frozen board keeps its connections open
            spawn(
                copy,
                source.recv,
                lambda data, sink=sink: self.thawed.wait() and sink.sendall(data),
                lambda sink=sink: sink.shutdown(socket.SHUT_RDWR),
            )
        transport = paramiko.Transport(far)
        transport.set_log_channel("hil.paramiko")
        transport.add_server_key(self.host_key)
        handler = _Handler(self)
        transport.start_server(server=handler)
        kept = []
        while transport.is_active():
            if channel := transport.accept(1):
                kept.append(channel)
                if target := handler.tunnels.get(channel.get_id()):
                    onward = socket.create_connection(target)
                    spawn(copy, channel.recv, onward.sendall, onward.close)
                    spawn(copy, onward.recv, channel.sendall, channel.close)

    def execute(self, channel, command):
        self.commands.append(command)
        process = subprocess.Popen(
            ["/bin/sh", "-c", self.chatter + command],
            env=self.env,
            bufsize=0,
            start_new_session=True,
            stdin=-1,
            stdout=-1,
            stderr=-1,
        )

        def feed(data):
            while data:
                data = data[process.stdin.write(data) :]

        spawn(copy, channel.recv, feed, process.stdin.close)
        outputs = {process.stdout: channel.sendall, process.stderr: channel.sendall_stderr}
        with process:
            while outputs:  # as OpenSSH does, it waits for a background child that holds the pipes
                for stream in select.select(list(outputs), [], [], 0.02)[0]:
                    outputs[stream](data) if (data := stream.read(65536)) else outputs.pop(stream)
                if process.poll() is not None and not getattr(channel, "told", False):
                    channel.told = True
                    channel.send_exit_status(process.returncode % 256)
        channel.send_exit_status(process.returncode % 256)
        channel.shutdown_write()


class _Handler(paramiko.ServerInterface):
    def __init__(self, server):
        self.server, self.tunnels = server, {}

    def get_allowed_auths(self, username):
        return "password,publickey"

    def check_auth_none(self, username):
        return paramiko.AUTH_SUCCESSFUL if self.server.password == "" else paramiko.AUTH_FAILED

    def check_auth_password(self, username, password):
        return paramiko.AUTH_SUCCESSFUL if password and password == self.server.password else paramiko.AUTH_FAILED

    def check_auth_publickey(self, username, key):
        self.server.offered.append(key)
        is_known = key == self.server.user_key and not key.public_blob  # as dropbear, it takes no certificate
        return paramiko.AUTH_SUCCESSFUL if is_known else paramiko.AUTH_FAILED

    def check_channel_request(self, kind, chanid):
        return paramiko.OPEN_SUCCEEDED

    def check_channel_direct_tcpip_request(self, chanid, origin, destination):
        self.server.jumps.append(destination)
        self.tunnels[chanid] = destination
        return paramiko.OPEN_SUCCEEDED

    def check_channel_exec_request(self, channel, command):
        spawn(self.server.execute, channel, command.decode())
        return True
