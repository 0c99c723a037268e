"""Checks that a page fits a phone."""

import time

_TOO_WIDE = """() => {
    const all = (selector) => [...document.querySelectorAll(selector)];
    const scrolls = (box) => box.matches("html") || /auto|scroll/.test(getComputedStyle(box).overflowX);
    const wide = all("html, main *:not(svg *)").filter((box) => box.scrollWidth > box.clientWidth + 1 && scrolls(box));
    const cut = all(".main-svg :is(.ytick, .g-xtitle, .annotation) text").filter((text) => {
        const [own, frame] = [text, text.closest(".chart")].map((each) => each.getBoundingClientRect());
        return own.width && (own.left < frame.left - 1 || own.right > frame.right + 1);
    });
    return [...wide, ...cut].map((each) => `${location.pathname} on a phone: ${each.textContent.trim().slice(0, 60)}`);
}"""


def too_wide_for_a_phone(page):
    """What scrolls sideways at 390 px, and the lettering that lies outside its chart."""
    size, deadline = page.viewport_size, time.monotonic() + 15
    page.set_viewport_size({"width": 390, "height": 800})
    # Tables and charts are laid out again some time after the window has changed.
    while (found := page.evaluate(_TOO_WIDE)) and time.monotonic() < deadline:
        page.wait_for_timeout(100)
    page.set_viewport_size(size)
    return found
