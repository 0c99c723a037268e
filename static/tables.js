// A table that is too wide for a phone gets the class "stacked", and each cell gets its column's heading as a label.
// The stylesheet then draws each row as a block, so nothing scrolls sideways.
const phone = matchMedia("(max-width: 50rem)");

// Each column's heading. Where headings take several rows, those above one another are joined.
function headingsOf(table) {
  const [headings, rowsTaken] = [[], []];
  for (const row of table.tHead?.rows ?? []) {
    let column = 0;
    for (const cell of row.cells) {
      while (rowsTaken[column] > row.sectionRowIndex) column++;
      const text = cell.querySelector(":scope > .visually-hidden:only-child") ? "" : cell.textContent.trim();
      for (const end = column + cell.colSpan; column < end; column++) {
        headings[column] = [headings[column], text].filter(Boolean).join(": ");
        rowsTaken[column] = row.sectionRowIndex + cell.rowSpan;
      }
    }
  }
  return headings;
}

function stackWideTables() {
  if (!phone.matches) return;
  for (const table of document.querySelectorAll(".table")) {
    if (table.parentElement.scrollWidth > table.parentElement.clientWidth) table.classList.add("stacked");
    if (!table.matches(".stacked")) continue;
    const headings = headingsOf(table);
    for (const row of table.querySelectorAll("tbody > tr")) {
      let column = 0;
      for (const cell of row.cells) {
        if (headings[column] && cell.colSpan === 1) cell.dataset.label = headings[column];
        column += cell.colSpan;
      }
    }
  }
}

new MutationObserver(stackWideTables).observe(document.getElementById("main"), { childList: true, subtree: true });
addEventListener("resize", stackWideTables);
addEventListener("toggle", stackWideTables, true);
stackWideTables();
