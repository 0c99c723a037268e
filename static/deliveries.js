// Follows an incident's deliveries while one waits, without reloading the page under the analyst's hands.
async function followDeliveries(milliseconds) {
  const panel = document.querySelector("#deliveries[data-waiting]");
  if (!panel) return;
  const html = await fetchText(panel.dataset.waiting).catch(() => "");
  const fresh = new DOMParser().parseFromString(html, "text/html").body.firstElementChild;
  if (fresh && fresh.textContent !== panel.textContent && !panel.contains(document.activeElement)) panel.replaceWith(fresh);
  setTimeout(followDeliveries, milliseconds, Math.min(milliseconds * 1.5, 15_000));
}
setTimeout(followDeliveries, 1000, 1000);
