import csv
import io
from dataclasses import replace
from datetime import UTC, datetime
from ipaddress import ip_address

import pytest
import sqlalchemy as sa
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from app.cli import main
from app.destinations import syslog
from app.exports import records
from app.exports.formats import FORMATS
from app.exports.records import ExportedFlow, Notice, findings_of
from app.store import files
from app.store.database import changed, db
from app.store.tables import Incident, Segment, User
from tests.integrations import rules
from tests.integrations.site import HOSTILE, Api, fill
from tests.serving import make_app, signed_in, site_environment
from tests.triage.stock import community_id


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    app = make_app(folder := tmp_path_factory.mktemp("exports") / "data")
    fill(app)
    api = Api(app, "admin", "ada")
    api.change(HOSTILE, verdict="true positive", note=HOSTILE)
    return app, api, folder


@pytest.fixture(scope="module")
def guess(site):
    app, api, _ = site
    incident = api.incidents()["Guess"]["id"]
    with app.app_context():
        return findings_of([incident], explained=True)[incident]


def exported(site, form, **search):
    answer = site[1].answer("GET", "/incidents/export", query_string={"format": form, "state": "any", **search})
    assert answer.status_code == 200 and answer.is_streamed
    if form == "csv":
        return list(csv.DictReader(io.StringIO(answer.text, newline="")))
    return list(map(rules.RULES.get(form, str), answer.text.removeprefix(FORMATS[form].heading).splitlines()))


@pytest.mark.parametrize("form", FORMATS)
def test_every_incident_is_one_record_that_keeps_its_formats_rules(site, form):
    assert len(exported(site, form)) == 4
    assert len(exported(site, form, address="10.0.0.2")) == 1
    assert exported(site, form, family="none such") == []


def test_each_format_carries_the_strongest_flow_and_the_technique(site, guess):
    row = site[1]("GET", f"/incidents/{guess.id}")["alerts"][0][0]
    expected = ("203.0.113.2", "10.0.0.2", 22, community_id(row), "T1110.001")
    table, eve, ecs, ocsf, cef = (exported(site, form, id=guess.id)[0] for form in ("csv", "eve", "ecs", "ocsf", "cef"))
    names = ("src_ip", "dst_ip", "dst_port", "community_id", "technique")
    assert tuple(table[name] for name in names) == tuple(map(str, expected))
    technique = eve["alert"]["metadata"]["mitre_technique_id"]
    assert (eve["src_ip"], eve["dest_ip"], eve["dest_port"], eve["community_id"], *technique) == expected
    names = ("source.ip", "destination.ip", "destination.port", "network.community_id")
    assert (*map(ecs.get, names), *ecs["threat.technique.subtechnique.id"]) == expected
    assert ecs["event.duration"] == (guess.last_seen - guess.first_seen).total_seconds() * 1e9 > 0
    source, target, connection = ocsf["evidences"][0].values()
    technique = ocsf["finding_info"]["attacks"][0]["sub_technique"]["uid"]
    assert (source["ip"], target["ip"], target["port"], connection["community_uid"], technique) == expected
    assert (str(cef["src"]), str(cef["dst"]), cef["dpt"], cef["cs1"], cef["cs2"]) == expected
    assert ocsf["start_time"] == cef["start"] == guess.first_seen.timestamp() * 1000
    assert ocsf["time"] == cef["rt"] == round(guess.raised.timestamp() * 1000)
    assert cef["cnt"] == int(table["flows"]) == 30


def test_the_worst_severity_is_lowest_in_eve_and_highest_elsewhere(guess):
    low, high = (
        {
            form: check(FORMATS[form].writer.finding(replace(guess, severity=name)))
            for form, check in rules.RULES.items()
        }
        for name in ("low", "high")
    )
    assert (high["eve"]["alert"]["severity"], low["eve"]["alert"]["severity"]) == (1, 3)
    assert (high["ocsf"]["severity_id"], low["ocsf"]["severity_id"]) == (4, 2)
    assert high["cef"]["severity"] in (7, 8) and low["cef"]["severity"] <= 3
    assert high["ecs"]["event.severity"] > low["ecs"]["event.severity"]


def test_cef_puts_ipv6_addresses_in_their_own_keys(site):
    (event,) = exported(site, "cef", family="Scan")
    assert (event["c6a2"], event["c6a3"]) == (ip_address("2001:db8::3"), ip_address("2001:db8::4"))
    assert "src" not in event


def test_hostile_labels_names_and_notes_stay_text(site):
    table, eve, ecs, ocsf, cef = (
        exported(site, form, state="closed")[0] for form in ("csv", "eve", "ecs", "ocsf", "cef")
    )
    assert table["family"] == table["origin"] == table["note"] == f"'{HOSTILE}"
    assert not any(cell.startswith("=") for cell in table.values())
    assert eve["flowglass"]["note"] == ecs["rule.name"] == ocsf["comment"] == HOSTILE
    assert cef["cat"] == cef["cs6"] == cef["flexString1"] == HOSTILE.replace("\x1b", " ").replace("\u2028", " ")
    assert (ocsf["activity_id"], ocsf["status_id"], ocsf["verdict_id"]) == (3, 4, 2)


