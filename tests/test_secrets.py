"""What the variables of boards.yaml hold reaches no log, report, terminal or command line."""

from pathlib import Path

import pytest

from tests.conftest import HUB, needs_compiler, outcomes, results, run_hil, write_tests

SECRET = "zq7-a-long-passphrase-that-pytest-cuts-in-two-xk9"
PIECES = (b"zq7-", b"-xk9", b"cuts-in")


def expect_no_secret(output, *folders):
    files = [path for folder in folders for path in Path(folder).rglob("*") if path.is_file()]
    contents = {"the terminal": output.encode()} | {path: path.read_bytes() for path in files}
    assert files and [name for name, content in contents.items() if any(piece in content for piece in PIECES)] == []


@pytest.mark.parametrize("way", ["server", "console"])
@pytest.mark.parametrize("sdk", [pytest.param(HUB, id="hub", marks=needs_compiler), pytest.param(None, id="shell")])
def test_listed_command_is_shown_as_written(lab, monkeypatch, way, sdk):
    part = getattr(lab, way)()
    monkeypatch.setenv("SMB_CRED", SECRET)
    monkeypatch.setenv("PIN", "907")
    look = f"cat /proc/[0-9]*/cmdline >{lab.folder}/ps/all 2>&-; : '${{SMB_CRED}}'"
    lab.write({"rc": lab.board(part, setup=[look, "echo bad option ${SMB_CRED} ${PIN}; false"])}, sdk=sdk)
    Path("ps").mkdir()

    done = run_hil("run", write_tests("def test_a(rc): pass"), "--out", "out")

    assert done.returncode == 3 and "`echo bad option ${SMB_CRED} ${PIN}; false`" in done.stdout
    assert "    bad option ${SMB_CRED} ${PIN}" in done.stdout
    expect_no_secret(done.output, "out", "ps")


def test_host_command_is_shown_as_written(lab, monkeypatch):
    monkeypatch.setenv("SSHPASS", SECRET)
    lab.write({"rc": lab.board(lab.server(), power={"on": "echo ${SSHPASS}; false", "off": "true"})})
    done = run_hil("power", "rc", "on")
    assert "`echo ${SSHPASS}; false`" in done.stderr and "zq7" not in done.output


def test_pytests_own_words_hold_no_secret(lab, pytester, monkeypatch):
    monkeypatch.setenv("WORD", SECRET)
    server = lab.server(password=SECRET)
    lab.folder, lab.file = pytester.path, pytester.path / "boards.yaml"
    lab.write({"rc": lab.board(server, ssh={"password": "${WORD}"})})
    pytester.makepyfile("""
        import os, warnings, allure, pytest
        WORD = os.environ["WORD"]
        def test_cut(rc): assert "user " + WORD == "user zq"
        def test_where(rc): assert not rc.run(["echo", "x" * 90, WORD, "y" * 200]).stdout
        def test_no_bench(): assert WORD + WORD == ""
        @pytest.mark.parametrize("word", [WORD, WORD.encode()])
        def test_id(rc, word):
            print(word)
            allure.attach(word)
        def test_other_ways(rc, record_property, subtests):
            record_property("word", WORD)
            warnings.warn(WORD)
            with subtests.test(WORD, word=WORD):
                rc.start(["echo", "x" * 20, WORD])
            pytest.skip(WORD)
        def test_xfail(rc): pytest.xfail(WORD)
    """)

    done = pytester.runpytest_subprocess("-v", "-ra", "--alluredir=theirs", "--junitxml=theirs/junit.xml")

    (out,) = Path("hil-results").iterdir()
    assert outcomes(out) == ["failed"] * 3 + ["passed"] * 2 + ["skipped"] * 2
    assert len(list(Path("theirs").glob("*-result.json"))) == 7
    expect_no_secret(done.stdout.str(), "theirs", out)


def test_ids_that_a_test_gives_hold_no_secret_and_stay_apart(lab):
    lab.write({"rc": lab.board(lab.server(password=SECRET), env={"TOKEN": SECRET[::-1]})})
    Path("words").write_text(f"{SECRET} {SECRET[::-1]}")
    tests = "@pytest.mark.parametrize('n', [1, 2], ids=open('words').read().split())\ndef test_a(rc, n): assert False"

    done = run_hil("run", write_tests(tests), "--out", "out")

    assert len({test["id"] for test in results("out")["tests"]}) == 2
    expect_no_secret(done.output, "out")


def test_ids_of_a_suite_stay_whatever_the_password(lab):
    lab.write({"rc": lab.board(lab.server(password="remote"))})
    run_hil("run", "cascade/test_flow.py", "--sim", "--out", "out")
    assert "cascade/test_flow.py::test_client_completes_every_inference[remote]" in results("out")["selected"]
