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
    const request = { method: "POST", body: new FormData(form), headers: { "X-CSRFToken": csrfToken } };
    const response = await fetch(form.getAttribute("action"), request);
    if (!response.ok) throw new Error((await response.json()).error);
    answer.innerHTML = await response.text();
  } catch (error) {
    answer.textContent = error.message;
  }
});
