import os
import struct
import subprocess

import paramiko
import pytest

import hil
from hil.clock import Clock
from tests.conftest import run_hil


def says_hello(file):
    with hil.connect(file, bench="desk") as bench:
        return bench.rc.run("echo hello").stdout == "hello\n"


@pytest.fixture
def key(tmp_path):
    (made := paramiko.ECDSAKey.generate()).write_private_key_file(str(tmp_path / "key"))
    return made


@pytest.mark.parametrize("password", [None, ""])
def test_root_without_a_password(lab, password):
    assert says_hello(lab.write({"rc": lab.board(lab.server(password=""), ssh={"password": password})}))


def test_key_file(lab, key):
    assert says_hello(lab.write({"rc": lab.board(lab.server(user_key=key), ssh={"password": None, "key": "key"})}))


def test_encrypted_key_takes_the_password(lab, key, tmp_path):
    key.write_private_key_file(str(tmp_path / "key"), "phrase")
    board = lab.board(lab.server(user_key=key), ssh={"key": "key", "password": "phrase"})
    assert says_hello(lab.write({"rc": board}))
    board["ssh"]["password"] = None
    with pytest.raises(hil.ConfigError, match="passphrase"):
        says_hello(lab.write({"rc": board}))


@pytest.mark.skipif(not os.path.exists("/usr/bin/ssh-agent"), reason="needs ssh-agent")
def test_agent(lab, key, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("SSH_AUTH_SOCK", socket := str(tmp_path_factory.mktemp("a") / "s"))
    with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.DEVNULL) as agent:
        try:
            assert Clock().wait_until(lambda: os.path.exists(socket), 10)
            subprocess.run(["ssh-add", "-q", "key"], check=True)
            assert says_hello(lab.write({"rc": lab.board(lab.server(user_key=key), ssh={"password": None})}))
        finally:
            agent.terminate()


def test_alias_in_an_included_file_and_a_jump_host(lab, key, private_home, tmp_path):
    board, jump = lab.server(), lab.server(user_key=key)
    (private_home / ".ssh").mkdir()
    (private_home / ".ssh/config").write_text("Include lab.conf\n")
    (private_home / ".ssh/lab.conf").write_text(
        f"Host card\n HostName 127.0.0.1\n Port {board.port}\n ProxyJump gate\n"
        f"Host gate\n HostName 127.0.0.1\n Port {jump.port}\n IdentityFile {tmp_path}/key\n"
    )

    assert says_hello(lab.write({"rc": lab.board(board, ssh={"host": "card", "port": None})}))
    assert jump.jumps == [("127.0.0.1", board.port)]


def test_wrong_password_is_lab_trouble_and_not_shown(lab):
    with pytest.raises(hil.LabError, match="refused the login of root") as refused:
        says_hello(lab.write({"rc": lab.board(lab.server(), ssh={"password": "mistaken"})}))
    assert "mistaken" not in str(refused.value)


def test_changed_host_key_is_refused_once_with_the_remedy(lab, private_home):
    server = lab.server()
    file = lab.write({"rc": lab.board(server)})
    assert says_hello(file)
    server.host_key, before = paramiko.ECDSAKey.generate(), server.connections

    with pytest.raises(hil.LabError, match=r"host key .* has changed(.|\n)*ssh-keygen -R"):
        says_hello(file)

    assert server.connections == before + 1
    assert not (private_home / ".ssh").exists()
    for setting in ("any", server.host_key.fingerprint, f"{server.host_key.get_name()} {server.host_key.get_base64()}"):
        assert says_hello(lab.write({"rc": lab.board(server, ssh={"host_key": setting})}))


def test_old_server_is_named_at_once(lab):
    lists = ["diffie-hellman-group0-sha0", "ssh-dss", *["aes128-ctr"] * 2, *["hmac-sha1"] * 2, "none", "none", "", ""]
    payload = b"\x14" + bytes(16) + b"".join(struct.pack(">I", len(each)) + each.encode() for each in lists) + bytes(5)
    padding = 4 + -(len(payload) + 9) % 8
    server = lab.server()
    server.greeting = (
        b"SSH-2.0-dropbear_2013.60\r\n"
        + struct.pack(">IB", len(payload) + padding + 1, padding)
        + payload
        + bytes(padding)
    )

    with pytest.raises(hil.LabError, match=r"dropbear_2013.60 .*kex(.|\n)*paramiko>=4,<5"):
        says_hello(lab.write({"rc": lab.board(server)}))

    assert server.connections == 1


def test_missing_greeting_is_retried_and_then_one_plain_error(lab):
    server = lab.server()
    server.mute_connections = 3
    assert says_hello(lab.write({"rc": lab.board(server)}))
    server.mute_connections = 10**6

    done = run_hil("exec", "rc", "--boards", lab.write({"rc": lab.board(server, connect_timeout=1)}), "--", "true")

    assert (done.returncode, done.stderr.count("no SSH greeting")) == (3, 1)


def test_environment_and_commands_stay_off_the_command_line(lab):
    server = lab.server()
    with hil.connect(lab.write({"rc": lab.board(server, env={"API_TOKEN": "it's $ecret"})})) as bench:
        assert bench.rc.run('echo "$API_TOKEN"').stdout == "it's $ecret\n"
    assert not any("ecret" in command for command in server.commands)
