// Keys. An element with data-key="t" is pressed, or focused if it is a field; "g t" is one key after another.
// A page's script adds others to KEYS. The list behind ? is made from both, so it is always that page's own.
const KEYS = { "?": { help: "This list", run: showKeys } };
const FIELDS = "input:not([type=checkbox], [type=radio]), textarea, select, [contenteditable], [role=combobox]";
const LONGEST_WAIT_MILLISECONDS = 10_000;
const handedOver = JSON.parse(sessionStorage.getItem("keys"));
sessionStorage.removeItem("keys");
let holding = Date.now() - handedOver?.at < LONGEST_WAIT_MILLISECONDS;
const heldKeys = holding ? handedOver.keys : [];
let leavingBy; // "submit" or "click", once the next page is on its way.
let prefix = "";
let lastKey;

function pageKeys() {
  const keys = { ...KEYS };
  for (const element of document.querySelectorAll("[data-key]")) {
    if (element.closest("[hidden]")) continue;
    const words = [...element.childNodes].filter((node) => node.nodeType === Node.TEXT_NODE).map((node) => node.data);
    keys[element.dataset.key] ??= {
      help: element.dataset.help ?? element.ariaLabel ?? words.join("").trim(),
      run: () => {
        if (element.matches(`${FIELDS}, summary`)) element.focus();
        if (!element.matches(FIELDS)) element.click();
      },
    };
  }
  return keys;
}

function showKeys() {
  const dialog = document.getElementById("keys");
  const lines = Object.entries(pageKeys()).filter(([, { help }]) => help);
  lines.sort(([one], [other]) => one.includes(" ") - other.includes(" "));
  dialog.querySelector("dl").replaceChildren(
    ...lines.map(([key, { help }]) => {
      const line = dialog.querySelector("template").content.cloneNode(true);
      line.querySelector("kbd").textContent = key;
      line.querySelector("dd").textContent = help;
      return line;
    }),
  );
  dialog.showModal();
}

// Acts on one key, and says whether it had a use.
function press({ key: name, repeat }) {
  const target = document.activeElement;
  if (document.querySelector("dialog[open]")) return false;
  if (name === "Escape") document.querySelectorAll(".menu[open]").forEach((menu) => (menu.open = false));
  if (target.matches(FIELDS)) {
    if (name === "Escape") target.blur();
    return false;
  }
  const pressed = prefix + name;
  const key = pageKeys()[pressed];
  prefix = pressed === "g" ? "g " : "";
  // A key that is held down moves the cursor, but never gives a verdict on row after row.
  if (!key || (repeat && !key.repeats) || key.unless?.(target)) return false;
  lastKey = name;
  key.run();
  return true;
}

// What a key means may depend on the answer to the one before it. It then waits, and so do all behind it.
function holdKeys() {
  holding = true;
}

function releaseKeys() {
  holding = false;
  while (heldKeys.length && !holding) {
    const [key, field] = [heldKeys.shift(), document.activeElement];
    if (!press({ key }) && field.matches("textarea, input:not([type])")) typeInto(field, key);
  }
}

// After a refusal, the keys that were waiting would act on something else than was meant.
function dropKeys() {
  holding = false;
  return heldKeys.splice(0).length;
}

function typeInto(field, key) {
  const text = key.length === 1 ? key : { Enter: "\n", Backspace: "" }[key];
  if (text === undefined) return;
  field.setRangeText(text, Math.max(field.selectionStart - !text, 0), field.selectionEnd, "end");
  field.dispatchEvent(new Event("input"));
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.key === "Shift") return;
  const waits = holding && (event.key.length === 1 || ["Escape", "Enter", "Backspace"].includes(event.key));
  // While a form is on its way, the same key again is a double press, and must not judge an incident unseen.
  const doubled = leavingBy === "submit" && !heldKeys.length && event.key === lastKey;
  if (waits && !event.repeat && !doubled) heldKeys.push(event.key);
  if (waits || press(event)) event.preventDefault();
});

// On an incident's page each action and each step loads a page, and that page takes over the keys that wait.
function holdForNextPage(event) {
  if (event.defaultPrevented || !document.querySelector("[data-keys-wait]")) return;
  if (holding) return event.preventDefault();
  holdKeys();
  leavingBy = event.type;
  // The user may stop the page from loading.
  setTimeout(dropKeys, LONGEST_WAIT_MILLISECONDS);
}
addEventListener("submit", (event) => event.target.querySelector("[data-key]") && holdForNextPage(event));
addEventListener("click", (event) => !event.detail && event.target.matches("a[data-keys-wait]") && holdForNextPage(event));
addEventListener("pagehide", () => {
  if (holding && leavingBy) sessionStorage.setItem("keys", JSON.stringify({ keys: heldKeys, at: Date.now() }));
  dropKeys();
});
document.addEventListener("DOMContentLoaded", () => {
  document.getElementById("show-keys").addEventListener("click", showKeys);
  if (document.querySelector("main > .alert-danger")) dropKeys();
  releaseKeys();
});
