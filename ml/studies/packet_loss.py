"""False alarms and recall as captures lose packets. The model is trained once, on undamaged flows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from ml.errors import InputError
from ml.flows.capture.decode.capture_file import CaptureFile
from ml.flows.capture.meter.flow_meter import Meter
from ml.flows.dialects import cicids2017
from ml.flows.model_inputs import model_inputs
from ml.flows.table import UDP, dialect_of
from ml.models.model import TrainedModel
from ml.preparation.pieces import scored_rows
from ml.preparation.splits import split_examples
from ml.runtime.progress import Progress
from ml.studies.result import Axis, CellFormat, Chart, ResultTable, Series, StudyFindings, table
from ml.studies.runner import StudyContext
from ml.studies.statistics import mean_and_std
from ml.studies.trials import fit_recipe, fold_protocol, threshold_warnings

LOSSES = (0.0, 0.1, 0.3, 0.5, 0.7)
DRAWS = 3
ROLES = {"benign": "False alarms", "attack": "Recall"}


class CaptureResult(BaseModel):
    name: str
    role: str
    flows: list[float]
    flagged: list[float | None]
    """For each of `LOSSES`, the mean over draws."""


class CaptureResults(BaseModel):
    captures: list[CaptureResult]


def run(context: StudyContext) -> StudyFindings:
    options = context.options
    files = [
        (role, file)
        for role in ROLES
        for source in context.others.get(role, [])
        for path in source.paths
        for file in (sorted(filter(Path.is_file, path.rglob("[!.]*"))) if path.is_dir() else [path])
    ]
    if not files:
        raise InputError("A packet-loss study needs a benign capture, an attack capture, or both.")
    examples = context.read(context.data)
    columns = examples.inputs.column_names
    pieces = cicids2017.DIALECT in map(dialect_of, columns)
    for role, file in files:
        context.depend_on(role, file.name, file.stat().st_size, file.stat().st_mtime_ns)
        # What cannot be metered or scored is refused now, and not after training.
        model_inputs(scored_rows(next(flows_after_loss(file, 0.0, 0, pieces=pieces)))[0], columns)
    split = split_examples(examples, options)

    def measure(progress: Progress) -> CaptureResults:
        model, captures = fit_recipe(examples, split, options.train_options(), progress.span(0.7)).model, []
        progress.stage("Losing packets", 1.0)
        for role, file in files:
            flows, flagged = zip(*(_flagged(model, file, loss, context) for loss in LOSSES), strict=True)
            captures.append(CaptureResult(name=file.name, role=role, flows=list(flows), flagged=list(flagged)))
            progress.advance(len(captures) / len(files))
        return CaptureResults(captures=captures)

    captures = context.step("Training, then losing packets", CaptureResults, measure).captures
    return StudyFindings(
        protocol=[
            *fold_protocol(context, examples, [split])[:2],
            f"The {options.recipe} recipe is trained once on those flows, with thresholds for a false-alarm budget of "
            f"{options.false_alarms * 100:g}% on its held-out benign flows. The captures play no part in that.",
            *threshold_warnings(context, examples, split),
            f"Each {'UDP ' * (options.lose == 'udp')}packet is lost at random before the meter, in {DRAWS} draws at "
            "each rate. Only the model scores the flows: the behaviour detectors are left out.",
            "Captures have no labels, so every flow of a benign capture counts as benign and every flow of an attack "
            "capture as an attack. With no loss, the figures show how well the model carries over to that network.",
        ],
        items=_items(captures),
    )


def flows_after_loss(path: Path, loss: float, seed: int, *, pieces: bool, only_udp: bool = False) -> Iterator[pa.Table]:
    """A capture's flows after losing packets. With one seed, a higher rate loses all that a lower one does."""
    meter, random = Meter(pieces=pieces), np.random.default_rng(seed)
    for data, frames in CaptureFile(path):
        packets = meter.decoder.packets(data, frames)
        lost = (random.random(len(packets)) < loss) & ((packets["key"]["protocol"] == UDP) | (not only_udp))
        yield from meter.feed(packets[~lost])
    yield from meter.finish()


def _flagged(model: TrainedModel, path: Path, loss: float, context: StudyContext) -> tuple[float, float | None]:
    counts, pieces, only_udp = [], model.dialect == cicids2017.DIALECT, context.options.lose == "udp"
    for draw in range(DRAWS if loss else 1):
        scorer, batches = (
            model.scorer(),
            flows_after_loss(path, loss, context.options.seed + draw, pieces=pieces, only_udp=only_udp),
        )
        alerts = [scorer.score(batch)["alert"].to_numpy() for batch in batches if batch.num_rows]
        counts.append((sum(int(each.sum()) for each in alerts), sum(map(len, alerts))))
    return float(np.mean([flows for _, flows in counts])), mean_and_std(
        hits / flows for hits, flows in counts if flows
    ).value


def _items(captures: list[CaptureResult]) -> list[ResultTable | Chart]:
    def by_loss(form: CellFormat) -> list[tuple[str, CellFormat]]:
        return [(f"{loss:.0%} lost", form) for loss in LOSSES]

    roles = {title: own for role, title in ROLES.items() if (own := [each for each in captures if each.role == role])}
    means = (
        [title, *(mean_and_std(each.flagged[at] for each in own).value for at in range(len(LOSSES)))]
        for title, own in roles.items()
    )
    charts = [
        Chart(
            kind="lines",
            title=title,
            x=Axis(title="Packets lost", format="share"),
            y=Axis(title="Flows flagged", format="share"),
            series=[Series(name=each.name, x=[*LOSSES], y=each.flagged) for each in own],
        )
        for title, own in roles.items()
    ]
    note = "False alarms are among the benign captures' flows, and recall among the attacks'. Captures count equally."
    named: list[tuple[str, CellFormat]] = [("Capture", "text"), ("Holds", "text")]
    return [
        table("Flows flagged", [("Figure", "text"), *by_loss("share")], means, note),
        *charts,
        table(
            "Each capture",
            [*named, *by_loss("share")],
            ([each.name, each.role, *each.flagged] for each in captures),
            "The share of its flows that were flagged.",
        ),
        table(
            "Flows metered",
            [*named, *by_loss("count")],
            ([each.name, each.role, *each.flows] for each in captures),
            "A flow that loses every packet vanishes, and is in no figure above.",
        ),
    ]
