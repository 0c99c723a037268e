// A note that is typed but not yet saved stays with its incidents, on the queue and on their own pages, until an action
// saves it. Like every draft it is kept in this tab alone, and only for its author.
const noteField = document.getElementById("note");
const NOTES = "notes";
let notedIncidents = []; // The ids of those that the field is for.
let shownNote = "";

function unsavedNotes() {
  const kept = JSON.parse(sessionStorage.getItem(NOTES));
  return kept?.author === author ? kept.notes : {};
}

function replaceNote(ids, before, after) {
  const notes = unsavedNotes();
  for (const id of ids) {
    // Among several ticked incidents, one may have another note of its own.
    if (id in notes && notes[id] !== before) continue;
    if (after) notes[id] = after;
    else delete notes[id];
  }
  sessionStorage.setItem(NOTES, JSON.stringify({ author, notes }));
}

// Fills the field with the note of some incidents, and lists the other notes, so that none is out of sight.
function showNote(ids = notedIncidents) {
  if (!noteField) return;
  const notes = unsavedNotes();
  notedIncidents = ids;
  noteField.disabled = !ids.length;
  shownNote = ids.map((id) => notes[id]).find(Boolean) ?? "";
  if (noteField.value !== shownNote) noteField.value = shownNote;
  const others = new Map(Object.entries(notes).map(([id, text]) => [text, id]));
  others.delete(shownNote);
  const list = document.getElementById("unsaved");
  list.hidden = !others.size;
  list.lastElementChild.replaceChildren(
    ...[...others].map(([text, id]) => {
      const link = { href: list.dataset.address.replace(/0$/, id), textContent: text.slice(0, 60), className: "me-3" };
      return Object.assign(document.createElement("a"), link);
    }),
  );
}

noteField?.addEventListener("input", () => {
  replaceNote(notedIncidents, shownNote, noteField.value);
  shownNote = noteField.value;
});

// An incident's page loads anew after an action, so only the next page can tell whether its note was saved.
const sentNote = JSON.parse(sessionStorage.getItem("sent note"));
sessionStorage.removeItem("sent note");
if (sentNote && document.querySelector("#told.shown")) replaceNote(sentNote.ids, sentNote.text, "");
if (noteField?.dataset.incident) {
  const ids = [noteField.dataset.incident];
  if (noteField.value) replaceNote(ids, "", noteField.value);
  showNote(ids);
  noteField.form.addEventListener("submit", () => {
    if (!holding) sessionStorage.setItem("sent note", JSON.stringify({ ids, text: noteField.value }));
  });
}
addEventListener("pageshow", () => showNote());
