"""The mutation run, on the smallest suite and a copy of its table."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tools.fault_table import FOLDER

SCRIPT = """
import dataclasses, pathlib, sys
from hil.apis.addcustom import API
from tools import fault_table, mutate
fault_table.FOLDER = pathlib.Path.cwd()
mutants = list(API.mutants())
{change}
type(API).mutants = lambda _: mutants
sys.exit(mutate.main())
"""
TILING = "addcustom/test_sample.py::test_tiling_has_its_fields"
WITHOUT_VARIATIONS = "mutants = [each for each in mutants if each.breaks]"


@pytest.fixture
def table():
    return Path(shutil.copy(FOLDER / "addcustom.json", "."))


def mutate(change, *options):
    script = f"import sys; sys.path.insert(0, {str(FOLDER.parent.parent)!r})" + SCRIPT.format(change=change)
    done = subprocess.run([sys.executable, "-c", script, "addcustom", *options], capture_output=True, text=True)
    assert not done.stderr
    return done.returncode, done.stdout


def test_wrong_table_is_named_and_learning_mends_only_that(table):
    before = json.loads(table.read_text())
    wrong = before | {"addcustom-subtracts": [*before["addcustom-subtracts"], TILING], "gone": [TILING]}
    del wrong["addcustom-tiling-field-missing"]
    table.write_text(json.dumps(wrong))

    status, text = mutate(WITHOUT_VARIATIONS)

    assert status == 1 and "addcustom --learn" in text
    for words in (f"NO LONGER FAILED {TILING}", "OUTDATED gone", "MISSED addcustom-tiling", f"NEVER FAILED {TILING}"):
        assert words in text
    assert mutate(WITHOUT_VARIATIONS, "--learn")[0] == 0
    assert json.loads(table.read_text()) == before


def test_fault_in_a_requirement_that_a_test_does_not_cite_proves_neither(table):
    change = "mutants = [dataclasses.replace(m, breaks='ADD-004') for m in mutants if m.breaks == 'ADD-005']"

    status, text = mutate(change, "--learn")

    assert status == 1 and "MISSED addcustom-tiling" in text and f"NEVER FAILED {TILING}" in text


@pytest.mark.parametrize(("may_skip", "status"), [("", 1), ("another reason", 1), ("a plain 310", 0)])
def test_variation_may_skip_only_for_its_own_reason(table, may_skip, status):
    change = f"mutants = [dataclasses.replace(each, may_skip={may_skip!r}) for each in mutants]"

    got, text = mutate(change, "--only", "another-sample")

    assert got == status and ("WRONGLY SKIPPED" in text) == bool(status)
