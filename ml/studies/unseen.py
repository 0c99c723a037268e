"""Attack classes that no fitted step has seen: named ones, those that stand furthest apart, or each in turn."""

from collections.abc import Iterable, Sequence
from functools import partial

from ml.errors import InputError
from ml.evaluation.metrics import NO_ALERT
from ml.models.train_options import NONE
from ml.preparation.examples import Examples
from ml.preparation.splits import split_examples
from ml.selection.collinearity import HIGH
from ml.studies.class_holdout import (
    BUDGETS,
    PERCENTILES,
    DetectionCounts,
    Separations,
    WithholdingResult,
    separations,
    withhold,
)
from ml.studies.embedding import tsne_chart
from ml.studies.importance import SHAP_FLOWS, weights_chart
from ml.studies.model_comparison import roc_curves
from ml.studies.result import Axis, CellFormat, Chart, ResultTable, Series, StudyFindings, bars, table
from ml.studies.runner import StudyContext
from ml.studies.statistics import RESAMPLES, bootstrap_share, exact_share, mean_and_std
from ml.studies.trials import fold_protocol

MAX_SEPARATED = 3
Items = list[ResultTable | Chart]


def run(context: StudyContext) -> StudyFindings:
    options, examples = context.options, context.read(context.data)
    if len(examples.classes) < 3:
        raise InputError("Withholding needs at least two attack classes, so that one is left to train on.")
    if not options.withhold and options.choose == "each":
        return _each_in_turn(context, examples)
    names, protocol, scores = options.withhold, [], Items()
    if not names:
        context.expect(3)
        found = context.step(
            "Scoring class separation", Separations, partial(separations, examples, options.train_options())
        )
        names, scores = _best_separated(found)
        protocol = [
            f"Withheld for their separation scores: {', '.join(names)}. They were picked because they stand apart, so "
            "they are the easy case; withhold each class in turn for the rest."
        ]
    context.expect(2)
    training = options.train_options(withhold=names)
    work = partial(withhold, examples, baselines=True, detail=True)
    outcome = context.step(f"Withholding {', '.join(names)}", WithholdingResult, partial(work, training))
    others = dict(outcome.baselines)
    if len(outcome.uncorrelated) < len(outcome.columns):
        again = options.train_options(withhold=names, selector=NONE, columns=outcome.uncorrelated)
        rerun = partial(work, again, baselines=False, detail=False)
        others = {
            "without high-VIF features": context.step("Without high-VIF features", WithholdingResult, rerun).model
        } | others
        protocol.append(
            f"The rerun drops the feature with the highest variance inflation factor (VIF) until none is over {HIGH}, "
            f"which leaves {len(outcome.uncorrelated)} of {len(outcome.columns)}."
        )
    return StudyFindings(
        protocol=[
            *fold_protocol(context, examples, [split_examples(examples, training)]),
            *protocol,
            _baselines(options.recipe),
        ],
        items=[
            *_detection([outcome], options.seed),
            _detectors({options.recipe: [outcome.model]} | {name: [run_counts] for name, run_counts in others.items()}),
            *scores,
            _pathways([outcome]),
            *_pictures(outcome),
            *_sweep([outcome]),
        ],
    )


def _each_in_turn(context: StudyContext, examples: Examples) -> StudyFindings:
    options, attacks = context.options, examples.classes[1:]
    context.expect(len(attacks))
    outcomes = [
        context.step(
            f"Withholding {name}",
            WithholdingResult,
            partial(withhold, examples, options.train_options(withhold=[name]), baselines=True, detail=False),
        )
        for name in attacks
    ]
    counts_by_run = {options.recipe: [outcome.model for outcome in outcomes]}
    counts_by_run |= {name: [outcome.baselines[name] for outcome in outcomes] for name in outcomes[0].baselines}
    return StudyFindings(
        protocol=[
            *fold_protocol(context, examples, [split_examples(examples, options)]),
            f"Each of the {len(attacks)} attack classes is withheld in turn: all its flows move to the test part, and "
            "everything is fitted afresh.",
            _baselines(options.recipe),
        ],
        items=[*_detection(outcomes, options.seed), _detectors(counts_by_run), _pathways(outcomes), *_sweep(outcomes)],
    )


def _baselines(recipe: str) -> str:
    return f"The four baselines learn every known class without labels, on the {recipe} recipe's features and budget."


