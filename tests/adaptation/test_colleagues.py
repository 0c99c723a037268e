"""The forms for models and learning, used by two analysts at once or from a page that is out of date."""

import shutil
from functools import partial

import pytest
import sqlalchemy as sa
from bs4 import BeautifulSoup
from werkzeug.datastructures import MultiDict

from app.adaptation import verdicts
from app.models import actions
from app.store import files, site
from app.store.daily_budget import daily_budget
from app.store.database import db
from app.store.models import add_model
from app.store.tables import Sensor, StoredModel
from app.store.tables.models import Derivation, Labelling, Proposal
from ml.adaptation.sampling import numbered, unlabelled
from ml.flows.storage import write_table
from ml.models.archive import save_model
from tests.adaptation.office import USER, done, incident_from, judge, record
from tests.adaptation.site import flows
from tests.serving import signed_in


@pytest.fixture
def analysts(app, lab, tmp_path):
    """Two analysts, and four models. `first` is active, and `second` to `fourth` were each made from it."""
    save_model(lab.model, lab.report, file := tmp_path / "first.flowglass")
    with app.app_context():
        for name in ("first", "second", "third", "fourth"):
            model = add_model(name, shutil.copyfile(file, tmp_path / "copy.flowglass"), lab.model.manifest, lab.report)
            if model.id > 1:
                model.manifest = model.manifest | {"adapted": ["Recalibrated."]}
                db.session.add(Derivation(model_id=model.id, parent_id=1, step="recalibrate", user=USER))
        db.session.commit()
    return signed_in(app, "analyst", "ann"), signed_in(app, "analyst", "bob")


class OpenForm:
    """A page's form as it was when the page was opened. It is sent as a browser would send it."""

    def __init__(self, client, address, button):
        page = BeautifulSoup(client.get(address).text, "html.parser")
        pressed = next(each for each in page.select("form button") if each.text.startswith(button))
        form = pressed.find_parent("form")
        sent = form.select("input:not([type=radio], [type=checkbox]), input[checked]")
        self.fields = MultiDict(
            [(each["name"], each.get("value", "")) for each in (*sent, pressed) if each.get("name")]
        )
        self.question, self._client, self._page = form.get("data-confirm"), client, address
        self._action = form.get("action", address)

    def send(self, **changes):
        """The refusal that the next page shows, if any."""
        data = self.fields.to_dict(flat=False) | changes
        answer = self._client.post(self._action, data=data, headers={"Referer": self._page}, follow_redirects=True)
        assert answer.status_code == 200
        return (
            refusal := BeautifulSoup(answer.text, "html.parser").select_one("main > .alert-danger")
        ) and refusal.text


def active(app):
    with app.app_context():
        return (model := site.active_model()) and model.name


def test_each_analyst_saves_only_the_labels_that_they_changed(app, analysts, tmp_path):
    with app.app_context():
        write_table(numbered([unlabelled(flows(web=70))]), file := tmp_path / "flows.parquet")
        db.session.add(Labelling(name="the site", model_id=1, file=files.keep(file, "flows")))
        db.session.flush()
        db.session.add_all(Proposal(labelling_id=1, position=at, round=1) for at in range(70))
        db.session.commit()

    def labels():
        with app.app_context():
            return {each.position: each.label for each in db.session.scalars(sa.select(Proposal)) if each.label}

    ann, bob = (OpenForm(client, "/learning/labels/1", "Save") for client in analysts)
    assert not ann.send(**{f"label-{at}": "benign" for at in range(60)})
    assert not bob.send(**{"label-60": "attack", "class-60": "port scan"})
    assert len(labels()) == 61
    assert "row 3 as benign" in bob.send(**{"label-3": "attack", "label-4": "benign", "label-61": "attack"})
    assert labels() == dict.fromkeys(range(60), "benign") | {60: "port scan", 61: "attack"}

    analysts[0].patch("/api/v1/labellings/1/flows", json={"labels": [{"position": 5, "label": "Normal"}]})
    assert not OpenForm(analysts[1], "/learning/labels/1", "Save").send(**{"label-3": "attack", "label-60": ""})
    assert [labels().get(at) for at in (3, 5, 60)] == ["attack", "Normal", None]


def test_an_older_page_does_not_tick_a_verdict_that_a_colleague_unticked(app, analysts):
    with app.app_context():
        db.session.add(sensor := Sensor(name="edge", model=site.active_model()))
        db.session.flush()
        run = record(sensor, flows(1, web=500, theft=30, backup=30))
        for incident in (judged := [incident_from(run, source) for source in ("10.0.1.1", "10.0.1.3")]):
            judge(incident, "false positive")
        first, second = (incident.id for incident in judged)
    ann, bob = (OpenForm(client, "/learning/verdicts", "Train a candidate") for client in analysts)
    assert not ann.send(use=[second])
    assert not bob.send()
    with app.app_context():
        assert verdicts.unticked_ids() == {first}


def test_a_stale_budget_name_or_promotion_is_refused(app, analysts):
    ann, bob = (
        OpenForm(each, f"/learning/budget?incidents_a_day={at}", "Admit") for at, each in enumerate(analysts, 8)
    )
    assert not ann.send()
    assert "Incidents a day to 8" in bob.send()
    with app.app_context():
        assert daily_budget() == 8

    ann, bob = (OpenForm(client, "/models/4", "Save") for client in analysts)
    assert "Another model is named first" in ann.send(name="first")
    assert not ann.send(name="strict")
    assert "the name to strict" in bob.send(name="loose")

    rate = OpenForm(analysts[1], "/learning/budget?false_alarms=0.05", "Use 5%")
    ann, bob = (OpenForm(client, f"/models/{model}", "Promote") for model, client in enumerate(analysts, 2))
    assert not ann.send()
    assert "third would now replace second" in bob.send()
    assert "first was replaced" in rate.send()
    assert "in use already" in analysts[1].post("/api/v1/models/2/promote").json["error"]
    assert active(app) == "second"


def test_deleting_a_promoted_model_keeps_the_way_back(app, analysts):
    ann, bob = analysts
    for model in (2, 3, 4):
        ann.post(f"/api/v1/models/{model}/promote")
    middle, stale = OpenForm(ann, "/models/3", "Delete"), OpenForm(bob, "/models/4", "Delete")
    assert "fourth will roll back to second instead" in middle.question
    assert "third becomes the active model" in stale.question
    assert not middle.send()
    assert "second becomes the active model" in stale.send()
    assert not OpenForm(bob, "/models/4", "Delete").send()
    assert active(app) == "second"
    assert not OpenForm(ann, "/learning", "Roll back").send()
    assert active(app) == "first"


def test_an_import_is_told_from_its_original_and_is_active_only_when_asked(app, analysts, tmp_path):
    def imported():
        with app.app_context():
            copy = partial(shutil.copyfile, tmp_path / "first.flowglass")
            return db.session.get_one(StoredModel, done(actions.start_import("first.flowglass", copy, USER))["model"])

    ann = analysts[0]
    assert [imported().name for _ in range(2)] == ["first, imported", "first, imported (#6)"]
    assert "Imported by ada" in ann.get("/models/5").text
    ann.post("/models/2/activate")
    ann.post("/models/3/activate")
    successors = []
    for model in (3, 2, 1, 4):
        ann.delete(f"/api/v1/models/{model}")
        successors.append(active(app))
    assert successors == ["second", "first", "fourth", None]
    imported()
    assert active(app) is None
