import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from app.store.database import db, take_lock
from app.store.site import audit, preference, set_preference
from app.store.tables import AuditEntry, Run, Table
from ml.errors import InputError
from tests.serving import make_app, running, signed_in, site_environment


@pytest.fixture(params=["embedded", "folder"])
def stored(request, tmp_path):
    return make_app(tmp_path / "data", request.param)


def test_the_migrations_build_exactly_the_tables_that_the_code_uses(stored):
    with stored.app_context(), db.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Table.metadata) == []
        if connection.dialect.name == "sqlite":
            # Alembic does not compare this option, and drops it when it copies a table.
            made = dict(connection.exec_driver_sql("SELECT name, sql FROM sqlite_master").all())
            wanted = [name for name, table in Table.metadata.tables.items() if table.kwargs.get("sqlite_autoincrement")]
            assert [name for name in wanted if "AUTOINCREMENT" not in made[name]] == []


def test_a_database_from_a_newer_release_is_refused(stored, tmp_path):
    with stored.app_context():
        db.session.execute(sa.text("UPDATE alembic_version SET version_num = '9999'"))
        db.session.commit()
    with pytest.raises(InputError, match="newer Flowglass"):
        make_app(tmp_path / "data")


def test_either_database_takes_awkward_values_and_ids(stored):
    with stored.app_context():
        audit("ada", "named", "a\0b")
        set_preference("figures", [float("nan"), "NaN"])
        db.session.add_all(Run(kind="sensor", name="tap", flows=2**40) for _ in range(2))
        db.session.commit()
        assert db.session.scalar(sa.select(AuditEntry.subject))[::2] == "ab"
        assert preference("figures")[1] == "NaN"
        assert repr(db.session.scalar(sa.select(sa.func.sum(Run.flows)))) == str(2**41)
    client = signed_in(stored, "viewer")
    assert [client.get(f"/jobs/{2**bits}").status_code for bits in (20, 40, 70)] == [404] * 3


def test_fifty_writers_who_take_turns_lose_no_update(stored):
    def add_one(_):
        with stored.app_context():
            take_lock("count")
            set_preference("count", preference("count", 0) + 1)
            db.session.commit()

    with ThreadPoolExecutor(50) as pool:
        list(pool.map(add_one, range(100)))
    with stored.app_context():
        assert preference("count") == 100


def test_processes_that_start_together_agree_on_one_schema_and_one_key(tmp_path):
    environment = site_environment(tmp_path / "data", "folder")
    code = "from app.server.factory import *; a = store_app(Settings()); a.app_context().push(); "
    code += "migrate(); print(secret_key())"
    with ExitStack() as stack:
        machines = [environment | {"FLOWGLASS_DATA_DIR": str(tmp_path / name)} for name in "ab"]
        started = [stack.enter_context(running(sys.executable, "-c", code, **each)) for each in machines]
        (key,) = {process.stdout.read() for process in started}
    assert len(key) == 65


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
