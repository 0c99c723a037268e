import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from app.store.database import db
from app.store.tables import Table
from ml.errors import InputError
from tests.serving import make_app, signed_in


def test_the_migrations_build_exactly_the_tables_that_the_code_uses(app):
    with app.app_context(), db.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Table.metadata) == []


def test_a_database_from_a_newer_release_is_refused(app, tmp_path):
    with app.app_context():
        db.session.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
        db.session.commit()
    with pytest.raises(InputError, match="newer Flowglass"):
        make_app(tmp_path / "data")


@pytest.mark.parametrize(
    ("address", "advice"),
    [
        ("/", "Upload flows or a capture"),
        ("/triage", "Upload a capture"),
        ("/datasets", "Drop files here"),
        ("/models", "Upload labelled flows"),
        ("/models/train", "Upload a labelled dataset"),
        ("/models/score", "Upload a dataset"),
        ("/jobs", "Upload a dataset"),
        ("/sensors", "Watch an interface"),
    ],
)
def test_an_empty_page_says_what_to_do_first(app, address, advice):
    assert advice in signed_in(app, "admin").get(address).text
