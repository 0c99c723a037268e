// Behaviour for the Jinja pages, declared with data attributes:
//   data-figure   a Plotly figure to draw
//   data-charts   charts are on their way into the element, so Plotly is loaded meanwhile
//   data-load     an address whose HTML fills the element
//   data-live     the element, by its id, follows the server's version of this page
//   data-every    the milliseconds between looks, on a page that is not waiting for a job
//   data-confirm  a question to ask before a form is sent
//   data-submit   a control that sends its form when it changes
//   data-tidy     a form whose empty fields stay out of the address
//   data-copy     text to copy on click
const csrfToken = document.querySelector("meta[name=csrf-token]").content;
const NO_ANSWER = "The server is not answering.";

// The text of an answer, or an error that is a sentence.
async function fetchText(address, request = {}) {
  const response = await fetch(address, { ...request, headers: { "X-CSRFToken": csrfToken } }).catch(() => null);
  if (response?.ok) return response.text();
  const sentence = (await response?.json().catch(() => null))?.error;
  throw Object.assign(new Error(sentence ?? NO_ANSWER), { refused: response?.status < 500 });
}

function initialise(root) {
  drawCharts(root);
  root.querySelectorAll("[data-load]").forEach(load);
}

async function load(element) {
  const waiting = [...element.childNodes];
  try {
    element.innerHTML = await fetchText(element.dataset.load);
    initialise(element);
  } catch (error) {
    element.textContent = error.message;
    if (error.refused) return;
    const onclick = () => (element.replaceChildren(...waiting), load(element));
    const again = { type: "button", className: "btn btn-light btn-sm ms-2", textContent: "Try again", onclick };
    element.append(Object.assign(document.createElement("button"), again));
  }
}

// A reload must not take back a click that is already leading elsewhere, nor wipe what is being typed or uploaded.
let leaving = false;
let uploading = false;
addEventListener("beforeunload", (event) => {
  if (uploading) event.preventDefault();
  leaving = true;
  setTimeout(() => (leaving = false), 5000); // A download leaves the page where it is.
});

function reload() {
  const typing = document.activeElement.matches("input:not([type=file]), textarea");
  if (!leaving && !uploading && !typing) location.reload();
}

// The server's version of this page, if it gives one. Stale figures must not pass for fresh ones, so silence is shown.
async function freshPage() {
  const answer = await fetchText(location.href).catch((error) => error);
  document.getElementById("no-answer").hidden = leaving || answer.refused !== false;
  if (answer.refused) reload();
  return answer instanceof Error ? null : new DOMParser().parseFromString(answer, "text/html");
}

// The end of a short job is seen at once, and a long job or a slow page is asked about less often.
function pollDelay(lastLook) {
  const every = document.querySelector("[data-every]")?.dataset.every;
  const milliseconds = every ?? Math.min(Math.max(150, 2 * lastLook, performance.now() / 40), 1500);
  return milliseconds * (document.hidden ? 10 : 1);
}

async function refreshLiveParts(shown) {
  const began = performance.now();
  const page = await freshPage();
  for (const element of page ? document.querySelectorAll("[data-live]") : []) {
    const fresh = page.getElementById(element.id);
    // The value names a state of the whole page. When that changes, more than this element is out of date.
    if (fresh?.dataset.live !== element.dataset.live) {
      reload();
      break;
    }
    const busy = element.querySelector("button:hover, a:hover") || element.contains(document.activeElement);
    if (busy || shown.get(element.id) === fresh.innerHTML) continue;
    shown.set(element.id, fresh.innerHTML);
    purgeCharts(element);
    element.replaceChildren(...fresh.childNodes);
    initialise(element);
  }
  setTimeout(refreshLiveParts, pollDelay(performance.now() - began), shown);
}

// For a list that refreshes itself. One look ends before the wait for the next begins.
function poll(refresh) {
  setTimeout(() => refresh().then(() => poll(refresh)), document.hidden ? 30_000 : 3_000);
}

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});
// The server would refuse the repeat, but the browser would show that refusal in place of the first answer.
let lastSent;
addEventListener("submit", (event) => {
  if (event.defaultPrevented || event.target.getAttribute("method") !== "post") return;
  const sent = String(new URLSearchParams(new FormData(event.target, event.submitter)));
  if (leaving && sent === lastSent) event.preventDefault();
  lastSent = sent;
});
document.addEventListener("formdata", ({ target, formData }) => {
  if (!("tidy" in target.dataset)) return;
  for (const [name, value] of [...formData]) if (!value) formData.delete(name);
  if (!formData.has("since") && !formData.has("until")) formData.delete("zone");
});
document.addEventListener("change", (event) => {
  if ("submit" in event.target.dataset) event.target.form.requestSubmit();
});
document.addEventListener("click", async (event) => {
  const button = event.target.closest("[data-copy]");
  if (!button) return;
  // The clipboard is only there on HTTPS and loopback.
  if (!navigator.clipboard) return prompt("Copy this:", button.dataset.copy);
  await navigator.clipboard.writeText(button.dataset.copy);
  button.classList.add("copied");
  setTimeout(() => button.classList.remove("copied"), 1500);
});

// Says what an action did, with the address that undoes it and that of a suppression which would remember it.
function showSnackbar(message, undo, failed, offer) {
  const [snackbar, form] = ["snackbar", "undo"].map((id) => document.getElementById(id));
  snackbar.className = `snackbar shown ${failed ? "failed" : ""}`;
  snackbar.firstElementChild.textContent = message;
  form.hidden = !undo;
  form.action = undo ?? "#";
  Object.assign(document.getElementById("offer"), { hidden: !offer, href: offer ?? "#" });
}
document.querySelector("#snackbar .btn-close")?.addEventListener("click", () => (document.getElementById("snackbar").className = "snackbar"));

// On a phone the links are one row that scrolls.
const here = document.querySelector(".side [aria-current]");
if (here) here.parentElement.scrollLeft = here.offsetLeft - innerWidth / 2;

const liveParts = new Map([...document.querySelectorAll("[data-live]")].map((each) => [each.id, each.innerHTML]));
if (liveParts.size) setTimeout(refreshLiveParts, pollDelay(0), liveParts);
initialise(document);
