// A note that is typed but not yet saved stays with its incidents, on the queue and on their own pages, until an action
// saves it. Like every draft it is kept in this tab alone, and only for its author.
const noteField = () => document.getElementById("note");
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
  const field = noteField();
  if (!field) return;
  const notes = unsavedNotes();
  notedIncidents = ids;
  field.disabled = !ids.length;
  shownNote = ids.map((id) => notes[id]).find(Boolean) ?? "";
  if (field.value !== shownNote) field.value = shownNote;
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

document.addEventListener("input", ({ target }) => {
  if (target !== noteField()) return;
  replaceNote(notedIncidents, shownNote, target.value);
  shownNote = target.value;
});
addEventListener("pageshow", () => showNote());
