"""Sensors that push to a real server, inside a network namespace, while they and the server come and go."""

import subprocess

import pytest

from app.accounts.tokens import TokenOptions, issue
from app.sensors.pushes import position_of
from app.store.tables import Sensor, User
from tests.sensors.site import ZEEK_HEADER, events, probes, scan, sensor_named, stored, totals, visits, web_request
from tests.serving import FLOWGLASS, eventually, make_app, running, signed_in

URL = "http://127.0.0.1:8050"


@pytest.mark.long
def test_remote_sensors_spool_while_the_server_is_away_and_nothing_counts_twice(namespaces, tmp_path):
    app = make_app(tmp_path / "data", "embedded")
    signed_in(app, "admin")
    log, spool, home = tmp_path / "conn.log", tmp_path / "spool", tmp_path / "home"
    log.write_text(ZEEK_HEADER + "".join(probes(range(1, 201))))
    remote = [FLOWGLASS, "sensor", "--url", URL, "--spool", str(spool)]
    follower = [*remote, "--follow", str(log), "--name", "edge", "--token-file", str(tmp_path / "token")]

    def spooled():
        return any(b"PAR1" in path.read_bytes() for path in spool.glob("conn*.sqlite"))

    with namespaces.victim.entered(), app.app_context():
        secret = issue(TokenOptions(name="sensors", role="sensor"), stored(User)[0])[1]
        (tmp_path / "token").write_text(f"{secret}\n")
        with running(*follower) as killed:
            eventually(spooled)
            killed.kill()
        log.rename(tmp_path / "conn.log.1")
        log.write_text(ZEEK_HEADER + "".join(probes(range(201, 301)) + visits(range(50))))

        wire = [*remote, namespaces.victim.interface, "--name", "wire", "--filter", "tcp"]
        with (
            running(FLOWGLASS, "serve", "--data-dir", str(tmp_path / "data")),
            running(*follower),
            running(*wire, FLOWGLASS_TOKEN=secret, FLOWGLASS_DATA_DIR=str(home)),
        ):
            eventually(lambda: totals() == (350, [("port scan", 300)]))
            eventually(lambda: sensor_named("wire"))
            namespaces.attacker.send(scan(namespaces) + web_request(namespaces))
            eventually(lambda: totals() == (350, [("port scan", 300), ("port scan", 300)]))
            eventually(lambda: events()["name"].drop_null().to_pylist() == ["web.example"])
            assert position_of("edge").batch
            wrong = [*remote, "--follow", str(tmp_path / "eve.json"), "--token", "flowglass_wrong"]
            refused = subprocess.run(wrong, capture_output=True, text=True, timeout=120)
        assert refused.returncode == 1 and "refused the token" in refused.stderr
        assert sorted(sensor.name for sensor in stored(Sensor)) == ["edge", "wire"]
    assert not home.exists()
