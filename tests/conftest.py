import os
from pathlib import Path

import pytest
from hypothesis import settings

pytest_plugins = ["tests.serving", "tests.namespaces", "tests.desk"]
REFERENCE = Path(os.environ.get("FLOWGLASS_REFERENCE_DATA", Path(__file__).parents[2] / "shared" / "data")).resolve()

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference():
    """The folder of public flows and captures, which is not part of the project."""
    if not REFERENCE.is_dir():
        pytest.skip("no reference data: set FLOWGLASS_REFERENCE_DATA to its folder")
    return REFERENCE


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A folder's tests stay in one process, where they share their trained models and their worker."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group(item.path.parent.name))
