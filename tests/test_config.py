import json
import re

import jsonschema
import pytest
from ruamel.yaml import YAML

from hil import ConfigError
from hil.config.editor_schema import json_schema
from hil.config.load import load_lab
from tests.conftest import ROOT, run_hil

CLEAN = """benches:
  rack:
    api_version: 1.10
    boards:
      rc:
        role: rc
        ssh: {host: rc.lab.example, port: 22, password: PASSWORD}
        power: {on: pdu on, off: pdu off}
"""


def load(tmp_path, text):
    (path := tmp_path / "boards.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_lab(path)


@pytest.mark.parametrize("typed", ["012345", "no", "1.10", "12:34:56", "null", "~", "0x1F", "1e3", "密码"])
def test_password_stays_as_typed(tmp_path, typed):
    bench = load(tmp_path, CLEAN.replace("PASSWORD", typed)).take("rack")
    assert bench.boards["rc"].ssh.password.get_secret_value() == typed
    assert (bench.api_version, bench.boards["rc"].power.on) == ("1.10", "pdu on")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("role: rc", "role: RC"),
        CLEAN.replace("22", '"22"'),
        f"---\n{CLEAN}\n...\n",
        CLEAN.replace("role: rc", "role: rc\n        env:\n        setup:"),
        "x-login: &login {port: 22, password: PASSWORD}\n"
        + CLEAN.replace("port: 22, password: PASSWORD", "<<: *login"),
    ],
)
def test_file_as_people_save_it_reads_like_a_clean_one(tmp_path, saved):
    assert load(tmp_path, saved).benches == load(tmp_path, CLEAN).benches


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (
            "password:",
            "pasword:",
            r":7: benches.rack.boards.rc.ssh.pasword is not a known key\n.*did you mean 'password'",
        ),
        ("role:", "rol:", r":6: .*rol is not a known key\n.*did you mean 'role'"),
        ("22", "twenty", r":7: .*port is 'twenty'"),
        ("role: rc", "role: ep", r":2: benches.rack needs exactly one board with role rc"),
        ("        role", "\trole", r":6: .*tab"),
        ("benches:", "```yaml\nbenches:", r":1: ``` is Markdown"),
        ("role: ", "role:\xa0", r":6: .*no-break space"),
        ("role: ", "role\uff1a", r":6: .*full-width colon"),
        ("role: rc", "role: rc\n        role: ep", r":7: 'role' is also on line 6"),
        ("role: rc", "role: rc\n        workdir: tmp", r":7: .*must be an absolute path"),
        ("PASSWORD", "*hunter2", r":7: .*\n.*single quotes"),
        ("PASSWORD", "&hunter2 ", r":7: .*\n.*single quotes"),
        ("PASSWORD", "!hunter2 ", r":7: .*\n.*single quotes"),
        ("PASSWORD", "@hunter2", r":7: not valid YAML"),
        ("PASSWORD", "abc,hunter2", r":7: .*\n.*single quotes"),
        *(
            ("password: PASSWORD", f"password{slip}hunter2{rest}", r":7: .*not 'key: value'")
            for slip in ("=", " ", "\uff1a")
            for rest in ("", ": more")
        ),
        ("PASSWORD", "[hunter2]", r":7: .*must be text"),
    ],
)
def test_mistake_gives_line_and_cause_and_no_password(tmp_path, old, new, message):
    with pytest.raises(ConfigError, match=message) as refused:
        load(tmp_path, CLEAN.replace(old, new))
    assert "hunter2" not in str(refused.value)


def test_unset_variable_matters_only_for_the_bench_in_use(tmp_path, monkeypatch):
    other = CLEAN.removeprefix("benches:\n").replace("rack", "other").replace("22", '"${NO_SUCH_PORT}"')
    monkeypatch.setenv("WORD", "from the environment")
    lab = load(tmp_path, CLEAN.replace("PASSWORD", '"${WORD} $${HOME}"') + other)

    assert lab.take("rack").boards["rc"].ssh.password.get_secret_value() == "from the environment ${HOME}"
    with pytest.raises(ConfigError, match=r":14: .*NO_SUCH_PORT"):
        lab.take("other")


def test_paths_start_at_the_file(tmp_path):
    (folder := tmp_path / "实验室 one").mkdir()
    lab = load(folder, CLEAN.replace("    boards:", "    programs: {client: 构建/my client}\n    boards:"))

    assert lab.take("rack").programs["client"] == folder / "构建/my client"
    with pytest.raises(ConfigError, match=r":4: .*programs.client names .*does not exist"):
        lab.require_files("rack", "programs")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#" * 300_000, "larger than 256 KiB"),
        ("a: " + "[" * 5000, "nested more than 20"),
        (
            "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}]\n" for n in range(40)),
            "more than 100000",
        ),
    ],
    ids=["size", "depth", "aliases"],
)
def test_input_past_a_limit_is_refused(tmp_path, text, cause):
    with pytest.raises(ConfigError, match=cause):
        load(tmp_path, text)


def test_init_writes_an_example_that_loads_and_fits_the_schema(tmp_path):
    assert run_hil("init").returncode == 0
    assert load_lab(tmp_path / "boards.yaml").benches == {}
    assert run_hil("init").returncode == 2
    example = re.sub(r"(?m)^#(?=  )", "", (tmp_path / "boards.yaml").read_text())

    assert list(load(tmp_path, example).benches["rack1"].boards) == ["rc", "ep0"]
    jsonschema.validate(YAML(typ="safe").load(example), json_schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate(YAML(typ="safe").load(example.replace("role:", "rol:")), json_schema())


def test_published_schema_and_shipped_file_are_current():
    assert json.loads((ROOT / "docs/boards.schema.json").read_text()) == json_schema()
    template = (ROOT / "hil/config/template.yaml").read_text()
    assert (ROOT / "boards.yaml").read_text() == template.replace("=boards.schema", "=docs/boards.schema")
