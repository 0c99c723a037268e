"""Checkpoints of a study's finished steps, so that it can resume after an interruption or run on several workers."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Protocol

from ml.runtime.atomic_files import atomic_write


class CheckpointStore(Protocol):
    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, outcome: bytes) -> None: ...

    def distribute(self, steps: Mapping[str, str]) -> Iterator[str]:
        """Given steps' keys by name, yield each name once another process has done the step or none will."""
        return iter(steps)


class FolderCheckpoints(CheckpointStore):
    """For one process alone."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: str) -> bytes | None:
        return (self._folder / key).read_bytes() if (self._folder / key).exists() else None

    def put(self, key: str, outcome: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with atomic_write(self._folder / key) as scratch:
            scratch.write_bytes(outcome)
