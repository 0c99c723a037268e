import pytest

from ml.adaptation.derived import Adapted
from ml.adaptation.sampling import Held
from ml.options import TrainOptions
from ml.training import train
from tests.learning.site import LAB, flows
from tests.models.conftest import short_summaries  # noqa: F401


@pytest.fixture(scope="package")
def lab():
    """A model with the pathways of `fused`, less the network that takes long to train."""
    options = TrainOptions(detectors=["trees", "novelty", "agreement"], features="core")
    trained = train(Held(flows(**LAB)), "the lab", options)
    return Adapted(trained.model, trained.report)