@given(st.text(st.sampled_from("\\|=\r\nn ab\"',@-\0\x85é"), min_size=1, max_size=20))
def test_no_text_can_add_a_field_or_a_record(guess, text):
    found = replace(guess, title=text, family=text, note=text, reason=text)
    for form in FORMATS.keys() - {"csv"}:
        writer, check = FORMATS[form].writer, rules.RULES.get(form, str)
        for line in (writer.finding(found), writer.notice(Notice(text, text, text, guess.raised))):
            assert len(line.splitlines()) == 1 and check(line)
    assert rules.cef(FORMATS["cef"].writer.finding(found))["cs6"] == text.replace("\0", " ").replace("\x85", " ")
    (cells,) = csv.reader(io.StringIO(FORMATS["csv"].writer.finding(found), newline=""))
    assert len(cells) == FORMATS["csv"].heading.count(",") + 1
    assert not any(cell.lstrip().startswith(tuple("=+-@")) for cell in cells)


@pytest.mark.parametrize(
    "flow", [ExportedFlow(), ExportedFlow(dst_port=80, protocol=6), ExportedFlow(src_ip="10.0.0.1", protocol=2054)]
)
def test_what_a_source_does_not_record_is_left_out(guess, flow):
    bare = replace(
        guess, flow=flow, first_seen=None, last_seen=None, hint=None, raised=datetime(2030, 1, 1, tzinfo=UTC)
    )
    for form in FORMATS.keys() - {"csv"}:
        line, check = FORMATS[form].writer.finding(bare), rules.RULES.get(form, str)
        assert check(line) and "null" not in line and "None" not in line and "2054" not in line


def test_batches_keep_the_queues_order(site, monkeypatch):
    monkeypatch.setattr(records, "BATCH", 3)
    monkeypatch.setattr(records, "MOST_EXPLAINED", 1)
    assert [row["flows"] for row in exported(site, "csv", sort="flows", order="up")] == ["10", "20", "30", "80"]


def test_the_pages_and_the_command_give_the_same_file(site, tmp_path):
    app, _, folder = site
    viewer = signed_in(app, "viewer")
    assert "/export?severity=high&amp;format=cef" in viewer.get("/triage?severity=high").text
    page = viewer.get("/export?format=cef&state=any&port=22")
    assert page.headers["Content-Disposition"] == "attachment; filename=flowglass-incidents.cef"
    command = ["export", "--data-dir", str(folder), "--format", "cef", "--search"]
    runner = CliRunner(env=site_environment(folder))
    assert runner.invoke(main, [*command, "state=any&port=22"]).stdout == page.text != ""
    runner.invoke(main, [*command, "state=any&port=22", "--out", str(tmp_path / "out.cef")])
    assert (tmp_path / "out.cef").read_text() == page.text
    assert "A search has no prot" in runner.invoke(main, [*command, "prot=22"]).stderr


def test_a_refused_search_exports_nothing(site):
    app, _, folder = site
    viewer = signed_in(app, "viewer", "refused")
    assert "/export?" not in viewer.get("/triage?port=99999").text
    assert viewer.get("/export?port=99999").status_code == 400
    for search in ("port=99999", "port scan", "port=22&port=80"):
        command = ["export", "--data-dir", str(folder), "--search", search]
        answer = CliRunner(env=site_environment(folder)).invoke(main, command)
        assert answer.exit_code and not answer.stdout


def test_a_csv_has_the_times_on_screen_with_their_offset(site, guess):
    viewer = signed_in(site[0], "viewer", "asha")
    with site[0].app_context():
        changed(sa.update(User).filter_by(name="asha").values(time_zone="Asia/Kolkata"))
        db.session.commit()
    (row,) = csv.DictReader(io.StringIO(viewer.get(f"/export?id={guess.id}").text))
    assert row["first_seen"][:19].replace("T", " ") in viewer.get(f"/incidents/{guess.id}").text
    assert {row[name][-6:] for name in ("first_seen", "last_seen", "raised", "time")} == {"+05:30"}
    assert datetime.fromisoformat(row["first_seen"]) == guess.first_seen
    assert exported(site, "csv", zone="Asia/Tokyo")[0]["first_seen"].endswith("+09:00")


@pytest.mark.parametrize("form", FORMATS)
@pytest.mark.parametrize("letter", 'ж🙂\\"')
def test_the_longest_record_is_cut_to_fit_syslog_and_stays_valid(guess, form, letter):
    name, text = letter * records.LONGEST_NAME, letter * records.LONGEST_TEXT
    names = dict.fromkeys(("title", "family", "origin", "model", "owner"), name)
    longest = replace(guess, **names, note=text, reason=text, sources=[name] * 10, targets=[name] * 10)
    for about in (longest, Notice(text, name, text, guess.raised)):
        record = FORMATS[form].record(about, syslog.MOST_TEXT_BYTES)
        assert len(record.encode()) <= syslog.MOST_TEXT_BYTES and rules.RULES.get(form, str)(record)
    assert FORMATS[form].record(guess, syslog.MOST_TEXT_BYTES) == FORMATS[form].writer.finding(guess)


def test_an_incident_whose_flows_are_gone_still_exports_its_hosts(app, api, filled):
    with app.app_context():
        files.remove(*db.session.scalars(sa.select(Segment.file)))
        changed(sa.update(Incident).values(top_target="not an address"))
        db.session.commit()
    (event,) = exported((app, api), "ecs", family="Guess")
    assert event["source.ip"] == "203.0.113.2" and "destination.ip" not in event
