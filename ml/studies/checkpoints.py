"""Checkpoints of a study's finished steps, so that it can resume after an interruption or run on several workers."""

from pathlib import Path
from typing import Protocol

from ml.runtime.atomic_files import atomic_write


class CheckpointStore(Protocol):
    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, outcome: bytes) -> None: ...

    def share(self, shared: bool) -> None:
        """Say whether there are steps that other processes could take."""
        return

    def claim(self, key: str) -> bool:
        """Take on a step, unless another process has."""
        return True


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
