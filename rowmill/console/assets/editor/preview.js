// The Preview tab. Its last results are kept for as long as the browser's tab is, or until signing out.

import { once } from "../actions.js";
import { showWhatApplies, valuesOf } from "../form-values.js";
import { load } from "../live.js";
import { UnsavedEdit } from "./unsaved.js";

const chosenRows = document.getElementById("chosen-rows");
const working = document.getElementById("working-generation");
const { parts, edit: subject } = chosenRows.dataset;

function markOutdatedResults() {
  const current = working.firstElementChild.dataset.generation;
  for (const banner of document.querySelectorAll("[data-outdated]")) {
    const result = document.querySelector(`#${banner.dataset.outdated} [data-generation]`);
    banner.hidden = !result || result.dataset.generation === current;
  }
}

function keep(key, html) {
  sessionStorage.removeItem(key);
  try {
    if (html) sessionStorage.setItem(key, html);
  } catch {
    // A result that is too large to keep is still shown.
  }
}

// Has `button` load the part into `holder`. `rows` is the input for the number of rows, if the part takes one.
function offer({ part, holder, button, again, rows }) {
  const storageKey = `${part} of ${subject}`;
  if (sessionStorage.getItem(storageKey)) {
    holder.innerHTML = sessionStorage.getItem(storageKey);
    button.textContent = again;
  }

  async function run() {
    if (!chosenRows.reportValidity() || rows?.reportValidity() === false) return;
    const succeeded = await load(holder, `${parts}/${part}`, { ...valuesOf(chosenRows), rows: rows?.valueAsNumber });
    button.textContent = again;
    keep(storageKey, succeeded && holder.innerHTML);
  }

  // The second click of a double click must not pay again.
  button.addEventListener("click", (event) => event.detail < 2 && once(button, run));
}

function warnOfUnsavedEdits() {
  const unsaved = new UnsavedEdit(subject);
  if (!unsaved.read()) return;
  document.getElementById("unsaved").hidden = false;
  unsaved.keep(unsaved.read());
  unsaved.warnBeforeLosing();
}

const byId = (id) => document.getElementById(id);

offer({ part: "preview", holder: byId("preview"), button: byId("run-preview"), again: "Run again" });
if (byId("trial")) {
  offer({ part: "try", holder: byId("trial"), button: byId("run-trial"), again: "Try again", rows: byId("rows-to-try") });
}
chosenRows.addEventListener("change", () => showWhatApplies(chosenRows));
chosenRows.addEventListener("submit", (event) => {
  event.preventDefault();
  byId("run-preview").click();
});
document.addEventListener("swapped", markOutdatedResults);
showWhatApplies(chosenRows);
markOutdatedResults();
warnOfUnsavedEdits();
