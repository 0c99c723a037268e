"""Runs a study. Its finished steps outlive the attempt, so a job that is retried or run again goes on from them."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

from app.store import files
from app.store.database import db
from app.store.datasets import flow_files
from app.store.tables import Dataset
from app.web.formatting import source
from ml.errors import InputError
from ml.studies.checkpoints import CheckpointStore
from ml.studies.options import StudyOptions
from ml.studies.result import StudyReport
from ml.studies.runner import StudyInput, run_study
from worker.attempt import Attempt, Superseded, with_db_retry
from worker.pieces import add_pieces, gather


class _StoredCheckpoints(CheckpointStore):
    def __init__(self, attempt: Attempt) -> None:
        self._folder, self._attempt = attempt.job.request["folder"], attempt

    def get(self, key: str) -> bytes | None:
        with suppress(FileNotFoundError):
            return files.read(f"{self._folder}/{key}")
        return None

    def put(self, key: str, outcome: bytes) -> None:
        with files.storing(f"{self._folder}/{key}") as path:
            path.write_bytes(outcome)

    def distribute(self, steps: Mapping[str, str]) -> Iterator[str]:
        attempt, names = self._attempt, {f"{name}, {key}": name for name, key in steps.items()}
        if not attempt.piece:
            with_db_retry(lambda: add_pieces(attempt, list(names)))
            yield from (names[piece] for piece, _ in gather(attempt, list(names)))
        elif names:
            yield from (name for piece, name in names.items() if piece == attempt.piece)
            raise Superseded


def run(attempt: Attempt) -> None:
    file = attempt.scratch / "result.json"
    file.write_text(run_piece(attempt).model_dump_json(), encoding="utf-8")
    with attempt.finishing() as result:
        result.update(study=True, file=files.keep(file, "studies"))
    files.remove(attempt.job.request["folder"])


def run_piece(attempt: Attempt) -> StudyReport:
    """Go through the study. A piece's process leaves after its own step, and the job's own goes to the end."""
    request = attempt.job.request
    others = {
        role: [_source(db.session.get(Dataset, each)) for each in ids] for role, ids in request["sources"].items()
    }
    options, shelf = StudyOptions(**request["options"]), _StoredCheckpoints(attempt)
    return run_study(request["study"], _source(attempt.dataset), others, options, shelf, attempt)


def _source(dataset: Dataset | None) -> StudyInput:
    if dataset is None:
        raise InputError("One of the study's datasets has been deleted; upload it again and start a new study.")
    return StudyInput(source(dataset), flow_files(dataset))
