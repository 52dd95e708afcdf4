"""The manual's examples, as far as they need no boards. tests/rig runs the rest."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from hil.bench.real import RealBench
from hil.config import schema
from hil.config.load import load_lab
from hil.results.known import read_listed
from hil.results.model import parse_run
from tests.conftest import ROOT, needs_compiler, run_hil
from tests.support.examples import blocks, run_commands, save_files

PAGES = ["README.md", *(f"docs/{path.name}" for path in sorted((ROOT / "docs").glob("*.md")))]


@pytest.mark.parametrize(
    "page",
    [
        "docs/writing-tests.md",
        *(pytest.param(f"docs/{name}.md", marks=needs_compiler) for name in ("simulator", "reproducers")),
    ],
)
def test_commands_run_as_written(page):
    run_hil("init")
    for name in save_files(page):
        if name == "script.py":
            subprocess.run([sys.executable, name], check=True)
    run_commands(page)


def test_readme_runs_as_written():
    assert "PASSED" in run_commands("README.md")
    assert run_hil("run", *save_files("README.md")).returncode == 0


def test_every_yaml_and_json_example_is_valid(monkeypatch):
    for name in ("LAB_PASSWORD", "BOARD_HOST", "BOARD_PORT", "BOARD_PASSWORD", "BOARD_SERIAL"):
        monkeypatch.setenv(name, "22022")
    examples = [text for page in PAGES for text in blocks(page, "yaml")]
    assert len(examples) >= 8
    for text in examples:
        Path("example.yaml").write_text(text)
        if "benches:" not in text:
            assert read_listed(Path("example.yaml")).tests
        elif "labgrid" in text:
            assert load_lab("example.yaml").benches
        else:
            lab = load_lab("example.yaml")
            assert [RealBench(lab, name, None).close() for name in lab.benches] == [None]
    assert parse_run(blocks("docs/results.md", "json")[0], "the manual").exit_code == 0


def test_links_lead_somewhere_and_every_key_is_described():
    for page in PAGES:
        for target in re.findall(r"\]\(([^)#]+)", (ROOT / page).read_text()):
            assert ((ROOT / page).parent / target).exists(), f"{page}: {target}"
    manual = "".join((ROOT / page).read_text() for page in PAGES)
    keys = {key for section in schema.Section.__subclasses__() for key in section.model_fields}
    assert [key for key in keys if not re.search(rf"`{key}[`:]|\b{key}:", manual)] in ([], ["tests"])


def test_requirements_page_is_current():
    page = subprocess.run(
        [sys.executable, "-m", "tools.requirements_page"], cwd=ROOT, capture_output=True, text=True
    ).stdout
    assert (ROOT / "docs/requirements.md").read_text() == page, (
        "run: python -m tools.requirements_page > docs/requirements.md"
    )
