// The queue: a cursor, ticks, actions without a page load, and fresh rows that leave all three where they are.
const REACTION_MILLISECONDS = 400;
const queue = document.getElementById("queue");
const rows = () => [...queue.querySelectorAll("tbody tr")];
const tickOf = (row) => row.querySelector("[name=chosen]");
const ticked = () => rows().filter((row) => tickOf(row)?.checked);
const idOf = (row) => row.dataset.chosen.split(":")[0];
const rowOf = (id) => document.getElementById(`incident-${id}`);
const chosenRows = () => (ticked().length ? ticked() : [cursor].filter((row) => row && waiting(row)));
const waiting = (row) => !row.classList.contains("sent");
let cursor = null;
let everything = null; // The count and the moment at which "all that match" was chosen.
let work = Promise.resolve(); // Requests go one after another, so quick keys keep their order.
let unanswered = 0;
let refusal = null; // It stays on show until every key behind the refused one has had its answer.
let drawn = null;

function moveTo(row, focus = true) {
  cursor?.classList.remove("cursor");
  cursor = row ?? null;
  cursor?.classList.add("cursor");
  showNote(chosenRows().map(idOf));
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
  showNote(chosenRows().map(idOf));
  const count = ticked().length;
  const total = Number(queue.dataset.total);
  bar.hidden = !count;
  if (!count) queue.elements.owner.value = "";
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

// The rows at the cursor and under a tick stay, as they were shown, so that acting on one that a colleague has changed
// is refused and never lands on another.
async function refresh() {
  const page = await freshPage();
  if (!page) return;
  const parts = [...page.querySelectorAll("[data-refreshed]")];
  const html = parts.map((part) => part.innerHTML).join();
  if (unanswered || everything || !page.getElementById("queue")) return;
  Object.assign(queue.dataset, page.getElementById("queue").dataset);
  if (html === drawn && rows().every(waiting)) return;
  drawn = html;

  const before = rows();
  const [focused, top, place] = [document.activeElement, cursor?.getBoundingClientRect().top, before.indexOf(cursor)];
  const kept = before.filter((row) => (row === cursor || tickOf(row)?.checked) && waiting(row));
  for (const row of kept) {
    const fresh = page.getElementById(row.id);
    if (fresh) {
      fresh.dataset.chosen = row.dataset.chosen;
      if (tickOf(fresh)) tickOf(fresh).checked = tickOf(row).checked;
    } else {
      const stale = row.cloneNode(true);
      stale.classList.add("gone");
      const body = page.querySelector("#rows tbody");
      body.insertBefore(stale, body.rows[before.indexOf(row)] ?? null);
      body.closest("[hidden]")?.removeAttribute("hidden");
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

// The server's answer, or null after a refusal. Either way the rows learn the revisions that the user now knows of.
async function post(address, body) {
  const answer = await fetch(address, { method: "POST", body, headers: { "X-CSRFToken": csrfToken } })
    .then((response) => response.json())
    .catch(() => ({ error: "The server did not answer, so that may not be saved. The queue shows what is." }));
  for (const [id, revision] of Object.entries(answer.revisions ?? {})) {
    rowOf(id)?.setAttribute("data-chosen", `${id}:${revision}`);
  }
  if (answer.error) refusal = answer.error;
  showSnackbar([refusal, answer.message].filter(Boolean).join(" Then: "), answer.undo, Boolean(refusal), answer.offer);
  return answer.error ? null : answer;
}

// Runs a request after the earlier ones, and draws the queue afresh after the last.
function send(request) {
  unanswered += 1;
  work = work.then(async () => {
    await request();
    unanswered -= 1;
    if (!unanswered) await refresh();
  });
}

// Later keys wait until all that was sent has had its answer and is drawn.
function whenAnswered(then = () => {}) {
  holdKeys();
  work = work.then(async () => {
    if (!refusal) {
      then();
      return releaseKeys();
    }
    // A key that follows a refusal sooner than anyone can read it must not overrule the colleague.
    await new Promise((resolve) => setTimeout(resolve, REACTION_MILLISECONDS));
    if (dropKeys()) document.querySelector("#snackbar span").append(" The keys that you pressed after it were left out.");
  });
}

function moveOn(chosen) {
  tickPage(false);
  chosen.forEach((row) => row.classList.add("sent"));
  const [all, at] = [rows(), rows().indexOf(cursor)];
  if (!waiting(cursor)) moveTo(all.slice(at).find(waiting) ?? all.findLast(waiting) ?? cursor);
}

function act(button) {
  const [chosen, note, moves] = [chosenRows(), shownNote, /^(verdict|archive)/.test(button.value)];
  if (!chosen.length) return;
  const body = new URLSearchParams({ do: button.value, note, owner: queue.elements.owner.value });
  if (everything) body.set("as_of", everything.asOf);
  else chosen.forEach((row) => body.append("chosen", row.dataset.chosen));
  // A plain closing moves on at once, for speed. Ticks and notes stay in view until the server has accepted them.
  const plain = moves && !ticked().length && !note && "closingRemoves" in queue.dataset && !/undecided/.test(button.value);
  if (plain) moveOn(chosen);
  send(async () => {
    if (await post(queue.action, body)) {
      replaceNote(chosen.map(idOf), note, "");
      if (everything) rows().forEach((row) => row.classList.add("sent"));
      if (!plain && (moves || everything)) moveOn(chosen);
    } else if (plain) {
      chosen[0].classList.remove("sent");
      if (ticked().length || document.activeElement === noteField()) return;
      moveTo(chosen[0]);
      if (!holding) whenAnswered();
    }
    showNote(chosenRows().map(idOf));
  });
  if (!plain) whenAnswered();
}

// The next key is for what was restored, so the cursor goes back to it, and several get their ticks again.
function undo() {
  let restored = [];
  send(async () => {
    const form = document.querySelector("#undo:not([hidden])");
    if (form) restored = Object.keys((await post(form.action))?.revisions ?? {});
    if (restored.length) tickPage(false);
  });
  whenAnswered(() => {
    if (!restored.length) return;
    const back = rows().filter((row) => restored.includes(idOf(row)) && waiting(row));
    if (back.length < restored.length) dropKeys();
    else if (back.length > 1) back.forEach((row) => (tickOf(row).checked = true));
    moveTo(back[0] ?? cursor);
    showTicks();
  });
}

// A button waits its turn like a key.
function inTurn(action) {
  if (holding) return work.then(() => refusal || setTimeout(inTurn, 0, action));
  if (!unanswered) refusal = null;
  action();
}

queue.addEventListener("submit", (event) => {
  event.preventDefault();
  inTurn(() => act(event.submitter));
});
document.getElementById("undo").addEventListener("submit", (event) => {
  event.preventDefault();
  inTurn(undo);
});
addEventListener("beforeunload", (event) => unanswered > 1 && event.preventDefault());
queue.addEventListener("change", ({ target }) => {
  if (target.id === "whole-page") return tickPage(target.checked);
  if (target.name === "chosen") everything = null;
  showTicks();
});
queue.addEventListener("click", (event) => {
  if (event.target.id === "everything") chooseEverything();
  // The second click of a double click would land on the next incident.
  if (event.detail > 1 && event.target.closest("[name=do]")) event.preventDefault();
});
queue.addEventListener("focusin", ({ target }) => target.closest("tbody tr") && moveTo(target.closest("tbody tr"), false));

// Leaving waits for the answers, so that no action is cut off and no refusal goes unseen.
const leave = (address) => () => {
  const go = () => address() && location.assign(address());
  if (unanswered) whenAnswered(() => (dropKeys(), go()));
  else go();
};
const openRow = leave(() => cursor?.querySelector(".title").href);
const turn = (way) => leave(() => queue.querySelector(`a[rel=${way}]`)?.href);
Object.assign(KEYS, {
  j: { help: "Next incident", run: () => step(1), repeats: true },
  k: { help: "Previous incident", run: () => step(-1), repeats: true },
  o: { help: "Open it (also Enter)", run: openRow },
  Enter: { run: openRow, unless: (target) => target !== cursor && target !== document.body },
  c: { help: "Copy its source address", run: () => cursor?.querySelector("[data-source] [data-copy]")?.click() },
  "]": { help: "Next page", run: turn("next") },
  "[": { help: "Previous page", run: turn("prev") },
});
if (document.getElementById("ticked")) {
  const suppress = leave(() => cursor && `${queue.dataset.suppress}?incident=${cursor.dataset.chosen.replace(":", "&revision=")}`);
  Object.assign(KEYS, {
    x: { help: "Tick it", run: () => cursor && tickOf(cursor).click() },
    "*": { help: "Tick the page; again, all that match", run: () => (rows().every((row) => tickOf(row).checked) ? chooseEverything() : tickPage(true)) },
    Escape: { help: "Clear the ticks", run: () => tickPage(false) },
    p: { help: "Suppress incidents like it", run: suppress },
    u: { help: "Undo", run: () => inTurn(undo) },
  });
}

const done = JSON.parse(sessionStorage.getItem("done"));
sessionStorage.removeItem("done");
if (done) showSnackbar(...done);

const named = rows().find((row) => `#${row.id}` === location.hash);
moveTo(named ?? rows()[0], Boolean(named));
poll(() => (work = work.then(() => refresh())));
