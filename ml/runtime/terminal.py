"""Progress and messages for someone at a terminal or a notebook."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import click

from ml.runtime.progress import Progress


class _BarProgress(Progress):
    def __init__(self, bar: Any) -> None:
        super().__init__()
        self._bar = bar

    def show(self, done: float) -> None:
        self._bar.set_description_str(self.name, refresh=False)
        self._bar.update(done - self._bar.n)

    def log(self, text: str) -> None:
        self._bar.clear()
        print_line(text, err=True)


def is_interactive() -> bool:
    """Whether stderr is a terminal or a notebook's cell, and not a log."""
    return sys.stderr.isatty() or "ipykernel" in sys.modules


@contextmanager
def progress_bar(stage: str = "") -> Iterator[Progress]:
    """A progress bar on stderr if that is interactive. A given `stage` is the job's only one."""
    with ExitStack() as stack:
        progress: Progress = _LogProgress()
        if is_interactive():
            from tqdm import tqdm

            layout = "{desc} {percentage:3.0f}% |{bar}| {remaining} left"
            progress = _BarProgress(
                stack.enter_context(tqdm(total=1.0, leave=False, miniters=0, smoothing=0, bar_format=layout))
            )
        if stage:
            progress.stage(stage, 1.0)
        yield progress


class _LogProgress(Progress):
    def log(self, text: str) -> None:
        print_line(text, err=True)


def print_line(text: str, *, err: bool = False) -> None:
    """Print a line, with control characters replaced: names from a file may hold some that a terminal would act on."""
    click.echo("".join(letter if letter.isprintable() else "?" for letter in text), err=err)
