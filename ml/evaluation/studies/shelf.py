"""Where a study keeps its finished steps, so that it can go on after an interruption or share them out."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Protocol

from ml.files import replacing


class Shelf(Protocol):
    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, outcome: bytes) -> None: ...

    def distribute(self, steps: Mapping[str, str]) -> Iterator[str]:
        """Given steps' keys by name, yield each name once another process has done the step or none will."""
        return iter(steps)


class FolderShelf(Shelf):
    """For one process alone."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def get(self, key: str) -> bytes | None:
        return (self._folder / key).read_bytes() if (self._folder / key).exists() else None

    def put(self, key: str, outcome: bytes) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        with replacing(self._folder / key) as scratch:
            scratch.write_bytes(outcome)
