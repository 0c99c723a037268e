// The keys of the queue of cases. An action loads the next page, and keys wait for that, so that none judges a case unseen.
const caseForm = document.getElementById("case-actions");
const caseRows = [...document.querySelectorAll("tr[id^=case-]")];
const chosenAt = () => caseRows.findIndex((row) => row.querySelector("[name=case]").checked);

function chooseCase(place, focus = true) {
  const at = Math.max(0, Math.min(place, caseRows.length - 1));
  // A note stays with the case that it was typed for.
  const [note, left] = [caseForm.elements.note, caseRows.find((row) => row.matches(".cursor"))];
  if (note && left) {
    left.dataset.note = note.value;
    note.value = caseRows[at].dataset.note ?? "";
  }
  caseRows.forEach((row, index) => row.classList.toggle("cursor", index === at));
  caseRows[at].querySelector("[name=case]").checked = true;
  caseForm.elements.at.value = at;
  if (focus) caseRows[at].focus();
}

caseForm?.addEventListener("submit", () => holdKeys());
addEventListener("pageshow", () => dropKeys());
if (caseRows.length) {
  const open = () => caseRows[chosenAt()].querySelector(".title").click();
  const turn = (way) => () => caseForm.querySelector(`a[rel=${way}]`)?.click();
  Object.assign(KEYS, {
    j: { help: "Next case", run: () => chooseCase(chosenAt() + 1), repeats: true },
    k: { help: "Previous case", run: () => chooseCase(chosenAt() - 1), repeats: true },
    o: { help: "Open it (also Enter)", run: open },
    Enter: { run: open, unless: (target) => !caseRows.includes(target) && target !== document.body },
    "]": { help: "Next page", run: turn("next") },
    "[": { help: "Previous page", run: turn("prev") },
  });
  caseRows.forEach((row, at) => row.addEventListener("focusin", () => chooseCase(at, false)));
  const named = caseRows.findIndex((row) => `#${row.id}` === location.hash);
  const at = [chosenAt(), named, Number(caseForm.elements.at.value)].find((place) => place >= 0) ?? 0;
  chooseCase(at, at > 0);
}
