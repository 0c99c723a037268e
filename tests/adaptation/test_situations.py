import pytest
import sqlalchemy as sa
from playwright.sync_api import expect

from app.adaptation.actions import start_labelling
from app.adaptation.drift import watch_drift
from app.adaptation.traffic import TrafficSource
from app.store.database import db
from app.store.tables import Incident, Sensor
from app.store.tables.models import Proposal
from ml.adaptation.options import ProposeOptions
from tests.accessibility import serious_faults
from tests.adaptation.office import USER, add_dataset, done, incident_from, judge, lab_model, record
from tests.adaptation.site import flows
from tests.serving import PATIENCE, admin_page, make_app, new_browser, serving

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A sensor's day, scored by the lab's model, with two verdicts."""
    folder = tmp_path_factory.mktemp("situations") / "data"
    app = make_app(folder)
    with app.app_context():
        db.session.add(sensor := Sensor(name="edge", model=lab_model()))
        db.session.flush()
        run = record(sensor, flows(1, web=3000, backup=100, theft=60, faint=60))
        judge(incident_from(run, "10.0.1.1"), "false positive")
        judge(incident_from(run, "10.0.1.3"), "true positive")
        watch_drift()
        done(start_labelling(sensor.model, TrafficSource(source=f"sensor-{sensor.id}"), ProposeOptions(count=4), USER))
    with serving(folder) as server, new_browser() as browser, admin_page(browser, server) as page:
        page.on("dialog", lambda dialog: dialog.accept())
        yield page, app


def stored(app, *columns):
    with app.app_context():
        return db.session.execute(sa.select(*columns).order_by(columns[0])).all()


def test_situation_10_friday_retrain(site):
    page, app = site
    model, scores = stored(app, Sensor.model_id), stored(app, Incident.id, Incident.score, Incident.run_id)
    page.goto("/learning")
    page.get_by_role("link", name="Review the verdicts").click()
    expect(page.locator("[name=use]:checked")).to_have_count(2)
    assert serious_faults(page) == []
    page.get_by_role("button", name="Train a candidate").click()
    page.get_by_role("link", name="Compare it").click(timeout=PATIENCE * 1000)

    frozen = page.locator(".holdout", has_text="Frozen holdout")
    for text in ("Incumbent", "Candidate", "Trees", "data theft"):
        expect(frozen).to_contain_text(text)
    refuted = page.locator(".holdout", has_text="from the verdicts").locator("tbody tr", has_text="benign")
    before, after = (float(cell.strip("% ")) for cell in refuted.locator("td").all_inner_texts()[2:4])
    assert before == 100
    assert after < 25
    replay = page.locator(".replay", has_text="sensor edge")
    expect(replay.locator(".gained")).to_contain_text("Gained:")
    expect(replay.locator(".lost")).not_to_contain_text("true positive")
    assert serious_faults(page) == []
    page.get_by_role("button", name="Promote").click()
    expect(page.locator("#promotions")).to_contain_text("taught verdicts")
    assert stored(app, Sensor.model_id) != model
    assert stored(app, Incident.id, Incident.score, Incident.run_id) == scores

    page.get_by_role("button", name="Roll back").click()
    expect(page.locator("#promotions")).to_contain_text("Rolled back by ada")
    assert stored(app, Sensor.model_id) == model


def test_situation_8_we_can_work_only_so_many_alerts_a_day(site):
    page, app = site
    page.goto("/learning/budget")
    page.get_by_label("Incidents a day").fill("8")
    page.get_by_label("Base rate").fill("0.002")
    page.get_by_role("button", name="Preview").click()
    expect(page.locator("#threshold")).to_contain_text("The base rate is 0.2%, as you gave it")
    expect(page.locator("#families")).to_contain_text("faint attack")
    daily, now = page.locator(".tile", has_text="Incidents a day").locator("strong, small").all_inner_texts()
    assert float(daily) < float(now.removeprefix("now "))
    assert serious_faults(page) == []
    assert ("held",) not in stored(app, Incident.state)

    preview, model = page.url, stored(app, Sensor.model_id)
    held = sum(map(int, page.locator("#queue tbody td:nth-child(3)").all_inner_texts()))
    page.get_by_role("button", name="Admit 8 a day").click()
    expect(page.get_by_text("The queue now admits 8 incidents a day")).to_be_visible()
    assert stored(app, Incident.state).count(("held",)) == held > 0

    page.goto(preview)
    page.get_by_role("button", name="Use 0.").click()
    page.get_by_role("link", name="Open the model").click()
    expect(page.locator("#adapted")).to_contain_text("Its false-alarm budget went from 1% to 0.")
    assert stored(app, Sensor.model_id) != model


def test_proposed_flows_are_labelled_by_key(site):
    page, app = site
    page.goto("/learning/labels/1")
    expect(page.locator("tbody :checked").first).to_be_focused()
    page.keyboard.type("baub")
    assert serious_faults(page) == []
    page.get_by_role("button", name="Save", exact=True).click()
    expect(page.get_by_text("3 labels saved, 1 of them attacks")).to_be_visible()
    assert [label for _, label in stored(app, Proposal.position, Proposal.label)] == [
        "benign",
        "attack",
        None,
        "benign",
    ]


def test_labels_are_saved_on_the_way_to_another_round(site):
    page, app = site
    page.goto("/learning/labels/1")
    page.get_by_role("button", name="Save and propose more").click()
    expect(page.get_by_role("heading", name="Round 2 of 2")).to_be_visible()
    before = [label for _, label in stored(app, Proposal.position, Proposal.label)]
    box = page.get_by_label("Attack class").first
    assert box.bounding_box()["width"] > 120
    box.fill("port scan")
    page.get_by_role("link", name="Round 1").click()
    expect(page.get_by_role("heading", name="Round 1 of 2")).to_be_visible()
    after = [label for _, label in stored(app, Proposal.position, Proposal.label)]
    assert [new for old, new in zip(before, after, strict=True) if new != old] == ["port scan"]


def test_options_stay_when_another_dataset_is_chosen(site):
    page, app = site
    with app.app_context():
        add_dataset("a second lab", flows(web=100, theft=20))
    for address, choice in (
        ("/models/train", "[name=recipe][value=trees]"),
        ("/models/score", "[type=radio][name=model][value='']"),
        ("/studies", "[name=baselines][value=rnn]"),
    ):
        page.goto(address)
        page.locator(choice).set_checked(ticked := not page.locator(choice).is_checked())
        if has_seed := page.locator("#seed").count():
            page.get_by_text("More options").click()
            page.locator("#seed").fill("7")
        for dataset in ("1", "2"):
            with page.expect_navigation():
                page.locator("#dataset").select_option(dataset)
            expect(page.locator("[type=hidden][name=dataset]")).to_have_value(dataset)
            assert page.locator(choice).is_checked() == ticked
            assert not has_seed or page.locator("#seed").input_value() == "7"


def test_recalibration_is_one_click_from_drift(site):
    page, _ = site
    page.goto("/learning")
    page.locator("#drift").get_by_role("link", name="sensor edge").click()
    expect(page.locator("#shifts")).to_contain_text("dst_bytes")
    assert serious_faults(page) == []
    page.get_by_role("button", name="Recalibrate").click()
    page.get_by_role("link", name="Open the model").click()
    expect(page.locator("#adapted")).to_contain_text("Recalibrated on 3,160 ordinary flows")
    expect(page.get_by_role("button", name="Promote")).to_be_visible()
