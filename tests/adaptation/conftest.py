import pytest

from ml.adaptation.adapted_model import AdaptedModel
from ml.adaptation.sampling import InMemoryStream
from ml.models.train_options import TrainOptions
from ml.training import train
from tests.adaptation.site import LAB, flows
from tests.models.conftest import short_summaries  # noqa: F401


@pytest.fixture(scope="package")
def lab():
    """A model with the pathways of `fused`, less the network that takes long to train."""
    options = TrainOptions(detectors=["trees", "novelty", "agreement"], features="core")
    trained = train(InMemoryStream(flows(**LAB)), "the lab", options)
    return AdaptedModel(trained.model, trained.report)
