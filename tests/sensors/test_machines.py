"""Which process takes a sensor, in an install that spans machines."""

import sqlalchemy as sa

from app.sensors.configuration import InterfaceConfig, watch_interface
from app.sensors.registrations import claim_sensor, on_this_machine
from app.store.database import db
from app.store.tables import Sensor
from tests.sensors.site import push, visits


def test_an_interface_belongs_to_its_own_machine_and_an_older_sensor_to_the_first_that_has_it(store, monkeypatch):
    def here(machine):
        monkeypatch.setenv("FLOWGLASS_MACHINE", machine)
        return sorted(db.session.scalars(sa.select(Sensor.name).where(on_this_machine())))

    push(visits([1]))
    db.session.add_all([Sensor(name="lo", interface="lo"), Sensor(name="absent", interface="absent")])
    assert here("north") == here("south") == ["lo"]
    claim_sensor(Sensor.name == "lo")
    assert here("north") == []
    watch_interface(InterfaceConfig(interface="lo"), "ada")
    assert (here("north"), here("south"), here("east")) == (["lo@north"], ["lo"], [])
