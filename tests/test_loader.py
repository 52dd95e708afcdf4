"""The dialogue with a boot loader, on a scripted console."""

import time

import pytest

import hil
from hil.transport.loader_errors import error_words
from tests.support.builds import build, through_the_loader, with_steps


def install(lab, entry, name="new"):
    hil.connect(lab.write({"rc": entry}), "desk", build=build(name)).close()


def commands(board):
    return [line for line in board.loader.entered if "echo" not in line]


@pytest.mark.parametrize("noise", [0, 0.02])
@pytest.mark.parametrize("has_status", [True, False], ids=["status", "no-status"])
def test_no_damaged_line_is_entered(lab, noise, has_status):
    board, entry = with_steps(lab, through_the_loader)
    entry["install"] += [{"loader": "load new.img"}, {"loader": "write 800"}] * 3
    board.loader.has_status, board.console.corrupt, board.boot_time = has_status, noise, 1
    board.on_boot = lambda: setattr(board.console, "corrupt", 0)

    install(lab, entry)

    assert board.running.read_text() == "new"
    assert set(commands(board)) == {"load new.img", "write 800"}
    assert bytes(board.console.typed).count(b"\x03") > 3 or not noise


def test_line_whose_erasing_is_lost_is_not_entered_with_the_next(lab):
    board, entry = with_steps(lab, through_the_loader)
    losses = [(b"800", b"80"), (b"\x03", b"")]
    board.console.damage = lambda data: data.replace(*losses.pop(0)) if losses and losses[0][0] in data else data

    install(lab, entry)

    assert not losses and commands(board) == ["load new.img", "write 800"]


def test_damaged_status_is_never_taken_for_success(lab):
    board, entry = with_steps(lab, lambda _: [{"loader": "false"}])
    board.console.damage = lambda data: data.replace(b"s1s s1s", b"s0s s?s")
    with pytest.raises(hil.LabError, match="status of `false` was damaged"):
        install(lab, entry)


@pytest.mark.parametrize(
    ("has_status", "step", "error", "words"),
    [
        (True, {"loader": "false"}, hil.LabError, "`false` ended with status 1"),
        (True, {"loader": "load none.img"}, hil.LabError, "status 1:\n +TFTP error"),
        (False, {"loader": "load none.img"}, hil.LabError, "printed 'error':\n +TFTP error"),
        (False, {"loader": "tftpboot x"}, hil.ConfigError, "Unknown command 'tftpboot'"),
        (False, {"loader": "false", "expect": "OK"}, hil.LabError, "did not print 'OK'"),
        (True, {"loader": "echo fine", "expect": "echo"}, hil.LabError, "did not print 'echo'"),
    ],
)
def test_first_step_that_fails_ends_the_install(lab, has_status, step, error, words):
    board, entry = with_steps(lab, lambda _: [step, {"loader": "write 800"}])
    board.loader.has_status = has_status

    with pytest.raises(error, match=words):
        install(lab, entry)

    assert commands(board)[-1] == "boot" and board.flash.read_text() == "factory"


@pytest.mark.parametrize(
    ("output", "words"),
    [
        ("Filename 'error.img'.\nBytes transferred = 9", ""),
        ("Skipping bad block at 0x20000\nOK, 0 errors, failed: 0", ""),
        ("SF: 4096 bytes @ 0x0 Written: ERROR -5", "ERROR"),
        ("NAND write to offset 0 failed -5", "failed"),
        ("No SPI flash selected. Please run `sf probe'", "No SPI flash selected"),
        ("ARP Retry count exceeded; starting again", "exceeded"),
        ("ARP Retry count exceeded; starting again\nBytes transferred = 9", ""),
        ("bootargs=errors=remount-ro", ""),
        ("Copy to Flash... Flash not Erased", "not Erased"),
        ("sf - SPI flash sub-system\n\nUsage:\nsf probe", "Usage:"),
    ],
)
def test_error_words(output, words):
    assert error_words(output, "tftp error.img") == words


def test_vendors_prompt_needs_no_settings(lab):
    board, entry = with_steps(lab, through_the_loader)
    board.loader.prompt = "Vendor SoC # "
    install(lab, entry)
    assert board.running.read_text() == "new"


