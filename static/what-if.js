// The what-if editor on a flow's page. Its form arrives after the page does.
let latestRescoring;

async function rescore(form) {
  const answer = form.querySelector("output");
  answer.textContent = "Rescoring";
  // A field's name may hide the form's own property of that name.
  const asked = (latestRescoring = fetchText(form.getAttribute("action"), { method: "POST", body: new FormData(form) }));
  const shown = await asked.then((innerHTML) => ({ innerHTML }), (error) => ({ textContent: error.message }));
  if (asked === latestRescoring) Object.assign(answer, shown);
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!("rescore" in form.dataset)) return;
  event.preventDefault();
  if (event.submitter?.value === "benign") {
    for (const field of form.querySelectorAll("[data-benign]")) field.value = field.dataset.benign;
  }
  rescore(form);
});
// The fields get their own values back only after this event.
document.addEventListener("reset", ({ target }) => "rescore" in target.dataset && setTimeout(rescore, 0, target));
// An answer must not stay beside values that it is not for.
document.addEventListener("input", ({ target }) => {
  if (!target.form?.matches("[data-rescore]")) return;
  latestRescoring = null;
  target.form.querySelector("output").textContent = "";
});
