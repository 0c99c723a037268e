import numpy as np
import pandas as pd
import pytest

from ml.explain import summaries
from ml.flows.readers import read_flows
from ml.models.archive import save_model
from ml.models.train_options import TrainOptions
from ml.training import train
from tests.explanations.stock import STRANGER, Stocked
from tests.serving import make_app
from tests.synthetic import CLASSES, cicids_frame


def with_hosts(frame, start):
    """A client for each class, and flows so far apart that no behaviour fires."""
    return frame.assign(
        **{
            "Source IP": [f"10.0.0.{list(CLASSES).index(label) + 1}" for label in frame["Label"]],
            "Source Port": 40_000 + np.arange(len(frame)),
            "Destination IP": "10.0.1.1",
            "Protocol": 6,
            "Timestamp": pd.date_range(start, periods=len(frame), freq="47s"),
        }
    )


@pytest.fixture(scope="session")
def files(tmp_path_factory):
    """A model of trees and novelty, and two days of flows. On each, a stranger sends some like nothing in training."""
    folder = tmp_path_factory.mktemp("explained")
    cicids_frame(3000).to_csv(folder / "train.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(summaries, "EXPLAINED_FLOWS", 8)
        options = TrainOptions(recipe="trees", detectors=["trees", "novelty"])
        trained = train(read_flows([folder / "train.csv"]), "generated", options)
    save_model(trained.model, trained.report, folder / "model.flowglass")
    for seed, day in enumerate(("monday", "tuesday"), 1):
        frame = with_hosts(cicids_frame(160, seed), f"2017-07-0{2 + seed} 13:00")
        frame = frame[frame["Label"] != "PortScan"]
        strange = frame.index[frame["Label"] == "BENIGN"][:3]
        frame.loc[strange, frame.filter(regex="^(Idle|Active)| IAT ").columns] = 9e7
        frame.loc[strange, ["Source IP", "Destination Port"]] = STRANGER, 47_808
        frame.drop(columns="Label").to_csv(folder / f"{day}.csv", index=False)
    return folder


@pytest.fixture
def stocked(files, tmp_path):
    """An app of its own that has scored both days. It has no worker."""
    return Stocked(make_app(tmp_path / "data"), files)
