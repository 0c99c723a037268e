// The keys of the queue of cases. An action loads the next page, and keys wait for that, so that none judges a case unseen.
const caseForm = document.getElementById("case-actions");
const caseList = document.getElementById("case-rows");
const caseRows = () => [...caseList.querySelectorAll("tbody tr")];
const radioOf = (row) => row.querySelector("[name=case]");
const chosenAt = () => caseRows().findIndex((row) => radioOf(row).checked);
const caseNotes = new Map(); // A note stays with the case that it was typed for.
let notedCase = null;
let drawnCases = caseList?.innerHTML;

function chooseCase(place, focus = true) {
  const rows = caseRows();
  if (!rows.length) return;
  const at = Math.max(0, Math.min(place, rows.length - 1));
  const note = caseForm.elements.note;
  if (note && notedCase && notedCase !== rows[at].id) {
    caseNotes.set(notedCase, note.value);
    note.value = caseNotes.get(rows[at].id) ?? "";
  }
  notedCase = rows[at].id;
  rows.forEach((row, index) => row.classList.toggle("cursor", index === at));
  radioOf(rows[at]).checked = true;
  caseForm.elements.at.value = at;
  if (focus) rows[at].focus();
}

// The chosen row stays as it was shown, so that acting on a case that has changed is refused and never lands on another.
async function refreshCases() {
  const fresh = (await freshPage())?.getElementById("case-rows");
  if (!fresh || holding || fresh.innerHTML === drawnCases) return;
  const [html, place] = [fresh.innerHTML, chosenAt()];
  const [chosen, focused, body] = [caseRows()[place], document.activeElement, fresh.querySelector("tbody")];
  const twin = chosen && fresh.querySelector(`#${chosen.id}`);
  if (chosen && !twin) chosen.classList.add("gone");
  if (chosen && !body) return caseRows().forEach((row) => row.classList.add("gone"));
  const top = chosen?.getBoundingClientRect().top;
  if (twin) twin.replaceWith(chosen);
  else if (chosen) body.insertBefore(chosen, body.rows[place] ?? null);
  // Once the cursor has moved on, the row that was kept is drawn afresh too.
  drawnCases = chosen && (!twin || radioOf(twin).value !== radioOf(chosen).value) ? null : html;
  caseList.replaceChildren(...fresh.childNodes);
  document.getElementById("case-tools")?.toggleAttribute("hidden", !body);
  chooseCase(caseRows().indexOf(chosen), false);
  if (chosen) scrollBy({ top: chosen.getBoundingClientRect().top - top, behavior: "instant" });
  if (chosen?.contains(focused)) focused.focus({ preventScroll: true });
}

caseForm?.addEventListener("submit", () => holdKeys());
addEventListener("pageshow", () => dropKeys());
if (caseList) {
  const open = () => caseRows()[chosenAt()]?.querySelector(".title").click();
  const turn = (way) => () => caseForm.querySelector(`a[rel=${way}]`)?.click();
  Object.assign(KEYS, {
    j: { help: "Next case", run: () => chooseCase(chosenAt() + 1), repeats: true },
    k: { help: "Previous case", run: () => chooseCase(chosenAt() - 1), repeats: true },
    o: { help: "Open it (also Enter)", run: open },
    Enter: { run: open, unless: (target) => !caseRows().includes(target) && target !== document.body },
    "]": { help: "Next page", run: turn("next") },
    "[": { help: "Previous page", run: turn("prev") },
  });
  caseList.addEventListener("focusin", ({ target }) => {
    if (target.closest("tbody tr")) chooseCase(caseRows().indexOf(target.closest("tbody tr")), false);
  });
  const named = caseRows().findIndex((row) => `#${row.id}` === location.hash);
  const at = [chosenAt(), named, Number(caseForm.elements.at.value)].find((place) => place >= 0) ?? 0;
  chooseCase(at, at > 0);
  poll(refreshCases);
}
