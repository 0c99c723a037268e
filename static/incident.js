// An incident's page acts and steps without a page load, since a browser loses the keys that are pressed during one.
const incidentOf = (page) => page.querySelector("[data-incident-shown]")?.dataset.incidentShown;
const partsOf = (page) => [...page.querySelectorAll("main > :not(#snackbar, #keys)")];

function showOwnNote() {
  const ids = [incidentOf(document)];
  if (noteField()?.value) replaceNote(ids, "", noteField().value);
  showNote(ids);
}

function showPage(page, address) {
  const moved = incidentOf(page) !== incidentOf(document);
  history[moved ? "pushState" : "replaceState"](null, "", address);
  document.title = page.title;
  purgeCharts(document);
  partsOf(document).forEach((part) => part.remove());
  const main = document.getElementById("main");
  main.prepend(...partsOf(page));
  // A script that was only parsed never runs.
  for (const parsed of main.querySelectorAll("script[src]")) {
    parsed.replaceWith(Object.assign(document.createElement("script"), { src: parsed.src }));
  }
  initialise(main);
  showOwnNote();
  if (moved || main.querySelector(":scope > .alert-danger")) scrollTo({ top: 0, behavior: "instant" });
}

async function visit(address, body) {
  // The same key again before the answer is a double press, and must not judge the next incident unseen.
  holdKeys({ ignoringRepeat: Boolean(body) });
  const response = await fetch(address, body && { method: "POST", body }).catch(() => null);
  const page = new DOMParser().parseFromString((await response?.text().catch(() => "")) ?? "", "text/html");
  const snackbar = page.querySelector("#snackbar.shown");
  const addressOf = (id, attribute) => snackbar.querySelector(`#${id}:not([hidden])`)?.getAttribute(attribute);
  const done = snackbar && [snackbar.firstElementChild.textContent, addressOf("undo", "action"), false, addressOf("offer", "href")];
  if (done) {
    if (body?.has("note")) replaceNote([incidentOf(document)], shownNote, "");
    showSnackbar(...done);
  } else document.getElementById("snackbar").className = "snackbar";

  if (incidentOf(page)) {
    showPage(page, response.url);
    return page.querySelector("main > .alert-danger") ? dropKeys() : releaseKeys();
  }
  if (done && heldKeys[0] === "u") return releaseKeys();
  if (response?.ok) {
    // The queue follows the last incident, and says what was done.
    if (done) sessionStorage.setItem("done", JSON.stringify(done));
    location.assign(response.url);
  } else if (partsOf(page).length) showPage(page, location.href);
  else showSnackbar("The server did not answer, so that may not be saved.", null, true);
  dropKeys();
}

document.addEventListener("submit", (event) => {
  const { target: form, submitter } = event;
  if (!form.matches("#verdict, #undo")) return;
  event.preventDefault();
  if (!holding) visit(form.action, new URLSearchParams(new FormData(form, submitter)));
});
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[data-step]");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  if (!holding) visit(link.href);
});
addEventListener("popstate", () => location.pathname.endsWith(`/${incidentOf(document)}`) || location.reload());
showOwnNote();
