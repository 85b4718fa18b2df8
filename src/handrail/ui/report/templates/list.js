// Sort and filter the list of runs. The dashboard calls this again after each update.
function arrangeList() {
  const table = document.querySelector("table.runs");
  if (!table) return;
  const rows = [...table.tBodies[0].rows];
  const sorted = table.querySelector("th[aria-sort]");
  if (sorted) {
    const sign = sorted.getAttribute("aria-sort") === "ascending" ? 1 : -1;
    const key = (row) => row.cells[sorted.cellIndex].dataset.sort;
    const compare = sorted.cellIndex ? (a, b) => a - b : new Intl.Collator(undefined, { numeric: true }).compare;
    // What is unknown comes last either way.
    const order = rows.toSorted((a, b) => !key(a) - !key(b) || sign * compare(key(a), key(b)));
    const focused = document.activeElement;
    if (order.some((row, index) => row !== rows[index])) table.tBodies[0].append(...order);
    focused.focus({ preventScroll: true });
  }
  const words = document.getElementById("filter").value.toLowerCase().split(/\s+/);
  const onlyTroubled = document.getElementById("troubled").checked;
  for (const row of rows) {
    const text = `${row.cells[0].textContent} ${row.cells[1].textContent}`.toLowerCase();
    row.hidden = !words.every((word) => text.includes(word)) || (onlyTroubled && Boolean(row.querySelector(".clear")));
  }
  const count = rows.filter((row) => !row.hidden).length;
  const [output, text] = [document.getElementById("shown"), count < rows.length ? `${count} of ${rows.length} shown` : ""];
  if (output.textContent !== text) output.textContent = text;
}

addEventListener("input", ({ target }) => target.closest("#list-tools") && arrangeList());
addEventListener("click", ({ target }) => {
  const column = target.closest("button.sort")?.parentElement;
  if (!column) return;
  const order = column.getAttribute("aria-sort") === "ascending" ? "descending" : "ascending";
  for (const each of column.parentElement.cells) each.removeAttribute("aria-sort");
  column.setAttribute("aria-sort", order);
  arrangeList();
});
