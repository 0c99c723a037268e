"""Commands that fit a model to one network. Each writes a new file, and leaves the model that it was given."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from app.cli import flags, paths
from app.cli.models import model_file
from app.cli.terminal import print_json, print_line, progress_bar
from ml.adaptation.options import MAX_FALSE_ALARMS, LearnOptions, ProposeOptions, RecalibrateOptions
from ml.evaluation.summary import evaluate_files
from ml.flows.readers import ReadOptions, names_of

if TYPE_CHECKING:
    from ml.adaptation.adapted_model import AdaptedModel
    from ml.adaptation.sampling import SiteFlows
    from ml.models.model import TrainedModel

new_model = click.option("--out", required=True, type=paths.Output(), help="The model file to write.")
label_files = click.option(
    "--labels", multiple=True, type=paths.existing_file, help="A file from `propose`, filled in. Give every round's."
)


@click.group()
def adapt() -> None:
    """Fit a model to your own network. Also change its budget, or measure its drift."""


@adapt.command()
@model_file
@paths.flow_files
@new_model
@flags.flags_for(RecalibrateOptions, "options")
@flags.flags_for(ReadOptions, "read")
def recalibrate(model_path: Path, files: list[Path], out: Path, options: RecalibrateOptions, read: ReadOptions) -> None:
    """Set a model's thresholds on your network's everyday traffic."""
    from ml.adaptation import recalibration
    from ml.adaptation.adapted_model import AdaptedModel

    paths.refuse_overwriting([model_path, *files], [out])
    before = AdaptedModel.load(model_path)
    site = _site(before.model, files, read)
    with progress_bar() as progress:
        after = recalibration.recalibrate(before, site.stream, site.name, options, progress)
    _save(after, out)
    print_line(f"Of those held out, it flags {after.report.evaluation.binary.metrics['false_positive_rate']:.2%}.")


@adapt.command()
@model_file
@paths.flow_files
@click.option("--out", required=True, type=paths.Output(), help="The .csv file to write, with an empty label column.")
@label_files
@flags.flags_for(ProposeOptions, "options")
@flags.flags_for(ReadOptions, "read")
def propose(
    model_path: Path, files: list[Path], out: Path, labels: list[Path], options: ProposeOptions, read: ReadOptions
) -> None:
    """Choose the flows that are most useful to label. Labels in FILE are ignored."""
    from ml.adaptation import steps
    from ml.adaptation.labels import label_sheet, read_labels
    from ml.flows.storage import write_table
    from ml.models.archive import load_model

    paths.refuse_overwriting([model_path, *files, *labels], [out])
    if out.suffix.lower() != ".csv" or out.exists():
        raise click.UsageError(f"--out must be a new .csv file, so that no labels are lost, and {out} is not.")
    model = load_model(model_path)
    with progress_bar() as progress:
        flows, chosen = steps.propose(model, _site(model, files, read, read_labels(labels)), options, progress)
    write_table([label_sheet(flows.take(chosen))], out)
    print_line(f"Proposed {len(chosen):,} flows. Under label, write benign, attack or a class name, or leave it empty.")


@adapt.command()
@model_file
@paths.flow_files
@new_model
@label_files
@flags.flags_for(LearnOptions, "options")
@flags.flags_for(ReadOptions, "read")
def learn(
    model_path: Path, files: list[Path], out: Path, labels: list[Path], options: LearnOptions, read: ReadOptions
) -> None:
    """Learn from a few labels. They are those of --labels, or else those in FILE."""
    from ml.adaptation import steps
    from ml.adaptation.labels import read_labels
    from ml.models.archive import load_model

    paths.refuse_overwriting([model_path, *files, *labels], [out])
    model, given = load_model(model_path), read_labels(labels) if labels else None
    with progress_bar() as progress:
        after = steps.learn(model, _site(model, files, read, given), options, progress)
    _save(after, out)


@adapt.command()
@model_file
@click.argument("files", metavar="[FILE]...", nargs=-1, type=click.Path(exists=True, path_type=Path))
@click.option(
    "--false-alarms",
    required=True,
    type=click.FloatRange(0, MAX_FALSE_ALARMS, min_open=True),
    help="The share of benign flows that may alert.",
)
@click.option(
    "--base-rate",
    default=0.001,
    show_default=True,
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    help="The share of your flows that are attacks, for the precision.",
)
@click.option("--out", type=paths.Output(), help="The model file to write. Without it, nothing is saved.")
@flags.as_json
@flags.flags_for(ReadOptions, "read")
def budget(
    model_path: Path,
    files: list[Path],
    false_alarms: float,
    base_rate: float,
    out: Path | None,
    as_json: bool,
    read: ReadOptions,
) -> None:
    """Change the false-alarm budget without retraining. Labelled FILEs show its cost, and never set a threshold."""
    from ml.adaptation import budget
    from ml.adaptation.adapted_model import AdaptedModel

    paths.refuse_overwriting([model_path, *files], [out])
    if not (files or out) or not false_alarms > 0 < base_rate:
        raise click.UsageError("Give rates that are numbers, and labelled flows to see the cost or --out to save.")
    before = AdaptedModel.load(model_path)
    models = {"before": before.model, "after": budget.with_budget(before.model, false_alarms)}
    figures: dict[str, dict[str, Any]] = {}
    evaluation = None
    for name, model in models.items() if files else ():
        with progress_bar("Evaluating") as progress:
            evaluation = evaluate_files(model, files, read, progress)
        recall, expected = evaluation.binary.metrics["recall"], budget.false_alarms_of(model.calibration)
        figures[name] = {
            "false_alarms": model.manifest.false_alarms,
            "precision": None if recall is None else budget.precision(recall, expected, base_rate),
            "flagged": {row.name: row.alerted for row in evaluation.multiclass.classes if row.support},
        }
    after = budget.with_budget_report(before, models["after"], evaluation)
    if out:
        after.save(out)
    for note in after.report.notes:
        print_line(note, err=True)
    if as_json:
        print_json({"base_rate": base_rate, **figures})
    elif figures:
        old, new = figures.values()
        print_line(f"{'before':>8} {'after':>8}")
        for name in old["flagged"]:
            print_line(f"{old['flagged'][name]:>8.2%} {new['flagged'][name]:>8.2%}  {name} flagged")
        if old["precision"] is not None:
            print_line(
                f"{old['precision']:>8.2%} {new['precision']:>8.2%}  precision at a base rate of {base_rate * 100:g}%"
            )


@adapt.command()
@model_file
@paths.flow_files
@flags.as_json
@flags.flags_for(ReadOptions, "read")
def drift(model_path: Path, files: list[Path], as_json: bool, read: ReadOptions) -> None:
    """Say how traffic has moved from a model's training flows. It names the features and scores, and since when."""
    from ml.adaptation.sampling import sample_of
    from ml.evaluation.drift import MAX_FLOWS, in_periods, measure_drift, without_attacks
    from ml.explain.value_formatting import format_value
    from ml.models.archive import load_model
    from ml.pipeline.files import Scoring

    site = _site(model := load_model(model_path), files, read)
    with progress_bar("Scoring") as progress:
        scoring = Scoring(site.stream, model=model.scorer(site.whole), on_progress=progress.advance)
        findings = measure_drift(model, in_periods(sample_of(map(without_attacks, scoring), MAX_FLOWS, 0)), live=False)
    if as_json:
        print_json({"drifted": bool(findings.moved), "summary": findings.summary, **findings.model_dump(mode="json")})
        return
    print_line(findings.summary)
    for shift in findings.moved:
        since = f", since {shift.since:%Y-%m-%d %H:%M} UTC" if shift.since else ""
        change = f"{format_value(shift.usual)} -> {format_value(shift.now)} {shift.unit}".rstrip()
        print_line(f"{shift.distance:5.2f}  {shift.name}: {change}{since}")


def _site(
    model: "TrainedModel", files: list[Path], read: ReadOptions, labels: dict[int, Any] | None = None
) -> "SiteFlows":
    from ml.adaptation.sampling import SiteFlows
    from ml.flows.table import needs_pieces
    from ml.pipeline.named_flows import read_with_names

    opened = partial(read_with_names, files, read, names=model.reads_names, pieces=needs_pieces(model.dialect))
    return SiteFlows(names_of(files), opened(), labels, opened)


def _save(adapted: "AdaptedModel", out: Path) -> None:
    adapted.save(out)
    for note in adapted.report.notes:
        print_line(note, err=True)
    for step in adapted.model.manifest.adapted[-1:]:
        print_line(step)
