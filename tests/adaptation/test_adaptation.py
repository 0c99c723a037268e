import csv
import json
from datetime import timedelta

import numpy as np
import pyarrow as pa
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from app.cli import main
from ml.adaptation.active_learning import propose
from ml.adaptation.budget import precision, with_budget
from ml.adaptation.label_training import learn
from ml.adaptation.labels import read_labels, with_labels
from ml.adaptation.options import LearnOptions, ProposeOptions, RecalibrateOptions
from ml.adaptation.recalibration import recalibrate
from ml.adaptation.sampling import InMemoryStream, sample_of, unlabelled
from ml.errors import InputError
from ml.evaluation.drift import in_periods, measure_drift
from ml.flows.storage import write_table
from ml.models.archive import load_model, save_model
from ml.pipeline.files import Scoring
from ml.runtime.progress import Progress
from tests.adaptation.site import flagged, flows
from tests.behaviours import traffic


def reloaded(adapted, folder):
    save_model(adapted.model, adapted.report, folder / "model.flowglass")
    return load_model(folder / "model.flowglass")


def test_recalibration_keeps_the_budget_on_another_network_and_still_finds_known_attacks(lab, tmp_path):
    before = lab.model.manifest.model_dump()
    site = unlabelled(flows(1, web=1500, video=1500))
    model = reloaded(recalibrate(lab, InMemoryStream(site), "the site", RecalibrateOptions(), Progress()), tmp_path)
    later = flows(2, web=2000, video=2000)
    assert flagged(lab.model, later) > 0.4
    assert flagged(model, later) < 0.025
    assert flagged(model, flows(3, theft=200)) > 0.95
    scorers = [each.scorer() for each in (lab.model, model)]
    assert [bool(scorer.score(later) and scorer.warning) for scorer in scorers] == [True, False]
    assert lab.model.manifest.model_dump() == before


def test_recalibration_leaves_out_what_a_behaviour_claims_or_a_label_calls_an_attack(lab):
    site = flows(1, web=400, theft=300).drop_columns("flowglass:noise")
    scan = traffic.flows(np.arange(500) / 50, "10.0.0.9", "10.0.0.7", np.arange(1, 501), **traffic.REFUSED)
    both = pa.concat_tables([site, scan.append_column("group", scan["label"])])
    adapted = recalibrate(lab, InMemoryStream(both), "the site", RecalibrateOptions(), Progress())
    assert adapted.model.manifest.adapted == ["Recalibrated on 400 ordinary flows of the site."]
    with pytest.raises(InputError, match="needs 100 ordinary flows"):
        recalibrate(lab, InMemoryStream(flows(web=50)), "a few", RecalibrateOptions(), Progress())


def test_a_few_labels_add_a_new_attack_exclude_a_false_alarm_and_keep_what_was_known(lab, tmp_path):
    site = flows(1, web=3000, backup=60, shell=40)
    labels = np.where(np.random.default_rng(0).random(site.num_rows) < 0.05, "benign", None)
    odd = site["dst_port"].to_numpy() != 443
    labels[odd] = site["label"].to_numpy()[odd]
    model = reloaded(learn(lab.model, with_labels(site, list(labels)), "site", LearnOptions(), Progress()), tmp_path)
    assert f"{sum(map(bool, labels))} labelled flows of site, 40 of them attacks" in model.manifest.adapted[0]
    assert flagged(lab.model, flows(2, backup=100)) > 0.9
    assert flagged(model, flows(2, backup=100)) < 0.1
    assert flagged(model, flows(2, web=3000)) < 0.03
    for kind, family in (("shell", "backdoor"), ("theft", "data theft")):
        assert model.score(flows(2, **{kind: 100}))["family"].to_pylist().count(family) > 90, kind
    assert "flowglass:noise" in model.columns


def test_proposals_reach_rare_traffic_and_never_repeat(lab):
    site = flows(1, web=3000, shell=6, video=6)
    site = pa.concat_tables([site, site])
    asked = np.zeros(site.num_rows, bool)
    first = propose(lab.model, unlabelled(site), asked, ProposeOptions(count=30))
    assert {"backdoor", "benign"} <= set(site["label"].take(first).to_pylist())
    asked[first] = True
    second = propose(lab.model, unlabelled(site), asked, ProposeOptions(count=30))
    assert len({*first % 3012, *second % 3012}) == len(first) + len(second) > 50


