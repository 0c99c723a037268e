"""Checks a page with axe, in both themes."""

from axe_playwright_python.base import AXE_SCRIPT
from playwright.sync_api import expect

_RUN = """async () => {
    const found = [];
    const still = document.head.appendChild(document.createElement("style"));
    still.textContent = "* { transition: none !important; }";
    // A theme changes only colours.
    for (const [theme, options] of [["dark", {runOnly: ["color-contrast", "link-in-text-block"]}], ["light", {}]]) {
        document.documentElement.dataset.bsTheme = theme;
        const {violations} = await axe.run(document, {resultTypes: ["violations"], ...options});
        for (const {id, impact, nodes} of violations.filter(({impact}) => ["serious", "critical"].includes(impact))) {
            found.push(`${location.pathname}, ${theme}: ${id} at ${nodes[0].target}: ${nodes[0].failureSummary}`);
        }
    }
    return found;
}"""


def serious_faults(page):
    """Those of the page as it stands, once all its parts have loaded."""
    expect(page.locator("[data-load] .spinner-border, ._dash-loading, #content:empty")).to_have_count(0)
    page.evaluate(AXE_SCRIPT)
    return page.evaluate(_RUN)
