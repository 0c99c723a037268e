"""How faithful, steady and quick explanations are. Times are processor seconds, so other work does not count."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy.stats import spearmanr

from benchmarks.results.markdown import Rows, percent
from benchmarks.results.recipes import PUBLISHED, RECIPES, trained_model
from benchmarks.results.run import CIC_TEST, Run
from ml.detectors.classifier import Classifier
from ml.detectors.onnx_network import GRAPH
from ml.explain.background import background_of
from ml.explain.explained_flow import ExplainedFlow, earlier_flows
from ml.explain.flow import POOR_FIT, attention_weights, explain, require_explained_flow
from ml.explain.lime import FEATURES, fit_local_model
from ml.explain.reason import reason_for
from ml.explain.shapley import shap_values
from ml.models.model import TrainedModel
from ml.models.train_options import TrainOptions
from ml.preparation.encoding import to_inputs
from ml.runtime.progress import Progress
from ml.training import fit_model, read_examples
from tests.models.generated import Stream, labelled

TOP, DRAWS, REFERENCE_SEEDS = 5, 40, 4
DECIDING = {"f3", "f12"}


def alerts_of(model: TrainedModel, flows: pa.Table, count: int) -> Iterator[tuple[pa.Table, pa.Table | None, float]]:
    """A seeded sample of a model's alerts: each flow, the flows before it, and the score that scoring gave it."""
    decisions = model.scorer(lambda: [flows]).score(flows)
    for row in np.random.default_rng(0).permutation(np.flatnonzero(decisions["alert"].to_numpy()))[:count]:
        flow = flows.slice(row, 1)
        yield flow, earlier_flows(model, flow, row, lambda: [flows]), decisions["score"][row].as_py()


def timed(work: Callable[..., Any], *arguments: Any, **settings: Any) -> tuple[Any, float]:
    began = time.process_time()
    return work(*arguments, **settings), time.process_time() - began


def weights_of(model: TrainedModel, explanation: dict[str, Any]) -> np.ndarray:
    found = {feature["name"]: feature["weight"] for feature in explanation["features"]}
    return np.array([found.get(name, 0.0) for name in background_of(model).names])


def with_medians(model: TrainedModel, subject: ExplainedFlow, choices: list[np.ndarray]) -> np.ndarray:
    """The flow once for each choice of columns, with those at their benign medians."""
    values = np.repeat(subject.values, len(choices), axis=0)
    for row, columns in zip(values, choices, strict=True):
        row[columns] = background_of(model).typical[columns]
    return values


def on_alerts(run: Run, recipe: str, count: int = 100) -> dict[str, Any]:
    model, flows = trained_model(run, "cic", recipe), run.flows(CIC_TEST)
    random, found = np.random.default_rng(0), []
    for flow, earlier, score in alerts_of(model, flows, count):
        subject = require_explained_flow(model, flow, earlier)
        _, reason_seconds = timed(reason_for, model, subject, {})
        shap, shap_seconds = timed(explain, model, flow, "shap", {}, earlier)
        lime, lime_seconds = timed(explain, model, flow, "lime", {}, earlier)
        again = explain(model, flow, "lime", {}, earlier, seed=1)
        choices = [np.argsort(-weights_of(model, each))[:TOP] for each in (shap, lime)]
        choices += [random.permutation(len(model.columns))[:TOP] for _ in range(DRAWS)]
        scores = subject.variations(model, with_medians(model, subject, choices)).scores
        # The flow's score is its highest pathway's, and the changes may raise another pathway.
        wins = {
            f"{method}_beats_random_on_{name}": np.mean(each[at] < each[2:])
            for name, each in (("pathway", scores[:, subject.pathway]), ("flow", scores.max(axis=1)))
            for at, method in enumerate(("shap", "lime"))
        }
        tops = [{feature["name"] for feature in each["features"][:TOP]} for each in (lime, again)]
        distance = shap["output"] - shap["base"]
        found.append(
            {
                "pathway": shap["explains"],
                "output": shap["output"],
                "score": score,
                "gap": abs(weights_of(model, shap).sum() / distance - 1),
                **wins,
                "lime_poor": lime["fit"] < POOR_FIT,
                "lime_crosses_threshold": 0 < lime["alerting"] < 1,
                "lime_fit": lime["fit"],
                "lime_shared": len(tops[0] & tops[1]),
                "reason_seconds": reason_seconds,
                "shap_seconds": shap_seconds,
                "lime_seconds": lime_seconds,
            }
        )
    table = pd.DataFrame(found)
    ranked = [each for _, each in table.groupby("pathway") if each["score"].nunique() > 1]
    return {
        "alerts": table["pathway"].value_counts().to_dict(),
        "largest_gap": table["gap"].max(),
        "least_spearman": min(spearmanr(each["output"], each["score"]).statistic for each in ranked),
        **table[[*wins, "lime_poor", "lime_crosses_threshold"]].mean().round(3),
        **table[["lime_fit", "lime_shared", "reason_seconds", "shap_seconds", "lime_seconds"]].median().round(3),
    }


