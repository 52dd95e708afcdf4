"""Installing a build, and who is blamed when it does not boot."""

import json
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import paramiko
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hil
from hil.bench.real import RealBench
from hil.clock import Clock
from hil.config.build import Build
from hil.config.load import load_lab
from tests.conftest import hil_command, needs_compiler, results, run_hil, run_tests, write_tests
from tests.support.builds import build, by_the_host, from_linux, installs, through_the_loader, with_steps
from tests.support.library import own_sdk

SAYS_ITS_FIRMWARE = "def test_a(bench): bench.record('firmware', open('rc/running').read())"


def install(name, firmware=None, *options):
    folder = build(name, firmware) if firmware or not Path("builds", name).exists() else Path("builds", name)
    done = run_hil("install", "--build", folder, *options)
    print(done.output)
    return done


@pytest.mark.parametrize("power", [True, False], ids=["power", "reboot"])
@pytest.mark.parametrize("ways", ["ssh serial", "serial"])
def test_bench_is_installed_booted_eps_first_and_named(lab, ways, power):
    rc, rc_entry = with_steps(lab, through_the_loader, ways=ways, power=power)
    ep, ep_entry = with_steps(lab, from_linux, "ep0", ways=ways.split()[0], power=power)
    lab.write({"rc": rc_entry, "ep0": ep_entry})
    booted = []
    rc.on_boot, ep.on_boot = lambda: booted.append("rc"), lambda: booted.append("ep0")
    Path("latest").symlink_to(build('it\'s $(a) "b"', "2.0"))

    assert run_tests(SAYS_ITS_FIRMWARE, "--build", "latest") == (0, ["passed"])

    run = results("out")
    assert (run["build"], run["tests"][0]["observations"]) == ('it\'s $(a) "b"', {"firmware": "2.0"})
    assert run["identity"]["rc version"] == run["identity"]["ep0 version"] == "2.0"
    assert booted == ["ep0", "rc"] and not ep.keys_in_the_countdown
    assert "it&#39;s $(a)" in Path("out/report.html").read_text()


@given(st.text(" '\"\\$`(){}#;*\nab", min_size=1))
def test_path_stays_text_however_a_command_quotes_it(name):
    found = Build(Path("/x") / name)
    for command in (
        "printf %s @",
        'printf %s "@"',
        "printf %s '@'",
        'printf %s "`printf %s. @`"',
        '# it\'s\nprintf %s "$(printf %s. "@")"',
    ):
        before, after = command.split("@")
        line = before + found.as_word_after(before) + after
        assert subprocess.check_output(["sh", "-c", line], text=True).removesuffix(".") == str(found.folder)


def test_build_is_installed_again_only_if_the_boards_may_lack_it(lab):
    board, entry = with_steps(lab, by_the_host, ways="ssh")
    lab.write({"rc": entry})

    for _ in range(2):
        assert install("one").returncode == 0
    board.off()
    assert "already" in install("one").output and installs() == ["one"]
    install("one", "rewritten")
    board.running.write_text("flashed by hand")
    assert run_tests("def test_a(rc): pass")[0] == 0
    assert (results("out")["build"], len(results("out")["notes"])) == ("", 1)
    install("one")
    install("one", None, "--again")

    assert installs() == ["one"] * 4
    assert run_tests("def test_a(rc): pass")[0] == 0 and results("out")["build"] == "one"


