"""Webhooks through an upgrade, a backup and a restore: their secrets stay hidden, and no id is used twice."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
import sqlalchemy as sa
from standardwebhooks import Webhook

from app.destinations.setup import send_test
from app.destinations.webhook import new_secret
from app.store.database import changing_schema, db, now, store_app, upgrade
from app.store.tables.destinations import Destination
from tests.integrations.site import Api, drain, fill
from tests.operations.test_lasting import flowglass
from tests.serving import make_app, site_environment
from tests.setups import settings_of

BEFORE_ENCRYPTION = "0009"


@pytest.fixture
def backed_up(app, api, hook, tmp_path):
    """The signing secret of a site's one webhook, after a backup."""
    secret = api.destination("webhook", hook.url + "/path-s3cret", authorization="header-s3cret")["secret"]
    assert "encryption-key" in flowglass("backup", tmp_path / "data", tmp_path / "backup.zip").output
    return secret


def stored_key(data_dir):
    return Path(site_environment(data_dir).get("FLOWGLASS_FILES", data_dir), "encryption-key")


def raw_bytes(app, data_dir):
    """What the database has on disk for destinations."""
    with app.app_context():
        if db.engine.name == "sqlite":
            return b"".join(path.read_bytes() for path in data_dir.glob("flowglass.sqlite*"))
        db.session.execute(sa.text("CHECKPOINT"))
        return db.session.scalar(sa.text("SELECT pg_read_binary_file(pg_relation_filepath('destinations'))"))


def test_a_backup_holds_neither_the_secrets_nor_their_key(backed_up, tmp_path):
    with zipfile.ZipFile(tmp_path / "backup.zip") as backup:
        everything = b"".join(map(backup.read, backup.namelist()))
    key = stored_key(tmp_path / "data")
    assert not any(secret in everything for secret in (b"s3cret", backed_up.encode(), key.read_bytes()))
    assert key.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize("setup", ["embedded", "folder"])
def test_an_upgrade_leaves_no_clear_copy_and_every_machine_still_signs(hook, tmp_path, setup):
    environment, secret = site_environment(data := tmp_path / "earlier", setup), new_secret()
    row = {"name": "SOAR", "kind": "webhook", "address": hook.url + "/s3cret?a=b", "format": "ecs", "secret": secret}
    row |= {"authorization": "s3cret" * 600, "authority": "", "uid": "0", "created": now().replace(tzinfo=None)}
    row |= {"notices": True, "paused": False} | dict.fromkeys(("least_severity", "turn", "failures", "sent"), 0)
    with (earlier := store_app(settings_of(environment, data_dir=data))).app_context(), changing_schema() as connection:
        upgrade(connection, BEFORE_ENCRYPTION)
        if setup == "embedded":
            # Only some builds of SQLite overwrite what is deleted.
            connection.exec_driver_sql("PRAGMA secure_delete=OFF")
        table = sa.Table("destinations", sa.MetaData(), autoload_with=connection)
        connection.execute(table.insert(), [row] * 30)
        connection.execute(table.delete().where(table.c.id > 1))
    assert b"s3cret" in raw_bytes(earlier, data)
    on_disk = raw_bytes(app := make_app(data), data)
    assert b"s3cret" not in on_disk and secret.encode() not in on_disk
    if setup == "folder":
        app = store_app(settings_of(environment, data_dir=tmp_path / "second machine"))
    with app.app_context():
        assert send_test(db.session.get(Destination, 1), "ada") is None
    (received,) = hook.taken
    assert Webhook(secret).verify(received.body, received.headers)
    assert (received.path, received.headers["Authorization"]) == ("/s3cret?a=b", row["authorization"])


def test_a_restore_without_the_key_says_what_to_enter_and_loses_no_message(backed_up, hook, tmp_path):
    said = flowglass("restore", tmp_path / "new", tmp_path / "backup.zip").output
    assert all(words in said for words in ("encryption-key", "its URL again", "Authorization header", "new secret"))
    api = Api(app := make_app(tmp_path / "new"), "admin", "root")
    fill(app)
    drain(app)
    assert not hook.requests and "cannot deliver" in flowglass("doctor", tmp_path / "new").output
    api("PATCH", "/destinations/1", {"address": hook.url + "/again", "authorization": "again"})
    assert api("GET", "/destinations/1")["error"].endswith("or give it and its receiver a new secret.")
    verifier = Webhook(api("POST", "/destinations/1/secret")["secret"])
    drain(app)
    assert len([verifier.verify(each.body, each.headers) for each in hook.taken]) == 4


@pytest.mark.parametrize("setup", ["embedded", "folder"])
def test_a_restored_site_with_its_key_signs_as_before_and_reuses_no_id(app, backed_up, hook, tmp_path, setup):
    fill(app)
    drain(app)
    (tmp_path / "new").mkdir()
    shutil.copy(stored_key(tmp_path / "data"), tmp_path / "new")
    assert "cannot deliver" not in flowglass("restore", tmp_path / "new", tmp_path / "backup.zip", setup=setup).output
    fill(restored := make_app(tmp_path / "new"))
    drain(restored)
    assert all(Webhook(backed_up).verify(each.body, each.headers) for each in hook.taken)
    assert len({each.headers["webhook-id"] for each in hook.taken}) == 8
    assert len({json.loads(each.body)["event"]["id"] for each in hook.taken}) == 8
