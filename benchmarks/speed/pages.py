"""How long the pages with charts take to be drawn, by the browser's own clock."""

import statistics
from typing import Any, NamedTuple

from benchmarks.speed.inputs import PACKETS, ROWS, Inputs
from benchmarks.speed.site import Site
from benchmarks.speed.timing import heading, row, span

VISITS = 5
# The mark of a finished page is the time of the first frame after which nothing more arrived.
_WATCH = """(() => {
    const coming = `._dash-loading, [data-load] .spinner-border, .chart:not(:has(.main-svg :is(.trace, .hm image))),
        :is(#content, #evaluation, #workings, #shap-charts, #shap-dependence, #attention):empty`;
    const marks = (window.drawnAt = {});
    function look() {
        const first = document.querySelector(".chart");
        const waiting = [...document.querySelectorAll(coming)];
        const onScreen = (each) => each === first || each.getBoundingClientRect().top < innerHeight;
        const done = {screen: first && !waiting.some(onScreen), whole: first && !waiting.length};
        const mark = (name) => (marks[name] = done[name] ? marks[name] || performance.now() : 0);
        // A task that is queued from a frame's callback runs once that frame is painted.
        setTimeout(() => Object.keys(done).forEach(mark));
        requestAnimationFrame(look);
    }
    requestAnimationFrame(look);
})()"""


class Drawn(NamedTuple):
    screen: float
    """Seconds until all in the window is painted, and the page's first chart even if that lies lower."""
    whole: float


def drawn(page: Any, address: str) -> Drawn:
    page.goto(address, wait_until="commit")
    page.wait_for_function("() => window.drawnAt?.screen && drawnAt.whole", polling=250)
    return Drawn(*(page.evaluate(f"drawnAt.{name}") / 1000 for name in Drawn._fields))


def visits(signed_in: Any, origin: str, addresses: list[str]) -> tuple[Drawn, Drawn]:
    """The medians of first visits, each by a new browser profile, and of later ones, each from the queue's page."""
    first, later = [], []
    options = {"base_url": origin, "viewport": signed_in.viewport_size}
    for first_address, later_address in zip(addresses[::2], addresses[1::2], strict=True):
        with signed_in.context.browser.new_context(storage_state=signed_in.context.storage_state(), **options) as new:
            new.add_init_script(_WATCH)
            page = new.new_page()
            # Starting a tab's process is no part of a page.
            page.goto("/healthz")
            first.append(drawn(page, first_address))
            page.goto("/triage")
            later.append(drawn(page, later_address))
    return _median(first), _median(later)


def _median(times: list[Drawn]) -> Drawn:
    return Drawn(*map(statistics.median, zip(*times, strict=True)))


def pages(site: Site, inputs: Inputs, model: int) -> None:
    for path in (inputs.table(ROWS[0]), inputs.capture(PACKETS[1])):
        site.incidents_by_api(path, model)
    site.quieten()
    run = max(each["id"] for each in site.ask("GET", "/runs")["items"] if each["kind"] == "scoring")
    heading("Pages with charts", "Page", "First visit", "Its whole page", "Later visit", "Its whole page")
    shown = {"The dashboard": "/", "A model's results": f"/models/{model}", "A flow": f"/runs/{run}/flows/{{}}"}
    for name, address in shown.items():
        # Each visit is to another flow, since an explanation is kept.
        first, later = visits(site.page, site.origin, [address.format(each) for each in range(2 * VISITS)])
        row(name, *map(span, (*first, *later)))