def _best_separated(found: Separations) -> tuple[list[str], Items]:
    ranked = sorted(found.scores.items(), key=lambda pair: -(pair[1] or 0))
    names = [name for name, score in ranked[: min(MAX_SEPARATED, len(ranked) // 2)] if (score or 0) > 1]
    if not names:
        raise InputError("No attack class has a separation score above 1; name the classes to withhold.")
    note = (
        f"In {found.space}, on the training flows of a model that knew every class. The best above 1 are withheld: "
        f"at most {MAX_SEPARATED}, and at most half of the attack classes."
    )
    rows = ([name, score, "yes" if name in names else "no"] for name, score in ranked)
    return names, [
        table("Separation scores", [("Class", "text"), ("Score", "number"), ("Withheld", "text")], rows, note)
    ]


def _share(counts: tuple[int, int]) -> float | None:
    return counts[0] / counts[1] if counts[1] else None


def _mean(pairs: Iterable[tuple[int, int]]) -> float | None:
    return mean_and_std(map(_share, pairs)).value


def _detection(outcomes: Sequence[WithholdingResult], seed: int) -> Items:
    lines = [
        (name, counts, outcome.model, outcome.separations[name])
        for outcome in outcomes
        for name, counts in outcome.model.withheld.items()
    ]
    if len(outcomes) < len(lines):
        lines.append(("all withheld", outcomes[0].model.overall, outcomes[0].model, None))
    columns: list[tuple[str, CellFormat]] = [
        ("Class", "text"),
        ("Flows", "count"),
        ("Detected (exact)", "share"),
        ("Detected (bootstrap)", "share"),
        ("Benign flagged", "share"),
        ("Separation", "number"),
    ]
    rows = (
        [name, counts[1], exact_share(*counts), bootstrap_share(*counts, seed), exact_share(*run_counts.benign), score]
        for name, counts, run_counts, score in lines
    )
    note = (
        f"With 95% intervals: Clopper-Pearson, and {RESAMPLES:,} bootstrap resamples, which claim certainty when all "
        f"or none of a small class is detected. Separation is measured in {outcomes[0].space}: above 1, a class is "
        "further from every known class than it is wide."
    )
    title, detected = "Detection of withheld classes", [exact_share(*line[1]) for line in lines]
    axis, whiskers = Axis(title="Flows detected", format="share"), "Whiskers show exact 95% intervals."
    return [
        table(title, columns, rows, note),
        bars(title, axis, (line[0] for line in lines), {"detected": detected}, whiskers),
    ]


def _rates_table(title: str, heading: str, groups: dict[str, list[DetectionCounts]], note: str) -> ResultTable:
    """Detection by class where they were withheld together, and only its mean where there was a run for each."""
    first = next(iter(groups.values()))
    classes = list(first[0].withheld) if len(first) == 1 and len(first[0].withheld) > 1 else []
    titles = ["Benign flagged", "Withheld detected", *classes, "Known attacks flagged"]
    rows = [
        [
            name,
            _mean(run_counts.benign for run_counts in counts_by_run),
            _mean(run_counts.overall for run_counts in counts_by_run),
            *(_share(counts_by_run[0].withheld[kind]) for kind in classes),
            _mean(run_counts.known for run_counts in counts_by_run),
        ]
        for name, counts_by_run in groups.items()
    ]
    columns: list[tuple[str, CellFormat]] = [(title, "share") for title in titles]
    return table(
        title, [(heading, "text"), *columns], rows, note + " Means over the withheld classes." * (len(first) > 1)
    )


def _detectors(counts_by_run: dict[str, list[DetectionCounts]]) -> ResultTable:
    note = "ROC-AUC is how well the scores tell withheld flows from benign ones: 1 is perfect, and 0.5 is chance."
    found = _rates_table("Against the baselines", "Detector", counts_by_run, note)
    found.columns.append(("ROC-AUC", "number"))
    for row, runs in zip(found.rows, counts_by_run.values(), strict=True):
        row.append(mean_and_std(run_counts.roc_auc for run_counts in runs).value)
    return found


def _pathways(outcomes: Sequence[WithholdingResult]) -> Chart:
    counts = {name: fired for outcome in outcomes for name, fired in outcome.pathways.items()}
    pathways = sorted({name for fired in counts.values() for name in fired}, key=lambda name: (name == NO_ALERT, name))
    shares = {name: [fired.get(name, 0) / sum(fired.values()) for fired in counts.values()] for name in pathways}
    chart = bars("Which pathway fired", Axis(title="Share of the class's flows", format="share"), counts, {**shares})
    return chart.model_copy(update={"kind": "stacked bars"})


def _sweep(outcomes: Sequence[WithholdingResult]) -> Items:
    groups = {f"p{level}": [outcome.sweep[at] for outcome in outcomes] for at, level in enumerate(PERCENTILES)}
    note = "Every pathway's threshold at one percentile of the benign scores that set it. None is chosen from this."
    swept = _rates_table("Threshold sweep", "Percentile", groups, note)
    series = [
        Series.model_validate({"name": name, "x": list(PERCENTILES), "y": [row[at] for row in swept.rows]})
        for at, (name, _) in enumerate(swept.columns[:-1])
        if at
    ]
    x, y = (
        Axis(title="Threshold, as a percentile of benign scores", format="count"),
        Axis(title="Flows flagged", format="share"),
    )
    budgets = {f"{budget * 100:g}%": [outcome.budgets[at] for outcome in outcomes] for at, budget in enumerate(BUDGETS)}
    return [
        Chart(kind="lines", title=swept.title, note=swept.note, x=x, y=y, series=series),
        swept,
        _rates_table(
            "False-alarm budgets", "Budget", budgets, "The same detectors and shares, calibrated for each budget."
        ),
    ]


def _pictures(outcome: WithholdingResult) -> Items:
    items: Items = [
        roc_curves("ROC of each component", outcome.rankings, "Withheld detected"),
        *tsne_chart(
            "Withheld classes in t-SNE", f"Test flows in {outcome.space}. Crosses are withheld.", outcome.picture
        ),
        weights_chart(
            "SHAP of each component",
            Axis(title="Share of the mean absolute SHAP value", format="share"),
            outcome.shap,
            f"KernelSHAP on up to {SHAP_FLOWS} withheld flows, against a benign background.",
        ),
    ]
    if outcome.errors:
        axis, note = Axis(title="Mean squared error", log=True), "The features that the autoencoder rebuilds worst."
        items.append(weights_chart("Reconstruction error by feature", axis, outcome.errors, note))
    return items
