"""The manual's commands that need boards, and the Allure report that one of them builds."""

import base64
import json
import re
import shutil
from pathlib import Path

import pytest

from tests.conftest import outcomes, run_hil
from tests.support.examples import run_commands


@pytest.fixture
def bench(start_rig, sdk):
    rig = start_rig()
    shutil.copy(rig.write(rig.bench(sdk)), "boards.yaml")


@pytest.mark.parametrize("page", ["docs/lab-setup.md", "docs/certification.md"])
def test_commands_run_as_written(bench, page):
    run_commands(page)


def embedded(report, name):
    return json.loads(base64.b64decode(re.search(rf"d\('{name}','([^']*)'", report.read_text())[1]))


def test_allure_agrees_with_the_results_and_carries_each_benchs_trend(bench):
    run_commands("docs/nightly.md")
    run_hil("nightly", "--history", "history", "cascade/test_flow.py")
    second = max(Path("history/runs").glob("*/rig"))
    for folder in (second, second, "simulated"):
        assert run_hil("report", folder, "--allure", "--history", "history").returncode == 0
    report = second / "allure-report/index.html"

    totals = embedded(report, "widgets/summary.json")["statistic"]
    assert (totals["passed"], totals["total"]) == (outcomes(second).count("passed"), len(outcomes(second)))
    assert len(embedded(report, "widgets/history-trend.json")) == 2
    assert len(embedded(Path("simulated/allure-report/index.html"), "widgets/history-trend.json")) == 1
    assert "googletagmanager" not in report.read_text()
