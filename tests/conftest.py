import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.serving", "tests.namespaces", "tests.desk"]
REFERENCE = Path(os.environ.get("FLOWGLASS_REFERENCE_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()
SLOWEST = (
    "web",
    "pages",
    "models",
    "studies",
    "sensors",
    "operations",
    "triage",
    "integrations",
    "adaptation",
    "manual",
)
"""Folders that start first, so that no process is left working alone at the end."""

# Training jobs lower their own priority. With every test at the lowest, one process's tests cannot starve another's.
os.nice(19)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of public flows and captures, which is not part of the project."""
    if not REFERENCE.is_dir():
        pytest.skip("no reference data: set FLOWGLASS_REFERENCE_DATA to its folder")
    return REFERENCE


def pytest_addoption(parser):
    parser.addoption("--long", action="store_true", help="Also run the tests that are marked long.")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """A folder's tests stay in one process, where they share their trained models and their worker."""
    items.sort(key=lambda item: (*SLOWEST, item.path.parent.name).index(item.path.parent.name))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))
        if item.get_closest_marker("long") and not config.getoption("long"):
            item.add_marker(pytest.mark.skip(reason="a long test: add --long"))
