// The queue: a cursor, ticks, actions without a page load, and fresh rows that leave all three where they are.
const REFRESH_MILLISECONDS = 3000;
const queue = document.getElementById("queue");
const rows = () => [...queue.querySelectorAll("tbody tr")];
const tickOf = (row) => row.querySelector("[name=chosen]");
const ticked = () => rows().filter((row) => tickOf(row)?.checked);
const waiting = (row) => !row.classList.contains("sent");
let cursor = null;
let everything = null; // The count and the moment at which "all that match" was chosen.
let work = Promise.resolve(); // Requests go one after another, so quick keys keep their order.
let unanswered = 0;
let drawn = null;

function moveTo(row, focus = true) {
  cursor?.classList.remove("cursor");
  cursor = row ?? null;
  cursor?.classList.add("cursor");
  if (!focus) return;
  cursor?.focus({ preventScroll: true });
  cursor?.scrollIntoView({ block: "nearest" });
}

function step(by) {
  const all = rows().filter((row) => waiting(row) || row === cursor);
  moveTo(all[all.indexOf(cursor) + by] ?? cursor);
}

function showTicks() {
  const bar = document.getElementById("ticked");
  if (!bar) return;
  const count = ticked().length;
  const total = Number(queue.dataset.total);
  bar.hidden = !count;
  bar.querySelector("strong").textContent = everything
    ? `All ${everything.total.toLocaleString("en")} that match are chosen`
    : `${count} ticked`;
  bar.querySelector("#everything").hidden = Boolean(everything) || total <= count;
  bar.querySelector("#everything").textContent = `Choose all ${total.toLocaleString("en")} that match`;
}

function tickPage(on) {
  everything = null;
  queue.querySelectorAll("[type=checkbox]").forEach((box) => (box.checked = on));
  showTicks();
}

function chooseEverything() {
  tickPage(true);
  everything = { total: Number(queue.dataset.total), asOf: queue.dataset.asOf };
  showTicks();
}

// After an action, `settled` lets its rows go. Otherwise the rows at the cursor and under a tick stay, as they were
// shown, so that acting on one that a colleague has changed is refused and never lands on another.
async function refresh(settled = []) {
  const page = await freshPage();
  if (!page) return;
  const parts = [...page.querySelectorAll("[data-refreshed]")];
  const html = parts.map((part) => part.innerHTML).join();
  if (unanswered || everything || !page.getElementById("queue")) return;
  Object.assign(queue.dataset, page.getElementById("queue").dataset);
  if (html === drawn && !settled.length) return;
  drawn = html;

  const before = rows();
  const [focused, top, place] = [document.activeElement, cursor?.getBoundingClientRect().top, before.indexOf(cursor)];
  const kept = before.filter((row) => (row === cursor || tickOf(row)?.checked) && waiting(row) && !settled.includes(row));
  for (const row of kept) {
    const fresh = page.getElementById(row.id);
    if (fresh) {
      fresh.dataset.chosen = row.dataset.chosen;
      if (tickOf(fresh)) Object.assign(tickOf(fresh), { checked: tickOf(row).checked, value: row.dataset.chosen });
    } else {
      const stale = row.cloneNode(true);
      stale.classList.add("gone");
      const body = page.querySelector("#rows tbody");
      body?.insertBefore(stale, body.rows[before.indexOf(row)] ?? null);
    }
  }
  const link = focused.getAttribute("href");
  for (const part of parts) document.getElementById(part.id)?.replaceChildren(...part.childNodes);
  const same = cursor && document.getElementById(cursor.id);
  moveTo(same ?? rows()[Math.min(Math.max(place, 0), rows().length - 1)], false);
  if (same) scrollBy({ top: same.getBoundingClientRect().top - top, behavior: "instant" });
  if (!focused.isConnected) {
    const twin = link && queue.querySelector(`a[href="${CSS.escape(link)}"]`);
    (twin || cursor)?.focus({ preventScroll: true });
  }
  showTicks();
}

