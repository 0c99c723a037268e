"""Progress reporting for long work."""

from collections.abc import Iterator
from typing import Protocol, TypeVar

Item = TypeVar("Item", covariant=True)


class MeasuredStream(Protocol[Item]):
    def __iter__(self) -> Iterator[Item]: ...

    @property
    def fraction_read(self) -> float: ...


class Progress:
    """Tracks one job's stage and epochs. Subclasses show them."""

    def __init__(self) -> None:
        self.name = ""
        self.start = self.end = 0.0
        self.history: dict[str, list[dict[str, float]]] = {}

    def stage(self, name: str, until: float) -> None:
        """Begin a stage that ends when the fraction `until` of the whole job is done."""
        self.name, self.start, self.end = name, self.end, until
        self.advance(0.0)

    def advance(self, fraction: float) -> None:
        """Say how much of the current stage is done."""
        self.show(self.start + (self.end - self.start) * min(fraction, 1.0))

    def track(self, stream: MeasuredStream[Item]) -> Iterator[Item]:
        """A stream's batches, with the current stage advancing as they are used."""
        for batch in stream:
            yield batch
            self.advance(stream.fraction_read)

    def span(self, until: float) -> "Progress":
        """Progress for a step with stages of its own, from 0 to 1, which take this job from here to `until`."""
        return _SubtaskProgress(self, until)

    def silent(self) -> "Progress":
        """Progress for a step that only advances the current stage: its own stages, epochs and log are not shown."""
        return _SilentProgress(self)

    def epoch(self, learner: str, figures: dict[str, float]) -> None:
        """Record the losses of one finished epoch or boosting round."""
        self.history.setdefault(learner, []).append(figures)

    def show(self, done: float) -> None:
        """Called with the fraction of the whole job that is done."""

    def log(self, text: str) -> None:
        """Called with a sentence for the job's log."""


class _SubtaskProgress(Progress):
    def __init__(self, whole: Progress, until: float) -> None:
        super().__init__()
        self._parent, self._from, self._until = whole, whole.end, until
        self.history = whole.history

    def stage(self, name: str, until: float) -> None:
        self.name, self.start, self.end = name, self.end, until
        self._parent.stage(name, self._from + (self._until - self._from) * until)

    def advance(self, fraction: float) -> None:
        self._parent.advance(fraction)

    def epoch(self, learner: str, figures: dict[str, float]) -> None:
        self._parent.epoch(learner, figures)

    def log(self, text: str) -> None:
        self._parent.log(text)


class _SilentProgress(Progress):
    def __init__(self, whole: Progress) -> None:
        super().__init__()
        self._parent = whole

    def show(self, done: float) -> None:
        self._parent.advance(done)
