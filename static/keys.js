// Keys. An element with data-key="t" is pressed, or focused if it is a field; "g t" is one key after another.
// A page's script adds others to KEYS. The list behind ? is made from both, so it is always that page's own.
const KEYS = { "?": { help: "This list", run: showKeys } };
const FIELDS = "input:not([type=checkbox], [type=radio]), textarea, select, [contenteditable], [role=combobox]";
const heldKeys = [];
let holding = false;
let ignoredKey = null;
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
function holdKeys({ ignoringRepeat = false } = {}) {
  holding = true;
  ignoredKey = ignoringRepeat ? lastKey : null;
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
  field.dispatchEvent(new Event("input", { bubbles: true }));
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.key === "Shift") return;
  const waits = holding && (event.key.length === 1 || ["Escape", "Enter", "Backspace"].includes(event.key));
  const doubled = !heldKeys.length && event.key === ignoredKey;
  if (waits && !event.repeat && !doubled) heldKeys.push(event.key);
  if (waits || press(event)) event.preventDefault();
});

document.addEventListener("click", ({ target }) => target.closest("#show-keys") && showKeys());
