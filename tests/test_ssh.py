import os
import shutil
import socket
import struct
import subprocess
from pathlib import Path

import paramiko
import pytest

import hil
from hil.clock import Clock
from hil.transport.ssh_keys import Dialogue
from tests.conftest import HUB, needs_compiler, run_hil

needs_openssh = pytest.mark.skipif(not shutil.which("ssh"), reason="needs the OpenSSH client")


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


@needs_openssh
def test_agent_and_identities_only(lab, key, private_home, monkeypatch, tmp_path_factory):
    monkeypatch.setenv("SSH_AUTH_SOCK", path := str(tmp_path_factory.mktemp("a") / "s"))
    with subprocess.Popen(["ssh-agent", "-D", "-a", path], stdout=subprocess.DEVNULL) as agent:
        try:
            assert Clock().wait_until(lambda: os.path.exists(path), 10)
            subprocess.run(["ssh-add", "-q", "key"], check=True)
            assert says_hello(lab.write({"rc": lab.board(lab.server(user_key=key), ssh={"password": None})}))
            write_ssh_config(private_home, f"IdentitiesOnly yes\nIdentityFile {os.getcwd()}/public\n")
            with pytest.raises(hil.LabError, match="refused the login"):
                says_hello(lab.file)
            Path("public").write_text(f"{key.get_name()} {key.get_base64()}")
            assert says_hello(lab.file)
            write_ssh_config(private_home, "IdentityAgent none\n")
            with pytest.raises(hil.LabError, match="refused the login"):
                says_hello(lab.file)
            monkeypatch.delenv("SSH_AUTH_SOCK")
            write_ssh_config(private_home, f"IdentityAgent {path}\n")
            assert says_hello(lab.file) and "SSH_AUTH_SOCK" not in os.environ
        finally:
            agent.terminate()


@needs_openssh
def test_key_file_that_cannot_be_read_is_named(lab, key, private_home):
    key.write_private_key_file("locked", "a passphrase")
    write_ssh_config(private_home, f"IdentityFile {os.getcwd()}/locked\n")
    with pytest.raises(hil.LabError, match="locked, which is encrypted"):
        says_hello(lab.write({"rc": lab.board(lab.server(user_key=key), ssh={"password": None})}))


def test_dead_jump_host_is_named_as_one(lab):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        jump = f"127.0.0.1:{unused.getsockname()[1]}"
        with pytest.raises(hil.LabError, match=f"cannot reach the jump host {jump}"):
            says_hello(lab.write({"rc": lab.board(lab.server(), ssh={"jump": jump})}))


@needs_openssh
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


def write_ssh_config(home, text):
    (home / ".ssh").mkdir(exist_ok=True)
    (home / ".ssh/config").write_text(text)


@needs_openssh
def test_config_is_read_as_openssh_reads_it(lab, key, private_home, tmp_path):
    board, jump = lab.server(), lab.server(user_key=key)
    os.rename("key", private_home / f"key-{jump.port}")
    write_ssh_config(
        private_home,
        f"Host Gate # the lab's\n HostName 127.0.0.1\n Port {jump.port} # a comment\n IdentityFile ~/key-%p\n"
        "Match final host 127.0.0.1\n ServerAliveInterval 5\n",
    )
    assert says_hello(lab.write({"rc": lab.board(board, ssh={"jump": "Gate"})}))
    assert jump.jumps == [("127.0.0.1", board.port)]

    write_ssh_config(private_home, "Host *\n Port 1\n ProxyCommand sh -c 'echo no way to %r@%h:%p >&2'\n")
    with pytest.raises(hil.LabError, match=f"no way to root@127.0.0.1:{board.port}"):
        says_hello(lab.write({"rc": lab.board(board)}))

    write_ssh_config(private_home, "Prot 22\n")
    with pytest.raises(hil.ConfigError, match="Bad configuration option: prot"):
        says_hello(lab.file)


@needs_openssh
def test_key_is_offered_plainly_after_its_certificate(lab, key):
    subprocess.run(
        "ssh-keygen -qt ed25519 -N '' -f ca; ssh-keygen -yf key >key.pub; ssh-keygen -qs ca -I x key.pub", shell=True
    )
    server = lab.server(user_key=key)
    assert says_hello(lab.write({"rc": lab.board(server, ssh={"password": None, "key": "key"})}))
    assert [bool(offered.public_blob) for offered in server.offered] == [True, False]


@pytest.mark.parametrize("sdk", [None, pytest.param(HUB, marks=needs_compiler)], ids=["shell", "hub"])
@pytest.mark.parametrize(
    ("chatter", "words"),
    [
        ("echo 'Your password has expired.' >&2; exit 1;", "expired(.|\n)*must be changed"),
        ("echo 'Please use the web page'; exit;", "web page(.|\n)*forced command"),
    ],
)
def test_login_that_runs_no_command_quotes_the_server(lab, sdk, chatter, words):
    with pytest.raises(hil.LabError, match=words):
        says_hello(lab.write({"rc": lab.board(lab.server(chatter=chatter))}, sdk=sdk))


def test_interactive_login_gives_the_password_only_once():
    dialogue = Dialogue("word")
    assert [dialogue("", "", [(question, False)]) for question in ("Password:", "New:")] == [["word"], [""]]
    assert "New:" in dialogue.unanswered


def test_agent_that_never_answers_is_passed_over(lab, key, private_home, monkeypatch, tmp_path_factory):
    (private_home / ".ssh").mkdir()
    os.rename("key", private_home / ".ssh/id_ecdsa")
    monkeypatch.setenv("SSH_AUTH_SOCK", path := str(tmp_path_factory.mktemp("a") / "s"))
    with socket.create_server(path, family=socket.AF_UNIX):
        assert says_hello(lab.write({"rc": lab.board(lab.server(user_key=key), ssh={"password": None})}))