def keras_scores(model: TrainedModel, pathway: int) -> Callable[[np.ndarray], np.ndarray]:
    """A pathway's raw score by Keras's `predict`, checked against the ONNX graph."""
    from ml.explain.gradients import keras_network  # isort: skip
    import keras
    import onnx

    network, detector = keras_network(model, pathway), model.detectors[pathway]
    assert isinstance(detector, Classifier)
    for layer in (layer for layer in network.layers if isinstance(layer, keras.layers.Rescaling)):
        # Its two vectors came from the training flows and are not weights, so only the graph has them.
        graph = onnx.load_from_string(detector.files[GRAPH]).graph
        arrays = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
        layer.scale, layer.offset, *_ = (
            arrays[name].ravel().tolist() for node in graph.node for name in node.input if name in arrays
        )
    head = keras.Model(network.input, network.outputs[0])

    def scores(values: np.ndarray) -> np.ndarray:
        return head.predict(detector.scaling(to_inputs(model.manifest.features, values)), verbose=0)[:, 0]

    np.testing.assert_allclose(scores(model.benign[:100]), model.raw_scores(model.benign[:100], pathway), atol=0.02)
    return scores


def beside_stock(run: Run, recipe: str, count: int = 3) -> dict[str, Any]:
    """On the model's first network. `error` is the distance to the mean of four other seeds, over that mean's size."""
    import shap
    from lime.lime_tabular import LimeTabularExplainer

    model, flows = trained_model(run, "cic", recipe), run.flows(CIC_TEST)
    pathway = next(at for at, detector in enumerate(model.detectors) if isinstance(detector, Classifier))
    usual, predict = background_of(model), keras_scores(model, pathway)
    kernel = shap.KernelExplainer(predict, usual.filled(model.background))
    tabular = LimeTabularExplainer(usual.flows, mode="regression", random_state=0)
    found: dict[str, list[dict[str, float]]] = defaultdict(list)
    for flow, *_ in alerts_of(model, flows, count):
        subject = require_explained_flow(model, flow)
        values = usual.filled(subject.values)
        reference = np.mean([shap_values(model, values, pathway, seed=1 + at)[1] for at in range(REFERENCE_SEEDS)], 0)
        (_, ours), our_seconds = timed(shap_values, model, values, pathway)
        stock, stock_seconds = timed(kernel.shap_values, values[0])
        local, local_seconds = timed(fit_local_model, model, values, pathway)
        plain, plain_seconds = timed(tabular.explain_instance, values[0], predict, num_features=FEATURES)
        local_weights, plain_weights = (
            np.array([each.get(at, 0.0) for at in range(len(ours))])
            for each in (local.weights, dict(plain.local_exp[1]))
        )
        errors = [np.linalg.norm(each - reference) / np.linalg.norm(reference) for each in (ours, stock)]
        for name, weights, seconds, figure in (
            ("shap", ours, our_seconds, {"error": errors[0]}),
            ("stock_shap", stock, stock_seconds, {"error": errors[1]}),
            ("lime", local_weights, local_seconds, {"fit": local.fit}),
            ("stock_lime", plain_weights, plain_seconds, {"fit": plain.score}),
        ):
            (lowered,) = model.raw_scores(with_medians(model, subject, [np.argsort(-weights)[:TOP]]), pathway)
            found[name].append({"seconds": seconds, "drop": subject.assessment.raw[0, pathway] - lowered, **figure})
    medians = {name: pd.DataFrame(each).astype(float).median().round(3).to_dict() for name, each in found.items()}
    speeds = {
        f"{name}_times": medians[f"stock_{name}"]["seconds"] / medians[name]["seconds"] for name in ("shap", "lime")
    }
    return {"pathway": model.pathways[pathway], **speeds, **medians}


