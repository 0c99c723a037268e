import gc

import pytest

from ml.detectors import trees
from ml.studies import importance
from tests.synthetic import cicids_frame


@pytest.fixture(autouse=True)
def few_rounds(monkeypatch):
    monkeypatch.setattr(trees, "ROUNDS", 15)
    monkeypatch.setattr(importance, "SHAP_FLOWS", 4)
    monkeypatch.setattr(importance, "LIME_FLOWS", 2)


@pytest.fixture(autouse=True)
def short_collections():
    """Every trial collects garbage before it measures memory, which takes long among all that tests have loaded."""
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(scope="session")
def flows(tmp_path_factory):
    """1,200 flows, of which 30 are of a rare class."""
    frame, path = cicids_frame(1200), tmp_path_factory.mktemp("studies") / "flows.csv"
    rare = frame.index[frame["Label"] == "SSH-Patator"][:30]
    frame.loc[rare, ["Label", "Destination Port"]] = "FTP-Patator", 21
    frame.to_csv(path, index=False)
    return path
