"""What a study works with: its flows, its options, and a folder that keeps each finished step."""

import hashlib
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from ml.evaluation.studies import STUDIES
from ml.evaluation.studies.options import StudyOptions
from ml.evaluation.studies.result import Result
from ml.files import replacing
from ml.flows.readers import read_flows
from ml.flows.readers.options import ReadOptions
from ml.preparation.examples import Examples, gather
from ml.preparation.splits import Split, folds, split_examples
from ml.progress import Progress

Outcome = TypeVar("Outcome", bound=BaseModel)


@dataclass
class Source:
    name: str
    paths: list[Path]
    read: ReadOptions | None = None


class Bench:
    def __init__(
        self,
        study: str,
        data: Source,
        others: Mapping[str, list[Source]],
        options: StudyOptions,
        folder: Path,
        progress: Progress,
    ) -> None:
        self.data, self.others, self.options, self.progress = data, others, options, progress
        self._folder, self._steps_left = folder, 1
        # A step is reused only by the same study, with the same options, on the same flows.
        self._key = hashlib.sha256(f"{study} {options.model_dump_json(include=set(STUDIES[study].fields))}".encode())

    def read(self, source: Source) -> Examples:
        self.progress.stage(f"Reading {source.name}", self.progress.end + 0.01)
        stream = read_flows(source.paths, source.read)
        examples = gather(stream, self.options.features, self.progress, capture_order=self.options.capture_order)
        self.depend_on(examples.digest, examples.places.tobytes(), (examples.classes, examples.receipt.groups))
        return examples

    def depend_on(self, *facts: object) -> None:
        for fact in facts:
            self._key.update(fact if isinstance(fact, bytes) else repr(fact).encode())

    def splits(self, examples: Examples) -> list[Split]:
        """One split for each fold. A split by time has only one form, so its folds differ only in their seeds."""
        if self.options.folds == 1 or self.options.split_by == "time":
            return [split_examples(examples, self.options)] * self.options.folds
        return folds(examples, self.options, self.options.folds)

    def expect(self, steps: int) -> None:
        """Say how many steps remain, so that progress is spread over them."""
        self._steps_left = steps

    def step(self, name: str, shape: type[Outcome], work: Callable[[Progress], Outcome]) -> Outcome:
        """Do one piece of work and keep its outcome, unless an interrupted run has kept it already."""
        key = self._key.copy()
        key.update(name.encode())
        path = self._folder / f"step-{key.hexdigest()[:24]}.json"
        self.progress.stage(name, self.progress.end + (0.99 - self.progress.end) / max(self._steps_left, 1))
        self._steps_left -= 1
        # Another version of Flowglass may have kept the step in another shape.
        with suppress(FileNotFoundError, ValidationError):
            kept = shape.model_validate_json(path.read_bytes())
            self.progress.log(f"{name}: kept from an earlier run.")
            return kept
        outcome = work(self.progress.aside())
        self.progress.advance(1.0)
        self._folder.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            scratch.write_text(outcome.model_dump_json(), encoding="utf-8")
        return outcome


def run_study(
    study: str,
    data: Source,
    others: Mapping[str, list[Source]],
    options: StudyOptions,
    folder: Path,
    progress: Progress,
) -> Result:
    """Run a study, or the rest of one whose finished steps are in `folder`."""
    began, listing = time.monotonic(), STUDIES[study]
    bench = Bench(study, data, others, options, folder, progress)
    findings = import_module(f"{__package__}.{listing.module}").run(bench)
    return Result(
        **dict(findings),
        study=study,
        title=f"{listing.title}: {data.name}",
        options=options.model_dump(include=set(listing.fields)),
        seconds=time.monotonic() - began,
    )