def generated_flows(seed: int, count: int = 4_000) -> pa.Table:
    """Twenty heavy-tailed features in correlated pairs. A flow is an attack when both deciding ones are high."""
    random = np.random.default_rng(seed)
    logs = 0.7**0.5 * np.repeat(random.standard_normal((count, 10)), 2, 1) + 0.3**0.5 * random.standard_normal(
        (count, 20)
    )
    columns = {f"f{at}": np.exp(4 + 1.5 * column) for at, column in enumerate(logs.T)}
    labels = np.where(np.all([columns[name] > np.exp(4.3) for name in DECIDING], axis=0), "attack", "benign")
    return labelled({f"table:{name}": column for name, column in columns.items()}, labels)


def on_generated(run: Run, recipe: str, count: int = 10) -> dict[str, Any]:
    """For each method, whether the two rank first over all the alerts, and the share of alerts on which they do."""
    options = TrainOptions(recipe=recipe, epochs=8, selector="none", balancer="none", capture_order=True)
    (examples, split), flows = read_examples(Stream(generated_flows(0)), options, Progress()), generated_flows(1)
    model = fit_model(examples, split, "generated", options, Progress())
    names, sizes = background_of(model).names, defaultdict(list)
    alerting = np.flatnonzero(model.scorer(capture_order=True).score(flows)["alert"].to_numpy())
    gradients = None
    if model.windowed:
        from ml.explain.gradients import WindowGradients

        gradients = WindowGradients(model, 0)
    for row in alerting[:count]:
        flow = flows.slice(row, 1)
        earlier = earlier_flows(model, flow, row, lambda: [flows], capture_order=True)
        subject = require_explained_flow(model, flow, earlier)
        for method in ("shap", "lime"):
            sizes[method].append(np.abs(weights_of(model, explain(model, flow, method, {}, earlier))))
        cues = [cue.name for cue in reason_for(model, subject, {}).features]
        sizes["reason"].append(np.array([1 / (1 + cues.index(name)) if name in cues else 0 for name in names]))
        if gradients:
            sizes["gradient"].append(np.abs(gradients.weights(subject.values, subject.windows).sum(axis=0)))
        sizes["attention"] += [each["weights"] for each in attention_weights(model, flow) if each["labels"] == names]

    def first(weights: Any) -> bool:
        return {names[at] for at in np.argsort(weights)[-2:]} == DECIDING

    return {
        method: {"overall": first(np.mean(each, axis=0)), "alerts": np.mean(list(map(first, each)))}
        for method, each in sizes.items()
        if each
    }


def alerts_table(run: Run) -> Rows:
    yield [
        *("Recipe", "SHAP's top five beat chance", "LIME's", "Both, on the flow's own score", "LIME's median fit"),
        *("Fits under 0.5", "Top five that two seeds share", "Reason", "SHAP", "LIME"),
    ]
    for recipe in RECIPES:
        found = run.step(on_alerts, recipe)
        yield [
            f"`{recipe}`",
            *(percent(found[f"{method}_beats_random_on_pathway"]) for method in ("shap", "lime")),
            ", ".join(percent(found[f"{method}_beats_random_on_flow"], 0) for method in ("shap", "lime")),
            f"{found['lime_fit']:.2f}",
            percent(found["lime_poor"], 0),
            f"{found['lime_shared']:g}",
            *(f"{1000 * found[f'{method}_seconds']:.0f} ms" for method in ("reason", "shap", "lime")),
        ]


def stock_table(run: Run) -> Rows:
    yield ["Network of", "SHAP, times as fast", "Error", "Drop", "LIME, times as fast", "Fit", "Drop"]
    for recipe in ("fused", *PUBLISHED):
        found, cells = run.step(beside_stock, recipe), [f"`{recipe}`"]
        for method, quality in (("shap", "error"), ("lime", "fit")):
            ours, stock = found[method], found[f"stock_{method}"]
            cells += [
                f"{found[f'{method}_times']:.1f}",
                f"{ours[quality]:.2f}, {stock[quality]:.2f}",
                f"{ours['drop']:.1f}, {stock['drop']:.1f}",
            ]
        yield cells


def generated_table(run: Run) -> Rows:
    methods = {"shap": "SHAP", "lime": "LIME", "gradient": "GradientSHAP", "reason": "Reason", "attention": "Attention"}
    yield ["Recipe", *methods.values()]
    for recipe in RECIPES:
        found = run.step(on_generated, recipe)
        cells = {
            name: percent(each["alerts"], 0) + " (not overall)" * (not each["overall"]) for name, each in found.items()
        }
        yield [f"`{recipe}`", *(cells.get(name, "") for name in methods)]
