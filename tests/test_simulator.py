import ast
import re

import pytest

from hil.agent.base import Crashed
from hil.agent.pattern import Pattern
from hil.apis.cascade import API
from hil.apis.cascade.memory import Buffer
from hil.apis.cascade.sim.network import BUNDLED
from hil.bench.api import all_apis
from hil.bench.model import Model
from hil.cli.listing import tests_by_requirement as by_requirement
from hil.config.schema import ModelConfig
from hil.errors import Hung, ProductFailure, Unsupported
from tests.conftest import ROOT, outcomes, results, run_hil


@pytest.fixture
def application():
    with API.sim_bench() as bench, API.session(bench) as cascade:
        yield cascade


def test_all_suites_pass_and_every_run_is_the_same():
    runs = [(run_hil("run", "--sim", "--out", out).returncode, results(out)["tests"]) for out in ("one", "two")]

    assert runs[0][0] == 0 and set(outcomes("one")) == {"passed"}
    assert {test["id"].partition("/")[0] for test in runs[0][1]} == {api.name for api in all_apis()}
    assert [test | {"duration": 0} for test in runs[0][1]] == [test | {"duration": 0} for test in runs[1][1]]
    assert {code for test in runs[0][1] for code in test.get("codes", ())} >= set(API.codes)


def test_missing_flush_gives_a_wrong_output(application, monkeypatch):
    channel = application.open(application.bench.model("cascade"))
    application.infer(channel).expect_golden()
    monkeypatch.setattr(Buffer, "flush", lambda _: None)

    with pytest.raises(ProductFailure, match="differs from its golden file"):
        application.infer(channel).expect_golden()


def test_output_depends_on_every_input_byte():
    network = BUNDLED["cascade3"]
    sample = network.sample_input()
    changed = {network.reference(sample[:at] + bytes([sample[at] ^ 1]) + sample[at + 1 :]) for at in range(len(sample))}
    assert len(changed | {network.reference(sample)}) == len(sample) + 1


def test_stray_pointer_crashes_only_that_process(application):
    other = application.another()
    with pytest.raises(Crashed, match=r"SIGSEGV in MI_IPU_PCIECasWrapper_CreateDevice\(8, NULL"):
        other.call("CreateDevice", 8, None, None, 0)
    application.create_device(application.bench.model("cascade"))


def test_call_that_blocks_is_a_hang_on_the_virtual_clock(application):
    library, clock = application.services.take_for_agent()[0].load(), application.bench.clock
    begun = clock.now()
    with pytest.raises(Hung, match="did not return within 3000 s"):
        library.call("RunService", None, timeout=3000)
    assert clock.now() - begun == pytest.approx(3000)
    application.services.all[0].end()


def test_difference_finds_the_first_wrong_byte(application):
    buffer = application.allocate(50_000)
    expected = bytearray(buffer.fill(Pattern.noise(1)))
    expected[31_234] ^= 1
    assert application.agent.difference(buffer.virtual, bytes(expected)).startswith("from byte 31234 of 50000")


@pytest.mark.parametrize(
    ("rule", "got", "matches"),
    [
        ({"atol": 1}, b"\x05\x09", True),
        ({"atol": 1}, b"\x05\x0c", False),
        ({"lengths": [1]}, b"\x04\xff", True),
        ({"dtype": "float16", "rtol": 0.1}, b"\x00\x7e", False),
    ],
)
def test_comparison_rules(rule, got, matches):
    model = Model("m", ModelConfig(on_board="/m", compare=rule), "/")
    assert (model.mismatch(0, got, b"\x04\x0a") is None) == matches


def test_version_1_0_skips_the_later_functions(application):
    application.bench.api_version = "1.0"
    channel = application.open(application.bench.model("cascade"))
    with pytest.raises(Unsupported, match="not applicable"):
        application.remote_inputs(channel.id)
    assert not API.applies(API.catalogue["CAS-DMA-001"], "1.0") and API.applies(API.catalogue["CAS-RUN-001"], "1.0")


def test_random_sequence_shrinks_to_a_script_that_fails_again(tmp_path):
    run_hil(
        "run", "cascade/test_sequences.py", "--fault", "id-is-the-channel-count", "--soak", "--out", "out", "--", "-x"
    )
    script = re.search(r"(?s)  from hil.*?(?=\n  after|\nRerun)", results("out")["tests"][-1]["message"])[0]
    (tmp_path / "test_replay.py").write_text(re.sub(r"(?m)^  ", "", script))

    assert script.count("script.") <= 8
    assert run_hil("run", "test_replay.py", "--fault", "id-is-the-channel-count").returncode == 1
    assert run_hil("run", "test_replay.py").returncode == 0


def test_every_requirement_has_a_test_and_a_fault_or_a_reason():
    listed = [line.split("  ") for line in run_hil("list").stdout.splitlines()]
    assert all(len(entry) == 2 for entry in listed), "a test cites no requirement"
    tested = by_requirement({test: cited.split() for test, cited in listed})
    catalogue = {name: entry for api in all_apis() for name, entry in api.catalogue.items()}

    assert set(tested) == {name for name, entry in catalogue.items() if not entry.untestable}
    assert set(tested) == {mutant.breaks for api in all_apis() for mutant in api.mutants() if mutant.breaks}


def test_suites_know_no_simulator_or_transport_and_the_core_no_api():
    for path in (ROOT / "suites").rglob("*.py"):
        modules = [node.module for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        assert not [name for name in modules if re.search(r"\.sim\b|\.transport|\.real|\.simulated", name)], path
        assert ".simulated" not in path.read_text(), path
    names = re.compile("|".join(api.name for api in all_apis()), re.IGNORECASE)
    core = [
        path
        for top in ("hil", "fixtures")
        for path in (ROOT / top).glob("**/*.py")
        if not {"apis", "suites"} & set(path.parts)
    ]
    assert {path.name for path in core if names.search(path.read_text())} == {"schema.py"}  # the default of `api:`
