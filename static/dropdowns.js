// Dash's dropdown takes the Tab key on an input that it hides from screen readers. The stylesheet removes that input,
// and this makes the labelled button the stop in its place.
new MutationObserver(() => {
  document.querySelectorAll(".dash-dropdown[tabindex='-1']").forEach((button) => (button.tabIndex = 0));
}).observe(document.querySelector("main"), { childList: true, subtree: true });
