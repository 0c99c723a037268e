import pytest

from app.operations.backup import back_up
from app.operations.restore import restore
from app.store.database import db, store_app
from app.store.incidents import member_rows
from app.store.tables import Incident
from app.store.threat_lists import all_lists, current_detectors, entries_of
from app.threat_lists import actions
from app.threat_lists.loading import load
from app.threat_lists.stored_traffic import match_source, stored_sources
from tests.sensors.site import START, TALK, push, score, started, stored, totals, zeek

BAD = "203.0.113.7"


@pytest.fixture(autouse=True)
def inside(app):
    with app.app_context():
        yield


def contact(second, server=BAD):
    return zeek(START + second, "10.0.0.5", 2000 + second, server, 443, *TALK)


def add_list(folder, text=f"{BAD}\n"):
    load(actions.upload("ours", lambda path, _: path.write_text(text), "ada"), folder)


def match_stored():
    raised = sum(match_source(runs, current_detectors()[0], lambda _: None) for runs in stored_sources())
    db.session.commit()
    return raised


def test_a_running_sensor_carries_on_what_was_found_in_its_stored_flows(tmp_path):
    push([contact(0, "192.0.2.1"), contact(1), contact(7)])
    recording = score(started())
    add_list(tmp_path, "203.0.113.0/24")
    assert (match_stored(), match_stored()) == (1, 0)
    push([contact(900, "203.0.113.8")])
    score(recording)
    assert totals() == (4, [("threat list", 3)])
    push([contact(2000)])
    score(started())
    assert totals() == (5, [("threat list", 4)])
    assert member_rows(stored(Incident)[0]).tolist() == [1, 2, 3, 4]


def test_an_incident_that_the_sensor_raised_first_is_told_of_earlier_contacts(tmp_path):
    push([contact(0)])
    recording = score(started())
    add_list(tmp_path)
    push([contact(900)])
    score(recording)
    assert match_stored() == 0
    [incident] = stored(Incident)
    assert "22:13:20 UTC" in incident.history[0].change.note


def test_only_new_entries_count_as_added_and_an_expired_list_matches_nothing(tmp_path):
    add_list(tmp_path)
    first = all_lists()[0].loaded
    add_list(tmp_path, f"192.0.2.1\n{BAD}")
    [threat_list] = all_lists()
    assert entries_of(threat_list)["added"].to_pylist() == [threat_list.loaded, first]
    push([contact(0, "198.51.100.1")])
    recording = score(started())
    threat_list.loaded = first.replace(year=first.year - 4)
    db.session.commit()
    push([contact(1)])
    score(recording)
    assert totals() == (2, [])


def test_a_backup_holds_the_entries(app, tmp_path):
    add_list(tmp_path)
    back_up(tmp_path / "backup.zip")
    settings = app.extensions["flowglass"].model_copy(update={"data_dir": tmp_path / "other"})
    with store_app(settings).app_context():
        restore(tmp_path / "backup.zip")
        assert entries_of(all_lists()[0])["value"].to_pylist() == [BAD]