def test_another_value_of_a_variable_is_another_install_and_is_not_shown(lab, monkeypatch):
    lab.write(
        {
            "rc": with_steps(
                lab, lambda _: [{"host": "echo ${FLAVOUR}|tee -a installs", "expect": "${FLAVOUR}"}], ways="ssh"
            )[1]
        }
    )
    assert run_tests("def test_a(rc): pass")[0] == 0
    assert "FLAVOUR}, which is not set" in install("one").output
    for flavour in ("debug-hunter2", "release", "release"):
        monkeypatch.setenv("FLAVOUR", flavour)
        assert (done := install("one")).returncode == 0 and flavour not in done.output
    assert installs() == ["debug-hunter2", "release"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_install_that_was_cut_short_is_made_again(lab, ending):
    wait = {"host": "while [ -e hold ]; do touch waiting; sleep 0.05; done"}
    lab.write({"rc": with_steps(lab, lambda board: [*by_the_host(board), wait], ways="ssh")[1]})
    install("one")
    Path("hold").touch()
    with subprocess.Popen(hil_command("install", "--build", build("two"))) as process:
        assert Clock().wait_until(Path("waiting").exists, 60)
        process.send_signal(ending)
    Path("hold").unlink()

    assert install("one").returncode == 0 and installs() == ["one", "two", "one"]


@pytest.mark.parametrize(
    ("firmware", "text"), [("panic", "No working init"), ("damaged", "Bad Data CRC"), ("hang", "Starting kernel")]
)
def test_build_that_does_not_boot_fails_and_is_undone(lab, firmware, text):
    needs_power = firmware != "damaged"  # which leaves the board at its loader's prompt
    board, entry = with_steps(lab, through_the_loader, boot_timeout=4, connect_timeout=2, power=needs_power)
    lab.write({"rc": entry})
    install("good")

    assert run_tests(SAYS_ITS_FIRMWARE, "--build", build("bad", firmware)) == (1, [])

    assert results("out")["build"] == "bad" and text in results("out")["problem"]
    assert 'failures="1"' in Path("out/junit.xml").read_text()
    assert [json.loads(file.read_text())["status"] for file in Path("out").glob("*/*-result.json")] == ["failed"]
    assert board.running.read_text() == "good" and "already" in install("good").output


@pytest.mark.parametrize(
    ("firmware", "has_last_good", "status"),
    [("panic", True, 1), ("panic", False, 1), ("hang", True, 3), ("damaged", True, 1), ("damaged", False, 3)],
)
def test_console_decides_where_no_build_can_be_put_back(lab, firmware, has_last_good, status):
    lab.write({"rc": with_steps(lab, from_linux, boot_timeout=4, connect_timeout=2)[1]})
    if has_last_good:
        install("good")
    assert install("bad", firmware).returncode == status


def test_board_on_which_nothing_boots_is_lab_trouble(lab):
    board, entry = with_steps(lab, through_the_loader)
    lab.write({"rc": entry})
    install("good")
    board.boots_to = "panic"

    assert run_tests(SAYS_ITS_FIRMWARE, "--build", build("new")) == (3, ["error"])
    assert "good, does not boot either" in results("out")["tests"][0]["message"]


def test_one_boot_that_the_lab_spoils_fails_no_build(lab):
    board, entry = with_steps(lab, by_the_host, ways="ssh", boot_timeout=3, connect_timeout=2)
    lab.write({"rc": entry})
    install("good")
    fates = ["login", "nothing"]
    board.on_boot = lambda: setattr(board, "boots_to", fates.pop())
    assert run_tests("def test_a(rc): pass", "--build", build("new")) == (0, ["passed"]) and not fates
    assert "only at the second try" in results("out")["notes"][0]


def test_panic_of_a_board_that_got_no_install_is_not_the_builds(lab):
    ep, ep_entry = lab.whole_board("ep0", power=True)
    ep.boots_to = "panic"
    lab.write({"rc": with_steps(lab, by_the_host, ways="ssh")[1], "ep0": ep_entry})
    assert install("new").returncode == 3


def test_other_files_for_the_same_bench_keep_its_notes_true(lab):
    _, entry = with_steps(lab, by_the_host)
    for name, left_out in (("one", "serial"), ("two", "ssh"), ("one", "serial")):
        lab.write({"rc": entry | {left_out: None, "version": None}})
        install(name)
    lab.write({"rc": entry | {"install": None}})
    install("only an sdk")
    lab.write({"rc": entry})

    assert install("bad", "panic").returncode == 1 and installs() == ["one", "two", "one", "bad", "one"]


@pytest.mark.parametrize(("steps", "ways"), [(by_the_host, "ssh"), (from_linux, "ssh"), (from_linux, "serial")])
def test_power_commands_that_do_nothing_install_no_build(lab, steps, ways):
    _, entry = with_steps(lab, steps, ways=ways, boot_timeout=60)
    lab.write({"rc": entry | {"power": {"on": "true", "off": "true", "off_time": 0}}})
    assert run_tests("def test_a(rc): pass", "--build", build("bad", "panic")) == (3, ["error"])
    assert "power commands have not restarted it" in results("out")["tests"][0]["message"]


@pytest.mark.parametrize("where", ["host", "board"])
def test_step_ends_at_its_first_command_that_fails(lab, where):
    lab.write({"rc": with_steps(lab, lambda _: [{where: "echo no room; false\necho went on"}], ways="ssh")[1]})
    done = install("new")
    assert done.returncode == 3 and "\n    no room\n  To fix" in done.output and "set -e" not in done.output


def test_restart_between_two_steps_starts_them_again(lab):
    board, entry = with_steps(lab, from_linux, ways="ssh")
    lab.write({"rc": entry})
    bench, upload, cuts = RealBench(load_lab(lab.file, build("new")), "desk", None), board.folder / "upload", []

    def cut_once(message):
        if "step 2" in message and not cuts:
            cuts.append(upload.unlink())
            board.reboot()

    with bench:
        bench.notify = cut_once
        bench.install()
    assert cuts and board.running.read_text() == "new"


def test_change_behind_a_link_in_the_build_is_installed(lab):
    lab.write({"rc": with_steps(lab, lambda _: [{"host": 'cat "${HIL_BUILD}"/images/firmware >>installs'}])[1]})
    (build("one") / "images").symlink_to(build("elsewhere"))
    for firmware in ("a ", None, "b "):
        if firmware:
            build("elsewhere", firmware)
        assert install("one").returncode == 0
    assert installs() == ["a", "b"]


def test_build_that_is_put_back_by_changed_steps_keeps_its_name(lab):
    _, entry = with_steps(lab, by_the_host)
    lab.write({"rc": entry})
    install("good")
    lab.write({"rc": entry | {"install": [*entry["install"], {"host": "true"}]}})
    assert install("bad", "panic").returncode == 1
    assert run_tests("def test_a(rc): pass")[0] == 0 and results("out")["build"] == "good"


def test_path_that_is_not_utf8_is_refused(lab):
    lab.write({"rc": with_steps(lab, by_the_host, ways="ssh")[1]})
    done = install("\udcff", "new")
    assert done.returncode == 2 and "is not UTF-8" in done.output and not installs()


def test_no_test_runs_after_an_install_that_failed(lab):
    board, entry = with_steps(lab, lambda _: [{"board": "echo no room; false"}])
    lab.write({"rc": entry})
    assert run_tests(SAYS_ITS_FIRMWARE, "--build", build("new")) == (3, ["error"])
    assert "no room" in results("out")["tests"][0]["message"] and not board.switched


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ({"host": 'cp "${HIL_BUILD}/lost.img" /srv'}, "lost.img, which does not exist"),
        ({"host": "dd if=${HIL_BUILD}/*.img of=x"}, "*.img, which does not exist"),
        ({"put": {"file": "${HIL_BUILD}/lost.img", "to": "x"}}, "lost.img, which does not exist"),
        ({"host": "./flash.sh now"}, "flash.sh, which does not exist"),
        ({"loader": "boot"}, "needs a console"),
        ({"host": "a", "board": "b"}, "exactly one of"),
        ({"loader": "one\ntwo"}, "one line"),
    ],
)
def test_install_that_could_not_start_touches_nothing(lab, step, words):
    rc, rc_entry = with_steps(lab, by_the_host)
    ep, ep_entry = with_steps(lab, lambda _: [{"board": "true"}, step], "ep0", ways="ssh")
    lab.write({"rc": rc_entry, "ep0": ep_entry})

    done = install("new")

    assert done.returncode == 2 and words in done.output and "ep0.install.1" in done.output
    assert not (installs() or rc.switched or ep.switched or ep.server.connections)


