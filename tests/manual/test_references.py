"""What the README and the manual point to exists."""

import re
from pathlib import Path

import click
import pytest

from app.cli import main
from benchmarks.results.markdown import MARKED_TABLE
from benchmarks.results.tables import TABLES

ROOT = Path(__file__).parents[2]
MANUAL = sorted((ROOT / "docs").rglob("*.md"))
every_page = pytest.mark.parametrize("page", [ROOT / "README.md", *MANUAL], ids=lambda page: page.stem)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        yield ((page.parent / target).resolve() if target else page), anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def flags_of(command):
    context = click.Context(command)
    names = command.list_commands(context) if isinstance(command, click.Group) else []
    own = {flag for parameter in command.get_params(context) for flag in parameter.opts}
    return own.union(*(flags_of(command.get_command(context, name)) for name in names))


def test_every_link_and_anchor_resolves():
    pages = [ROOT / "README.md", ROOT / "CHANGELOG.md", *MANUAL]
    assert not [
        (page.name, target.name, anchor)
        for page in pages
        for target, anchor in links(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def test_the_readme_lists_every_page():
    assert {target for target, _ in links(ROOT / "README.md")} >= set((ROOT / "docs").glob("*.md"))


def test_the_page_of_commands_lists_every_command():
    page = (ROOT / "docs" / "commands.md").read_text()
    assert not [name for name in main.list_commands(click.Context(main)) if not re.search(rf"`{name}\b", page)]


@every_page
def test_the_files_commands_and_flags_that_a_page_names_exist(page):
    text = page.read_text().replace("\\\n", "")
    paths = re.findall(r"(?<![\w/.])((?:app|ml|worker|tests|benchmarks|migrations|deploy)/[\w/.-]*[\w/])", text)
    paths += [f"{name.replace('.', '/')}.py" for name in re.findall(r"-m ((?:benchmarks|tests)\.[\w.]+)", text)]
    assert not [path for path in paths if not ((ROOT / path).exists() or (ROOT / path).with_suffix("").is_dir())]
    for name, rest in re.findall(r"(?:^|[`(])flowglass ([a-z]+)([^`\n|#]*)", text, re.MULTILINE):
        command = main.get_command(click.Context(main), name)
        assert command, name
        assert set(re.findall(r"--[a-z-]+", rest)) <= flags_of(command)


def test_each_measured_table_stands_once_on_its_page():
    marked = [(found[1], page.name) for page in MANUAL for found in MARKED_TABLE.finditer(page.read_text())]
    assert sorted(marked) == sorted((name, page) for name, (page, _) in TABLES.items())
