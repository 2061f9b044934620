// Sorting, filtering and choosing the columns of the list of pipelines. The order and the columns are remembered.

const STORED_VIEW = "list of pipelines";

const grid = document.getElementById("grid");
const search = document.getElementById("search");
const [headers, filters] = grid.tHead.rows;
const body = grid.tBodies[0];
const choices = [...document.querySelectorAll("#columns input")];
const labels = [...headers.cells].map((cell) => cell.textContent.trim());
const collator = new Intl.Collator(undefined, { numeric: true });
const view = JSON.parse(localStorage.getItem(STORED_VIEW)) ?? { by: labels[0], direction: 1, shown: {} };

const textOf = (part) => part.textContent.trim().toLowerCase();
const typedIn = (input) => input.value.trim().toLowerCase();

// A cell with data-sort is sorted by that number, and any other by its text.
function compare(one, other) {
  if ("sort" in one.dataset) return one.dataset.sort - other.dataset.sort;
  return collator.compare(textOf(one), textOf(other));
}

function sortRows() {
  const column = Math.max(0, labels.indexOf(view.by));
  const rows = [...body.rows];
  const sorted = rows.toSorted((one, other) => view.direction * compare(one.cells[column], other.cells[column]));
  if (sorted.some((row, position) => row !== rows[position])) body.append(...sorted);
  const order = view.direction > 0 ? "ascending" : "descending";
  for (const cell of headers.cells) cell.ariaSort = cell.cellIndex === column ? order : null;
}

function filterRows() {
  const inputs = filters.hidden ? [] : [...filters.querySelectorAll("input")];
  for (const row of body.rows) {
    const passesFilters = inputs.every((input, column) => textOf(row.cells[column]).includes(typedIn(input)));
    row.hidden = !(passesFilters && textOf(row).includes(typedIn(search)));
  }
  document.getElementById("shown").textContent = body.querySelectorAll("tr:not([hidden])").length;
}

function hideColumns() {
  for (const choice of choices) {
    const column = labels.indexOf(choice.value);
    for (const row of grid.rows) row.cells[column].hidden = !choice.checked;
  }
}

function draw() {
  sortRows();
  filterRows();
  hideColumns();
}

function remember(changes) {
  localStorage.setItem(STORED_VIEW, JSON.stringify(Object.assign(view, changes)));
  draw();
}

for (const choice of choices) {
  choice.checked = view.shown[choice.value] ?? choice.checked;
  choice.addEventListener("input", () => remember({ shown: { ...view.shown, [choice.value]: choice.checked } }));
}
for (const cell of headers.cells) {
  const by = labels[cell.cellIndex];
  cell.addEventListener("click", () => remember({ by, direction: view.by === by ? -view.direction : 1 }));
}
document.getElementById("filters").addEventListener("click", ({ target }) => {
  filters.hidden = !filters.hidden;
  target.ariaPressed = !filters.hidden;
  filterRows();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});
search.addEventListener("input", filterRows);
filters.addEventListener("input", filterRows);
body.addEventListener("swapped", draw);
draw();
