"""Repeated requests and stale pages neither double a dataset's work nor undo a colleague's."""

import html
import re
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

from app.jobs.queue import cancel
from app.store.tables import Dataset, Job
from tests.desk import Desk
from tests.operations.by_hand import work
from tests.serving import signed_in
from tests.synthetic import cicids_frame, write_cicids


@pytest.fixture
def desk(app, tmp_path):
    """A desk without a worker, so that jobs wait until the test runs them."""
    return Desk(app, signed_in(app, "analyst"), tmp_path)


@pytest.fixture
def dataset(desk):
    number = desk.send(write_cicids(desk.folder / "flows.csv", 200))
    work(desk.app, "read")
    return number


def reading_form(desk, dataset, **groups):
    """What a browser would post from the page as it is now, after some labels were moved."""
    page = desk.text(f"/datasets/{dataset}/reading")
    form = {"shown": html.unescape(re.findall(r'name="shown" value="([^"]*)"', page)[0])}
    form |= {"label": re.findall(r'name="label" value="(\w+)"', page), "time_zone": ""}
    for name, label, choices in re.findall(
        r'name="(group-\d+)" aria-label="Group of (.*?)">(.*?)</select>', page, re.S
    ):
        form[name] = groups.get(label) or re.search(r'value="([^"]*)" selected', choices)[1]
    return form


def read_as(desk, dataset, form):
    answer = desk.client.post(f"/datasets/{dataset}/reading", data=form)
    if answer.status_code == 302:
        work(desk.app, "read")
    return answer


def test_a_stale_reading_form_changes_only_what_its_user_changed(desk, dataset):
    first = reading_form(desk, dataset, PortScan="unlabelled") | {"time_zone": "Europe/Prague"}
    other_label = reading_form(desk, dataset, **{"DoS Hulk": "exploit"})
    same_label = reading_form(desk, dataset, PortScan="exploit")
    read_as(desk, dataset, first)
    read_as(desk, dataset, other_label)
    refused = read_as(desk, dataset, same_label)
    assert refused.status_code == 409 and "the group of PortScan to unlabelled" in refused.text
    options = desk.rows(Dataset)[0].read_options
    assert options["groups"] == {"PortScan": "unlabelled", "DoS Hulk": "exploit"}
    assert options["time_zone"] == "Europe/Prague"


def test_running_an_old_read_again_keeps_the_label_groups_of_today(desk, dataset):
    (old,) = desk.rows(Job, kind="read")
    read_as(desk, dataset, reading_form(desk, dataset, PortScan="exploit"))
    assert desk.start(f"/jobs/{old.id}/again") == desk.start(f"/jobs/{old.id}/again")
    work(desk.app, "read")
    assert desk.rows(Dataset)[0].receipt["groups"]["PortScan"] == "exploit"


def test_a_stale_rename_is_refused(desk, dataset):
    def rename(name):
        return desk.client.post(f"/datasets/{dataset}/rename", data={"name": name, "shown": '{"name": "flows.csv"}'})

    assert [rename(name).status_code for name in ("Monday", "flows.csv", "Tuesday")] == [302, 302, 409]
    assert desk.rows(Dataset)[0].name == "Monday"


@pytest.mark.parametrize("address", ["/models/train", "/studies"])
def test_the_same_job_asked_for_by_several_people_at_once_is_one_until_it_ends(desk, dataset, address):
    def ask(client, **more):
        form = {"dataset": dataset, "recipe": "trees", "study": "compare", "recipes": "trees"}
        return client.post(address, data=form | more).location

    clients = [signed_in(desk.app, "analyst", name) for name in ("ada", "bob", "cy")]
    with ThreadPoolExecutor(3) as pool:
        (only,) = set(pool.map(ask, clients))
    assert ask(desk.client, seed=7) != only
    with desk.app.app_context():
        cancel(Job.dataset_id == dataset)
    assert ask(desk.client) != only


def test_a_file_that_is_put_twice_counts_once_and_another_of_its_name_counts_too(desk, monkeypatch):
    first, second = (cicids_frame(flows, seed).to_csv(index=False).encode() for flows, seed in ((100, 1), (30, 2)))
    monkeypatch.setattr(desk.app.extensions["flowglass"], "most_upload_bytes", len(first) + len(second))
    steps = desk.client.post("/datasets", data={"name": "twice"}).json
    sent = (first, first, second, first, second.replace(b"BENIGN", b"benign"))
    assert [desk.put(steps["files"], "a.csv", each).status_code for each in sent] == [200, 200, 200, 200, 400]
    desk.client.post(steps["finish"])
    work(desk.app, "read")
    assert desk.rows(Dataset)[0].receipt["flows"] == 130


def test_a_labelled_log_with_hosts_is_scored_on_upload(desk):
    frame = cicids_frame(200).assign(**{"Source IP": "10.0.0.1", "Destination IP": "10.0.0.2"})
    frame["Timestamp"] = pd.date_range("2017-07-21 09:00", periods=200, freq="s")
    frame.to_csv(desk.folder / "flows.csv", index=False)
    desk.send(desk.folder / "flows.csv")
    work(desk.app, "read")
    assert desk.rows(Dataset)[0].is_labelled
    assert work(desk.app, "score").result["flows"] == 200
