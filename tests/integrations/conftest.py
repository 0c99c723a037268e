import pytest

from tests.integrations.receivers import Hook
from tests.integrations.site import Api, fill
from tests.serving import signed_in


@pytest.fixture
def ada(app):
    return signed_in(app, "admin", "ada")


@pytest.fixture
def api(app):
    return Api(app, "admin", "root")


@pytest.fixture
def hook():
    with Hook() as receiver:
        yield receiver


@pytest.fixture
def filled(app):
    fill(app)
