// Keys. An element with data-key="t" is pressed, or focused if it is a field; "g t" is one key after another.
// A page's script adds others to KEYS. The list behind ? is made from both, so it is always that page's own.
const KEYS = { "?": { help: "This list", run: showKeys } };
const FIELDS = "input:not([type=checkbox], [type=radio]), textarea, select, [contenteditable], [role=combobox]";
let prefix = "";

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

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.key === "Shift") return;
  if (document.querySelector("dialog[open]")) return;
  if (event.key === "Escape") document.querySelectorAll(".menu[open]").forEach((menu) => (menu.open = false));
  if (event.target.matches(FIELDS)) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const pressed = prefix + event.key;
  const key = pageKeys()[pressed];
  prefix = pressed === "g" ? "g " : "";
  // A key that is held down moves the cursor, but never gives a verdict on row after row.
  if (!key || (event.repeat && !key.repeats) || key.unless?.(event)) return;
  event.preventDefault();
  key.run();
});
document.getElementById("show-keys").addEventListener("click", showKeys);
