"""Commands that make, test and question models."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from app.cli import flags, paths
from app.cli.terminal import print_json, print_line, progress_bar
from ml.evaluation.summary import evaluate_files
from ml.explain.files import explain_row
from ml.flows.readers import names_of
from ml.flows.readers.options import ReadOptions
from ml.models.recipes import RECIPES
from ml.models.train_options import SelectOptions, TrainOptions

if TYPE_CHECKING:
    from ml.explain.flow import Method
    from ml.models.evaluation_report import EvaluationReport

SUSPECTS_SHOWN = 5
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
            print_line(f"{importances[name]:.4f}  {name}")


@click.command(epilog="\n\n".join(f"{name}: {recipe.summary}" for name, recipe in RECIPES.items()))
@paths.flow_files
@click.option("--out", required=True, type=paths.Output(), help="The model file to write.")
@flags.as_json
@flags.flags_for(TrainOptions, "options")
@flags.flags_for(ReadOptions, "read")
def train(files: list[Path], out: Path, as_json: bool, options: TrainOptions, read: ReadOptions) -> None:
    """Train a model on labelled flows.

    Part of them is held out, and the figures that it prints come from that part. The recipes are described below.
    """
    from ml import training
    from ml.flows.readers import read_flows
    from ml.models.archive import save_model

    paths.refuse_overwriting([*files], [out])
    with progress_bar() as progress:
        trained = training.train(
            read_flows(files, read, events=options.reads_names), names_of(files), options, progress
        )
    save_model(trained.model, trained.report, out)
    suspects = trained.report.suspect_flows
    _report(trained.report.evaluation, as_json, suspect_flows=suspects and suspects.model_dump())
    if suspects and suspects.listed and not as_json:
        print_line(f"Flows given as benign that need review: {suspects.flows:,}. --json lists more of them.")
        for each in suspects.listed[:SUSPECTS_SHOWN]:
            print_line(f"Row {each.row}{f' and {each.flows - 1:,} more' * (each.flows > 1)}: {each.why}")


@click.command()
@model_file
@paths.flow_files
@flags.as_json
@flags.capture_order
@flags.flags_for(ReadOptions, "read")
def evaluate(model_path: Path, files: list[Path], as_json: bool, capture_order: bool, read: ReadOptions) -> None:
    """Measure a model on labelled flows.

    The figures are the model's alone, without the behaviours.
    """
    from ml.models.archive import load_model

    model = load_model(model_path)
    with progress_bar("Evaluating") as progress:
        evaluation = evaluate_files(model, files, read, progress, capture_order=capture_order)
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
    from ml.explain.flow import lines_of
    from ml.models.archive import load_model

    explanation = explain_row(
        load_model(model_path), [file], read, row, method, pathway=pathway, seed=seed, capture_order=capture_order
    )
    if as_json:
        print_json(explanation)
        return
    for line in lines_of(explanation):
        print_line(line)


def _report(evaluation: "EvaluationReport", as_json: bool, **more: object) -> None:
    from ml.evaluation.summary import summary

    if as_json:
        curves = {"rankings": True, "classes": {"__all__": {"ranking": {"roc", "precision_recall"}}}}
        print_json(evaluation.model_dump(exclude={"binary": curves, "multiclass": curves}) | more)  # type: ignore[arg-type]
        return
    for line in summary(evaluation):
        print_line(line)
