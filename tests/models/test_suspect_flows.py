"""Flows that were given as benign and may not be are listed for review."""

import numpy as np
import pyarrow as pa

from ml.models.manifest import MAX_SUSPECTS, TrainingReport
from ml.models.suspect_flows import attack_like_flows, unsupported_flows
from ml.models.train_options import TrainOptions
from ml.preparation.splits import split_examples
from ml.training import train
from tests.models.generated import Stream, examples_of, labelled, plain_flows
from tests.models.test_support import calls, read


def as_benign(flows, label, count):
    wrong = flows.filter(flows["label"].to_numpy() == label).slice(0, count).drop_columns(["label", "group"])
    return labelled(dict(zip(wrong.column_names, wrong.columns, strict=True)), np.full(count, "benign"))


def test_mislabelled_flows_are_listed_with_what_they_resemble_unless_they_are_test_rows():
    flows = plain_flows()
    flows = pa.concat_tables([flows, as_benign(flows, "flood", 6), as_benign(plain_flows(seed=1), "scan", 6)])
    trained = train(Stream(flows), "flows", TrainOptions(without=["dense"]))
    whys = ["Equal to a flow labelled flood"] * 6 + ["Resembles scan"] * 6
    expected = {row: why for row, why in enumerate(whys, 2000) if row not in trained.test_rows}
    suspects = trained.report.suspect_flows
    assert 6 < len(expected) < 12
    assert {each.row: each.why for each in suspects.listed if each.row >= 2000} == expected
    assert suspects.flows <= len(expected) + 2


def test_the_list_is_bounded_and_counts_the_rest(trained):
    examples = examples_of(pa.concat_tables([plain_flows(), as_benign(plain_flows(seed=1), "flood", 300)]))
    suspects = attack_like_flows(trained("trees").model, examples, split_examples(examples, TrainOptions()), None)
    assert len(suspects.listed) == MAX_SUSPECTS
    assert 220 < suspects.flows < 300


def test_a_baseline_lists_each_conversation_that_it_left_out_once():
    examples, split = read(calls(40))
    first = unsupported_flows(examples).listed[0]
    assert (first.row >= 1500, first.flows, first.reason) == (True, 40 - (split.test >= 1500).sum(), "unsupported")


def test_a_report_from_before_the_list_still_opens(trained):
    older = trained("trees").report.model_dump_json(exclude={"suspect_flows"})
    assert TrainingReport.model_validate_json(older).suspect_flows is None