let answered = [];
function send(address, body, sent = []) {
  unanswered += 1;
  work = work.then(async () => {
    try {
      const response = await fetch(address(), { method: "POST", body, headers: { "X-CSRFToken": csrfToken } });
      const answer = await response.json();
      tell(answer.message ?? answer.error, answer.undo, !response.ok);
      if (response.ok && queue.elements.note) queue.elements.note.value = "";
      if (!response.ok && sent.length) moveTo(sent[0]);
    } catch {
      tell("The server did not answer, so that may not be saved. The queue shows what is.", null, true);
    }
    sent.forEach((row) => row.classList.remove("sent"));
    answered.push(...sent);
    unanswered -= 1;
    if (!unanswered) await refresh([null, ...answered.splice(0)]);
  });
}

queue.addEventListener("submit", (event) => {
  event.preventDefault();
  const chosen = ticked().length ? ticked() : [cursor].filter((row) => row && waiting(row));
  if (!chosen.length) return;
  const body = new FormData(queue, event.submitter);
  body.delete("chosen");
  if (!ticked().length) body.delete("owner");
  if (everything) body.set("as_of", everything.asOf);
  else chosen.forEach((row) => body.append("chosen", row.dataset.chosen));
  tickPage(false);
  chosen.forEach((row) => row.classList.add("sent"));
  if (/^(verdict|archive)/.test(event.submitter.value) && !waiting(cursor)) {
    const [all, at] = [rows(), rows().indexOf(cursor)];
    moveTo(all.slice(at).find(waiting) ?? all.findLast(waiting) ?? cursor);
  }
  send(() => queue.action, body, chosen);
});
document.getElementById("undo").addEventListener("submit", (event) => {
  event.preventDefault();
  send(() => event.target.action);
});
queue.addEventListener("change", ({ target }) => {
  if (target.id === "whole-page") return tickPage(target.checked);
  if (target.name === "chosen") everything = null;
  showTicks();
});
queue.addEventListener("click", ({ target }) => target.id === "everything" && chooseEverything());
queue.addEventListener("focusin", ({ target }) => target.closest("tbody tr") && moveTo(target.closest("tbody tr"), false));

const openRow = () => cursor?.querySelector(".title").click();
const turn = (way) => () => queue.querySelector(`a[rel=${way}]`)?.click();
Object.assign(KEYS, {
  j: { help: "Next incident", run: () => step(1), repeats: true },
  k: { help: "Previous incident", run: () => step(-1), repeats: true },
  o: { help: "Open it (also Enter)", run: openRow },
  Enter: { run: openRow, unless: ({ target }) => target !== cursor && target !== document.body },
  c: { help: "Copy its source address", run: () => cursor?.querySelector("[data-source] [data-copy]")?.click() },
  "]": { help: "Next page", run: turn("next") },
  "[": { help: "Previous page", run: turn("prev") },
});
if (document.getElementById("ticked")) {
  const suppress = () => cursor && location.assign(`${queue.dataset.suppress}?incident=${parseInt(cursor.dataset.chosen)}`);
  Object.assign(KEYS, {
    x: { help: "Tick it", run: () => cursor && tickOf(cursor).click() },
    "*": { help: "Tick the page; again, all that match", run: () => (rows().every((row) => tickOf(row).checked) ? chooseEverything() : tickPage(true)) },
    Escape: { help: "Clear the ticks", run: () => tickPage(false) },
    p: { help: "Suppress incidents like it", run: suppress },
    // It waits its turn, so that it takes back the key before it even if that has had no answer yet.
    u: { help: "Undo", run: () => work.then(() => document.querySelector("#undo:not([hidden])")?.requestSubmit()) },
  });
}

const named = rows().find((row) => `#${row.id}` === location.hash);
moveTo(named ?? rows()[0], Boolean(named));
(function poll() {
  setTimeout(() => (work = work.then(() => refresh())).then(poll), REFRESH_MILLISECONDS * (document.hidden ? 10 : 1));
})();
