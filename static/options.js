// Choosing another dataset or study loads the page again. This carries over the options that the user had set.
const optionsForm = document.querySelector("form[data-options]");
const optionFields = [...(optionsForm?.querySelectorAll("[name]:not([type=hidden])") ?? [])];
const isTickable = (field) => field.matches("[type=checkbox], [type=radio]");
const OPTIONS_KEY = `options of ${location.pathname}`;

function optionValues() {
  const values = Object.fromEntries(optionFields.map((field) => [field.name, []]));
  for (const field of optionFields) if (field.checked || !isTickable(field)) values[field.name].push(field.value);
  return values;
}

// An option that this page does not offer stays in `carried`, for a later page that does.
const carried = JSON.parse(sessionStorage.getItem(OPTIONS_KEY)) ?? {};
sessionStorage.removeItem(OPTIONS_KEY);
for (const field of optionFields.filter((each) => each.name in carried && !each.disabled)) {
  const values = carried[field.name];
  if (field.type === "checkbox") field.checked = values.includes(field.value);
  else if (field.type === "radio") field.checked ||= values.includes(field.value);
  else if (!field.options || [...field.options].some((option) => option.value === values[0])) field.value = values[0];
  field.closest("details")?.setAttribute("open", "");
}

// Untouched options are left to the next page, whose defaults may differ. After a refusal, any may have been set.
const valuesAtLoad = document.querySelector("main > .alert-danger") ? {} : optionValues();
document.addEventListener("submit", ({ target }) => {
  if (!target.querySelector("[data-submit]")) return;
  const changed = Object.entries(optionValues()).filter(([name, values]) => JSON.stringify(values) !== JSON.stringify(valuesAtLoad[name]));
  sessionStorage.setItem(OPTIONS_KEY, JSON.stringify({ ...carried, ...Object.fromEntries(changed) }));
});
