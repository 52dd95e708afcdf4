"""Consoles as boards really have them."""

import random
import re
import shutil
import socket
import time
from contextlib import suppress

import pytest
import serial
from hypothesis import given
from hypothesis import strategies as st

import hil
from hil.transport.telnet import Stream
from tests.conftest import HUB, needs_compiler, path_without, run_hil
from tests.support.console import GETTY
from tests.support.ssh_server import copy, spawn

BASH = "PS1=$PROMPT bash --norc -i"
ASKS_FOR_THE_PASSWORD = "printf 'Password: '; stty -echo; read -r word; stty echo; echo"
UNTIL_Q = "stty -echo; until read -rsn1 key && [ $key = q ]; do :; done; stty echo"


def says_hello(lab, console):
    with hil.connect(lab.write({"rc": lab.board(console, boot_timeout=30, connect_timeout=30)}), "desk") as bench:
        return bench.rc.run("echo hello").stdout == "hello\n"


def getty_with(*replacements):
    script = GETTY
    for old, new in zip(replacements[::2], replacements[1::2], strict=True):
        assert old in script
        script = script.replace(old, new)
    return script


ASKS_FOR_THE_SIZE = r"""PROMPT_COMMAND='printf "\e[999C\e[6n"; read -rsd R' """
LOGINS = {
    "German": ("board login:", "Benutzer:", "Password:", "Passwort:"),
    "Chinese": ("Password: ", "密码\uff1a"),
    "router": ("board login: ", "Username> ", "Password: ", "Passcode? "),
    "U-Boot's prompt": ("$PROMPT", "'=> '"),
    "banner that names a password": ("\\nboard login:", "\\nPassword: admin\\nboard login:"),
    "slow": (BASH, f"sleep 6 && {BASH}"),
    "slow to ask": ("printf 'Password", "sleep 5; printf 'Password"),
    "message of the day": (BASH, f"echo 'Last login: never'; echo '### '; sleep 1; {BASH}"),
    "pager": (BASH, f"printf 'News\\n--More--(5%%)'; until read -rsn1 key && [ $key = q ]; do :; done; {BASH}"),
    "window title": (BASH, r"PS1='\e]0;a title: \a\e(B\e[1m~ \e[0m' bash --norc -i"),
    "size before each prompt": (BASH, ASKS_FOR_THE_SIZE + BASH),
    "dash": (BASH, "PS1='$ ' dash -i"),
    "no password": (ASKS_FOR_THE_PASSWORD, "word=$WORD"),
    "less on a pipe": (BASH, f"printf 'News\\n:'; {UNTIL_Q}; {BASH}"),
    "pager that draws a screen": (BASH, f"printf '\\e[HNews\\e[24;1Hmotd'; {UNTIL_Q}; {BASH}"),
    "no password, and a pager": (ASKS_FOR_THE_PASSWORD, f"word=$WORD; printf 'News\\n:'; {UNTIL_Q}"),
    "prompts on lines of their own": ("board login: ", "Username\\n", "Password: ", "Password\\n"),
}


@pytest.mark.parametrize("kind", LOGINS)
def test_login_works_twice_with_no_ctrl_c_and_one_password(lab, kind):
    console = lab.console(getty=getty_with(*LOGINS[kind]))

    assert says_hello(lab, console) and b"\x03" not in console.typed
    assert says_hello(lab, console)

    assert console.typed.count(console.password.encode()) == ("no password" not in kind)
    assert set(console.names.read_text().split()) == {"root"}


@pytest.mark.parametrize("shell", ["zsh -f", "tcsh -f", "fish -N", "mksh", "busybox ash"])
def test_other_login_shells(lab, shell):
    if not shutil.which(shell.split()[0]):
        pytest.skip(f"needs {shell}")
    assert says_hello(lab, lab.console(getty=getty_with(BASH, f"TERM=vt100 {shell}")))


def test_board_with_no_fit_shell_is_told_so(lab, tmp_path):
    console = lab.console(getty=getty_with(BASH, f"PATH={path_without(tmp_path / 'bin', 'bash', 'busybox')} dash -i"))
    if "dash" not in str((tmp_path / "bin/sh").resolve()):
        pytest.skip("needs a host whose sh is dash")
    with pytest.raises(hil.LabError, match="`read` takes -t"):
        says_hello(lab, console)


