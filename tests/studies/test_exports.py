import base64
import csv
import io
import json
import re

import pytest
from click.testing import CliRunner
from PIL import Image

from app.cli import main
from app.studies.charts import page_chart
from app.studies.exports import exports
from ml.studies.result import Axis, Estimate, StudyReport, bars, table

NAMES = ["=SUM(A1:A9)", "<script>alert(1)</script>", r"$\nonsense{$", "_hidden"]


@pytest.fixture(scope="module")
def result():
    rows = [[name, Estimate(value=-0.25, low=-0.5, high=0.5), float("nan")] for name in NAMES]
    items = [
        table("Odd names", [("Class", "text"), ("Change", "points"), (NAMES[0], "share")], rows),
        bars("Odd bars", Axis(title="Share", format="share"), NAMES, {name: [0.1, None, 0.3, 1] for name in NAMES}),
    ]
    return StudyReport(study="compare", title=NAMES[1], protocol=[NAMES[1]], items=items)


def test_csv_keeps_formulas_as_text_and_numbers_as_numbers(result):
    header, first, *_ = csv.reader(io.StringIO(exports(result)["01-odd-names.csv"]().decode()))
    assert header == ["Class", "Change", "Change, low", "Change, high", "'=SUM(A1:A9)"]
    assert first == ["'=SUM(A1:A9)", "-0.25", "-0.5", "0.5", ""]


def test_png_is_300_dpi_whatever_the_names(result):
    image = Image.open(io.BytesIO(exports(result)["02-odd-bars.png"]()))
    assert image.info["dpi"] == pytest.approx((300, 300), abs=0.1) and image.width == 2100


def test_the_report_is_self_contained_and_names_stay_text(result):
    report = exports(result)["report.html"]().decode()
    assert "<script" not in report and "&lt;script&gt;" in report
    (source,) = re.findall(r'(?:src|href)="([^"]*)"', report)
    drawing = base64.b64decode(source.removeprefix("data:image/svg+xml;base64,")).decode()
    assert "<svg" in drawing and "<script" not in drawing
    assert "<script" not in page_chart(result.items[1]).data[1].name


def test_the_command_writes_every_export_and_resumes(flows, tmp_path):
    command = ["study", "ablation", str(flows), "--out", str(tmp_path), "--recipe", "trees", "--balancer", "smote"]
    first = CliRunner().invoke(main, [*command, "--folds", "2", "--json"])
    assert json.loads(first.stdout)["options"]["folds"] == 2
    assert {"report.html", "01-scores.csv", "03-paired-differences.png"} <= {path.name for path in tmp_path.iterdir()}
    again = CliRunner().invoke(main, [*command, "--folds", "2"])
    assert again.stderr.count("kept from an earlier run") == 4 and "without balancer" in again.stdout


def test_the_command_refuses_bad_options_in_one_line(flows, tmp_path):
    refused = CliRunner().invoke(main, ["study", "compare", str(flows), "--out", str(tmp_path), "--folds", "0"])
    assert refused.exit_code == 2 and refused.stderr.startswith("Error: Check folds")
