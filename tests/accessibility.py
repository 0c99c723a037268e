"""Checks a page with axe, in both themes."""

from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect

_RUN = """async () => {
    const found = [];
    const still = document.head.appendChild(document.createElement("style"));
    // axe cannot judge the colours inside a chart, and spends most of a page's time finding that out.
    still.textContent = "* { transition: none !important; } .main-svg, [data-repeat] { display: none !important; }";
    // Nor does it judge what is folded away.
    const parts = document.querySelectorAll("details:not([open]) > summary ~ :last-child");
    const folded = [...parts].map((part) => [part.parentElement, part]);
    folded.forEach(([, part]) => part.remove());
    // Rows that differ only in their words have the same faults. A box that scrolls must go on doing so.
    const mark = (node) => [node.tagName, node.className, node.getAttributeNames(), !node.textContent.trim()];
    const shapes = new Set();
    for (const row of document.querySelectorAll("main :is(tbody > tr, li, details):not(.scrolls *, details *)")) {
        const shape = JSON.stringify([row.parentElement, row, ...row.querySelectorAll("*")].map(mark));
        if (shapes.has(shape)) row.dataset.repeat = "";
        shapes.add(shape);
    }
    // A theme changes only colours.
    for (const [theme, options] of [["dark", {runOnly: ["color-contrast", "link-in-text-block"]}], ["light", {}]]) {
        document.documentElement.dataset.bsTheme = theme;
        const {violations} = await axe.run(document, {resultTypes: ["violations"], ...options});
        for (const {id, impact, nodes} of violations.filter(({impact}) => ["serious", "critical"].includes(impact))) {
            found.push(`${location.pathname}, ${theme}: ${id} at ${nodes[0].target}: ${nodes[0].failureSummary}`);
        }
    }
    still.remove();
    folded.forEach(([details, part]) => details.append(part));
    document.querySelectorAll("[data-repeat]").forEach((row) => delete row.dataset.repeat);
    return found;
}"""


def serious_faults(page):
    """Those of the page as it stands, once all its parts have loaded."""
    expect(page.locator("[data-load] .spinner-border, ._dash-loading, :is(#content, #workings):empty")).to_have_count(0)
    page.evaluate(AXE_SCRIPT)
    return page.evaluate(_RUN)
