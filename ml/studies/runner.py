"""Runs a study: reads its flows, and saves a checkpoint after each step."""

import hashlib
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from ml.flows.readers import read_flows
from ml.flows.readers.options import ReadOptions
from ml.preparation.examples import Examples, read_labelled
from ml.preparation.splits import Split, folds, split_examples
from ml.runtime.progress import Progress
from ml.studies import STUDIES
from ml.studies.checkpoints import CheckpointStore, FolderCheckpoints
from ml.studies.options import StudyOptions
from ml.studies.result import StudyReport

Outcome = TypeVar("Outcome", bound=BaseModel)


@dataclass
class StudyInput:
    name: str
    paths: list[Path]
    read: ReadOptions | None = None


class StudyContext:
    def __init__(
        self,
        study: str,
        data: StudyInput,
        others: Mapping[str, list[StudyInput]],
        options: StudyOptions,
        checkpoints: CheckpointStore,
        progress: Progress,
    ) -> None:
        self.data, self.others, self.options, self.progress = data, others, options, progress
        self._checkpoints, self._steps_left = checkpoints, 1
        # A step is reused only by the same study, with the same options, on the same flows.
        self._key = hashlib.sha256(f"{study} {options.model_dump_json(include=set(STUDIES[study].fields))}".encode())

    def read(self, source: StudyInput) -> Examples:
        self.progress.stage(f"Reading {source.name}", self.progress.end + 0.01)
        stream = read_flows(source.paths, source.read)
        examples = read_labelled(stream, self.options.features, self.progress, capture_order=self.options.capture_order)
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
        """Run one step and save its result, unless an interrupted run has saved it already."""
        return self._kept(name, shape, "kept from an earlier run") or self._do(name, work)

    def steps(self, shape: type[Outcome], works: Mapping[str, Callable[[Progress], Outcome]]) -> list[Outcome]:
        """Steps that do not depend on each other, so that other processes may take some."""
        self.expect(len(works))
        done = {name: kept for name in works if (kept := self._kept(name, shape, "kept from an earlier run"))}
        for name in self._checkpoints.distribute({name: self._key_of(name) for name in works if name not in done}):
            done[name] = self._kept(name, shape, "done by another worker") or self._do(name, works[name])
        return [done[name] for name in works]

    def _kept(self, name: str, shape: type[Outcome], how: str) -> Outcome | None:
        try:
            kept = shape.model_validate_json(self._checkpoints.get(self._key_of(name)) or b"")
        # There is no checkpoint, or another version of Flowglass saved it with another schema.
        except ValidationError:
            return None
        self._begin(name)
        self.progress.log(f"{name}: {how}.")
        return kept

    def _do(self, name: str, work: Callable[[Progress], Outcome]) -> Outcome:
        self._begin(name)
        outcome = work(self.progress.silent())
        self.progress.advance(1.0)
        self._checkpoints.put(self._key_of(name), outcome.model_dump_json().encode())
        return outcome

    def _begin(self, name: str) -> None:
        self.progress.stage(name, self.progress.end + (0.99 - self.progress.end) / max(self._steps_left, 1))
        self._steps_left -= 1

    def _key_of(self, name: str) -> str:
        key = self._key.copy()
        key.update(name.encode())
        return f"step-{key.hexdigest()[:24]}.json"


def run_study(
    study: str,
    data: StudyInput,
    others: Mapping[str, list[StudyInput]],
    options: StudyOptions,
    checkpoints: CheckpointStore | Path,
    progress: Progress,
) -> StudyReport:
    """Run a study, or resume one whose finished steps are in `checkpoints`, which may be a folder."""
    began, listing = time.monotonic(), STUDIES[study]
    context = StudyContext(
        study,
        data,
        others,
        options,
        FolderCheckpoints(checkpoints) if isinstance(checkpoints, Path) else checkpoints,
        progress,
    )
    findings = import_module(f"{__package__}.{listing.module}").run(context)
    return StudyReport(
        **dict(findings),
        study=study,
        title=f"{listing.title}: {data.name}",
        options=options.model_dump(include=set(listing.fields)),
        seconds=time.monotonic() - began,
    )
