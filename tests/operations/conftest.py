import pytest

from tests.serving import make_app


@pytest.fixture(params=["embedded", "folder"])
def site(request, tmp_path):
    """An app's context, on SQLite and on PostgreSQL."""
    app = make_app(tmp_path / "data", request.param)
    with app.app_context():
        yield app