def test_a_budget_moves_thresholds_alone_and_its_own_rate_changes_nothing(lab):
    same, strict = (with_budget(lab.model, rate) for rate in (0.01, 0.002))
    assert same.manifest.thresholds == pytest.approx(lab.model.manifest.thresholds)
    assert strict.detectors is lab.model.detectors
    assert flagged(strict, flows(5, web=5000)) < 0.005 < flagged(lab.model, flows(5, web=5000))
    assert precision(recall=0.9, false_alarms=0.01, base_rate=0.001) == pytest.approx(0.0826, abs=1e-4)


def test_a_file_has_drifted_when_only_its_last_quarter_has(lab):
    late = flows(2, video=1000, days=0.25)
    table = pa.concat_tables([flows(1, web=3000, days=0.75, ago=0.25), late])
    table = pa.concat_tables(Scoring(InMemoryStream(table), model=lab.model.scorer()))
    findings = measure_drift(lab.model, in_periods(table), live=False)
    assert {"dst_bytes", "duration", "alerts"} <= {shift.name for shift in findings.moved}
    assert abs(findings.since - late["time"][0].as_py()) < timedelta(hours=2)


def test_a_sample_is_bounded_keeps_order_and_keeps_every_label():
    table = with_labels(pa.table({"n": range(1000)}), ["benign" if n % 100 == 0 else None for n in range(1000)])
    kept = sample_of([table.slice(at, 70) for at in range(0, 1000, 70)], 50, 0)["n"].to_pylist()
    assert len(kept) == 50
    assert kept == sorted(kept)
    assert set(range(0, 1000, 100)) <= set(kept)


def test_labels_are_read_as_a_spreadsheet_saves_them(tmp_path):
    (tmp_path / "a.csv").write_text("\ufeffRow;Label;note\n4;Port Scan\n7;;x\n9;benign\n;;\n")
    (tmp_path / "b.csv").write_text("Labels for Friday\n\nrow,label\n4,\n9.0,attack\n")
    assert read_labels([tmp_path / "a.csv", tmp_path / "b.csv"]) == {4: "Port Scan", 7: None, 9: "attack"}
    (tmp_path / "c.csv").write_text("row,label\n4,maybe\n")
    with pytest.raises(InputError, match=r"c\.csv: The label 'maybe'"):
        read_labels([tmp_path / "c.csv"])


@given(st.binary(max_size=60) | st.text('0123456789²٣,;"\n\r\0-benign', max_size=40).map(str.encode))
def test_any_label_file_is_read_or_refused(tmp_path_factory, content):
    (path := tmp_path_factory.getbasetemp() / "labels.csv").write_bytes(b"row,label\n" + content)
    try:
        assert all(row >= 0 for row in read_labels([path]))
    except InputError as error:
        assert str(error).startswith("labels.csv: ")


def test_the_commands_adapt_a_model_file_from_start_to_end(lab, tmp_path, monkeypatch):
    def run(line, fails=False):
        result = CliRunner().invoke(main, ["adapt", *line.split()], catch_exceptions=False)
        assert bool(result.exit_code) == fails, result.output
        return result.stderr if fails else result.stdout

    monkeypatch.chdir(tmp_path)
    save_model(lab.model, lab.report, tmp_path / "lab")
    site = flows(1, web=700, video=700, shell=30)
    write_table([unlabelled(site)], tmp_path / "site.parquet")
    write_table([flows(2, web=300, faint=300)], tmp_path / "test.parquet")
    assert json.loads(run("drift lab site.parquet --json"))["drifted"]
    assert "Recalibrated on 1,430" in run("recalibrate lab site.parquet --out home")
    assert "nothing has moved" in run("drift home site.parquet")

    for name, earlier in (("one.csv", ""), ("two.csv", "--labels one.csv")):
        run(f"propose home site.parquet --count 40 --out {name} {earlier}")
        rows = [int(line["row"]) for line in csv.DictReader((tmp_path / name).open())]
        (tmp_path / name).write_text("row,label\n" + "".join(f"{row},{site['label'][row]}\n" for row in rows))
    assert "new .csv file" in run("propose home site.parquet --out one.csv", fails=True)
    assert "give the same files" in run("learn home test.parquet --labels one.csv --out x", fails=True)
    run("learn home site.parquet --labels one.csv --labels two.csv --out taught")
    assert flagged(load_model(tmp_path / "taught"), flows(3, shell=50)) > 0.9

    figures = json.loads(run("budget lab test.parquet --false-alarms 0.001 --out strict --json"))
    assert figures["after"]["flagged"]["faint attack"] < figures["before"]["flagged"]["faint attack"]
    run("budget lab --false-alarms 0.001 --out blind")
    strict, blind = (load_model(tmp_path / name).manifest for name in ("strict", "blind"))
    assert strict.thresholds == blind.thresholds
    assert "already an input" in run("budget lab --false-alarms 0.001 --out lab", fails=True)
