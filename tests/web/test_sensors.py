"""Live sensors, between two network namespaces that have no route out."""

import shutil

import pytest

from app.sensors.registrations import NO_RIGHTS, grant_command
from app.store.tables import Incident, Job, Sensor
from tests.desk import Desk
from tests.sensors.site import scan, syns
from tests.serving import FLOWGLASS, eventually, make_app, running, signed_in
from worker.sensors.process import without_own_traffic


@pytest.mark.long
def test_a_worker_without_rights_says_how_to_grant_them_and_that_command_works(namespaces, tmp_path):
    if not shutil.which("setpriv"):
        pytest.skip("dropping a capability needs setpriv")
    data, interface = tmp_path / "data", namespaces.victim.interface
    with namespaces.victim.entered():
        app = make_app(data, "embedded")
        desk = Desk(app, signed_in(app, "admin"), tmp_path)
        assert "syntax" in desk.client.post("/sensors", data={"interface": interface, "filter": "tcp or"}).text
        desk.client.post("/sensors", data={"interface": interface})
        with running("setpriv", "--bounding-set=-net_raw", FLOWGLASS, "worker", f"--data-dir={data}"):
            eventually(lambda: desk.rows(Sensor)[0].error == NO_RIGHTS)
            command = grant_command(interface, data)
            assert command in desk.text("/sensors")
            with running(*command.split()[1:]):
                eventually(lambda: "It is capturing" in desk.text("/sensors"))
                namespaces.attacker.send(scan(namespaces))
                assert eventually(lambda: desk.rows(Incident))[0].family == "port scan"


def test_only_the_pages_own_connections_are_left_out(namespaces):
    from ml.flows.capture.live.capture import LiveCapture

    attacker, victim = namespaces.attacker, namespaces.victim
    expression = without_own_traffic("tcp", (victim.address, 8050))
    with victim.entered(), LiveCapture(victim.interface, expression) as capture:
        attacker.send(syns(namespaces, [(attacker.address, 40_000, 8050), (attacker.address, 8050, 22)]))
        flows = capture.finish()
    assert flows.select(["src_port", "dst_port"]).to_pylist() == [{"src_port": 8050, "dst_port": 22}]


@pytest.mark.parametrize("server", ["", ",dst_ip"])
def test_a_table_without_servers_is_not_sent_to_be_scored(desk, tmp_path, server):
    header, row = "time,src_ip,alert,score,family,pathway", "2024-01-01T00:00:00Z,10.0.0.1,false,0,benign,"
    (tmp_path / "clients.csv").write_text(f"{header}{server}\n{row}{server[:1]}\n")
    jobs = desk.rows(Job, dataset_id=desk.upload(tmp_path / "clients.csv"))
    assert {job.kind for job in jobs} == {"read", "profile"}
