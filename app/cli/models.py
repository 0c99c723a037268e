"""Commands that make, test and question models."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click

from app.cli import flags, paths
from app.cli.terminal import print_json, progress_bar, say
from ml.errors import InputError
from ml.flows.readers.options import ReadOptions
from ml.options import SelectOptions, TrainOptions

if TYPE_CHECKING:
    from ml.evaluation.figures import Evaluation
    from ml.explain.flow import Method

model_file = click.argument("model_path", metavar="MODEL", type=paths.existing_file)


@click.command()
@paths.flow_files
@flags.as_json
@flags.flags_for(SelectOptions, "options")
@flags.flags_for(ReadOptions, "read")
def select(files: list[Path], as_json: bool, options: SelectOptions, read: ReadOptions) -> None:
    """Rank the features of labelled flows."""
    from ml.flows.readers import read_flows
    from ml.flows.table import plain_name
    from ml.training import select_features

    with progress_bar() as progress:
        selection = select_features(read_flows(files, read), options, progress)
    importances = {plain_name(column): importance for column, importance in selection.importances.items()}
    kept = [plain_name(column) for column in selection.kept]
    if as_json:
        print_json({"selector": selection.selector, "kept": kept, "importances": importances})
    else:
        for name in kept:
            say(f"{importances[name]:.4f}  {name}")


@click.command()
@paths.flow_files
@click.option("--out", required=True, type=paths.Output(), help="The model file to write.")
@flags.as_json
@flags.flags_for(TrainOptions, "options")
@flags.flags_for(ReadOptions, "read")
def train(files: list[Path], out: Path, as_json: bool, options: TrainOptions, read: ReadOptions) -> None:
    """Train a model on labelled flows."""
    from ml import training
    from ml.flows.readers import read_flows
    from ml.model_file import save_model

    paths.refuse_overwriting([*files], [out])
    with progress_bar() as progress:
        trained = training.train(read_flows(files, read), _names(files), options, progress)
    save_model(trained.model, trained.report, out)
    _report(trained.report.evaluation, as_json)


@click.command()
@model_file
@paths.flow_files
@flags.as_json
@flags.capture_order
@flags.flags_for(ReadOptions, "read")
def evaluate(model_path: Path, files: list[Path], as_json: bool, capture_order: bool, read: ReadOptions) -> None:
    """Measure a model on labelled flows."""
    from ml.evaluation import metrics
    from ml.flows.readers import read_flows
    from ml.model_file import load_model

    model = load_model(model_path)
    with progress_bar("Evaluating") as progress:
        scorer = model.scorer(lambda: read_flows(files, read), capture_order=capture_order)
        evaluation = metrics.evaluate(model, progress.through(read_flows(files, read)), _names(files), scorer)
    _report(evaluation, as_json)


@click.command()
@model_file
@click.argument("file", type=click.Path(exists=True, path_type=Path))
@click.option("--row", required=True, type=click.IntRange(0), help="Which flow; 0 is the first.")
@click.option(
    "--method",
    type=click.Choice(["shap", "lime", "gradient"]),
    default="shap",
    show_default=True,
    help="gradient is GradientSHAP over the whole window, for a model that reads windows.",
)
@click.option("--pathway", help="Which pathway to explain. By default, the one that scores the flow highest.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True, help="Seeds the sampling.")
@flags.as_json
@flags.capture_order
@flags.flags_for(ReadOptions, "read")
def explain(
    model_path: Path,
    file: Path,
    row: int,
    method: "Method",
    pathway: str | None,
    seed: int,
    as_json: bool,
    capture_order: bool,
    read: ReadOptions,
) -> None:
    """Say why a model gives one flow its score."""
    from ml.explain import flow
    from ml.explain.reason import reason_for
    from ml.explain.subject import earlier_flows
    from ml.flows.readers import read_flows
    from ml.flows.table import needs_pieces
    from ml.model_file import load_model

    model = load_model(model_path)
    opened = partial(read_flows, [file], read, pieces=needs_pieces(model.dialect))
    stream, passed = opened(), 0
    for batch in map(model.scorer(opened).in_context, stream):
        if row < passed + batch.num_rows:
            break
        passed += batch.num_rows
    else:
        raise InputError(f"There is no row {row}: {file.name} has {passed:,} flows, and the first is row 0.")
    chosen = batch.slice(row - passed, 1)
    earlier = earlier_flows(
        model, chosen, row, lambda: map(model.scorer(opened).in_context, opened()), capture_order=capture_order
    )
    spellings = stream.receipt.spellings
    explanation = flow.explain(model, chosen, method, spellings, earlier, pathway=pathway, seed=seed)
    reason = reason_for(model, flow.seen_subject(model, chosen, earlier), spellings).worded(explanation["family"])
    if as_json:
        print_json(explanation | {"reason": reason.sentence})
        return
    say(reason.sentence)
    say("{family}, score {score:.2f}. The {explains} pathway gives {output:.2f} ({scale}).".format(**explanation))
    if method == "lime":
        say(f"The local model's fit (R squared) is {explanation['fit']:.2f}.")
        if explanation["fit"] < flow.POOR_FIT:
            say("That is too poor to rank features by; use --method shap.")
            return
    for feature in explanation["features"][:15]:
        value = feature.get("condition") or f"{feature['name']} = {feature['shown']}"
        say(f"{feature['weight']:+8.3f}  {value} (benign: {feature['usual']})")


def _names(files: list[Path]) -> str:
    return ", ".join(file.name for file in files)


def _report(evaluation: "Evaluation", as_json: bool) -> None:
    if as_json:
        curves = {"rankings": True, "classes": {"__all__": {"ranking": {"roc", "precision_recall"}}}}
        print_json(evaluation.model_dump(exclude={"binary": curves, "multiclass": curves}))  # type: ignore[arg-type]
        return

    def share(value: float | None) -> str:
        return "n/a" if value is None else f"{value:.2%}"

    binary, multiclass = evaluation.binary.metrics, evaluation.multiclass.metrics
    say(f"On {evaluation.flows:,} flows: {evaluation.rows}.")
    if evaluation.seen:
        say(f"Flows with the same inputs as a training flow: {evaluation.seen:,}.")
    say(f"Attacks flagged {share(binary['recall'])}, benign flows flagged {share(binary['false_positive_rate'])}.")
    say(f"Class named correctly {share(multiclass['accuracy'])}, macro F1 {multiclass['macro_f1']:.3f}.")
    say(f"{'flows':>9} {'alerted':>8} {'recall':>8} {'precision':>9}  class")
    for row in evaluation.multiclass.classes:
        if row.support:
            shares = f"{share(row.alerted):>8} {share(row.recall):>8} {share(row.precision):>9}"
            say(f"{row.support:>9,} {shares}  {row.name}")