def test_other_loader_is_driven_by_its_settings_and_named_without_them(lab):
    board, entry = with_steps(lab, through_the_loader)
    vars(board.loader).update(prompt="boot: ", banner="Loader 1", countdown="Say the word", key="halt")
    board.boot_time = 1
    with pytest.raises(hil.LabError, match=r"did not stop for the key(.|\n)*countdown and key"):
        install(lab, entry)

    install(lab, entry | {"loader": {"prompt": "boot: ", "countdown": "Say the word", "key": "halt"}})

    assert board.running.read_text() == "new"


@pytest.mark.parametrize(
    ("words", "error"), [("data abort\r\nresetting ...", "crashed in"), ("resetting ...", "restarted")]
)
def test_restart_that_no_step_asks_for_is_no_success(lab, words, error):
    board, entry = with_steps(lab, through_the_loader)

    def restart_instead(data):
        if b"written" not in data:
            return data
        board.console.prints(f"\r\n{words}\r\n")  # first, or the next boot's banner may overtake it
        board.reboot()
        return b""

    board.console.damage = restart_instead
    with pytest.raises(hil.LabError, match=error):
        install(lab, entry)


def test_line_that_doubles_a_return_runs_nothing_twice(lab):
    board, entry = with_steps(lab, through_the_loader)
    feed = board.loader.feed
    board.loader.feed = lambda keys: feed(keys.replace(b"\r", b"\r\n"))
    install(lab, entry)
    assert commands(board) == ["load new.img", "write 800"]


def test_distant_console(lab):
    board, entry = with_steps(lab, through_the_loader, boot_timeout=30)
    feed = board.loader.feed
    board.loader.feed = lambda keys: (keys and time.sleep(0.45)) or feed(keys)
    install(lab, entry)
    assert commands(board) == ["load new.img", "write 800"]


def test_kernel_that_is_only_in_ram_is_refused(lab):
    _, entry = with_steps(lab, lambda _: [{"loader": "bootm"}])
    with pytest.raises(hil.ConfigError, match="the restart after the last step would discard"):
        install(lab, entry)


def test_steps_may_reset_the_board(lab):
    board, entry = with_steps(lab, lambda board: [{"loader": "reset"}, *through_the_loader(board), {"loader": "boot"}])
    install(lab, entry)
    assert board.running.read_text() == "new"


def test_power_cut_in_the_middle_starts_the_steps_again(lab):
    board, entry = with_steps(lab, through_the_loader)
    cuts = [board.reboot]

    def cut_once(data):
        if b"written" in data and cuts:
            board.flash.write_text("damaged")
            cuts.pop()()
            return b"\r\n"
        return data

    board.console.damage = cut_once
    install(lab, entry)
    assert board.running.read_text() == "new" and commands(board).count("write 800") == 2


@pytest.mark.parametrize("ways", ["ssh serial", "serial"])
@pytest.mark.parametrize("prompt", ["=> ", "Vendor: "])
@pytest.mark.parametrize("left_behind", [b"echo once\r", b"write 0"], ids=["repeatable", "half-typed"])
def test_board_found_at_the_prompt_is_booted_and_nothing_else(lab, ways, prompt, left_behind):
    board, entry = lab.whole_board(ways=ways, connect_timeout=2)
    board.loader.prompt = prompt
    board.stop_in_the_loader(left_behind)

    with hil.connect(lab.write({"rc": entry}), "desk") as bench:
        assert bench.rc.run("echo up").stdout == "up\n"

    assert board.loader.entered == ["root", "boot"]


def test_board_that_its_loader_cannot_boot_is_told_at_once(lab):
    board, entry = lab.whole_board(ways="serial", boot_timeout=300)
    board.flash.write_text("damaged")
    board.reboot()
    with pytest.raises(hil.LabError, match=r"does not boot:(.|\n)*Bad Data CRC"):
        hil.connect(lab.write({"rc": entry}), "desk")
    assert b"sh" not in board.console.typed


def test_countdown_is_skipped_only_if_asked(lab):
    board, entry = lab.whole_board(power=True)
    board.boot_time = 1
    for skips in (False, True):
        with hil.connect(lab.write({"rc": entry | {"loader": {"skip_countdown": skips}}}), "desk") as bench:
            bench.reboot()
        assert bool(board.keys_in_the_countdown) == skips
    assert board.loader.entered == ["boot"]
