// Sorting, filtering and choosing the columns of the pipelines' grid.

const grid = document.getElementById("grid");
const search = document.getElementById("search");
const [headers, filters] = grid.tHead.rows;
const body = grid.tBodies[0];
const choices = [...document.querySelectorAll("#columns input")];
const collator = new Intl.Collator(undefined, { numeric: true });
const view = JSON.parse(localStorage.getItem("grid")) ?? { by: 0, direction: 1 };

function draw() {
  view.hidden = choices.filter((choice) => !choice.checked).map((choice) => Number(choice.value));
  localStorage.setItem("grid", JSON.stringify(view));
  const text = (cell) => cell.textContent.trim().toLowerCase();
  const wanted = [...filters.cells].map((cell) => (filters.hidden ? "" : cell.firstChild.value.trim().toLowerCase()));
  const rows = [...body.rows];
  const sorted = rows.toSorted((a, b) => view.direction * collator.compare(text(a.cells[view.by]), text(b.cells[view.by])));
  if (sorted.some((row, n) => row !== rows[n])) body.append(...sorted);
  for (const row of rows) {
    row.hidden = !text(row).includes(search.value.trim().toLowerCase()) || wanted.some((part, n) => !text(row.cells[n]).includes(part));
  }
  for (const row of grid.rows) [...row.cells].forEach((cell, n) => (cell.hidden = view.hidden.includes(n)));
  [...headers.cells].forEach((cell, n) => (cell.ariaSort = n !== view.by ? null : view.direction > 0 ? "ascending" : "descending"));
  document.getElementById("shown").textContent = rows.filter((row) => !row.hidden).length;
}

for (const choice of view.hidden ? choices : []) choice.checked = !view.hidden.includes(Number(choice.value));
for (const cell of headers.cells) {
  cell.addEventListener("click", () => {
    Object.assign(view, { by: cell.cellIndex, direction: view.by === cell.cellIndex ? -view.direction : 1 });
    draw();
  });
}
document.getElementById("filters").addEventListener("click", ({ target }) => {
  target.ariaPressed = filters.hidden;
  filters.hidden = !filters.hidden;
  draw();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});
for (const source of [search, filters, ...choices]) source.addEventListener("input", draw);
body.addEventListener("swapped", draw);
draw();
