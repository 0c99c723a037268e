import pytest

from tests.serving import signed_in


@pytest.fixture
def ada(app):
    return signed_in(app, "admin", "ada")


@pytest.fixture
def bob(app):
    return signed_in(app, "analyst", "bob")
