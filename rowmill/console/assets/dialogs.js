// Opening and closing dialogs. A dialog starts afresh each time: it keeps no input and no loaded part.
//
//   data-open="id"      opens that dialog, and loads its parts, with data-query if the button has one
//   data-dialog="path"  opens a dialog that the server draws now, for questions that depend on the present state
//   data-if-saved       on either button: refuses while the editor has unsaved changes
//   data-load="path"    a part of a dialog; it is loaded again when its form changes, unless it has data-once
//   data-version="..."  in a part that is refreshed: when it changes, the dialog's other parts are loaded again
//   data-close          closes the dialog

import { toast } from "./api.js";
import { showWhatApplies, valuesOf } from "./form-values.js";
import { load, unload } from "./live.js";

const drawnDialog = document.getElementById("drawn-dialog");
const drawnContent = drawnDialog?.querySelector(".content");
const versions = new WeakMap();

function loadPart(part, query) {
  const form = "once" in part.dataset ? null : part.closest("form");
  if (form?.querySelector(":invalid")) return unload(part);
  query ??= form && new URLSearchParams(valuesOf(form));
  const separator = part.dataset.load.includes("?") ? "&" : "?";
  load(part, query ? part.dataset.load + separator + query : part.dataset.load);
}

// Loads the parts that depend on a form's values, or on what a form has just done.
export function reloadParts(within) {
  for (const part of within.querySelectorAll("form [data-load]:not([data-once])")) loadPart(part);
}

function prepare(dialog, query) {
  dialog.querySelectorAll("form").forEach(showWhatApplies);
  for (const part of dialog.querySelectorAll("[data-load]")) loadPart(part, query);
}

export function openDialog(id, query) {
  const dialog = document.getElementById(id);
  reset(dialog);
  prepare(dialog, query);
  dialog.showModal();
}

async function draw(address) {
  unload(drawnContent);
  await load(drawnContent, address);
  if (!drawnDialog.open) return;
  prepare(drawnDialog);
  // The focus goes to a required field or to Cancel, so that a second Enter confirms nothing.
  drawnContent.querySelector("[required]:enabled, [data-close]")?.focus({ preventScroll: true });
}

// Draws what the server drew of a form again, from the present state. Returns the form that is shown then.
export async function redraw(form) {
  if (!drawnContent?.contains(form)) {
    reloadParts(form);
    return form;
  }
  await draw(drawnContent.dataset.loaded);
  return drawnContent.querySelector("form") ?? form;
}

function reset(dialog) {
  for (const form of dialog.querySelectorAll("form")) form.reset();
  for (const problem of dialog.querySelectorAll("form > .problem")) problem.hidden = true;
  dialog.querySelectorAll("[data-load], [data-result]").forEach(unload);
}

document.addEventListener("click", ({ target }) => {
  const button = target.closest("button");
  if (!button) return;
  const { open, dialog, query } = button.dataset;
  if ("close" in button.dataset) button.closest("dialog").close();
  if (!open && !dialog) return;
  button.closest("[popover]")?.hidePopover();
  if ("ifSaved" in button.dataset && "unsaved" in document.body.dataset) {
    toast("Save or discard your changes first.", "bad");
  } else if (open) {
    openDialog(open, query);
  } else {
    drawnDialog.showModal();
    draw(dialog);
  }
});

document.addEventListener("change", ({ target }) => {
  if (!target.form?.matches("[data-call], [data-report]")) return;
  showWhatApplies(target.form);
  reloadParts(target.form);
});

document.addEventListener("swapped", ({ target: part }) => {
  if (!part.matches("dialog [data-again]")) return;
  const version = part.querySelector("[data-version]")?.dataset.version;
  if (versions.has(part) && versions.get(part) !== version) reloadParts(part.closest("dialog"));
  versions.set(part, version);
});

document.addEventListener(
  "close",
  ({ target: dialog }) => {
    // The event comes a moment late, and the dialog may have been opened again meanwhile.
    if (dialog.open) return;
    if (dialog === drawnDialog) unload(drawnContent);
    else reset(dialog);
  },
  { capture: true },
);
