"""What commands print."""

import json
from typing import Any

import click

from ml.terminal import progress_bar, say

__all__ = ["print_json", "progress_bar", "say"]


def print_json(document: Any) -> None:
    click.echo(json.dumps(document, indent=2, allow_nan=False))