def test_steps_may_make_files_and_use_the_loaders_variables(lab):
    steps = [
        {"host": "cat ${HIL_BUILD}/firm* >${HIL_BUILD}/made; cp ${HIL_BUILD}/made $HIL_BUILD/copy"},
        {"put": {"file": "${HIL_BUILD}/copy", "to": "copy"}},
        {"loader": "echo ${loadaddr}", "expect": "$${loadaddr}"},
    ]
    lab.write({"rc": with_steps(lab, lambda _: steps)[1]})
    assert install("new").returncode == 0


def test_file_that_a_step_unpacks_is_looked_for_before_the_board_is_touched(lab):
    steps = [{"host": "mkdir -p out; tar xf ${HIL_BUILD}/fw.tar -C out"}, {"put": {"file": "out/firmware", "to": "x"}}]
    board, entry = with_steps(lab, lambda _: steps, ways="ssh")
    lab.write({"rc": entry})
    for name, member in (("empty", "--files-from=/dev/null"), ("whole", "firmware")):
        subprocess.run(["tar", "cf", "fw.tar", member], cwd=build(name), check=True)
    assert install("empty").returncode == 2 and not board.server.connections
    assert install("whole").returncode == 0


def test_step_that_reboots_is_waited_for_with_the_power_on(lab):
    board, entry = with_steps(lab, from_linux, ways="ssh")
    upgrade = f"(sleep 1; {entry['install'][1]['board']}; reboot) &"
    entry["install"][1] = {"board": upgrade, "reboots": True}
    lab.write({"rc": entry})
    seen = []
    board.on_boot = lambda: seen.append((board.running.read_text(), list(board.switched)))

    assert install("new").returncode == 0 and seen[0] == ("new", [])


