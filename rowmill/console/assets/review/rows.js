// The Rows tab: loading the table and the counts, keeping them current, and choosing a row by keyboard.

import { load } from "../live.js";
import { drawer, hasModifier, isTyping, openRow, shownKey } from "./row_drawer.js";

const SECONDS_BETWEEN_READS = 5;
// A part that is slow to read is read less often, so that an open tab keeps the database busy for 2% of the time.
const PAUSE_PER_SECOND_READ = 50;

const table = document.getElementById("row-table");
const counts = document.getElementById("row-counts");
const tools = document.querySelector(".row-tools");

const rowButtons = () => [...table.querySelectorAll("[data-row]")];
const read = (part) => load(part, part.dataset.address);

// Rows must not move under the pointer or the keyboard. The table says when it was read.
function isInUse(part) {
  return drawer.open || part.matches(":hover, :focus-within") || part.querySelector("details[open]");
}

async function keepCurrent(part, isFirstRead = true) {
  const started = performance.now();
  if (isFirstRead || !(document.hidden || isInUse(part))) await read(part);
  if ("thorough" in part.dataset) return;
  const pause = Math.max(SECONDS_BETWEEN_READS * 1000, PAUSE_PER_SECOND_READ * (performance.now() - started));
  setTimeout(() => keepCurrent(part, false), pause);
}

function chooseRow(by) {
  const buttons = rowButtons();
  const current = buttons.indexOf(document.activeElement);
  buttons[current < 0 ? 0 : current + by]?.focus();
}

function suggestLabels() {
  const lists = [...tools.querySelectorAll("datalist")];
  const labels = lists.find((list) => list.dataset.column === tools.elements.column.value);
  if (labels) tools.elements.value.setAttribute("list", labels.id);
  else tools.elements.value.removeAttribute("list");
}

document.addEventListener("keydown", (event) => {
  if (document.querySelector("dialog[open]") || isTyping(event) || hasModifier(event)) return;
  const action = {
    j: () => chooseRow(1),
    k: () => chooseRow(-1),
    "/": () => tools.elements.search.focus(),
  }[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});

table.addEventListener("click", ({ target }) => {
  if (target.closest("[data-read-again]")) [table, counts].forEach(read);
  const isPlainClick = !target.closest("a, button") && getSelection().isCollapsed;
  if (isPlainClick) target.closest("tr")?.querySelector("[data-row]")?.click();
});

// Counting, or a thorough search, is too slow to repeat for each correction. They wait until the drawer closes.
let haveRowsChanged = false;

drawer.addEventListener("row-changed", () => {
  haveRowsChanged = true;
  if (!drawer.open) catchUp();
});

drawer.addEventListener("close", () => {
  const lastShown = rowButtons().find((button) => button.dataset.row === shownKey());
  lastShown?.focus();
  if (haveRowsChanged) catchUp();
});

function catchUp() {
  haveRowsChanged = false;
  [table, counts].forEach(read);
}

tools.elements.column.addEventListener("change", suggestLabels);
tools.elements.mark?.addEventListener("change", () => tools.requestSubmit());
suggestLabels();
keepCurrent(table);
keepCurrent(counts);

const linkedKey = new URLSearchParams(location.search).get("open");
if (linkedKey !== null) openRow(linkedKey);
