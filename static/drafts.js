// Gives back what was typed into a form that was refused, or that met an ended session. It is kept in this tab
// alone, until the next page, and never holds a password or a field that opts out of autocomplete.
const author = document.querySelector("meta[name=user]")?.content;
const UNKEPT = "button, fieldset, output, [type=hidden], [type=password], [type=file], [autocomplete=off]";
const draftFields = (form) => [...form.elements].filter((field) => field.name && !field.matches(UNKEPT));
const stateOf = (field) => (field.matches("[type=checkbox], [type=radio]") ? "checked" : "value");
const draftKey = (field) => [field.form.getAttribute("action"), field.name, stateOf(field) === "checked" && field.value].join();

function served(field) {
  if (field.options) return (field.querySelector("[selected]") ?? field.options[0])?.value;
  return stateOf(field) === "checked" ? field.defaultChecked : field.defaultValue;
}

function restoreDraft() {
  const draft = JSON.parse(sessionStorage.getItem("draft"));
  if (!draft) return;
  if (!author) return sessionStorage.setItem("draft", JSON.stringify({ ...draft, interrupted: true }));
  sessionStorage.removeItem("draft");
  const refused = draft.interrupted || document.querySelector("main > .alert-danger");
  if (!refused || draft.author !== author || draft.page !== location.pathname) return;
  for (const field of [...document.forms].flatMap(draftFields)) {
    if (draftKey(field) in draft.fields) field[stateOf(field)] = draft.fields[draftKey(field)];
  }
}

document.addEventListener("submit", ({ target, defaultPrevented }) => {
  if (!author || defaultPrevented || target.getAttribute("method") !== "post") return;
  // A field that was left alone shows what the server has now, which may be a colleague's change.
  const changed = draftFields(target).filter((field) => field[stateOf(field)] !== served(field));
  const fields = Object.fromEntries(changed.map((field) => [draftKey(field), field[stateOf(field)]]));
  sessionStorage.setItem("draft", JSON.stringify({ author, page: location.pathname, fields }));
});
restoreDraft();