@pytest.mark.parametrize("sdk", [None, pytest.param(HUB, marks=needs_compiler)], ids=["shell", "hub"])
def test_console_that_never_falls_quiet(lab, sdk):
    console, is_running = lab.console(), [True]

    def application():
        while is_running:
            console.prints("venc: frame 17 of /root/clip not found, password: none, 25 fps\r\n")
            time.sleep(0.01)

    spawn(application)
    with hil.connect(lab.write({"rc": lab.board(console)}, sdk=sdk), "desk") as bench:
        assert bench.rc.run("seq 300").stdout.split() == [str(number) for number in range(1, 301)]
    is_running.clear()
    assert set(console.names.read_text().split()) == {"root"}


@pytest.mark.parametrize(
    ("after_the_password", "words"),
    [
        ("printf 'New password: '; read -s a; printf '\\nAgain: '; read -s b; touch changed", "must be changed"),
        ("printf 'Neues Kennwort: '; read -s a; printf '\\nNochmal: '; read -s b; touch changed", "Neues Kennwort"),
        ("echo 'This account is currently not available.'", "not available(.|\n)*has a shell"),
        ("while printf 'switch> '; read -r line; do echo '% What?'; done", "no shell's(.|\n)*% What"),
    ],
)
def test_login_that_cannot_work_quotes_the_board(lab, tmp_path, after_the_password, words):
    guard = "trap : INT;" if "switch" in after_the_password else ""
    console = lab.console(getty=getty_with(BASH, f"({guard}{after_the_password})"))
    for _ in range(3):
        with pytest.raises(hil.LabError, match=words):
            says_hello(lab, console)
    assert not (tmp_path / "changed").exists() and b"read" not in console.typed


def test_console_that_waits_for_a_new_password_never_gets_one(lab, tmp_path):
    asks = 'read -sp \'Wort: \' a; echo; read -sp \'Nochmal: \' b; echo; [ "$a" ] && [ "$a" = "$b" ] && touch changed'
    console = lab.console(getty=f"trap '' INT; while :; do {asks}; done")
    for _ in range(2):
        with pytest.raises(hil.LabError, match="Nochmal"):
            says_hello(lab, console)
    assert not (tmp_path / "changed").exists()


def test_password_goes_to_no_other_programs_prompt(lab):
    asks = "(while printf '[sudo] password for root: '; read -rs word; do echo; done)"
    console = lab.console(getty=f"trap : INT; {asks}; {BASH}")
    assert says_hello(lab, console) and console.password.encode() not in console.typed


@pytest.mark.parametrize(
    "shown", [r"\e[H\e[JPID USER\n 1 root\nLoad average:", r"\nroot is logged in\nPassword: none\n"], ids=["top", "log"]
)
def test_password_goes_to_no_program_that_shows_the_users_name(lab, shown):
    monitor = f"(stty -echo; while :; do printf '{shown}'; sleep 0.3; done)"
    console = lab.console(getty=f"trap : INT; {monitor}; stty sane; {BASH}")
    assert says_hello(lab, console) and console.password.encode() not in console.typed


def test_login_in_unknown_words_gets_the_password_when_it_asks_again(lab):
    console = lab.console(getty=getty_with("board login:", "Nimi:", "Password:", "Tunnussana:"))
    assert says_hello(lab, console) and console.typed.count(console.password.encode()) == 1


@pytest.mark.parametrize(
    "questions",
    [
        "read -p 'Wi-Fi network: '; read -sp 'Key: '",
        "read -p 'File: '; read -sp 'Enter passphrase: '",
        "read -p 'Username for git: '; read -sp 'Password for git: '",
        "read -sp 'New password: '; echo; read -sp 'Retype password: '",
    ],
)
def test_password_goes_to_no_program_that_was_left_asking(lab, questions):
    console = lab.console(getty=f"trap : INT; ({questions}); stty sane; {BASH}")
    assert says_hello(lab, console) and console.password.encode() not in console.typed


def test_password_goes_to_no_menu_behind_a_login_that_needs_none(lab):
    menu = "printf '1) shell 2) factory reset\\nChoice: '; (while read -rsn1 key; do :; done)"
    console = lab.console(getty=getty_with(ASKS_FOR_THE_PASSWORD, menu))
    with pytest.raises(hil.LabError, match="Choice"):
        hil.connect(lab.write({"rc": lab.board(console, connect_timeout=3)}), "desk")
    assert console.password.encode() not in console.typed


