"""`flowglass study`, with one command for each study."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from app.cli import flags, paths
from app.cli.terminal import print_json, print_line, progress_bar
from ml.flows.readers import names_of
from ml.flows.readers.options import ReadOptions
from ml.runtime.atomic_files import atomic_write
from ml.studies import STUDIES
from ml.studies.options import StudyOptions, options_for

if TYPE_CHECKING:
    from ml.studies.result import ResultTable, StudyReport

STEPS = "steps"


def _command(name: str) -> click.Command:
    @click.command(name, help=STUDIES[name].question, short_help=STUDIES[name].question)
    @paths.flow_files
    @click.option(
        "--out",
        required=True,
        type=click.Path(file_okay=False, writable=True, path_type=Path),
        help="A folder for the report, tables and charts. Give it again to resume an interrupted study.",
    )
    @flags.as_json
    @flags.flags_for(options_for(name), "options")
    @flags.flags_for(ReadOptions, "read")
    def command(
        files: list[Path], out: Path, as_json: bool, options: StudyOptions, read: ReadOptions, **roles: list[Path]
    ) -> None:
        from app.studies.exports import REPORT, exports
        from ml.studies.runner import StudyInput, run_study

        def source(paths: list[Path], stated: ReadOptions | None = None) -> StudyInput:
            return StudyInput(names_of(paths), list(paths), stated)

        out.mkdir(parents=True, exist_ok=True)
        others = {role: [source(paths)] for role, paths in roles.items() if paths}
        with progress_bar() as progress:
            result = run_study(name, source(files, read), others, options, out / STEPS, progress)
        for file, make in exports(result).items():
            with atomic_write(out / file) as scratch:
                scratch.write_bytes(make())
        if as_json:
            print_json(result.model_dump(mode="json"))
        else:
            _summarize(result)
            print_line(f"Every table and chart is in {out / REPORT}.")

    for role, description in STUDIES[name].sources.items():
        click.option(f"--{role}", multiple=True, type=click.Path(exists=True, path_type=Path), help=description)(
            command
        )
    return command


def _summarize(result: "StudyReport") -> None:
    for sentence in result.protocol:
        print_line(sentence)
    for table in [item for item in result.items if item.kind == "table"][:2]:
        print_line("")
        _print_table(table)
    print_line("")


def _print_table(table: "ResultTable") -> None:
    from app.studies.cell_text import cell_parts

    lines = [[title for title, _ in table.columns]]
    for row in table.rows:
        parts = (cell_parts(cell, form) for cell, (_, form) in zip(row, table.columns, strict=True))
        lines.append([f"{figure} ({detail})" if detail else figure for figure, detail in parts])
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    print_line(table.title)
    for line in lines:
        cells = zip(line, widths, table.columns, strict=True)
        print_line(
            "  ".join(text.ljust(width) if form == "text" else text.rjust(width) for text, width, (_, form) in cells)
        )


study = click.Group("study", list(map(_command, STUDIES)), help="Run one of the papers' experiments.")
