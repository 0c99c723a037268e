// One key labels the flow that has the focus, and moves on to the next.
const LABEL_KEYS = { b: "benign", a: "attack", u: "" };
const labelForm = document.getElementById("labelling");
const flowsToLabel = labelForm?.querySelector("tbody");

flowsToLabel?.addEventListener("keydown", (event) => {
  if (event.target.type !== "radio" || !(event.key in LABEL_KEYS) || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  event.stopPropagation();
  const row = event.target.closest("tr");
  row.querySelector(`[type=radio][value="${LABEL_KEYS[event.key]}"]`).checked = true;
  (row.nextElementSibling?.querySelector(":checked") ?? labelForm.querySelector("[value=more]") ?? labelForm.querySelector("button")).focus();
});
// Only an attack has a class, so a class that is typed beside any other choice would not be saved.
flowsToLabel?.addEventListener("input", ({ target }) => {
  if (target.type === "text" && target.value.trim()) target.closest("tr").querySelector("[type=radio][value=attack]").checked = true;
});
flowsToLabel?.querySelector(":checked")?.focus();

// A link saves the labels before it is followed. Any other way of leaving them unsaved asks first.
const isEdited = (field) => (field.type === "radio" ? field.checked !== field.defaultChecked : field.value !== field.defaultValue);
const hasUnsavedLabels = () => [...(flowsToLabel?.querySelectorAll("input") ?? [])].some(isEdited);
let sentAt = -Infinity;

document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href]:not([target], [href^='#'])");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey || !hasUnsavedLabels()) return;
  event.preventDefault();
  // The page stays where it is after a download, so it has to be drawn again with the saved labels first.
  const isDownload = link.id === "download";
  if (isDownload) sessionStorage.setItem("download labels", "yes");
  labelForm.elements.next.value = isDownload ? "" : link.href;
  labelForm.requestSubmit();
  labelForm.elements.next.value = "";
});
addEventListener("submit", (event) => event.defaultPrevented || (sentAt = performance.now()));
addEventListener("beforeunload", (event) => performance.now() - sentAt > 1000 && hasUnsavedLabels() && event.preventDefault());
if (sessionStorage.getItem("download labels")) {
  sessionStorage.removeItem("download labels");
  if (!hasUnsavedLabels()) document.getElementById("download").click();
}
