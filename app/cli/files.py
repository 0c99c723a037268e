"""Commands that read flow files and captures."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from app.cli import flags, paths
from app.cli.terminal import print_json, print_line, progress_bar
from ml.flows.readers.options import ReadOptions

if TYPE_CHECKING:
    from ml.detection.settings import BehaviourSettings


@click.command()
@paths.flow_files
@flags.as_json
@flags.flags_for(ReadOptions, "read")
def inspect(files: list[Path], as_json: bool, read: ReadOptions) -> None:
    """Say what flow files or captures hold."""
    from ml.flows.readers import read_flows

    stream = read_flows(files, read)
    with progress_bar("Reading") as progress:
        for _ in progress.track(stream):
            pass
    receipt = stream.receipt
    if as_json:
        print_json(receipt.as_json())
        return
    packets = "" if receipt.packets is None else f" from {receipt.packets:,} packets"
    span = f", {receipt.first_time} to {receipt.last_time}" if receipt.first_time else ""
    print_line(f"{receipt.format}: {receipt.flows:,} flows{packets}{span}")
    for name, count in receipt.classes.most_common():
        print_line(f"{count:>12,}  {name} ({receipt.groups.get(name) or 'unlabelled'})")
    if receipt.joined:
        print_line(f"{receipt.joined:>12,}  records joined to another of the same conversation")
    for reason, count in receipt.skipped.most_common():
        print_line(f"{count:>12,}  skipped: {reason}")
    for note in receipt.notes:
        print_line(note)


@click.command()
@paths.flow_files
@click.option("--model", "model_path", type=paths.existing_file, help="Without a model, only behaviours alert.")
@paths.table_output
@click.option("--incidents", type=paths.Output(), help="Also write incidents here, one JSON object a line.")
@click.option(
    "--behaviours",
    type=flags.JsonOptions("ml.detection.settings:BehaviourSettings"),
    help="Settings for the behaviour detectors.",
)
@click.option(
    "--threat-list", "threat_lists", type=paths.existing_file, multiple=True, help="Also match this list. Repeatable."
)
@flags.capture_order
@flags.flags_for(ReadOptions, "read")
def score(
    files: list[Path],
    model_path: Path | None,
    out: Path,
    incidents: Path | None,
    behaviours: "BehaviourSettings | None",
    threat_lists: list[Path],
    capture_order: bool,
    read: ReadOptions,
) -> None:
    """Score every flow, and group the alerts into incidents."""
    from ml.detection.intel.detector import detectors_for
    from ml.flows.storage import write_table
    from ml.pipeline.files import Scoring
    from ml.runtime.atomic_files import atomic_write

    paths.refuse_overwriting([*files, model_path, *threat_lists], [out, incidents])
    extra, notes = detectors_for(threat_lists)
    with progress_bar("Scoring") as progress:
        scorer = None
        if model_path:
            from ml.models.archive import load_model
            from ml.models.scorer import file_scorer

            scorer = file_scorer(load_model(model_path), files, read, capture_order=capture_order)
        scoring = Scoring(
            files, model=scorer, read=read, behaviours=behaviours, on_progress=progress.advance, slim=True, extra=extra
        )
        count = write_table(scoring, out)
    if incidents:
        with atomic_write(incidents) as scratch:
            scratch.write_text("".join(json.dumps(incident.as_json()) + "\n" for incident in scoring.incidents))
    alerts = sum(incident.flows for incident in scoring.incidents)
    summary = f"Flows: {count:,}. Alerts: {alerts:,}. Incidents: {len(scoring.incidents):,}."
    for line in (*notes, *scoring.receipt.notes, summary):
        print_line(line, err=True)
