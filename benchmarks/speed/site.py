"""The same work through the API and through the page, on a real `flowglass serve`, beside the command."""

import re
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import requests

from benchmarks.speed.commands import TRAINING_ROWS, scoring, training_table
from benchmarks.speed.inputs import PACKETS, ROWS, Inputs
from benchmarks.speed.timing import FLOWGLASS, Cost, heading, in_turn, median, row, run, span
from tests.serving import admin_page, new_browser, serving

POLL_SECONDS = 0.05
PATIENCE_SECONDS = 300
UPLOADS = 3


class Site:
    def __init__(self, url: str, data: Path, page: Any) -> None:
        self.page, self.data, self.origin = page, data, url
        self._url, self._session = f"{url}/api/v1", requests.Session()
        asking = [FLOWGLASS, "token", "ada", "--name", "benchmark", "--role", "admin", "--data-dir", data]
        self._session.headers["Authorization"] = f"Bearer {subprocess.check_output(asking, text=True).strip()}"

    def ask(self, method: str, address: str, **details: Any) -> Any:
        answer = self._session.request(method, self._url + address, **details)
        if not answer.ok:
            raise RuntimeError(f"{method} {address}: {answer.text}")
        return answer.json() if answer.content and answer.headers["Content-Type"] == "application/json" else None

    def ended(self, job: dict[str, Any]) -> dict[str, Any]:
        while (job := self.ask("GET", f"/jobs/{job['id']}"))["state"] in ("queued", "running"):
            time.sleep(POLL_SECONDS)
        if job["state"] != "done":
            raise RuntimeError(f"{job['title']}: {job['error']}")
        return job

    def work(self, address: str, **body: Any) -> dict[str, Any]:
        return self.ended(self.ask("POST", address, json=body))["result"]

    def put(self, address: str, path: Path) -> Any:
        with path.open("rb") as file:
            # In blocks of 16 KiB, the client would be what is timed.
            return self.ask("PUT", address, params={"name": path.name}, data=_Blocks(file, path.stat().st_size))

    def upload(self, path: Path) -> int:
        dataset = self.ask("POST", "/datasets", json={"name": path.name})["id"]
        self.put(f"/datasets/{dataset}/files", path)
        self.ended(self.ask("POST", f"/datasets/{dataset}/finish"))
        return dataset

    def incidents_by_api(self, path: Path, model: int) -> None:
        dataset = self.upload(path)
        started = self.ask("GET", f"/datasets/{dataset}")["jobs"].get("score")
        result = self.ended(started)["result"] if started else self.work("/models/score", dataset=dataset, model=model)
        self.ask("GET", "/incidents", params={"run": result["run"]})

    def incidents_by_page(self, path: Path) -> None:
        self.page.set_input_files("input[type=file]", path)
        if path.suffix == ".csv" and "unlabelled" not in path.name:
            self.shown("#uses a").get_by_text("Score", exact=True).click()
            self.page.get_by_role("button", name="Start scoring").click()
            self.shown("a:text('Triage the incidents')").click()
        self.shown("#incidents, #queue")

    def shown(self, selector: str) -> Any:
        """Playwright's own waiting looks less and less often."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.page.locator(selector).count():
            if time.monotonic() > deadline:
                raise RuntimeError(f"{self.page.url} never showed {selector}.")
            self.page.wait_for_timeout(POLL_SECONDS * 1000)
        return self.page.locator(selector)

    def press(self, button: str) -> None:
        self.page.get_by_role("button", name=button, exact=True).click()
        self.shown("#state :text('done')")

    def quieten(self) -> None:
        """End the work that goes on behind a result, such as profiles, so that it does not slow the next."""
        while jobs := [job for job in self.ask("GET", "/jobs")["items"] if job["state"] in ("queued", "running")]:
            for job in jobs:
                self._session.post(f"{self._url}/jobs/{job['id']}/cancel")
            time.sleep(1)

    def timed(self, work: Callable[[], object], at: str | None = None) -> Cost:
        self.quieten()
        self.page.goto(at or "about:blank")
        began = time.perf_counter()
        work()
        return Cost(time.perf_counter() - began)


class _Blocks:
    def __init__(self, file: Any, size: int) -> None:
        self._file, self._size = file, size

    def __len__(self) -> int:
        return self._size

    def __iter__(self) -> Any:
        return iter(partial(self._file.read, 1 << 20), b"")


def site(inputs: Inputs, *parts: Callable[[Site, Inputs, int], None]) -> None:
    with (
        TemporaryDirectory(dir=inputs.folder) as folder,
        serving(Path(folder, "data")) as server,
        new_browser() as browser,
        admin_page(browser, server) as page,
    ):
        opened = Site(server.url, Path(folder, "data"), page)
        model = opened.ended(opened.put("/models/upload", inputs.model))["result"]["model"]
        opened.ask("POST", f"/models/{model}/activate")
        for part in parts:
            part(opened, inputs, model)


def uploads(site: Site, inputs: Inputs, model: int) -> None:
    heading("Upload to first incident", "Input", "Command", "API", "Page")
    files = {f"{rows:,} rows": inputs.table(rows) for rows in ROWS}
    files[f"{ROWS[-1]:,} unlabelled rows"] = inputs.unlabelled_table(ROWS[-1])
    files |= {f"{packets:,} packets": inputs.capture(packets) for packets in PACKETS}
    for name, path in files.items():
        ways = ((partial(site.incidents_by_api, path, model),), (partial(site.incidents_by_page, path), "/datasets"))
        costs = []
        for way in ways:
            costs.append(median(site.timed(*way) for _ in range(UPLOADS)))
            for dataset in site.ask("GET", "/datasets")["items"]:
                site.ask("DELETE", f"/datasets/{dataset['id']}")
        site.quieten()
        (command,) = in_turn(scoring(inputs, path), enough=10)
        row(f"{name}, {path.stat().st_size / 1e6:,.1f} MB", span(command.seconds), *costs)


def jobs(site: Site, inputs: Inputs, model: int) -> None:
    heading("Jobs on an uploaded dataset", "Work", "Rows", "Command", "API", "Page")

    def job(name: str, rows: int, words: list[object], address: str, at: str, *steps: Any, **body: Any) -> None:
        api = site.timed(partial(site.work, address, **body))
        page = site.timed(lambda: [step() for step in steps], at)
        site.quieten()
        row(name, f"{rows:,}", span(run(FLOWGLASS, *words).seconds), api, page)

    for rows in TRAINING_ROWS:
        dataset = site.upload(path := Path(str(training_table(inputs, rows))))
        for name, button, more in (
            ("select", "Start selecting", []),
            ("train", "Start training", ["--out", inputs.folder / "out"]),
        ):
            address = f"/models/{name}"
            press = partial(site.press, button)
            job(
                name.title(), rows, [name, path, *more], address, f"{address}?dataset={dataset}", press, dataset=dataset
            )
    for rows in ROWS[1:]:
        dataset = site.upload(path := inputs.table(rows))
        steps = (
            lambda: site.page.get_by_text("Evaluate", exact=True).click(),
            partial(site.page.select_option, "select[name=dataset]", str(dataset)),
            partial(site.press, "Run"),
        )
        words, address = ["evaluate", inputs.model, path], f"/models/{model}"
        job("Evaluate", rows, words, f"{address}/evaluate", address, *steps, dataset=dataset)


def questions(site: Site, inputs: Inputs, model: int) -> None:
    """What an analyst looks at, after a small capture and after a large capture and table as well."""
    found: dict[str, list[str]] = {}
    stores = []
    for paths in ([inputs.table(ROWS[0])], [inputs.capture(PACKETS[-1]), inputs.table(ROWS[-1])]):
        for path in [inputs.capture(PACKETS[1]), *paths]:
            site.incidents_by_api(path, model)
        site.quieten()
        run_id = max(each["id"] for each in site.ask("GET", "/runs")["items"] if each["kind"] == "scoring")
        incident = site.ask("GET", "/incidents", params={"run": run_id, "state": "any"})["items"][0]["id"]
        for name, addresses in _QUESTIONS.items():
            api, page = (each.format(run=run_id, incident=incident, model=model, row="{}") for each in addresses)
            # Each explanation is of another flow, since an answer is kept.
            by_api = [site.timed(partial(site.ask, "GET", api.format(each))) for each in range(3)]
            by_page = [site.timed(partial(_open, site, page.format(each))) for each in range(3, 6)]
            found.setdefault(name, []).extend(str(median(costs)) for costs in (by_api, by_page))
        stores.append(_upkeep(site, inputs))
    heading("Questions", "Question", "API, small", "Page, small", "API, large", "Page, large")
    for name, cells in found.items():
        row(name, *cells)
    heading("Commands on a store", "Command", "Small", "Large")
    for name in stores[0]:
        row(f"`{name}`", *(costs[name] for costs in stores))


def _upkeep(site: Site, inputs: Inputs) -> dict[str, Cost]:
    site.quieten()
    with TemporaryDirectory(dir=inputs.folder) as folder:
        archive, here = Path(folder, "backup.zip"), ("--data-dir", site.data)
        return {
            "export": run(FLOWGLASS, "export", "--out", Path(folder, "queue.csv"), *here),
            "backup": run(FLOWGLASS, "backup", archive, *here),
            "restore": run(FLOWGLASS, "restore", archive, "--data-dir", Path(folder, "restored")),
        }


def _open(site: Site, address: str) -> None:
    if re.search(r"export|\.csv", address):
        site.page.request.get(address).body()
        return
    site.page.goto(address)
    if re.fullmatch(r"/|/models/\d+|/runs/\d+/flows/\d+", address):
        site.shown(".js-plotly-plot .main-svg")


_FLOW = "/runs/{run}/flows/{row}"
_QUESTIONS = {
    "The queue": ("/incidents", "/triage"),
    "An incident": ("/incidents/{incident}", "/incidents/{incident}"),
    "The dashboard": ("/dashboard", "/"),
    "Hosts": ("/hosts", "/hosts"),
    "Search of all flows": ("/flows?port=53", "/flows?port=53"),
    "A flow's reason": (f"{_FLOW}/reason", _FLOW),
    "SHAP": (f"{_FLOW}/explanations/shap", f"{_FLOW}/shap"),
    "LIME": (f"{_FLOW}/explanations/lime", f"{_FLOW}/lime"),
    "Similar flows": (f"{_FLOW}/similar", f"{_FLOW}/similar"),
    "A model's results": ("/models/{model}", "/models/{model}"),
    "Export of the queue": ("/incidents/export?format=ocsf", "/export?format=ocsf"),
}
