import pytest

from tests.serving import FLOWGLASS, make_app, running, signed_in
from tests.web.desk import Desk


@pytest.fixture(scope="session")
def desk(tmp_path_factory):
    """One app with a real worker, shared by the tests that only add to it."""
    folder = tmp_path_factory.mktemp("desk")
    app = make_app(folder / "data")
    with running(FLOWGLASS, "worker", "--data-dir", str(folder / "data")):
        yield Desk(app, signed_in(app, "admin"), folder)


@pytest.fixture(scope="session")
def flows(desk):
    """The id of a labelled dataset."""
    from tests.synthetic import write_cicids

    return desk.upload(write_cicids(desk.folder / "flows.csv", 1500))


@pytest.fixture(scope="session")
def model(desk, flows):
    return desk.run("/models/train", dataset=flows, recipe="trees").result["model"]
