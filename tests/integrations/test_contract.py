"""A program does the main job through the API alone, and schemathesis then tries every operation on what it made."""

import os
from collections import Counter
from contextlib import suppress

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis.errors import Unsatisfiable
from schemathesis.specs.openapi.checks import ignored_auth, positive_data_acceptance

from app.destinations.kinds import KINDS
from tests.integrations.site import Api, fill
from tests.serving import FLOWGLASS, PATIENCE, eventually, make_app, running
from tests.synthetic import write_cicids

EXAMPLES = int(os.environ.get("FLOWGLASS_API_EXAMPLES", "3"))
"""For each operation, of valid requests and of invalid ones."""


@pytest.fixture(scope="module")
def worked(tmp_path_factory):
    """A site whose worker has trained and scored, and has stopped."""
    folder = tmp_path_factory.mktemp("contract")
    fill(app := make_app(folder / "data"))
    api = Api(app, "admin", "root")

    def finished(job):
        ended = eventually(lambda: (now := api("GET", f"/jobs/{job['id']}"))["finished"] and now, PATIENCE)
        assert ended["state"] == "done", ended["error"]
        return ended["result"]

    with running(FLOWGLASS, "worker", "--data-dir", str(folder / "data")):
        dataset = api("POST", "/datasets", {"name": "Monday"})["id"]
        api("PUT", f"/datasets/{dataset}/files?name=monday.csv", data=write_cicids(folder / "a.csv", 600).read_bytes())
        finished(api("POST", f"/datasets/{dataset}/finish"))
        model = finished(api("POST", "/models/train", {"dataset": dataset, "options": {"recipe": "trees"}}))["model"]
        run = finished(api("POST", "/models/score", {"dataset": dataset, "model": model}))["run"]
    return app, api, dataset, model, run


def test_a_program_can_upload_train_score_and_explain(worked, tmp_path):
    from ml.models.archive import load_model

    _, api, dataset, model, run = worked
    assert api("GET", f"/datasets/{dataset}")["receipt"]["flows"] == api("GET", f"/runs/{run}")["flows"] == 600
    (path := tmp_path / "model").write_bytes(api.answer("GET", f"/models/{model}/file").data)
    assert load_model(path).manifest.classes == api("GET", f"/models/{model}")["manifest"]["classes"]
    worst = api("GET", f"/incidents/{api('GET', f'/incidents?run={run}')['items'][0]['id']}")
    flow = f"/runs/{run}/flows/{worst['alerts'][0][0]}"
    assert api("GET", flow)["alert"] and worst["reason"]["features"]
    shap = api("GET", f"{flow}/explanations/shap")
    assert sum(each["weight"] for each in shap["features"]) == pytest.approx(shap["output"] - shap["base"], abs=1e-3)
    assert api("POST", f"{flow}/what-if", {"values": {}})["alert"]
    study = api("POST", "/studies", {"study": "ablation", "dataset": dataset, "options": {"recipe": "trees"}})
    assert api("GET", f"/jobs/{study['id']}")["request"]["options"]["folds"] == 3


def confine(case, made):
    """No destination, threat list or sensor may reach outside the test. Valid ids are bent to ones that exist."""
    if isinstance(case.body, dict):
        if case.body.get("kind") in tuple(KINDS):
            case.body["kind"] = "file"
        for holder in (case.body, case.body.get("address")):
            if isinstance(holder, dict) and isinstance(holder.get("url"), str):
                holder["url"] = "refused:" + holder["url"]
        if isinstance(case.body.get("interface"), str):
            case.body["interface"] += " that does not exist"
    for place in (case.path_parameters, case.body):
        for name in made.keys() & (place.keys() if isinstance(place, dict) else ()):
            if type(place[name]) is int and 0 < place[name] < 2**31:
                place[name] = made[name][place[name] % len(made[name])]


@pytest.mark.long
def test_schemathesis_finds_no_server_error_or_mismatch(worked, subtests):
    app, api, dataset, model, run = worked
    api.destination("file", "alerts")
    api.change("Scan", verdict="true positive")
    made = {"id": [2, 1, 1, 5], "run": [run], "row": range(1, 600), "dataset": [dataset], "model": [model]}
    headers, statuses = {"Authorization": f"Bearer {api.secret}"}, Counter()
    schema = schemathesis.openapi.from_wsgi("/api/v1/openapi.json", app, headers=headers)
    schema.validate()
    schema.config.generation.update(with_security_parameters=False)
    # What destroys comes last, and last of all the token that does it.
    operations = sorted(
        (each.ok() for each in schema.get_all_operations()),
        key=lambda each: (each.method.upper() == "DELETE", "tokens" in each.path),
    )
    for operation in operations:
        takes_input = operation.path_parameters or operation.query or operation.body
        for mode in list(schemathesis.GenerationMode)[: 2 if takes_input else 1]:

            @given(operation.as_strategy(mode))
            @settings(max_examples=EXAMPLES, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
            def attempt(case):
                confine(case, made)
                # A request can fit the document and still be refused, as when it names no analyst. The guard has
                # tests of its own.
                answer = case.call_and_validate(
                    headers=headers, excluded_checks=[positive_data_acceptance, ignored_auth]
                )
                statuses[answer.status_code // 100] += 1

            # An operation that takes any text or bytes has no invalid request.
            impossible = [Unsatisfiable] * (mode is schemathesis.GenerationMode.NEGATIVE)
            with subtests.test(f"{operation.label}, {mode.value}"), suppress(*impossible):
                attempt()
    print(f"{len(operations)} operations, answers by class: {dict(statuses)}")
    assert statuses[2] > len(operations)
