"""Explanations of every recipe, on flows where `size` and `gap` decide the label."""

from itertools import permutations

import numpy as np
import pytest

from app.explanations.flows import stored_flow
from app.store.tables import Job
from ml.explain.background import background_of
from ml.explain.counterfactuals import nearest_benign, rescore
from ml.explain.flow import explain, learner_answers, require_explained_flow
from ml.explain.reason import reason_for
from ml.explain.shapley import shap_values
from ml.flows.storage import write_table
from ml.models.archive import save_model
from ml.models.recipes import RECIPES
from tests.desk import new_desk
from tests.explanations.stock import add_model_file, add_run
from tests.models.generated import plain_flows, timed_flows

FLOWS = plain_flows(400, seed=1)
BOTH = FLOWS.slice(FLOWS["label"].to_pylist().index("rare"), 1)


@pytest.fixture(params=[name for name, recipe in RECIPES.items() if recipe.needs_labels])
def model(request, trained):
    return trained(request.param).model


def test_every_method_ranks_the_deciding_features_first(model):
    for method in ("shap", "lime"):
        assert {feature["name"] for feature in explain(model, BOTH, method, {})["features"][:2]} == {"size", "gap"}
    assert {cue.name for cue in reason_for(model, require_explained_flow(model, BOTH), {}).features[:2]} == {
        "size",
        "gap",
    }


def test_the_nearest_benign_flows_values_of_the_deciding_features_end_the_alert(model):
    subject = require_explained_flow(model, BOTH)
    nearest = nearest_benign(model, subject)
    edits = {model.columns[at]: str(nearest.values[at]) for at in nearest.enough}
    if (at := model.columns.index("table:service")) in nearest.enough:
        edits["table:service"] = background_of(model).name_of(at, nearest.values[at])
    assert edits.keys() >= {"table:size", "table:gap"}
    assert rescore(model, subject, edits).decisions()["alert"].to_pylist() == [False]


@pytest.mark.parametrize("pathway", ["trees", "network", "agreement"])
def test_shap_values_are_shapleys_with_a_category_as_one_feature(trained, pathway):
    model = trained("fused").model
    index, usual = model.pathways.index(pathway), background_of(model)
    flow, background = usual.filled(model.values(BOTH)), usual.filled(model.background)
    orders, exact = list(permutations(range(flow.shape[1]))), np.zeros(flow.shape[1])
    for order in orders:
        taken = np.argsort(order) < np.arange(len(order) + 1)[:, None]
        rows = np.where(taken[:, None], flow, background).reshape(-1, flow.shape[1])
        exact[list(order)] += np.diff(model.raw_scores(rows, index).reshape(len(taken), -1).mean(axis=1)) / len(orders)
    np.testing.assert_allclose(shap_values(model, flow, index)[1], exact, atol=0.01 * exact.sum())


def test_lime_repeats_with_its_seed_and_crosses_the_threshold(trained):
    first, again, other = (explain(trained("trees").model, BOTH, "lime", {}, seed=seed) for seed in (0, 0, 1))
    assert first == again != other
    assert 0.1 < first["alerting"] < 0.9
    conditions = {feature["name"]: feature["condition"] for feature in first["features"]}
    assert conditions["service"] == f"service is {BOTH['table:service'][0]}"
    assert float(conditions["size"].removeprefix("size > ")) < BOTH["table:size"][0].as_py()


def test_the_learner_that_decided_comes_first(trained):
    model = trained("ensemble").model
    answers = learner_answers(model, require_explained_flow(model, BOTH))
    assert {answer["learner"] for answer in answers} == {"CNN", "LSTM", "Feed-forward"}
    assert sum(answer["share"] for answer in answers) == pytest.approx(1)
    assert answers[0]["share"] == max(answer["share"] for answer in answers)
    assert answers[0]["answer"] == model.score(BOTH)["family"][0].as_py()


@pytest.mark.long
def test_a_follow_up_is_blamed_on_the_flow_before_it_on_the_page_and_by_a_gradient_job(windowed, tmp_path):
    flows = timed_flows(400, seed=1)
    row = flows["label"].to_pylist().index("follow-up", 200)
    before = max(at for at in range(row) if flows["src_ip"][at] == flows["src_ip"][row])
    save_model(windowed.model, windowed.report, tmp_path / "model")
    write_table([flows], tmp_path / "flows.parquet")
    assert windowed.report.shap[0].explainer == "GradientSHAP"
    with new_desk(tmp_path) as desk:
        with desk.app.app_context():
            run = add_run(add_model_file(tmp_path / "model"), tmp_path / "flows.parquet").id
        for _ in range(2):
            assert desk.client.post(f"/runs/{run}/flows/{row}/gradients").status_code == 302
        (job,) = (job for job in desk.rows(Job, kind="explain") if job.request)
        assert desk.ended(job.id).state == "done"
        page = desk.text(f"/runs/{run}/flows/{row}")
    with desk.app.app_context():
        flow = stored_flow(run, row)
        strongest, gradients = flow.window[0], flow.kept("gradient")
    assert (strongest["row"], strongest["back"]) == (before, 1)
    assert "Which earlier flows mattered" in page
    assert "heatmap" in page
    weights = np.array([gradients["window"][name] for name in ("size", "noise")])
    assert np.unravel_index(weights.argmax(), weights.shape) == (0, weights.shape[1] - 2)
    assert weights.sum() == pytest.approx(gradients["output"] - gradients["base"], rel=0.3)
