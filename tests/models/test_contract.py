"""What every recipe must do, and every detector that is in none."""

import numpy as np
import pyarrow as pa
import pytest

from ml.detectors import DETECTORS
from ml.explain.flow import attention_weights, explain, pathway_scores, reconstruction_errors
from ml.models.archive import load_model, load_report, save_model
from ml.models.recipes import RECIPES
from ml.preparation.encoding import to_inputs
from tests.models.generated import DECISIVE, batches, plain_flows

FLOWS = plain_flows(400, seed=1)
FLOOD = FLOWS.slice(FLOWS["label"].to_pylist().index("flood"), 1)
ATTENTION = {
    "dense": ["Features"],
    "cnn-gru": ["Features", "GRU steps"],
    "sequence": ["Flows in the window"],
    "ensemble": ["Learners", "Features"],
}
IN_RECIPES = {name for recipe in RECIPES.values() for name in recipe.detectors}
TRAININGS = {name: [name] for name, recipe in RECIPES.items() if recipe.needs_labels} | {
    name: ["trees", *["trees"] * listing.combines, name]
    for name, listing in DETECTORS.items()
    if name not in IN_RECIPES
}
"""A recipe, then any detectors in place of its own."""


@pytest.fixture(params=TRAININGS.values(), ids=TRAININGS)
def result(request, trained):
    return trained(*request.param)


def with_column(flows, name, values):
    return flows.set_column(flows.column_names.index(name), name, pa.array(values))


def test_finds_and_names_attacks_on_new_flows(result):
    decisions, truth = result.model.score(FLOWS).to_pandas(), FLOWS["label"].to_numpy()
    assert decisions["alert"][truth != "benign"].mean() > 0.95
    assert decisions["alert"][truth == "benign"].mean() < 0.04
    names_families = result.report.evaluation.multiclass.rankings or set(result.model.manifest.detectors) <= IN_RECIPES
    expected = truth if names_families else np.where(truth == "benign", "benign", "unknown")
    assert (decisions["family"] == expected).mean() > 0.9
    assert (decisions["alert"] == (decisions["score"] >= 0.5)).all()
    assert decisions["score"].between(0, 1).all()


def test_a_score_depends_on_neither_order_nor_batch_nor_label(result):
    scores = result.model.score(FLOWS)["score"].to_numpy()
    order, scorer = np.random.default_rng(0).permutation(FLOWS.num_rows), result.model.scorer()
    shuffled = pa.concat_tables(map(scorer.score, batches(FLOWS.take(order), 57)))
    np.testing.assert_allclose(shuffled["score"].to_numpy(), scores[order], atol=1e-4)
    assert result.model.score(FLOWS.drop_columns(["label", "group"])) == result.model.score(FLOWS)


def test_scores_wild_missing_and_unseen_values(result):
    odd = with_column(FLOWS.slice(0, 3), "table:size", [1e300, -1e300, None])
    scores = result.model.score(with_column(odd, "table:service", ["gopher", None, "dns"]))["score"].to_numpy()
    assert ((scores >= 0) & (scores <= 1)).all()
    assert result.model.score(FLOWS.slice(0, 0)).num_rows == 0


def test_survives_its_file(result, tmp_path):
    save_model(result.model, result.report, tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    assert loaded.score(FLOWS) == result.model.score(FLOWS)
    assert attention_weights(loaded, FLOOD) == attention_weights(result.model, FLOOD)
    assert load_report(tmp_path / "model") == result.report


def test_fills_the_report(result):
    report, manifest = result.report, result.model.manifest
    assert report.evaluation.flows == manifest.split["test"] == len(result.test_rows)
    assert report.evaluation.seen == 0
    assert (report.baseline is None) == (list(manifest.detectors) == ["trees"])
    if set(manifest.detectors) <= IN_RECIPES:
        titles = [title for name in manifest.detectors for title in ATTENTION.get(name, [])]
        assert report.history and [summary.title for summary in report.attention] == titles
    assert all({"loss", "val_loss"} <= set(epoch) for epochs in report.history.values() for epoch in epochs)
    assert [summary.pathway for summary in report.shap] == result.model.pathways
    for summary in report.attention:
        weights = np.array([summary.classes[name] for name in manifest.classes])
        assert weights.shape[1] == len(summary.labels)
        np.testing.assert_allclose(weights.sum(axis=1), 1, atol=1e-3)


@pytest.mark.parametrize("method", ["shap", "lime"])
def test_explains_by_the_deciding_feature(result, method):
    explanation = explain(result.model, FLOOD, method, {"table:size": " Size"})
    strongest = explanation["features"][0]
    assert (strongest["column"], strongest["value"]) == (" Size", FLOOD["table:size"][0].as_py())
    assert strongest["weight"] > 0
    assert explanation["output"] in [pathway["raw"] for pathway in pathway_scores(result.model, FLOOD)]
    if method == "shap":
        total = explanation["base"] + sum(feature["weight"] for feature in explanation["features"])
        assert total == pytest.approx(explanation["output"], abs=1e-3)
    else:
        assert explanation["fit"] > 0.5


def test_reconstruction_errors_add_up_to_the_autoencoders_score(trained):
    model, odd = trained("hybrid").model, with_column(FLOOD, "table:noise", [-1e12])
    errors = {entry["name"]: entry for entry in reconstruction_errors(model, odd, {})}
    assert errors["noise"]["error"] > 10 * errors["noise"]["benign_error"]
    assert sum(entry["weight"] for entry in errors.values()) == pytest.approx(1)
    mean = sum(entry["error"] for entry in errors.values()) / sum(feature.width for feature in model.manifest.features)
    assert np.log(mean) == pytest.approx(pathway_scores(model, odd)[1]["raw"], abs=1e-3)
    assert "autoencoder" in model.score(odd)["pathway"][0].as_py()
    assert reconstruction_errors(trained("trees").model, odd, {}) == []


def test_the_ensemble_answers_with_the_gated_sum_of_its_learners(trained):
    model = trained("ensemble").model
    (ensemble,), values = model.detectors, model.values(FLOWS)
    gate, features = model.attention(values)
    learners = ensemble.learners(to_inputs(model.manifest.features, values))
    mixed = sum(gate.weights[:, [index]] * learners[name] for index, name in enumerate(gate.labels))
    np.testing.assert_allclose(model.assess(values, every_family=True).probabilities, mixed, atol=1e-4)
    assert gate.weights.std(axis=0).max() > 1e-3
    assert {f"table:{name}" for name in features.labels} > DECISIVE
