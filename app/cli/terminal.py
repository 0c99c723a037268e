"""What commands print."""

import json
from typing import Any

import click

from ml.runtime.terminal import print_line, progress_bar

__all__ = ["print_json", "print_line", "progress_bar"]


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2, allow_nan=False))
