// One key labels the flow that has the focus, and moves on to the next.
const LABEL_KEYS = { b: "benign", a: "attack", u: "" };
const flowsToLabel = document.querySelector("#labelling tbody");

flowsToLabel?.addEventListener("keydown", (event) => {
  if (event.target.type !== "radio" || !(event.key in LABEL_KEYS) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  event.stopPropagation();
  const row = event.target.closest("tr");
  row.querySelector(`[type=radio][value="${LABEL_KEYS[event.key]}"]`).checked = true;
  (row.nextElementSibling?.querySelector(":checked") ?? document.querySelector("#labelling [value=more]")).focus();
});
flowsToLabel?.querySelector(":checked")?.focus();