def test_upload_is_synced_before_the_power_is_cut(lab):
    board, entry = with_steps(lab, lambda board: from_linux(board)[:1], ways="ssh")
    (sync := board.folder / "bin/sync").write_text("#!/bin/sh\ncp $BOARD_KERNEL/upload $BOARD_KERNEL/flash\n")
    sync.chmod(0o755)
    lab.write({"rc": entry})
    assert install("new").returncode == 0 and board.running.read_text() == "new"


def test_host_key_may_change_only_through_an_install(lab):
    board, entry = with_steps(lab, from_linux, ways="ssh")
    file = lab.write({"rc": entry})
    hil.connect(file, "desk").close()
    board.on_boot = lambda: setattr(board.server, "host_key", paramiko.ECDSAKey.generate())

    assert install("new").returncode == 0
    with hil.connect(file, "desk") as bench, pytest.raises(hil.LabError, match=r"host key .* has changed"):
        bench.reboot()


@needs_compiler
def test_sdk_comes_from_the_build_that_was_named_last(lab):
    for number in (1, 2):
        sdk = own_sdk(f"int number(void) {{ return {number}; }}", ["int number(void)"])
        shutil.move("sdk", build(f"sdk {number}"))
    sdk |= {"include": [], "cflags": "-I${HIL_BUILD}/sdk", "lib": "${HIL_BUILD}/sdk"}
    board, entry = lab.whole_board(ways="ssh", power=True)
    lab.write({"rc": entry}, sdk=sdk | {"deploy": "${HIL_BUILD}/sdk/libown.so"})
    test = "def test_a(capi): assert capi.number() == 1"

    assert run_tests(test) == (2, []) and "give --build" in results("out")["problem"]
    assert run_hil("exec", "rc", "--", "true").returncode == 0
    assert run_tests(test, "--build", "builds/sdk 1") == (0, ["passed"])
    assert run_tests(test, "--build", "builds/sdk 2") == (1, ["failed"])
    assert shlex.quote(str(build("sdk 2"))) in results("out")["tests"][0]["message"]
    assert run_tests(test) == (1, ["failed"]) and results("out")["build"] == "sdk 2"
    assert not board.switched


@pytest.mark.parametrize(
    "arguments", [["--build", "none"], ["--build", ""], ["--build", "."], ["--sim", "--build", "."]]
)
def test_build_is_never_simulated(arguments):
    assert run_hil("run", "cascade/test_flow.py", *arguments).returncode == 2


@pytest.mark.parametrize(
    "command", [["nightly", "--history", "history"], ["run", "--spread"]], ids=["nightly", "spread"]
)
def test_each_of_several_benches_gets_the_build(lab, command):
    made = {name: with_steps(lab, by_the_host, f"rc-{name}") for name in ("one", "two")}
    lab.file.write_text(json.dumps({"benches": {name: {"boards": {"rc": entry}} for name, (_, entry) in made.items()}}))
    tests = write_tests("def test_a(rc): pass\ndef test_b(rc): pass")
    assert run_hil(*command, tests, "--build", build("good")).returncode == 0

    done = run_hil(*command, tests, "--build", build("bad", "panic"))

    assert done.returncode == 1 and "build bad" in done.stdout and "No working init" in done.stdout, done.output
    assert [board.running.read_text() for board, _ in made.values()] == ["good", "good"]
