// Behaviour for the Jinja pages, declared with data attributes:
//   data-figure   a Plotly figure to draw
//   data-load     an address whose HTML fills the element
//   data-live     the element, by its id, follows the server's version of this page, every data-every ms
//   data-confirm  a question to ask before a form is sent
//   data-submit   a control that sends its form when it changes
//   data-tidy     a form whose empty fields stay out of the address
//   data-once     a form that a second press does not send again
//   data-copy     text to copy on click
const LIVE_MILLISECONDS = Number(document.querySelector("[data-every]")?.dataset.every ?? 1000);
const csrfToken = document.querySelector("meta[name=csrf-token]").content;

function enliven(root) {
  for (const element of root.querySelectorAll("[data-figure]")) {
    Plotly.react(element, JSON.parse(element.dataset.figure));
  }
  root.querySelectorAll("[data-load]").forEach(load);
}

async function load(element) {
  try {
    const response = await fetch(element.dataset.load, { headers: { "X-CSRFToken": csrfToken } });
    if (!response.ok) throw new Error((await response.json()).error);
    element.innerHTML = await response.text();
    enliven(element);
  } catch (error) {
    element.textContent = error.message;
  }
}

// A reload must not take back a click that is already leading elsewhere, nor wipe what is being typed.
let leaving = false;
addEventListener("beforeunload", () => {
  leaving = true;
  setTimeout(() => (leaving = false), 5000); // A download leaves the page where it is.
});

function reload() {
  if (!leaving && !document.activeElement.matches("input:not([type=file]), textarea")) location.reload();
}

async function follow(shown) {
  const response = await fetch(location.href, { headers: { "X-CSRFToken": csrfToken } }).catch(() => null);
  if (response && !response.ok && response.status < 500) reload();
  if (response?.ok) {
    const page = new DOMParser().parseFromString(await response.text(), "text/html");
    for (const element of document.querySelectorAll("[data-live]")) {
      const fresh = page.getElementById(element.id);
      // The value names a state of the whole page. When that changes, more than this element is out of date.
      if (fresh?.dataset.live !== element.dataset.live) {
        reload();
        break;
      }
      const busy = element.querySelector("button:hover, a:hover") || element.contains(document.activeElement);
      if (busy || shown.get(element.id) === fresh.innerHTML) continue;
      shown.set(element.id, fresh.innerHTML);
      element.querySelectorAll("[data-figure]").forEach((chart) => Plotly.purge(chart));
      element.replaceChildren(...fresh.childNodes);
      enliven(element);
    }
  }
  setTimeout(follow, LIVE_MILLISECONDS * (document.hidden ? 10 : 1), shown);
}

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
  if ("once" in event.target.dataset && leaving) event.preventDefault();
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

// Says what an action did, with the address that undoes it.
function tell(message, undo, failed) {
  const [told, form] = ["told", "undo"].map((id) => document.getElementById(id));
  told.className = `told shown ${failed ? "failed" : ""}`;
  told.firstElementChild.textContent = message;
  form.hidden = !undo;
  form.action = undo ?? "#";
}
document.querySelector("#told .btn-close")?.addEventListener("click", () => (document.getElementById("told").className = "told"));

enliven(document);
if (document.querySelector("[data-live]")) setTimeout(follow, LIVE_MILLISECONDS, new Map());
