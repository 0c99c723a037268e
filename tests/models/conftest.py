import functools

import pytest

from ml.explain import summaries
from ml.training import train
from tests.models.generated import WINDOWED, Stream, plain_flows, quick, timed_flows


@pytest.fixture(scope="package", autouse=True)
def short_summaries():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(summaries, "EXPLAINED_FLOWS", 3)
        patch.setattr(summaries, "CENTROIDS", 5)
        yield


@pytest.fixture(scope="session")
def trained():
    """Gives a recipe trained on `plain_flows`, perhaps with other detectors, once for all tests."""
    return functools.cache(
        lambda recipe, *detectors: train(Stream(plain_flows()), "generated", quick(recipe, detectors=detectors))
    )


@pytest.fixture(scope="session")
def windowed():
    return train(Stream(timed_flows()), "generated", WINDOWED)
