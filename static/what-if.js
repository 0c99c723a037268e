// The what-if editor on a flow's page. Its form arrives after the page does.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!("rescore" in form.dataset)) return;
  event.preventDefault();
  if (event.submitter?.value === "benign") {
    for (const field of form.querySelectorAll("[data-benign]")) field.value = field.dataset.benign;
  }
  const answer = form.querySelector("output");
  answer.textContent = "Rescoring";
  try {
    // A field's name may hide the form's own property of that name.
    answer.innerHTML = await ask(form.getAttribute("action"), { method: "POST", body: new FormData(form) });
  } catch (error) {
    answer.textContent = error.message;
  }
});
