import pytest

from ml.adaptation.derived import Adapted
from ml.adaptation.sampling import Held
from ml.explain import summaries
from ml.options import TrainOptions
from ml.training import train
from tests.learning.site import LAB, flows


@pytest.fixture(scope="package", autouse=True)
def short_summaries():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(summaries, "EXPLAINED_FLOWS", 3)
        patch.setattr(summaries, "CENTROIDS", 5)
        yield


@pytest.fixture(scope="package")
def lab():
    """A model with the pathways of `fused`, less the network that takes long to train."""
    options = TrainOptions(detectors=["trees", "novelty", "agreement"], features="core")
    trained = train(Held(flows(**LAB)), "the lab", options)
    return Adapted(trained.model, trained.report)