def test_password_goes_to_no_screen_that_enter_opens(lab):
    menu = r"(read -r; stty -echo; printf '\e[H\e[JSetup\e[24;1HYour choice: '; while read -r; do :; done)"
    console = lab.console(getty=f"trap : INT; {menu}; stty sane; {BASH}")
    assert says_hello(lab, console) and console.password.encode() not in console.typed


@given(st.binary(max_size=60), st.integers(1, 7), st.booleans())
def test_telnet_gives_the_same_bytes_however_they_are_split(data, size, is_binary):
    offers = b"\xff\xfb\x01\xff\xfa\x2c\x01\xff\xf0\xff\xfd\x18" + b"\xff\xfb\x00" * is_binary
    wire = offers + data.replace(b"\xff", b"\xff\xff").replace(b"\r", b"\r" if is_binary else b"\r\0")
    stream = Stream(is_telnet=False)

    texts, replies = zip(*(stream.receive(wire[at : at + size]) for at in range(0, len(wire), size)), strict=True)

    assert b"".join(texts) == data
    assert b"".join(replies) == b"\xff\xfb\x00\xff\xfd\x00\xff\xfd\x01\xff\xfc\x18"
    assert Stream(is_telnet=False).receive(b"a" + data) == (b"a" + data, b"")


def console_server(console, greeting=b"", to_board=bytes, to_host=bytes):
    listener = socket.create_server(("127.0.0.1", 0))

    def serve():
        with listener, listener.accept()[0] as client, serial.Serial(str(console.port)) as port:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            client.sendall(greeting)
            reader = spawn(copy, lambda _: port.read(port.in_waiting or 1), lambda data: client.sendall(to_host(data)))
            with suppress(OSError):
                copy(client.recv, lambda data: port.write(to_board(data)), port.cancel_read)
            reader.join(5)  # before its port is closed

    spawn(serve)
    return {"port": f"socket://127.0.0.1:{listener.getsockname()[1]}"}


@needs_compiler
def test_telnet_port_carries_every_byte(lab):
    console = lab.console()
    server = console_server(
        console,
        b"\xff\xfb\x00\xff\xfd\x00",
        lambda data: re.sub(rb"(?s)\xff(?:(\xff)|[\xfb-\xfe].)", lambda found: found[1] or b"", data),
        lambda data: data.replace(b"\xff", b"\xff\xff"),
    )
    with hil.connect(lab.write({"rc": lab.board(console, serial=server)}, sdk=HUB), "desk") as bench:
        assert bench.rc.read(bench.rc.write("all", bytes(range(256)) * 9)) == bytes(range(256)) * 9


@needs_compiler
def test_line_that_swallows_one_byte_value_is_named(lab):
    console = lab.console()
    server = console_server(console, to_board=lambda data: data.replace(b"\x1d", b""))
    file = lab.write({"rc": lab.board(console, serial=server)}, sdk=HUB)
    with pytest.raises(hil.LabError, match="must carry all 8 bits"), hil.connect(file, "desk") as bench:
        bench.rc.write("all", bytes(range(256)) + random.Random(0).randbytes(9000))


def test_raw_port_given_as_rfc2217_gets_a_remedy_and_no_traceback(lab):
    server = console_server(lab.console(), greeting=b"\xff\xf0")
    lab.write({"rc": lab.board(serial={"port": server["port"].replace("socket", "rfc2217")})})
    assert "write socket://" in run_hil("exec", "--bench", "desk", "rc", "--", "true").output


def test_port_that_the_server_keeps_for_another_is_not_waited_for(lab):
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def turn_away():
            while True:
                with listener.accept()[0] as client:
                    client.sendall(b"Device busy\r\n")

        spawn(turn_away)
        port = {"port": f"socket://127.0.0.1:{listener.getsockname()[1]}"}
        with pytest.raises(hil.LabError, match="turns hil away: Device busy") as error:
            hil.connect(lab.write({"rc": lab.board(serial=port, boot_timeout=300)}), "desk")
    assert not isinstance(error.value, hil.LinkLost)
