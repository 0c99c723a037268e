import json
import logging
import shutil
from datetime import timedelta

import pytest
import sqlalchemy as sa
from click.testing import CliRunner
from prometheus_client.parser import text_string_to_metric_families

from app.accounts.tokens import TokenOptions, issue
from app.cli import main
from app.destinations.setup import DestinationOptions, add_destination
from app.operations.health import report_health
from app.processes.logs import formatter
from app.settings import Settings
from app.store.database import db, now, settings
from app.store.tables import Sensor, User
from app.store.tables.destinations import Delivery
from app.store.tables.jobs import Worker
from tests.serving import FLOWGLASS, eventually, make_app, running, signed_in
from tests.setups import free_ports

SECRET = "hunter2-of-the-database"


@pytest.fixture(autouse=True)
def disk(monkeypatch):
    """A disk whose free space a test can set."""
    usage = {"free": 500 << 30}
    shape = type(shutil.disk_usage("/"))
    monkeypatch.setattr(shutil, "disk_usage", lambda _: shape(1000 << 30, 0, usage["free"]))
    return usage


def add_file_destination():
    add_destination(DestinationOptions(name="log", kind="file", address="out"), "ada")


def add_worker(machine, heartbeat):
    db.session.add(Worker(machine=machine, process=1, queues=["score"], started=heartbeat, heartbeat=heartbeat))
    db.session.commit()


def test_each_lasting_trouble_is_told_once_and_so_is_its_end(site, disk):
    def told():
        for _ in range(3):
            report_health()
        return db.session.scalars(sa.select(Delivery.title).order_by(Delivery.id)).all()

    add_file_destination()
    add_worker("alive", now() + timedelta(hours=1))
    add_worker("frozen", now() - timedelta(hours=1))
    db.session.add(Sensor(name="tap", created=now() - timedelta(days=1)))
    db.session.commit()
    disk["free"] = 1 << 30
    assert told() == []

    settings().stale_seconds = 1e-6
    stalled, silent, filling = told()
    assert (stalled, silent) == ("A worker on frozen has stalled", "The sensor tap is silent") and "filling" in filling
    disk["free"] = 55 << 30
    assert len(told()) == 3
    disk["free"] = 500 << 30
    assert told()[3:] == [f"Over: {filling}"]
    sensor = db.session.scalar(sa.select(Sensor))
    sensor.created = now()
    db.session.commit()
    assert len(told()) == 4
    sensor.wanted = False
    db.session.commit()
    assert told()[4:] == [f"Over: {silent}"]
    assert "was stopped" in db.session.scalar(sa.select(Delivery.text).filter_by(title=f"Over: {silent}"))


def test_the_web_server_tells_of_a_missing_worker_and_logs_json_until_it_stops_cleanly(tmp_path, capfd):
    with make_app(tmp_path / "data").app_context():
        add_file_destination()
    command = (FLOWGLASS, "serve", "--no-worker", "--port", "0", "--data-dir", str(tmp_path / "data"))
    notices = tmp_path / "data" / "exports"
    with running(*command, FLOWGLASS_STALE_SECONDS="0.2", FLOWGLASS_LOG_FORMAT="json") as server:
        eventually(lambda: any("No worker is running" in path.read_text() for path in notices.glob("flowglass-out.*")))
    records = [json.loads(line) for line in capfd.readouterr().err.splitlines()]
    assert server.returncode == 0
    assert any(record["part"] == "web" and "No worker is running" in record["message"] for record in records)


def test_metrics_need_a_token_and_the_system_page_an_admin(tmp_path):
    app, name = make_app(tmp_path / "data", "folder"), 'tap"} 1\nforged'
    admin = signed_in(app, "admin")
    with app.app_context():
        db.session.add(Sensor(name=name))
        add_worker("alive", now())
        _, secret = issue(TokenOptions(name="prometheus", role="viewer"), db.session.scalar(sa.select(User)))
    assert app.test_client().get("/api/v1/metrics").status_code == 401
    text = app.test_client().get("/api/v1/metrics", headers={"Authorization": f"Bearer {secret}"}).text
    families = text_string_to_metric_families(text)
    samples = {(each.name, *each.labels.values()): each.value for family in families for each in family.samples}
    assert samples["flowglass_workers", "alive"] == samples["flowglass_sensor_healthy", name] == 1
    assert samples["flowglass_jobs", "queued"] == samples["flowglass_troubles",] == 0

    page = admin.get("/system").text
    assert "PostgreSQL" in page and "Redis answers" in page and "s3cret" not in page
    assert "worker --queues train" in page and "worker --queues score" not in page
    assert signed_in(app, "analyst").get("/system").status_code == 403


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_users_text_cannot_forge_a_record_and_credentials_are_left_out(log_format):
    given = Settings(log_format=log_format, database_url=f"postgresql://ada:{SECRET}@db/flowglass")
    text = f"name\n2027-01-01 00:00:00,000 web: forged\r\x1b[2K\u2028 {SECRET}"
    failure = (ValueError, ValueError(text), None)
    record = logging.LogRecord("app", logging.ERROR, "", 0, "Refused %s", (text,), failure)
    written = formatter("web", given).format(record)
    assert [line for line in written.splitlines() if not line.startswith("    ")] == written.splitlines()[:1]
    assert SECRET not in written and "\x1b" not in written and "forged" in written.splitlines()[0]


@pytest.mark.parametrize(
    ("variable", "value", "sentence"),
    [
        ("DATABASE_URL", "postgresql://ada:{secret}@127.0.0.1:{port}/flowglass", "Cannot reach the database"),
        ("DATABASE_URL", "postgresql://ada:x@{secret}@127.0.0.1:{port}/flowglass", "percent-encoded"),
        ("DATABASE_URL", "mysql://ada:{secret}@127.0.0.1:{port}/flowglass", "postgresql://"),
        ("BROKER_URL", "redis://:{secret}/x@127.0.0.1:{port}/0", "percent-encoded"),
        ("FILES", "s3://key:{secret}@bucket/flowglass", "FLOWGLASS_S3_SECRET_KEY"),
    ],
)
def test_a_wrong_address_is_refused_without_its_password(tmp_path, variable, value, sentence):
    environment = {f"FLOWGLASS_{variable}": value.format(secret=SECRET, port=free_ports(1)[0])}
    answer = CliRunner().invoke(main, ["doctor", "--data-dir", str(tmp_path)], env=environment)
    assert answer.exit_code == 1 and sentence in answer.output and SECRET not in answer.output
